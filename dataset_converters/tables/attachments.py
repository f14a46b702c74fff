"""Gives each item the photo, video or sound file that a cell names."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters import media
from dataset_converters.downloads.photos import fetch_photos
from dataset_converters.downloads.web import Web
from dataset_converters.folder import RawDataset
from dataset_converters.tables.kernels import Strings, changed_where, matches, series, strings
from dataset_converters.tables.reading import Table

IMAGE = (
    *("image", "image_path", "image_file", "photo", "picture", "img", "poster"),
    *("image_url", "image_link", "image_src", "img_url", "im_url", "photo_url", "picture_url", "poster_url", "images"),
    *("product_image", "product_image_url", "item_image", "image_urls", "photos", "variant_image"),
)
VIDEO = ("video", "video_path", "video_file", "clip")
AUDIO = ("audio", "audio_path", "audio_file", "sound", "sound_path", "sound_file")
ADDRESS = r"^[a-zA-Z][\w+.-]+://"


def first_named(cells: pd.Series, kind: str) -> pd.Series:
    """The first of the addresses or paths in each cell. One may itself hold commas, and a path spaces."""
    suffixes = "|".join(suffix[1:] for suffix in media.SUFFIXES[kind])

    def first(values: pa.Array) -> Strings:
        for pattern, kept in (
            (r"""(?s)^\[\s*(?:"([^"]*)"|'([^']*)'|\]).*""", r"\1\2"),
            (r"^[\s|,;]+", ""),
            (r"(?is)(\s*[|\n]|[\s,;]+https?://).*|[\s,;]+$", ""),
        ):
            values = pc.replace_substring_regex(values, pattern, kept)
        after_name = rf"(?is)(\.(?:{suffixes}))[\s,;].*"
        paths = ~matches(values, ADDRESS)
        return changed_where(values, paths, lambda chosen: pc.replace_substring_regex(chosen, after_name, r"\1"))

    values = strings(cells)
    return series(changed_where(values, matches(values, r"[|,;\s\[]"), first), cells.index)


def sound_column(table: Table) -> str | None:
    """A column with a usual name may as well be a field, such as a film's languages, so it must name sound files."""
    for column in filter(None, (table.find([name]) for name in AUDIO)):
        first = first_named(table.cells[column], "audio")
        if first[~matches(strings(first), ADDRESS)].str.lower().str.endswith(media.SUFFIXES["audio"]).any():
            return column
    return None


def attach(raw: RawDataset, kind: str, cells: pd.Series, folders: Mapping[str, Path], start: Path, web: Web) -> bool:
    """`cells` is indexed by item id, and paths may begin at `start`. False if no cell names a file or an address."""
    first = first_named(cells, kind)
    first = first[first != ""]
    remote = matches(strings(first), ADDRESS) & (kind == "image")
    files = media.at_paths(first[~remote].tolist(), [*filter(None, [folders.get(kind)]), start])
    raw.add_media(kind, first.index[~remote], files)
    raw.account.drop(f"{kind} paths under {cells.name} that lead to no file", files.count(None))
    if remote.any() and web.download_photos:
        raw.images.update(fetch_photos(dict(zip(first.index[remote], first[remote].tolist(), strict=True)), web))
    return bool(raw.media[kind] or remote.any())
