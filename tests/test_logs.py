"""Logs as shops export them: which columns are taken, which rows count, and the splits. All data are synthetic."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataset_converters.errors import InputError
from dataset_converters.files import read_yaml
from dataset_converters.table import Layout, convert_table
from dataset_converters.tables import splits
from dataset_converters.tables.interactions import first_of_pairs
from recbole_mm.cli import main
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.settings import Settings

NEW_YEAR, DAY = 1_704_067_200, 86_400


def convert(log, items=None, **layout):
    Path("log.csv").write_text(log)
    Path("items.csv").write_text(items or "")
    convert_table("log.csv", "shop", items=items and "items.csv", layout=Layout(**layout))
    return read_yaml(Path("shop/dataset.yaml"))


def rows(part=None):
    path = Path("shop", f"shop.{part}.inter" if part else "shop.inter")
    table = pd.read_csv(
        path, sep="\t", dtype={"user_id:token": str, "item_id:token": str}, float_precision="round_trip"
    )
    return list(table.itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("log", "items", "expected"),
    [
        ("Customer,Client ID,Product,SKU\nAnn,1,Hat,h\nAnn,2,Hat,h\n", None, {"user": ["Client ID"], "item": ["SKU"]}),
        ("user,item,time,date\na,x,1345,2024-01-13\n", None, {"time": ["date"], "left out": ["time"]}),
        (
            "user,item,InvoiceDate,Book-Rating\na,x,2024-01-13,5\n",
            None,
            {"time": ["InvoiceDate"], "rating": ["Book-Rating"]},
        ),
        ("user,item_id,item_product_id\na,1,7\nb,2,7\n", None, {"item": ["item_product_id"]}),
        ("user,product_id,sku\na,1,h\nb,1,h\n", "sku,title\nh,Hat\n", {"item": ["sku"]}),
        ("user,item,status\na,x,gold\na,y,silver\n", None, {"left out": ["status"]}),
    ],
)
def test_the_right_columns_are_taken_and_named(log, items, expected):
    assert convert(log, items)["columns"]["log.csv"].items() >= expected.items()


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("customer_id,client_id,item\n1,7,x\n1,8,x\n2,8,y\n", "both customer_id and client_id.*--user-column"),
        ("user,item,order_date,created_at\na,x,2024-01-13,2019-01-13\n", "both order_date and created_at"),
        ("user,item,event\na,x,view\na,y,purchase\n", "event holds .*'view'.*--events purchase"),
        ("user,item,action\na,x,1\na,y,4\n", "action holds .*--events"),
        ("user,item,status\na,x,completed\na,y,CXL\n", "status holds .*'CXL'"),
        ("user,item\n" + "".join(f"C000,{n}\nu{n},{n}\n" for n in range(40)), "'C000' has 40 .*--guests C000"),
        ("user,item,qty\n,x,1\na,x,-1\n", "No row of log.csv counts: it has 1 rows of guests"),
        ("user,item,date\na,x,2024-01-13\na,y,\n", "line 3: date '' is no time.*--split random"),
    ],
)
def test_where_a_guess_could_be_wrong_it_asks(log, message):
    with pytest.raises(InputError, match=message):
        convert(log)


def test_guests_returns_and_cancellations_are_dropped_and_counted():
    manifest = convert(
        "Customer User Id,SKU,Quantity,Order Status\n17.0,a,2,wc-completed\n17,b,1,Processing\n0,a,1,completed\n"
        ",a,1,completed\nGuest,a,1,completed\n18,,1,completed\n18,a,-1,completed\n18,b,1,cancelled\n18,c,,on-hold\n"
    )
    assert rows() == [("17", "a"), ("17", "b"), ("18", "c")]
    assert list(manifest["dropped"].values()) == [1] * 6
    assert pd.read_parquet("shop/events.parquet")["quantity"].tolist() == [2, 1, 1]


def test_ids_that_only_look_like_guests_or_floats_stay():
    convert("user,item\n0,1.0\n1,1.5\nNA,1\n")
    assert [row[1] for row in rows()] == ["1.0", "1.5", "1"]
    assert convert("user,item,qty\n0,x,1\nC0,x,1\n", guests=["C0"])["counts"]["users"] == 1
    assert rows() == [("0", "x")]


def test_events_choose_the_rows_that_count():
    log = "user,item,event_type\na,v,view\na,c,cart\na,r,remove_from_cart\na,p,Purchase\n"
    convert(log, events=["cart", "purchase"])
    assert [item for _, item in rows()] == ["c", "p"]
    convert("user,item,event_type\na,c,cart\na,r,remove_from_cart\n")
    assert rows() == [("a", "c")]
    with pytest.raises(InputError, match="no event 'purchse'"):
        convert(log, events=["cart", "purchse"])
    with pytest.raises(InputError, match="no event column"):
        convert("user,item\na,x\n", events=["view"])


def test_shopifys_further_lines_share_their_orders_status():
    convert(
        "Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem sku,Cancelled at\n"
        "#1,a@x.test,paid,2024-01-01 01:00:00 +0100,1,Hat,h,\n#1,,,,2,Mug,m,\n"
        "#2,b@x.test,refunded,2024-01-02 01:00:00 +0100,1,Hat,h,\n#2,b@x.test,,2024-01-02 01:00:00 +0100,1,Mug,m,\n"
        "#3,c@x.test,paid,2024-01-03 01:00:00 +0100,1,Hat,h,2024-01-04\n#3,c@x.test,,,1,Mug,m,\n"
    )
    assert rows() == [("a@x.test", "h", NEW_YEAR), ("a@x.test", "m", NEW_YEAR)]


@pytest.mark.parametrize(
    ("header", "cells", "seconds"),
    [
        ("time", "1704067200.25", 0.25),
        ("time", "1704067200250", 0.25),
        ("time", "1704067200250000", 0.25),
        ("time", "1704067200000000000", 0),
        ("date", "20240101", 0),
        ("date", "45292.5", DAY / 2),
        ("date", "20240101000102", 62),
        ("date", "2024-01-01T00:00:00.000125Z", 0.000125),
        ("date", "2024-01-01 00:00:01 UTC", 1),
        ("date,time", "2024-01-01,1:02 PM", 13 * 3600 + 120),
        ("date,time", "1 Jan 2024,00:00:07", 7),
    ],
)
def test_times_are_seconds_at_full_precision(header, cells, seconds):
    convert(f"user,item,{header}\na,x,{cells}\n")
    assert rows()[0][2] == pytest.approx(NEW_YEAR + seconds, abs=1e-6, rel=0)


def test_several_files_are_one_log_and_a_fault_names_its_own_file():
    Path("orders").mkdir()
    Path("orders/1.csv").write_text("user,item,date\na,x,01/02/2024\n")  # alone, this date is ambiguous
    Path("orders/2.csv.gz").write_bytes(gzip.compress(b"Date;Item;User\n13/02/2024;y;b\n"))
    Path("orders/README.md").write_text("Exported by month.")
    for given_as in ("orders", ["orders/1.csv", "orders/2.csv.gz", "orders/1.csv"]):
        assert convert_table(given_as, "shop")["events"] == 2
        assert rows() == [("a", "x", NEW_YEAR + 31 * DAY), ("b", "y", NEW_YEAR + 43 * DAY)]
    Path("orders/3.csv").write_text("user,item,date\n\nc,x,soon\n")
    with pytest.raises(InputError, match=r"3\.csv, line 3: date 'soon'"):
        convert_table("orders", "shop")
    Path("orders/3.csv").write_text("user,item\nc,x\n")
    with pytest.raises(InputError, match=r"3\.csv has the column 'date'"):
        convert_table("orders", "shop")


def test_a_log_with_times_is_split_by_time_and_nothing_leaks(capsys):
    random = np.random.default_rng(0)
    days = np.sort(random.uniform(0, 60, 900))
    log = pd.DataFrame({"user": random.integers(1, 30, 900), "item": random.integers(40, size=900)})
    log.assign(time=NEW_YEAR + DAY * days).to_csv("log.csv", index=False)
    for flags, ends in (([], None), (["--holdout", "1w"], [46, 53, 60])):
        main(["convert", "table", "--interactions", "log.csv", "--out", "shop", *flags])
        events = pd.read_parquet("shop/events.parquet")
        spans = (events.groupby("split", observed=True)["timestamp"].agg(["min", "max"]) - NEW_YEAR) / DAY
        assert len(events) == 900
        assert np.all(np.diff(spans.to_numpy().ravel()) > 0)
        assert ends is None or np.ceil(spans["max"]).tolist() == ends
        parts = MultiModalDataset(Settings("BPR", "./shop")).build()
        assert sum(part.pairs() for part in parts).max() == 1
        assert sum(map(len, parts)) == len(log.drop_duplicates())
    assert "Split: by time: validation from 2024-02-16 00:00:00, test from 2024-02-23" in (
        printed := capsys.readouterr().out
    )
    assert "--model=UGTNext" in printed


@pytest.mark.parametrize(
    ("span", "times", "message"),
    [("7", [NEW_YEAR], "such as 12h"), ("7d", [1, 2], "needs dates"), ("7d", [NEW_YEAR], "no event in 'train'")],
)
def test_a_holdout_that_cannot_be_made_is_refused(span, times, message):
    with pytest.raises(InputError, match=message):
        convert("user,item,time\n" + "".join(f"a,{time},{time}\n" for time in times), holdout=span)


events = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("wxyz"), st.integers(0, 3).map(float)), max_size=14)


@given(events)
def test_leave_one_out_holds_out_the_last_two_events_with_ties_in_file_order(log):
    log = [*log, *[("a", "w", 1.0)] * 3]
    found = splits.leave_one_out(pd.DataFrame(log, columns=["user_id", "item_id", "timestamp"]))[0]["split"]
    for user in "abc":
        own = sorted((row for row in range(len(log)) if log[row][0] == user), key=lambda row: log[row][2])
        held_out = ["valid", "test"][max(3 - len(own), 0) :]
        assert found[own].tolist() == ["train"] * (len(own) - len(held_out)) + held_out


@given(events)
def test_the_first_of_a_pair_is_its_earliest_event(log):
    frame = pd.DataFrame(log, columns=["user_id", "item_id", "timestamp"])
    expected = frame.sort_values("timestamp", kind="stable").drop_duplicates(["user_id", "item_id"]).index
    assert np.flatnonzero(first_of_pairs(frame)).tolist() == sorted(expected)


def test_a_split_of_train_and_test_gets_its_validation_from_the_end_of_training():
    lines = [f"u{n % 2},{n},{n},{'train' if n < 20 else 'test'}\n" for n in range(24)]
    convert("user,item,time,split\n" + "".join(lines))
    assert [[int(row[1]) for row in rows(part)] for part in ("valid", "test")] == [[18, 19], [20, 21, 22, 23]]
