"""DiffMM, and the code that it alone uses."""

from recbole_mm.models.diffmm.model import DiffMM, DiffMMOptions

__all__ = ["DiffMM", "DiffMMOptions"]
