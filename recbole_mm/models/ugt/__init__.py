"""UGT, and the code that it alone uses."""

from recbole_mm.models.ugt.model import UGT, UGTOptions

__all__ = ["UGT", "UGTOptions"]
