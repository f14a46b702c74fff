"""Tells whether a run has been done before."""

import hashlib
import json

from dataset_converters.errors import InputError, first_line
from recbole_mm.blocks import processes
from recbole_mm.settings import Settings
from recbole_mm.training.run import PLACES
from recbole_mm.training.shared import SharedData


def identity(config: Settings, data: SharedData) -> str:
    """Equal for equal settings on equal data, wherever those lie."""
    if processes.launched():
        raise InputError("tune and compare run in one process. Start them without torchrun.")
    settings = {name: value for name, value in config.resolved().items() if name not in PLACES}
    described = json.dumps([settings, data.dataset(config).digest], sort_keys=True, default=str)
    return hashlib.sha256(described.encode()).hexdigest()[:12]


def cause_of(error: Exception) -> str:
    return (
        " ".join(str(error).split())
        if isinstance(error, InputError)
        else f"{type(error).__name__}: {first_line(error)}"
    )
