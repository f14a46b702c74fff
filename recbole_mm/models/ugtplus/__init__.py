"""UGTPlus, and the code that it alone uses."""

from recbole_mm.models.ugtplus.model import UGTPlus, UGTPlusOptions

__all__ = ["UGTPlus", "UGTPlusOptions"]
