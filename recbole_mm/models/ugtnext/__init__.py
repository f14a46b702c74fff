"""UGTNext, and the code that it alone uses."""

from recbole_mm.models.ugtnext.model import UGTNext, UGTNextOptions

__all__ = ["UGTNext", "UGTNextOptions"]
