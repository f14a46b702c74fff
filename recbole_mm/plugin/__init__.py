"""The only code that patches RecBole. Each patch waits until the module that it mends is imported."""

from recbole_mm.plugin import compatibility, metrics, registration  # noqa: F401  (importing them lists their patches)
from recbole_mm.plugin.hooks import install

__all__ = ["install"]
