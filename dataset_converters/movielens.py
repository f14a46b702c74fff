"""Converts MovieLens (GroupLens) in the layout of 100K, of 1M and 10M, or of the later sets."""

import html
import tempfile
from pathlib import Path

import pandas as pd

from dataset_converters import media
from dataset_converters.downloads.publishers import fetch
from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset, write_folder
from dataset_converters.replacing import check_replaceable
from dataset_converters.tables import columns, listings, quantities, streams
from dataset_converters.tables.interactions import interactions_of, k_core
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.reading import Table, read_table, read_unquoted

BASE = "https://files.grouplens.org/datasets/movielens"
TERMS = (
    "For research; commercial use needs permission, and so does redistributing 100K, 1M, 10M and 20M. "
    "Cite Harper and Konstan, 2015."
)
MD5 = {
    "ml-100k.zip": "0e33842e24a9c977be4e0107933c0723",
    "ml-1m.zip": "c4d9eecfca2ab87c1945afe126590906",
    "ml-20m.zip": "cd245b17a1ae2cc31bb14903e1204af3",
}
_RATINGS = ("user_id", "item_id", "rating", "timestamp")
_GENRES_100K = (
    "unknown,Action,Adventure,Animation,Children's,Comedy,Crime,Documentary,Drama,Fantasy,Film-Noir,Horror,Musical,"
    "Mystery,Romance,Sci-Fi,Thriller,War,Western"
)


def convert_movielens(
    source: Path | str,
    out: Path | str,
    *,
    posters: Path | str | None = None,
    plots: Path | str | None = None,
    core: int = 0,
    web: Web | None = None,
) -> dict[str, int]:
    """Convert a MovieLens dataset, with your own posters and plots if you have them.

    Args:
        source: A folder, a zip file, or a name to download, such as `"ml-1m"`.
        out: The dataset folder to write. Its last part is the dataset's name.
        posters: A folder of images named by movie id.
        plots: A table with a movie id and a column such as `plot` or `overview`.
        core: Keep only the users and items with at least this many interactions (the k-core).
        web: How to download: a mirror and the cache.

    Returns:
        The counts of users, items, interactions and content.

    Raises:
        InputError: A file cannot be downloaded or read, or `out` holds something other than a dataset.
    """
    check_replaceable(Path(out))
    web, source = web or Web(), Path(source)
    if needs_download(source):
        [source] = fetch("movielens", BASE, [f"{source}.zip"], web, md5=MD5)
    with tempfile.TemporaryDirectory() as scratch:
        ratings, movies, users = _read(source if source.is_dir() else streams.unpack(source, Path(scratch)), source)
    raw = RawDataset(
        f"MovieLens {source.stem} (GroupLens)", k_core(interactions_of(ratings, Layout()), core), terms=TERMS
    )
    movies = movies[movies.index.isin(raw.interactions["item_id"]) & ~movies.index.duplicated()]
    if movies.empty:
        raise InputError(f"The list of movies in {source} has none of the rated ones. Get the files again.")
    genres = movies["genres"].replace(["(no genres listed)", "unknown"], "")
    raw.texts = pd.DataFrame(
        {"title": movies["title"].map(html.unescape), "keywords": genres.str.replace("|", ", ", regex=False)}
    )
    year = movies["title"].str.extract(r"\((\d{4})\)$")[0].astype(float)
    raw.items = pd.DataFrame({"genres": genres.map(lambda cell: tuple(filter(None, cell.split("|")))), "year": year})
    if users:
        profiles = users.cells.assign(age=quantities.numbers(users, "age")).drop_duplicates("user_id")
        raw.users = profiles.set_index("user_id")[["age", "gender", "occupation"]]
    if plots:
        table, key = listings.read_listing(Path(plots), "item", Layout(), raw.interactions["item_id"])
        plot = table.find(["plot", "overview", "description", "summary", "synopsis"]) or table.column("plot")
        raw.texts["plot"] = table.cells.set_index(key)[plot]
    listings.add_folders(raw, media.folders(posters))
    return write_folder(raw, Path(out))


def needs_download(source: Path) -> bool:
    """Whether `source` names one of the publisher's sets, and not a folder or file."""
    return not source.exists() and str(source).startswith("ml-") and not source.suffix


def _read(folder: Path, source: Path) -> tuple[Table, pd.DataFrame, Table | None]:
    """The ratings, each movie's title and genres by id, and the users' profiles."""

    def profiles(name: str, header: str, separator: str) -> Table | None:
        return read_unquoted(folder / name, header.split(), separator) if (folder / name).is_file() else None

    if (folder / "u.data").is_file():
        genres = _GENRES_100K.split(",")
        header = ["item_id", "title", "release", "video", "address", *genres]
        movies = read_unquoted(folder / "u.item", header, "|", "latin-1").cells.set_index("item_id")
        movies["genres"] = ["|".join(flags.index[flags == "1"]) for _, flags in movies[genres].iterrows()]
        ratings = read_unquoted(folder / "u.data", _RATINGS, "\t")
        return ratings, movies, profiles("u.user", "user_id age gender occupation zip", "|")
    if (folder / "ratings.dat").is_file():
        users = profiles("users.dat", "user_id gender age occupation zip", "::")
        table = read_unquoted(folder / "movies.dat", ["item_id", "title", "genres"], "::", _titles_encoding(folder))
        return read_unquoted(folder / "ratings.dat", _RATINGS, "::"), table.cells.set_index("item_id"), users
    if (folder / "ratings.csv").is_file():
        table, key = listings.read_listing(folder / "movies.csv", "item", Layout())
        movies = table.cells.set_index(key).rename(columns={table.column(name): name for name in ("title", "genres")})
        return read_table(folder / "ratings.csv", columns.USER), movies, None
    raise InputError(f"{source} has no u.data, ratings.dat or ratings.csv. Name a MovieLens folder or zip file.")


def _titles_encoding(folder: Path) -> str:
    """1M is in Latin-1 and 10M in UTF-8. Their layout is the same, so only the bytes can tell them apart."""
    titles = (folder / "movies.dat").read_bytes()
    return "utf-8" if titles.decode(errors="ignore").encode() == titles else "latin-1"
