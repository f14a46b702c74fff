"""Reads Parquet as columns of text, spelt as a person would have written them."""

import codecs
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types
from pyarrow.parquet import ParquetFile

from dataset_converters.errors import InputError, first_line
from dataset_converters.tables import arrays, streams
from dataset_converters.tables.rows import LIST_MARK, Batch, as_text, check_size
from dataset_converters.tables.threads import prefetched


def batches(path: Path, encoding: str) -> Iterator[Batch]:
    try:
        with streams.open_bytes(path) as stream:
            file = ParquetFile(streams.seekable(stream))
            check_size(path, file.metadata.num_rows, file.metadata.num_columns)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            streams.check_unpacked(path, sum(group.total_byte_size for group in groups), path.stat().st_size)
            # pandas stores row labels under such a name.
            stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            names, count = list(map(as_text, stored)), 0
            yield Batch(np.arange(0), names, [arrays.blanks(0)] * len(names))
            for batch in prefetched(file.iter_batches(columns=stored)):
                columns = [text_column(path, *each, encoding) for each in zip(names, batch.columns, strict=True)]
                yield Batch(count + 1 + np.arange(len(batch)), names, columns)
                count += len(batch)
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a whole Parquet file ({first_line(error)}). Save it again.") from None


def text_column(path: Path, name: str, values: pa.Array, encoding: str) -> pa.Array:
    try:
        return _texts(values, encoding)
    except UnicodeError:
        raise InputError(
            f"{path}: the column '{name}' holds bytes that are not text in {encoding}. "
            "Give --encoding, write the column as text (ids in hexadecimal, for example), or leave it out."
        ) from None
    except LookupError:
        raise streams.unknown_encoding(encoding) from None


def _texts(values: pa.Array, encoding: str) -> pa.Array:
    return _spelt(values, encoding).fill_null("")


def _spelt(values: pa.Array, encoding: str) -> pa.Array:
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):  # such as a UUID, which only Python can spell
        return pa.array(map(as_text, values.to_pylist()), arrays.TEXT)
    if types.is_dictionary(kind):
        return _texts(values.dictionary, encoding).take(values.indices)
    if types.is_struct(kind):
        return pc.if_else(values.is_valid(), _named_entries(values, encoding), None)
    if types.is_map(kind):
        return _spelt(values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))), encoding)
    if types.is_nested(kind):
        offsets = np.append(0, values.value_lengths().fill_null(0).to_numpy().cumsum())
        entries = _texts(values.flatten(), encoding)
        shown = arrays.filled(entries)
        return arrays.joined(entries.filter(shown), np.append(0, shown.cumsum())[offsets], LIST_MARK)
    if types.is_floating(kind):
        return arrays.spelt_numbers(values)
    if types.is_boolean(kind):
        return pc.if_else(values, arrays.literal("True"), arrays.literal("False"))
    if types.is_timestamp(kind):  # without its zone a time is in UTC
        return values.cast(pa.timestamp(kind.unit)).cast(arrays.TEXT)
    if types.is_primitive(kind):
        return values.cast(arrays.TEXT)
    texts = _decoded(values, encoding) if "binary" in str(kind) else values.cast(arrays.TEXT)
    if len(texts) and b"\r" in arrays.bytes_of(texts).to_pybytes():
        texts = pc.replace_substring(texts, "\r\n", "\n")
    return pc.utf8_trim_whitespace(texts)


def _named_entries(values: pa.StructArray, encoding: str) -> pa.Array:
    entries = (
        pc.utf8_trim_whitespace(arrays.concatenated(f"{field.name}: ", _texts(entry, encoding)))
        for field, entry in zip(values.type, values.flatten(), strict=True)
    )
    return pc.binary_join_element_wise(*entries, arrays.literal(LIST_MARK))


def _decoded(values: pa.Array, encoding: str) -> pa.Array:
    """Hive, Impala and others store text as `binary`. Each distinct value is decoded once."""
    codes = values.dictionary_encode()
    texts = [codecs.decode(value, encoding) for value in codes.dictionary.to_pylist()]
    return pa.array(texts, arrays.TEXT).take(codes.indices)
