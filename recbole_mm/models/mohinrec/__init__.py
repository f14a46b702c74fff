"""MoHINRec, and the code that it alone uses."""

from recbole_mm.models.mohinrec.model import MoHINRec, MoHINRecOptions

__all__ = ["MoHINRec", "MoHINRecOptions"]
