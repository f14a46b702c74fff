"""TTHM, and the code that it alone uses."""

from recbole_mm.models.tthm.model import TTHM, TTHMOptions

__all__ = ["TTHM", "TTHMOptions"]
