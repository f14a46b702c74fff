"""The tests that every model must pass, for models outside this package too. They need pytest.

from recbole_mm.testing import ModelContract

class TestMine(ModelContract):
    model = MyRec
"""

import pytest

# Outside test files, pytest shows the values behind a failed assertion only if it is asked before the import.
pytest.register_assert_rewrite("recbole_mm.testing.contract")

from recbole_mm.testing.contract import ModelContract  # noqa: E402

__all__ = ["ModelContract"]
