"""Writes many lists as CSV or Parquet, a block at a time."""

import csv
import io
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING

from dataset_converters.errors import InputError
from dataset_converters.files import atomic_file
from recbole_mm.pages import sheet_cell
from recbole_mm.serving.requests import Recommendation

if TYPE_CHECKING:
    from recbole_mm.serving.recommender import Recommender

NamedLists = Iterable[tuple[str, list[Recommendation]]]
_COLUMNS = ("rank", "item_id", "score")
_MARK = b"recbole-mm lists"  # in a Parquet file's metadata, with the version of its format
_ROWS_AT_ONCE = 2**18


def write_lists(recommender: "Recommender", lists: NamedLists, out: Path | str, *, similar: bool = False) -> None:
    """Write lists to a file, which appears only when it is whole.

    The columns are `user_id`, `rank`, `item_id` and `score`. Parquet also has `run`, the name of the run's folder, and
    `created_at`, the time in UTC at which the writing began.

    Args:
        recommender: What makes the lists.
        lists: What its `recommend_many` or `similar_many` returns.
        out: A name that ends in `.parquet` or `.csv`. Earlier lists there are replaced.
        similar: The lists are those of items, so the first column is called `similar_to`.

    Raises:
        InputError: `out` has another ending, or is a file that holds something else.
    """
    path = Path(out)
    check_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as stream:
        if _is_parquet(path):
            _write_parquet(lists, stream, _key(similar), recommender.run.name)
        else:
            text = io.TextIOWrapper(stream, "utf-8", newline="")
            write_csv(lists, text, similar=similar)
            text.detach()  # flushes, and leaves the file open


def write_csv(lists: NamedLists, stream: IO[str], *, similar: bool) -> None:
    writer, item_cell = csv.writer(stream, lineterminator="\n"), cache(sheet_cell)
    writer.writerow([_key(similar), *_COLUMNS])
    for name, items in lists:
        cell = sheet_cell(name)
        writer.writerows([cell, rank, item_cell(item), f"{score:.6g}"] for rank, (item, score) in enumerate(items, 1))


def check_replaceable(path: Path) -> None:
    """Only a file of lists is replaced."""
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"Lists cannot be written to {path}. Give a name that ends in .parquet or .csv.")
    if path.exists() and not (path.is_file() and _holds_lists(path)):
        raise InputError(f"{path} exists, and is not a file of lists that recbole-mm wrote. Choose another name.")


def _holds_lists(path: Path) -> bool:
    if not _is_parquet(path):
        with path.open("rb") as stream:
            header = stream.readline(100).rstrip().decode(errors="replace").split(",")
        return header in ([_key(similar), *_COLUMNS] for similar in (False, True))
    import pyarrow as pa
    from pyarrow import parquet

    try:
        return _MARK in (parquet.read_schema(path).metadata or {})
    except pa.ArrowException:
        return False


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _key(similar: bool) -> str:
    return "similar_to" if similar else "user_id"


def _write_parquet(lists: NamedLists, stream: IO[bytes], key: str, run: str) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    now = pa.scalar(datetime.now(UTC), pa.timestamp("us", "UTC"))
    types = pa.string(), pa.int32(), pa.string(), pa.float32(), pa.string(), now.type
    schema = pa.schema(zip([key, *_COLUMNS, "run", "created_at"], types, strict=True), {_MARK: b"1"})
    rows = ((name, rank, *entry) for name, items in lists for rank, entry in enumerate(items, 1))
    with parquet.ParquetWriter(stream, schema) as writer:
        while block := list(islice(rows, _ROWS_AT_ONCE)):
            columns = [*zip(*block, strict=True), pa.repeat(run, len(block)), pa.repeat(now, len(block))]
            writer.write_table(pa.table(columns, schema=schema))
