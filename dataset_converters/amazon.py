"""Converts a category of the Amazon review data (McAuley Lab, UCSD), in its 2014, 2018 or 2023 edition."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow.compute as pc

from dataset_converters.amazon_meta import read_cnn_features, read_products
from dataset_converters.downloads.photos import fetch_photos
from dataset_converters.downloads.publishers import fetch
from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset, write_folder
from dataset_converters.replacing import check_replaceable
from dataset_converters.tables import arrays, columns, json_lines, quantities, streams
from dataset_converters.tables.interactions import interactions_of, k_core
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.reading import from_batches, plain_name, read_table, read_without_header
from dataset_converters.tables.rows import Batch

TERMS = "The publisher states no licence, intends the data for research, and asks to be cited."
PUBLISHED_CORE = 5


class Edition(NamedTuple):
    base: str
    five_core: str
    all_ratings: str
    meta: str


_UCSD = "https://mcauleylab.ucsd.edu/public_datasets/data"
EDITIONS = {
    2014: Edition(
        "https://snap.stanford.edu/data/amazon/productGraph",
        "categoryFiles/reviews_{}_5.json.gz",
        "categoryFiles/ratings_{}.csv",
        "categoryFiles/meta_{}.json.gz",
    ),
    2018: Edition(
        f"{_UCSD}/amazon_v2",
        "categoryFilesSmall/{}_5.json.gz",
        "categoryFilesSmall/{}.csv",
        "metaFiles2/meta_{}.json.gz",
    ),
    2023: Edition(
        f"{_UCSD}/amazon_2023",
        "benchmark/5core/rating_only/{}.csv.gz",
        "benchmark/0core/rating_only/{}.csv.gz",
        "raw/meta_categories/meta_{}.jsonl.gz",
    ),
}
_CNN_FEATURES = "image_features/categoryFiles/image_features_{}.b"
_HEADER = ["user_id", "item_id", "rating", "timestamp"]
_REVIEW_KEYS = (
    ("reviewerID", "user_id"),
    ("parent_asin", "asin"),
    ("overall", "rating"),
    ("unixReviewTime", "timestamp"),
)


def convert_amazon(
    category: str | None,
    out: Path | str,
    *,
    edition: int = 2014,
    core: int = PUBLISHED_CORE,
    reviews: Path | str | None = None,
    meta: Path | str | None = None,
    cnn_features: Path | str | bool = False,
    web: Web | None = None,
) -> dict[str, int]:
    """Convert a category of the Amazon review data. Files that you do not give are downloaded.

    Args:
        category: The category as the publisher spells it, such as `"Sports_and_Outdoors"`. It may be None if you give
            all the files.
        out: The dataset folder to write. Its last part is the dataset's name.
        edition: 2014, 2018 or 2023.
        core: Keep only the users and items with at least this many interactions (the k-core).
        reviews: A file of reviews or ratings on disk.
        meta: A file of product metadata on disk.
        cnn_features: Use the publisher's image vectors in place of photos. True downloads those of 2014; a path names a
            file on disk.
        web: How to download: mirrors, the cache, and whether to fetch photos.

    Returns:
        The counts of users, items, interactions and content.

    Raises:
        InputError: A file cannot be downloaded or read, or `out` holds something other than a dataset.
    """
    check_replaceable(Path(out))
    web = web or Web()
    if edition not in EDITIONS or (cnn_features is True and edition != 2014):
        raise InputError("The editions are 2014, 2018 and 2023, and only 2014 has CNN features to download.")
    paths = EDITIONS[edition]
    given = {paths.five_core if core >= PUBLISHED_CORE else paths.all_ratings: reviews, paths.meta: meta}
    if cnn_features:
        given[_CNN_FEATURES] = None if cnn_features is True else cnn_features
    wanted = [path for path, file in given.items() if not file]
    if wanted and not re.fullmatch(r"\w+", category or ""):
        raise InputError(
            "Name a category as the publisher does, such as Sports_and_Outdoors, or give --reviews and --meta."
        )
    with_photos = web.download_photos and not cnn_features
    then = "  and then each product's photo, from Amazon" if with_photos else ""
    published = [path.format(category) for path in (paths.five_core, paths.all_ratings, paths.meta)]
    wanted = [path.format(category) for path in wanted]
    fetched = iter(fetch(f"amazon-{edition}", paths.base, wanted, web, published=published, then=then))
    files = [Path(file) if file else next(fetched) for file in given.values()]

    source = f"Amazon review data {edition}, {category or files[0].name}, {core}-core (McAuley Lab, UCSD)"
    raw = RawDataset(source, _read_reviews(files[0], edition, core), terms=TERMS)
    reviewed = set(raw.interactions["item_id"].unique().tolist())
    products = read_products(files[1], reviewed)
    if products.empty:
        raise InputError(
            f"{files[1]} has none of the reviewed products, such as '{min(reviewed)}'. "
            "Check the category and --edition."
        )
    raw.texts = products[["title", "keywords", "description"]]
    raw.items = products[["brand", "categories"]].assign(price=quantities.as_numbers(products["price"]))
    if cnn_features:
        raw.vectors["image"] = read_cnn_features(files[2], reviewed)
    elif with_photos:
        raw.images = fetch_photos(products["photo"].to_dict(), web)
    return write_folder(raw, Path(out))


def _read_reviews(path: Path, edition: int, core: int) -> pd.DataFrame:
    first = next((line for line in streams.lines(path) if not line.isspace()), "")
    if first.lstrip().startswith("{"):
        table = from_batches(path, _review_batches(path))
    elif "asin" in plain_name(first):
        table = read_table(path, [*columns.USER, *columns.ITEM])
    else:
        # The ratings of 2018 have the item first.
        table = read_without_header(path, [*_HEADER[1::-1], *_HEADER[2:]] if edition == 2018 else _HEADER)
    return k_core(interactions_of(table, Layout()), core)


def _review_batches(path: Path) -> Iterator[Batch]:
    for lines, _, found in json_lines.batches(path, only=[key for keys in _REVIEW_KEYS for key in keys]):
        either = zip(found[::2], found[1::2], strict=True)
        yield Batch(lines, _HEADER, [pc.if_else(arrays.filled(first), first, other) for first, other in either])
