import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from dataset_converters.content_file import read_content
from dataset_converters.errors import InputError
from dataset_converters.mmrec import convert_mmrec
from dataset_converters.table import Layout, convert_table
from dataset_converters.tables.quantities import as_numbers
from dataset_converters.tables.reading import read_table

LOG = "user_id,item_id,rating,date\nann,007,4.5,2024-01-13\nann,NA,3,2024-02-01\nbob,007,,2024-02-01\n"
CLEAN = (
    "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"
    "ann\t007\t4.5\t1705104000\nann\tNA\t3\t1706745600\nbob\t007\t\t1706745600\n"
)


def convert(log=LOG, items=None, **options):
    Path("log.csv").write_text(log, encoding="utf-8", newline="")
    if items:
        Path("items.csv").write_text(items, encoding="utf-8")
    return convert_table("log.csv", "shop", items=items and "items.csv", **options)


@pytest.mark.parametrize(
    "log",
    [
        LOG,
        "\ufeff" + LOG.replace("\n", "\r\n"),
        LOG.replace(",", ";").replace("4.5", "4,5"),
        LOG.replace(",", "\t"),
        LOG.replace(",", " | "),
        LOG.replace("\n", ",,\n,,,,,\n\n"),
        LOG.replace("user_id,item_id,rating,date", "Customer ID,ITEM_ID,Rating,Date"),
        "Orders by user, 2024\n\n" + LOG,
        "sep=,\n" + LOG,
        f"```csv\n{LOG}```\n",
        LOG.replace("bob", "user_id,item_id,rating,date\nbob"),
        LOG.replace("2024-01-13", "13/01/2024").replace("2024-02-01", "01/02/2024"),
        LOG.replace("2024-01-13", "1/13/24").replace("2024-02-01", "2/1/24"),
        LOG.replace("2024-01-13", "13 Jan 2024").replace("2024-02-01", "1 Feb 2024"),
        LOG.replace("2024-01-13", "2024-01-13T01:00:00+01:00"),
        LOG + "ann,007,1,2024-03-01\n",
    ],
)
def test_a_log_as_people_save_it_gives_the_same_dataset(log):
    convert(log)
    assert Path("shop/shop.inter").read_text() == CLEAN


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("", "is empty"),
        ("user,item\n", "no rows"),
        ("who,item\na,b\n", "no user column.*--user-column"),
        (LOG + "1.23457E+11,9,1,2024-01-01\n", "line 5: user_id '1.23457E.11' is an id that a spreadsheet"),
        (LOG + "cy,9,good,2024-01-01\n", "line 5: rating 'good' is not a number"),
        (LOG + "cy,9,1,soon\n", "line 5: date 'soon' is not a date"),
        (LOG + "cy,9,1,2024-01-01,extra\n", "line 5: 5 cells"),
        (LOG + 'cy,"9,1,2024-01-01\ndi,9,1,2024-01-01\n', "line 5: unexpected end"),
        ("user,item,date\na,b,01/02/2024\n", "line 2.*--date-format"),
        ("user,item,split\na,b,train\na,c,holdout\n", "line 3: split 'holdout'"),
        ("user,item,split\na,b,train\na,c,valid\n", "no row in 'test'"),
        ("user,item,Item\na,b,c\n", "two columns"),
    ],
)
def test_a_bad_log_is_refused_with_its_line_and_cause(log, message):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        convert(log)
    assert not Path("shop").exists()


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("item,title\n007,a\n007,b\n", "line 3: item '007' is listed above"),
        ("item,title\n7,a\nNA,b\n", "leading zeros"),
        ("item,price\n007,1\nTotal,1\n", "line 3: item 'Total' looks like a row of totals"),
        ("item,title\nx,a\n", "lists no item"),
        ("item,image\n007,gone.jpg\n", "line 2: image 'gone.jpg' is not a file"),
    ],
)
def test_a_bad_items_table_is_refused(items, message):
    with pytest.raises(InputError, match=message):
        convert(items=items)


def test_numbers_are_read_in_any_spelling_that_has_one_reading():
    cells = pd.Series(["1,299.5", "1.299,5", "1 299,5", "$1299.50", "1299,5", "1,299", "about 5"])
    assert as_numbers(cells).fillna(0).tolist() == [1299.5] * 5 + [0, 0]


def test_unusual_names_dates_and_encodings_are_options():
    Path("log.csv").write_text("wer;was;wann\nJörg;x;01/02/2024\n", encoding="cp1252")
    with pytest.raises(InputError, match="--encoding"):
        convert_table("log.csv", "shop")
    convert_table("log.csv", "shop", layout=Layout("wer", "was", "wann", date_format="%d/%m/%Y", encoding="cp1252"))
    assert Path("shop/shop.inter").read_text(encoding="utf-8").endswith("Jörg\tx\t1706745600\n")


cells = st.text(st.characters(codec="utf-8", exclude_characters="\0\r") | st.sampled_from('",;\t\n|'), max_size=12)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(cells, cells), max_size=5), st.sampled_from(",;\t|"))
def test_any_text_survives_the_reader(texts, separator):
    rows = [[str(number), *pair] for number, pair in enumerate(texts)]
    with Path("table.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows([["item", "a", "b"], *rows])
    found = read_table(Path("table.csv"), ["item"]).cells.to_numpy().tolist()
    assert found == [[cell.strip() for cell in row] for row in rows]


def test_an_opening_quote_in_an_unquoted_file_swallows_no_rows():
    convert(items='item\ttitle\n007\t"Best buy\nNA\t12" pizza"\n')
    assert [record["text"]["title"] for record in read_content(Path("shop")).values()] == ['"Best buy', '12" pizza"']


def test_text_that_opens_with_a_code_fence_keeps_its_row():
    convert(items="title,item\n```sh ls```,007\nHat,NA\n")
    assert read_content(Path("shop"))["007"]["text"]["title"] == "```sh ls```"


def test_columns_become_text_categories_or_numbers():
    Path("users.csv").write_text("user,zip,age\nann,01234,30\n")
    counts = convert(items="id,Title,Brand,price,rating\n007,Hat,A  B,9.5,4\nnew,,,n/a,\n", users="users.csv")
    assert Path("shop/shop.item").read_text().splitlines()[:2] == [
        "item_id:token\tbrand:token\tprice:float\titem_rating:float",
        "007\tA B\t9.5\t4",
    ]
    assert Path("shop/shop.user").read_text() == "user_id:token\tzip:token\tage:float\nann\t01234\t30\nbob\t\t\n"
    assert (counts["items"], counts["items with text"], counts["items not in the items table"]) == (3, 1, 1)


def test_images_are_copied_in_and_no_id_writes_outside(tmp_path):
    Path("photos").mkdir()
    Image.new("L", (8, 8)).save("photos/007.JPG")
    assert convert(image_dir="photos")["items with an image"] == 1
    convert("user,item\nann,../../out\n", "item,photo\n../../out,photos\\007.JPG\n")
    assert (
        Path("shop", read_content(Path("shop"))["../../out"]["image"]).read_bytes()
        == Path("photos/007.JPG").read_bytes()
    )
    assert len(list(tmp_path.rglob("*.jpg"))) == 1


def test_a_pair_in_training_is_taken_out_of_the_test_part():
    convert("user,item,split\na,x,Test\na,x,train\na,y,val\na,z,test\n")
    parts = [Path(f"shop/shop.{part}.inter").read_text().split()[2:] for part in ("train", "valid", "test")]
    assert parts == [["a", "x"], ["a", "y"], ["a", "z"]]


def test_a_failed_conversion_leaves_the_old_dataset_whole(monkeypatch):
    convert()
    Image.new("L", (8, 8)).save("007.png")
    monkeypatch.setattr(shutil, "copyfile", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        convert("user,item\nann,007\n", image_dir=".")
    assert Path("shop/shop.inter").read_text() == CLEAN


def test_a_users_files_are_never_replaced():
    convert()
    Path("shop/notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"would delete .*notes\.txt"):
        convert()
    with pytest.raises(InputError, match="would delete"):
        convert_table("log.csv", ".")


@pytest.fixture
def mmrec():
    Path("baby").mkdir()
    Path("baby/baby.inter").write_text("userID\titemID\tx_label\n0\t2\t0\n0\t0\t1\n0\t1\t2\n1\t1\t0\n")
    np.save("baby/image_feat.npy", np.arange(6.0).reshape(3, 2))


def test_mmrec_keeps_its_split_and_its_row_numbers(mmrec):
    np.save("baby/vggish.npy", np.ones((3, 4)))
    counts = convert_mmrec("baby", "out", features={"audio": "vggish.npy"})
    assert counts["items with audio vectors"] == counts["items with image vectors"] == 3
    assert [Path(f"out/out.{part}.inter").read_text().split()[2:] for part in ("valid", "test")] == [
        ["0", "0"],
        ["0", "1"],
    ]
    assert Path("out/vectors/image.ids.txt").read_text().split() == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ones((2, 4)), "has 2 rows, but item ids 0 to 2 need 3"),
        (np.ones(3), "shape"),
        (np.array([[1], [np.nan], [1]]), r"row 1 \(item '1'\)"),
        (np.array([[{}]] * 3), "not an array of numbers"),
    ],
)
def test_a_bad_feature_file_is_refused(mmrec, rows, message):
    np.save("baby/text_feat.npy", rows)
    with pytest.raises(InputError, match=f"text_feat.npy.*{message}"):
        convert_mmrec("baby", "out")
