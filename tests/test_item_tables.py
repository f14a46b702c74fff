"""The id column, text, photos and fields of items and users tables. All data here is synthetic."""

import csv
import html
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset
from dataset_converters.mmrec import convert_mmrec
from dataset_converters.table import convert_table
from dataset_converters.tables.attachments import first_named
from dataset_converters.tables.content import add_content, add_profiles
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.markup import plain_text
from dataset_converters.tables.order_lines import OrderLines
from dataset_converters.tables.quantities import as_numbers, numbers
from dataset_converters.tables.reading import read_table
from recbole_mm.cli import main

NAN = float("nan")


def column(*cells):
    return pd.Series(cells, dtype="string[pyarrow]")


def with_items(bought, table, name="items.csv", *, text=None, active_only=False, **layout):
    """The dataset of a log of the ids `bought`. Without `table`, the file is there already."""
    if table:
        Path(name).write_text(table, encoding="utf-8")
    raw = RawDataset("log", pd.DataFrame({"user_id": "ann", "item_id": pd.Categorical(bought)}))
    add_content(raw, name, text, {}, {}, Layout(**layout), Web(download_photos=False), active_only=active_only)
    return raw


def from_log(table, text=None, **layout):
    Path("log.csv").write_text(table, encoding="utf-8")
    log = read_table(Path("log.csv"))
    raw = RawDataset("log", pd.DataFrame({"user_id": "ann", "item_id": log.cells["sku"]}))
    add_content(raw, None, text, {}, {}, Layout(**layout), Web(download_photos=False), log=OrderLines(log, "sku"))
    return raw


def photos(*names):
    for name in names:
        Image.new("L", (8, 8)).save(name)


NUMERIC_SKUS = "ID,SKU,Name\n1,2,Red mug\n2,3,Blue hat\n3,4,Green pen\n"


@pytest.mark.parametrize(("bought", "key", "title"), [("123", "ID", "Blue hat"), ("234", "SKU", "Red mug")])
def test_the_id_column_is_the_one_that_matches_the_log(bought, key, title):
    raw = with_items(list(bought), NUMERIC_SKUS)
    assert raw.texts.at["2", "name"] == title
    other = ({"ID", "SKU"} - {key}).pop()
    assert raw.account.by_table()["items.csv"] == {"id": [key], "text": ["Name"], "left out": [other]}


def test_two_columns_that_match_with_different_results_are_both_named():
    with pytest.raises(InputError, match=r"2 under ID, so '2' may be line 2 or line 3.*--items-id-column"):
        with_items(["2", "3"], NUMERIC_SKUS)
    assert with_items(["2", "3"], None, items_id_column="id").texts.at["2", "name"] == "Blue hat"
    assert with_items(["2", "3"], None, item_column="SKU").texts.at["2", "name"] == "Red mug"
    assert with_items(["1", "2"], "id,sku,name\n1,1,Mug\n2,2,Hat\n").texts.at["2", "name"] == "Hat"


def test_the_logs_column_name_need_not_be_in_the_items_table():
    assert with_items(["b"], "Artikelnummer,name\na,Mug\nb,Hat\n", item_column="Ware").texts.at["b", "name"] == "Hat"
    with pytest.raises(InputError, match="lists no item"):
        with_items(["1", "2"], "sku,rank,name\na,1,Mug\nb,2,Hat\n")


def test_no_message_advises_a_flag_that_the_command_lacks():
    Path("baby.inter").write_text("userID\titemID\tx_label\n0\t2\t0\n0\t3\t1\n1\t3\t2\n")
    Path("items.csv").write_text(NUMERIC_SKUS)
    with pytest.raises(InputError, match=r"Call the right column item_id\.$"):
        convert_mmrec("baby.inter", "out", items="items.csv")


def test_ids_that_a_program_wrote_as_floats_match():
    assert with_items(["17"], "item_id,title\n17.0,Mug\n18.0,Hat\n").texts["title"].to_dict() == {
        "17": "Mug",
        "18": "Hat",
    }


def test_dropped_rows_are_counted():
    raw = with_items(["a"], "id,sku,title\n1,a,Mug\n1,a,Mug\n2,,Hat\n3,c,Pen\n", active_only=True)
    assert raw.account.dropped == {
        "rows of the items table without sku": 1,
        "rows of the items table that repeat another": 1,
        "rows of the items table outside the k-core": 1,
    }


def test_the_users_id_column_is_found_or_named_alike():
    Path("users.csv").write_text("ID,Email,Login,Town\n1,ann@example.org,bob,Ely\n2,bob@example.org,ann,Rye\n")
    for user, layout, town in (("ann@example.org", Layout(), "Ely"), ("ann", Layout(users_id_column="login"), "Rye")):
        raw = RawDataset("log", pd.DataFrame({"user_id": [user], "item_id": "a"}))
        add_profiles(raw, "users.csv", layout)
        assert raw.users.at[user, "town"] == town


def test_new_items_name_their_id_column(capsys):
    Path("new.csv").write_text("ID,SKU,title\n901,new-mug,A mug\n")
    Path("log.csv").write_text("user,item\n" + "".join(f"{n // 10},{n * 7 % 30}\n" for n in range(120)))
    Path("items.csv").write_text("item,title\n" + "".join(f"{n},A {('mug', 'hat')[n % 2]}\n" for n in range(30)))
    convert_table("log.csv", "shop", items="items.csv")
    main(["train", "--model=ItemKNNCBF", "--dataset=./shop", "--text_encoder=words", "--output_dir=run"])
    command = ["recommend", "run", "--history=1", "--new-items=new.csv"]
    assert main(command)
    assert "under SKU or ID. Name the right column with --items-id-column" in capsys.readouterr().err
    main([*command, "--items-id-column=SKU", "--candidates=new-mug"])
    assert "visitor,1,new-mug," in capsys.readouterr().out


def test_a_table_without_rows_is_refused_as_such():
    with pytest.raises(InputError, match="has a header and no rows"):
        with_items(["a"], "id,sku,title\n")


def test_an_xml_feed_is_refused_with_what_to_do():
    with pytest.raises(InputError, match=r"feed\.xml is XML.*tab-separated"):
        with_items(["a"], "<?xml version='1.0'?><rss></rss>", "feed.xml")


def test_whether_a_column_is_text_depends_on_neither_one_cell_nor_a_filter():
    sentence = "A mug of white stoneware that keeps tea warm through a long morning. "
    rows = [
        f"{item},{sentence},Acme,Home and Garden > Kitchen and Dining > Tableware > Drinkware > Mugs" for item in "abc"
    ]
    table = "\n".join(["id,about,brand,category", *rows, f"d,Small,{sentence * 4},Mugs"])
    for active_only in (False, True):
        raw = with_items(["d"], table, active_only=active_only)
        assert (list(raw.texts), list(raw.items)) == (["about"], ["brand", "category"])


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("<p>A <b>big</b> m<i>u</i>g.</p>\n<ul><li>Tall</li><li>Wide</li></ul>", "A big mug. Tall Wide"),
        (
            '<meta charset="utf-8"><style>p {a: b}</style><!-- x --><p title="a>b">Tea&nbsp;&amp; caf&eacute;',
            "Tea & café",
        ),
        ("One<br/>two <3 and a < b", "One two <3 and a < b"),
        ("&lt;p&gt;Salt &amp;amp; pepper&lt;/p&gt;", "Salt & pepper"),
        ("<p>Type &lt;b&gt;</p>", "Type <b>"),
        ("<p> </p>", ""),
        *((plain, plain) for plain in ("a < b", "<3", "a<b and c>d", "Size <S>", "cut&copy R&D;", "two\n\nlines")),
    ],
)
def test_html_becomes_plain_text_and_plain_text_stays(cell, text):
    assert plain_text(column("Mug", cell, cell)).tolist() == ["Mug", text, text]


@given(st.lists(st.text("ab<>&;\"'=/é3", min_size=1, max_size=6), min_size=1, max_size=4))
def test_any_words_survive_being_written_as_html(words):
    page = "".join(f'<p class="x"><span>{html.escape(word)}</span></p>\n' for word in words)
    assert plain_text(column(page))[0] == " ".join(words)


@given(
    st.lists(st.sampled_from(["https://a.example/w_9,h_9/b.jpg?v=1", "http://a.example/c"]), min_size=1, max_size=3)
    | st.lists(st.sampled_from(["a.jpg", "red, big mug.PNG", "photos/b.webp"]), min_size=1, max_size=3),
    st.sampled_from([json.dumps, repr, *(mark.join for mark in (",", ", ", "|", " | ", " ", ";", "\n"))]),
)
def test_the_first_of_several_photos_is_taken(names, written):
    assert first_named(column(written(names), ""), "image").tolist() == [names[0], ""]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12.99 USD", "USD 5", "US$3", "-£4.50", "Rs. 1,29,999", "１２元"], [12.99, 5, 3, -4.5, 129999, 12]),
        (["€ 1.299,00", "1.299", "12,- €", "1\N{NARROW NO-BREAK SPACE}299 kr", "0,5"], [1299, 1299, 12, 1299, 0.5]),
        (["12.50", "1,299", "1.299"], [12.5, 1299, 1.299]),
        (["899", "1,299"], [899, 1299]),
        (["$1,299", "1.299 €", "1.250 KWD"], [1299, 1299, 1.25]),
        (["2", "1,299", "1.299"], [2, NAN, 1.299]),
        (["12 PCS", "SKU12", "inf", "1,2,3", "5 - 7", "$", "", "1e3", "+.5", "5."], [*[NAN] * 7, 1000, 0.5, 5]),
        (["1700000000.123456", "", "N/A", "0.1"], [1700000000.123456, NAN, NAN, 0.1]),
    ],
)
def test_numbers_are_read_as_their_column_shows(cells, values):
    np.testing.assert_array_equal(as_numbers(column(*cells)), values)


@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "{} EUR", "€ {}", "${}", "{} zł"]),
)
def test_any_price_survives_its_spelling(cents, marks, form):
    cells = [form.format(f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks))) for amount in cents]
    assert as_numbers(column(*cells)).tolist() == [amount / 100 for amount in cents]


@given(st.lists(st.text("019.,-+e' €\N{FULLWIDTH DIGIT ONE}\N{ARABIC-INDIC DIGIT ONE}", max_size=7), max_size=4))
def test_no_cell_breaks_the_reading_of_numbers(cells):
    assert len(as_numbers(column(*cells))) == len(cells)


def test_a_few_odd_cells_leave_a_column_numeric_and_are_counted():
    prices = ["Free", "-", "1,299", *(f"{price}.99" for price in range(9))]
    sizes = ["S", "M", "L", *map(str, range(36, 45))]
    with Path("items.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("id", "price", "size"), *zip("abcdefghijkl", prices, sizes, strict=True)])
    raw = with_items(["a"], None)
    np.testing.assert_array_equal(raw.items["price"][:4], [NAN, NAN, 1299, 0.99])
    assert raw.items["size"].tolist() == sizes
    assert raw.account.dropped == {"cells of price that are no number, such as 'Free', read as missing": 1}


def test_a_dash_in_an_atomic_file_is_a_missing_number():
    Path("d.item").write_text("item_id:token\tprice:float\n1\t0.5\n2\t\N{EM DASH}\n", encoding="utf-8")
    np.testing.assert_array_equal(numbers(read_table(Path("d.item")), "price:float"), [0.5, NAN])


def test_a_flat_table_of_orders_gives_each_items_most_frequent_text_and_its_photo():
    photos("mug.png", "hat.png")
    rows = ["1.0,mug?,mug.png", *["1,<p>Mug</p>,mug.png"] * 4, "2,,hat.png", "2,Hat,", "3,,"]
    Path("log.csv").write_text("\n".join(["user,sku,Description,Image", *(f"ann,{row}" for row in rows)]))
    counts = convert_table("log.csv", "shop")
    assert (counts["items"], counts["items with text"], counts["items with an image"]) == (3, 2, 2)
    raw = from_log(Path("log.csv").read_text())
    assert raw.texts["description"].to_dict() == {"1": "Mug", "2": "Hat"}
    assert raw.account.by_table() == {"log.csv": {"text": ["Description"], "image": ["Image"]}}


def test_names_notes_and_reviews_in_a_log_are_no_item_text_unless_asked():
    log = (
        "sku,Name,Notes,title,text,description,image,Lineitem name\n"
        "a,#1001,Ring twice,Great,I love this mug,Gift order,1.png,Mug\n"
        "a,#1002,Ring twice,Broke,It broke in a week,Gift order,2.png,Mug\n"
        "b,#1002,Ring twice,Fine,A fine hat,Gift order,3.png,Hat\n"
    )
    photos("1.png", "2.png", "3.png")
    raw = from_log(log)
    assert (raw.texts.to_dict(), raw.images) == ({"lineitem_name": {"a": "Mug", "b": "Hat"}}, {})
    assert from_log(log, ["title"]).texts.at["b", "title"] == "Fine"
    with pytest.raises(InputError, match="has no column 'blurb'"):
        from_log(log, ["blurb"])
