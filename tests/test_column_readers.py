"""The column-wise readers and writers against Python's own, in blocks so small that every row meets an edge."""

import csv
import io
import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from dataset_converters.amazon_meta import read_products
from dataset_converters.atomic_writer import write_atomic
from dataset_converters.content_file import read_content, write_content
from dataset_converters.errors import InputError
from dataset_converters.table import Layout, convert_table
from dataset_converters.tables import arrays, delimited, streams
from dataset_converters.tables.reading import read_table

quick = settings(derandomize=True, deadline=None, max_examples=100)
BLOCKS = st.sampled_from([1, 9, 999])
TEXT = st.text("ab \t\n\"'\\u0,:{}é中😀\xa0\x01", max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from([2.5, 4.0, -1e-9]) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xyz"), inner, max_size=3),
    max_leaves=6,
)


def spelt(value):
    if isinstance(value, list):
        return " | ".join(filter(None, map(spelt, value)))
    if isinstance(value, dict):
        return spelt([f"{name}: {spelt(entry)}" for name, entry in value.items()])
    return "" if value is None else "4" if repr(value) == "4.0" else str(value).strip()


@settings(quick, max_examples=300)
@given(st.text('a,"\n é', max_size=20), BLOCKS)
def test_any_delimited_text_is_read_or_refused_as_by_the_csv_module(text, block):
    text = text.replace('" ', '"a') + "\n"  # unlike that module, we allow padding after a closing quote
    Path("t.csv").write_text(text, encoding="utf-8")
    reader, expected, line = csv.reader(io.StringIO(text), skipinitialspace=True, strict=True), [], 1
    try:
        for row in reader:
            expected.append((line, [cell.strip() for cell in row] or [""]))
            line = reader.line_num + 1
    except csv.Error:
        expected = None
    try:
        with patch.object(streams, "BLOCK_CHARACTERS", block):
            found = [
                (line, cells[start:end].to_pylist())
                for lines, cells, offsets in delimited.quoted(Path("t.csv"), ",", "utf-8")
                for line, start, end in zip(lines, offsets, offsets[1:], strict=False)
            ]
    except InputError:
        found = None
    assert found == expected


@quick
@given(st.lists(st.dictionaries(st.sampled_from("abc"), VALUES), min_size=1, max_size=4), st.booleans(), BLOCKS)
def test_any_json_lines_give_the_text_of_their_values(records, ascii_only, block):
    records = [{"id": number} | record for number, record in enumerate(records)]
    Path("t.jsonl").write_text("\n\n".join(json.dumps(each, ensure_ascii=ascii_only) for each in records), "utf-8")
    with patch.object(streams, "BLOCK_CHARACTERS", block):
        cells = read_table(Path("t.jsonl")).cells
    names = list(dict.fromkeys(name for record in records for name in record))
    assert cells.to_dict("split") == {
        "index": list(range(1, 2 * len(records), 2)),
        "columns": names,
        "data": [[spelt(record.get(name)) for name in names] for record in records],
    }
    assert set(cells.dtypes) == {pd.StringDtype("pyarrow")}


@settings(quick, max_examples=200)
@given(st.integers(0, 40), st.integers(0, 2), st.text('"\\,:[]{}0e- ', max_size=2))
def test_a_damaged_json_line_is_refused_just_if_the_json_module_refuses_it(place, cut, added):
    line = r'{"a": [1.5, {"b": null}], "c": "x\"y\\"}'
    line = line[:place] + added + line[place + cut :]
    Path("t.jsonl").write_text(f'{{"id": 1}}\n{line}\n')
    try:
        json.loads(line)
    except ValueError:
        with pytest.raises(InputError, match="line 2: not a JSON object"):
            read_table(Path("t.jsonl"))
    else:
        read_table(Path("t.jsonl"))


def test_json_ids_stay_as_they_are_written_and_half_an_emoji_is_no_error():
    ids = ["7", '"7a"', "1.10", "1" * 30, '"2024-01-13"', r'"\ud83d"']
    Path("t.jsonl").write_text("".join(f'{{"id": {each}}}\n' for each in ids))
    assert read_table(Path("t.jsonl")).cells["id"].tolist() == ["7", "7a", "1.10", "1" * 30, "2024-01-13", "?"]


def test_parquets_types_are_spelt_as_text():
    columns = {
        "number": ([1.7e15, 0.1, np.nan], ["1700000000000000", "0.1", ""]),
        "flag": ([True, False, None], ["True", "False", ""]),
        "day": (pa.array([1, None, 0], pa.date32()), ["1970-01-02", "", "1970-01-01"]),
        "time": (pa.array([1500, None, None], pa.timestamp("ms", "Asia/Tokyo")), ["1970-01-01 00:00:01.500", "", ""]),
        "nested": ([[{"a": [1, 2], "b": None}], None, []], ["a: 1 | 2 | b:", "", ""]),
        "map": (pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int8())), ["key: k | value: 1", "", ""]),
        "nothing": ([None] * 3, [""] * 3),
        "text": ([" a\r\nb ", None, "c"], ["a\nb", "", "c"]),
    }
    parquet.write_table(pa.table({name: values for name, (values, _) in columns.items()}), "t.parquet")
    assert read_table(Path("t.parquet")).cells.to_dict("list") == {name: text for name, (_, text) in columns.items()}


@quick
@given(
    st.lists(st.tuples(TEXT, st.lists(TEXT, max_size=3)), min_size=1, max_size=3),
    st.sampled_from([repr, ascii, json.dumps]),
)
def test_amazons_metadata_is_read_in_pythons_spelling_and_in_jsons(products, spell):
    records = [
        {"asin": f"A{number}", "related": {"also": ["A0"]}, "title": title, "categories": [names], "price": None}
        for number, (title, names) in enumerate(products)
    ]
    Path("m").write_text("\n".join(map(spell, [{"asin": "unwanted"}, *records])), "utf-8")
    found = read_products(Path("m"), {record["asin"] for record in records})
    assert found["title"].tolist() == [" ".join(title.split()) for title, _ in products]
    assert found["categories"].tolist() == [
        list(dict.fromkeys(filter(None, (" ".join(name.split()) for name in names)))) for _, names in products
    ]


@quick
@given(
    st.lists(st.tuples(TEXT, st.floats(allow_infinity=False)), min_size=1, max_size=4),
    st.sampled_from([object, "category", "string[pyarrow]"]),
)
def test_what_is_written_by_column_reads_back(rows, dtype):
    texts, numbers = map(list, zip(*rows, strict=True))
    ids = pd.Index([f'"{row}' for row in range(len(rows))], dtype)
    table = pd.DataFrame({"text": pd.Series(texts, ids, dtype), "number": numbers, "list": [("a b", "c")] * len(rows)})
    write_atomic(table, Path("t"))
    found = pd.read_csv("t", sep="\t", keep_default_na=False, dtype=str)
    assert found["text:token"].tolist() == texts
    assert set(found["list:token_seq"]) == {"a_b c"}
    np.testing.assert_array_equal([float(cell or "nan") for cell in found["number:float"]], numbers)
    write_content(table[["text"]], {}, Path())
    records = [{"item_id": item, "text": {"text": text}, "image": None} for item, text in zip(ids, texts, strict=True)]
    assert Path("items.jsonl").read_text("utf-8") == "".join(
        json.dumps(each, ensure_ascii=False) + "\n" for each in records
    )
    assert [record["text"]["text"] for record in read_content(Path()).values()] == texts


def test_a_damaged_line_of_stored_content_is_named():
    Path("items.jsonl").write_text('{"item_id": "a"}\n\n{"image": null}\n')
    with pytest.raises(InputError, match="line 3: not a JSON object with an item_id"):
        read_content(Path())


@quick
@given(st.lists(TEXT, max_size=3))
def test_white_space_is_merged_as_by_python(texts):
    assert arrays.single_spaced(pa.array(texts, arrays.TEXT), "_").to_pylist() == ["_".join(t.split()) for t in texts]


@pytest.mark.parametrize(
    "log", ["101\t7\t3\n102\t8\t4.5\n", "u1,B00X7\nu22,B01YZ\n", "ann,hat,1700000000\nbob,cap,1700000001\n"]
)
def test_a_log_without_a_header_is_refused_even_if_its_first_cells_are_named_as_columns(log):
    Path("u.data").write_text(log)
    for layout in (Layout(), Layout(*log.replace(",", " ").split()[:2])):
        with pytest.raises(InputError, match=r"u\.data has no header: line 1"):
            convert_table("u.data", "shop", layout=layout)


@pytest.mark.parametrize("text", ["0,1\n5,6\n", "sku,2023,2024\nA1,5,6\n", "c1,c2\n5,6\n"])
def test_a_header_may_hold_numbers(text):
    Path("t.csv").write_text(text)
    assert len(read_table(Path("t.csv"), ["sku"]).cells) == 1
