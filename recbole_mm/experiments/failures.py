"""Which failures of a run leave the other runs worth doing."""

from dataset_converters.errors import InputError, first_line, full_disk
from recbole_mm.blocks import processes


def check_single_process() -> None:
    if processes.launched():
        raise InputError("tune and compare run in one process. Start them without torchrun.")


def cause_of(error: Exception) -> str:
    """One line for the record. A fault of the machine is raised instead: it says nothing of the model."""
    if isinstance(error, OSError):
        raise error
    if cause := full_disk(error):
        raise cause from None
    if isinstance(error, InputError):
        return " ".join(str(error).split())
    return f"{type(error).__name__}: {first_line(error)}"
