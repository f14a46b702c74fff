"""Converts MicroLens (Westlake University): short videos with titles and covers."""

import tempfile
from pathlib import Path

from dataset_converters import media
from dataset_converters.downloads.publishers import fetch
from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset, write_folder
from dataset_converters.replacing import check_replaceable
from dataset_converters.table import read_interactions
from dataset_converters.tables import listings, matching, streams
from dataset_converters.tables.interactions import k_core
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.reading import read_unquoted

BASE = "https://recsys.westlake.edu.cn"
TERMS = "Cite arXiv 2309.15379. Modified copies may not be offered for download."
_TITLES = {"50k": "titles.csv", "100k": "title_en.csv"}


def convert_microlens(
    out: Path | str,
    *,
    size: str = "100k",
    source: Path | str | None = None,
    video_dir: Path | str | None = None,
    audio_dir: Path | str | None = None,
    core: int = 0,
    web: Web | None = None,
) -> dict[str, int]:
    """Convert MicroLens, a dataset of short videos with titles and cover images.

    Args:
        out: The dataset folder to write. Its last part is the dataset's name.
        size: `"50k"` or `"100k"`.
        source: A folder with the publisher's files. Without it they are downloaded.
        video_dir: A folder of videos named by item id. Videos are never downloaded.
        audio_dir: A folder of sound files named by item id. The videos' own tracks need none.
        core: Keep only the users and items with at least this many interactions (the k-core).
        web: How to download: mirrors, the cache, and whether to fetch photos.

    Returns:
        The counts of users, items, interactions and content.

    Raises:
        InputError: A file cannot be downloaded or read, or `out` holds something other than a dataset.
    """
    check_replaceable(Path(out))
    web, name = web or Web(), f"MicroLens-{size}"
    if size not in _TITLES:
        raise InputError(f"MicroLens has the sizes 50k and 100k, not {size}.")
    names = [f"{name}_{file}" for file in ("pairs.csv", _TITLES[size], "covers.zip")][: 3 if web.download_photos else 2]
    if source:
        pairs, titles, *covers = (Path(source, file) for file in names)
    else:
        pairs, titles, *covers = fetch("microlens", BASE, [f"{name}-Dataset/{file}" for file in names], web)
    interactions = k_core(read_interactions(pairs, Layout()), core)
    raw = RawDataset(f"{name} (Westlake University)", interactions, terms=TERMS)
    if size == "50k":
        table, key = listings.read_listing(titles, "item", Layout(), interactions["item_id"])
    else:
        table, key = read_unquoted(titles, ["item", "title"], ","), "item"
        matching.check_ids(table, key, "item", interactions["item_id"])
    listed = table.cells[table.cells[key].isin(interactions["item_id"])].drop_duplicates(key).set_index(key)
    raw.texts, raw.items = listed[[table.column("title")]].set_axis(["title"], axis=1), listed[[]]
    with tempfile.TemporaryDirectory() as scratch:
        photos = None
        for archive in covers:
            unpacked = archive.with_suffix("")
            photos = unpacked if unpacked.is_dir() else streams.unpack(archive, Path(scratch))
        listings.add_folders(raw, media.folders(photos, video_dir, audio_dir))
        return write_folder(raw, Path(out))
