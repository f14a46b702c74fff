"""PMGT, and the code that it alone uses."""

from recbole_mm.models.pmgt.model import PMGT, PMGTOptions

__all__ = ["PMGT", "PMGTOptions"]
