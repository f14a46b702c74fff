"""A dataset folder's `items.jsonl`: each item's text fields, and the paths of its image, video and sound."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from dataset_converters.errors import InputError, first_line
from dataset_converters.media import PLURALS, SUFFIXES
from dataset_converters.tables import arrays, streams
from dataset_converters.tables.json_tokens import json_object

CONTENT = "items.jsonl"
_BLOCK_ROWS = 2**14
_ESCAPED = ["\\", '"', *map(chr, range(32))]  # the backslash first, since the others bring one


class StoredContent(NamedTuple):
    """Columns with an entry for each item, which is empty where the item has nothing."""

    item_ids: pa.ChunkedArray
    texts: dict[str, pa.ChunkedArray]
    media: dict[str, pa.ChunkedArray]


def write_content(texts: pd.DataFrame, media: Mapping[str, Mapping[str, Path]], folder: Path) -> None:
    """`texts` has a row for each item, under its id. The files of `media` are copied into `folder`."""
    paths = {kind: _copied(files, kind, texts.index, folder) for kind, files in media.items() if files}
    with (folder / CONTENT).open("wb") as stream:
        for start in range(0, len(texts), _BLOCK_ROWS):
            block = texts.iloc[start : start + _BLOCK_ROWS]
            parts = ['{"item_id": "', _escaped(block.index), '", "text": {']
            for place, (name, values) in enumerate(block.items()):
                parts += [", " * bool(place) + json.dumps(name, ensure_ascii=False) + ': "', _escaped(values), '"']
            parts.append("}")
            for kind in SUFFIXES:
                stored = paths[kind].slice(start, len(block)) if kind in paths else pa.nulls(len(block), arrays.TEXT)
                entries = arrays.concatenated(f', "{kind}": "', stored, '"')
                parts.append(entries.fill_null(', "image": null' if kind == "image" else ""))
            stream.write(arrays.bytes_of(arrays.concatenated(*parts, "}\n")))


def _copied(files: Mapping[str, Path], kind: str, item_ids: pd.Index, folder: Path) -> pa.Array:
    """Each item's path in the folder. Files are numbered, because an id may hold anything, even `../`."""
    (folder / PLURALS[kind]).mkdir()
    paths = np.full(len(item_ids), None)
    for number, file in zip(item_ids.get_indexer(list(files)), files.values(), strict=True):
        if number >= 0:
            suffix = file.suffix.lower()
            paths[number] = f"{PLURALS[kind]}/{number}{suffix if suffix in SUFFIXES[kind] else ''}"
            shutil.copyfile(file, folder / paths[number])
    return pa.array(paths, arrays.TEXT)


def _escaped(values: pd.Series | pd.Index) -> pa.Array:
    texts = arrays.from_pandas(values)
    data = np.frombuffer(arrays.bytes_of(texts), np.uint8)
    found = np.bincount(data[(data < 32) | (data == ord('"')) | (data == ord("\\"))], minlength=128)
    for character in _ESCAPED:
        if found[ord(character)]:
            texts = pc.replace_substring(texts, character, json.dumps(character)[1:-1])
    return texts


def content_columns(folder: Path) -> StoredContent:
    """The text fields are those of the first item."""
    path = folder / CONTENT
    number, line = next((each for each in enumerate(streams.lines(path), 1) if not each[1].isspace()), (1, "{}"))
    text = json_object(path, number, line).get("text")
    names = list(text) if isinstance(text, dict) else []
    fields = [("text", pa.struct([(name, arrays.TEXT) for name in names]))] if names else []
    schema = pa.schema([*fields, *((name, arrays.TEXT) for name in ("item_id", *SUFFIXES))])
    blocks = [_records(path, number, block, schema) for number, block in streams.blocks(path) if not block.isspace()]
    table = pa.concat_tables(blocks or [schema.empty_table()]).flatten()
    return StoredContent(
        table["item_id"],
        {name: table[f"text.{name}"].fill_null("") for name in names},
        {kind: table[kind].fill_null("") for kind in SUFFIXES},
    )


def _records(path: Path, number: int, block: bytes, schema: pa.Schema) -> pa.Table:
    try:
        records = pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        if records["item_id"].null_count:
            raise ValueError("it has none")
    except ValueError as error:
        lines = block.splitlines()
        for place, line in enumerate(lines if len(lines) > 1 else [], number):
            if line.strip():
                _records(path, place, line, schema)
        raise InputError(
            f"{path}, line {number}: not a JSON object with an item_id ({first_line(error)}). "
            "Mend the line, or convert the data again."
        ) from None
    return records


def read_content(folder: Path) -> dict[str, dict[str, Any]]:
    """Each item's text fields and media paths, by item id."""
    stored = content_columns(folder)
    return {
        item_id: {
            "text": {name: column[row].as_py() for name, column in stored.texts.items()},
            **{kind: column[row].as_py() or None for kind, column in stored.media.items()},
        }
        for row, item_id in enumerate(stored.item_ids.to_pylist())
    }
