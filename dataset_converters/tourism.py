"""Converts the tourism data of TTHM's authors, once its archives are unpacked."""

from pathlib import Path

from dataset_converters import media
from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset, write_folder
from dataset_converters.table import read_interactions
from dataset_converters.tables.content import add_content
from dataset_converters.tables.layout import Layout

SOURCE = "Tourism data of Cui, Liang and Zhang, doi 10.1371/journal.pone.0299370"
TERMS = "The authors state no licence."


def convert_tourism(source: Path | str, out: Path | str) -> dict[str, int]:
    """Convert the tourism dataset of TTHM's authors.

    Args:
        source: The unpacked folder with `rating4.csv`, `place4.csv` and `image/`.
        out: The dataset folder to write. Its last part is the dataset's name.

    Returns:
        The counts of users, items, interactions and content.

    Raises:
        InputError: A file is missing or cannot be read, or `out` holds something other than a dataset.
    """
    folder = next((path for path in (Path(source), Path(source, "data")) if (path / "rating4.csv").is_file()), None)
    if folder is None:
        raise InputError(f"{source} has no rating4.csv. Unpack the archives in the authors' data folder, and name it.")
    raw = RawDataset(SOURCE, read_interactions(folder / "rating4.csv", Layout()), terms=TERMS)
    photos = media.folders(folder / "image" if (folder / "image").is_dir() else None)
    # Despite its name, `genre` is free text.
    add_content(raw, folder / "place4.csv", ["title", "genre"], photos, {}, Layout(), Web(), flags=False)
    return write_folder(raw, Path(out))
