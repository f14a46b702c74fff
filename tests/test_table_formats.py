"""Every kind of table file gives one result, within limits; and how tables are split and filtered."""

import gzip
import lzma
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from dataset_converters.errors import InputError
from dataset_converters.manifest import read_manifest
from dataset_converters.table import Layout, convert_table
from dataset_converters.tables import streams
from dataset_converters.tables.interactions import k_core
from dataset_converters.tables.reading import read_table
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.settings import Settings

WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "parquet": lambda table, path: table.to_parquet(path),
    "xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2),
}
TEXT = st.text('ab,;|"\t\né中 ', max_size=8).map(str.strip)


@pytest.mark.parametrize("name", [*WRITERS, "csv.gz", "tsv.bz2", "jsonl.xz", "csv.zip"])
def test_ids_and_text_survive_every_format(name):
    @given(st.lists(TEXT, min_size=3, max_size=3))
    def check(titles):
        table = pd.DataFrame({"item": ["007", "NA", "null"], "title": titles, "price": [4.0, 2.5, None]})
        WRITERS[name.partition(".")[0]](table, f"t.{name}")
        cells = read_table(Path(f"t.{name}"), ["item"]).cells
        assert cells[["item", "title"]].to_numpy().tolist() == table[["item", "title"]].to_numpy().tolist()
        assert [cell.removesuffix(".0") for cell in cells["price"]] == ["4", "2.5", ""]

    check()


@pytest.mark.parametrize("kind", ["parquet", "xlsx"])
def test_typed_cells_and_packed_binary_files(kind):
    WRITERS[kind](pd.DataFrame({"user": [1], "item": [7.0], "date": [pd.Timestamp("1970-01-02")]}), f"t.{kind}")
    Path(f"t.{kind}.gz").write_bytes(gzip.compress(Path(f"t.{kind}").read_bytes()))
    convert_table(f"t.{kind}.gz", "shop")
    assert Path("shop/shop.inter").read_text().split("\n")[1] == "1\t7\t86400"


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_parquets_binary_cells_are_text(encoding):
    title = "故宫".encode(encoding)
    columns = {
        "item": pa.array([b"007", b"008"], pa.binary(3)),
        "title": pa.array([title, None], pa.large_binary()),
        "brand": pa.array([title, b""]).dictionary_encode(),
        "tags": [[title, b"b"], []],
        "details": [{"place": title}, None],
    }
    parquet.write_table(pa.table(columns), "t.parquet")
    assert read_table(Path("t.parquet"), encoding=encoding).cells.to_numpy().tolist() == [
        ["007", "故宫", "故宫", "故宫 | b", "place: 故宫"],
        ["008", "", "", "", ""],
    ]


def test_parquets_binary_cells_that_are_not_text_are_refused():
    parquet.write_table(pa.table({"item": ["a"], "photo": [b"\xff\xd8"]}), "t.parquet")
    with pytest.raises(InputError, match="column 'photo' holds bytes that are not text"):
        read_table(Path("t.parquet"))
    with pytest.raises(InputError, match="no encoding 'utf-9'"):
        read_table(Path("t.parquet"), encoding="utf-9")


def test_a_workbook_gives_its_sheet_of_items_with_ids_as_they_are_shown():
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    sheet.append(["item"])
    sheet.cell(2, 1, 7).number_format = "000"
    book.save("t.xlsx")
    assert read_table(Path("t.xlsx"), ["item"]).cells["item"].tolist() == ["007"]
    book.copy_worksheet(sheet)
    book.save("t.xlsx")
    with pytest.raises(InputError, match="has 2 sheets"):
        read_table(Path("t.xlsx"), ["item"])


def test_lists_become_many_valued_fields():
    Path("log.csv").write_text("user,item\nu,a\n")
    Path("items.jsonl").write_text(
        '{"item": "a"}\n\n{"item": "b", "tags": ["x y", "z"], "sizes": "S, M", "town": "A, B"}'
    )
    convert_table("log.csv", "shop", items="items.jsonl", layout=Layout(lists=["sizes"]))
    fields = MultiModalDataset(Settings("TTHM", "./shop", options={"data_path": "."})).item_fields
    assert fields == {"tags": [(), (), ("x_y", "z")], "sizes": [(), (), ("S", "M")], "town": [(), (), ("A, B",)]}


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("t.csv.gz", lambda: gzip.compress(b"user,item\n" + (b"u" * 999 + b",i\n") * 200_000), "unpacks to over"),
        ("t.csv.xz", lambda: lzma.compress(b"user,item\n" + b"u,i\n" * 99)[:-20], "damaged or cut short"),
        ("t.csv", lambda: b"user,item\n" + b"u" * (streams.MAX_LINE_CHARACTERS + 1), "line 2: over 20,000,000"),
        ("t.jsonl", lambda: b'{"user": 1}\n{"item": ' + b"[" * 10**5, "line 2: not a JSON object"),
        ("t.json", lambda: b'[{"user": 1}]', "one whole object a line"),
        ("t.parquet", lambda: b"PAR1", "not a whole Parquet file"),
        ("t.xlsx", lambda: b"user,item", "damaged"),
    ],
)
def test_a_file_that_is_damaged_or_past_a_limit_is_refused(name, body, message):
    Path(name).write_bytes(body())
    with pytest.raises(InputError, match=message):
        convert_table(name, "shop")


def test_an_archive_is_unpacked_within_its_folder_or_not_at_all(tmp_path):
    (tmp_path / "in").mkdir()
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("../a", f"{tmp_path}/b", "..\\c", "d/.."):
            archive.writestr(name, "x")
    streams.unpack(Path("a.zip"), tmp_path / "in")
    assert sorted(str(path) for path in Path().rglob("*")) == ["a.zip", "in", "in/a", "in/b", "in/c"]
    with zipfile.ZipFile("a.zip", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("e", bytes(50 * 2**20))
    with pytest.raises(InputError, match="unpacks to over"):
        streams.unpack(Path("a.zip"), tmp_path / "in")


def test_a_killed_conversion_leaves_the_old_dataset_and_a_rerun_clears_up():
    Path("log.csv").write_text("user,item\nu,a\n")
    convert_table("log.csv", "data/shop")
    Path("log.csv").write_text("user,item\nu,a\nu,b\n")
    kill = "import os; from dataset_converters import folder, table as t; folder.write_content = lambda *_: os._exit(9)"
    assert subprocess.run([sys.executable, "-c", f"{kill}; t.convert_table('log.csv', 'data/shop')"]).returncode == 9
    assert len(list(Path("data").iterdir())) == 2
    assert read_manifest(Path("data/shop"))["counts"]["items"] == 1
    assert convert_table("log.csv", "data/shop")["items"] == 2
    assert [path.name for path in Path("data").iterdir()] == ["shop"]


def test_splits_by_time_train_on_the_past_even_when_times_are_seconds_apart():
    times = 1_700_000_000 + np.random.default_rng(0).permutation(100)
    pd.DataFrame({"user": "u", "item": times, "time": times}).to_csv("log.csv", index=False)
    convert_table("log.csv", "dataset/all", layout=Layout(split="time"))
    convert_table("log.csv", "dataset/each", layout=Layout(split="random"))
    for name, options in (("all", {}), ("each", {"eval_args": {"order": "TO"}})):
        parts = MultiModalDataset(Settings("BPR", name, options=options)).build()
        held = [sorted(int(part.item_ids[item - 1]) % 100 for item in part.inter_feat["item_id"]) for part in parts]
        assert held == [list(range(80)), list(range(80, 90)), list(range(90, 100))]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=25))
def test_the_k_core_equals_peeling_one_pair_at_a_time(pairs):
    pairs = [*pairs, (0, 0), (0, 1), (1, 0), (1, 1)]
    kept = set(pairs)
    while weak := [
        pair for pair in kept if min(sum(other[side] == pair[side] for other in kept) for side in (0, 1)) < 2
    ]:
        kept.remove(weak[0])
    assert (
        set(k_core(pd.DataFrame(pairs, columns=["user_id", "item_id"]), 2).itertuples(index=False, name=None)) == kept
    )
