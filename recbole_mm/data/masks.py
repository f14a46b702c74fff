"""Which of a user's items are left out when a part of the split is ranked."""

from typing import Any, Literal

from scipy import sparse

from recbole_mm.options import Options

Part = Literal["valid", "test"]


def history(part: Part, train: sparse.csr_matrix, valid: sparse.csr_matrix, config: Options) -> sparse.csr_matrix:
    """The pairs that count as known before `part`."""
    return (train + valid).sign() if part == "test" and config["mask_at_test"] == "train_valid" else train


def mask(known: sparse.csr_matrix, held_out: sparse.csr_matrix, config: Options) -> Any:
    """An item that is held out again stays a candidate."""
    return sparse.csr_matrix(known.shape, dtype=bool) if config["repeatable"] else known > known.multiply(held_out)
