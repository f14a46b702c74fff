"""Synthetic product exports in the layouts of Shopify, WooCommerce and Google Merchant Center."""

import csv
from pathlib import Path

import pandas as pd
import pytest
from test_item_tables import photos, with_items

from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset
from dataset_converters.table import convert_table
from dataset_converters.tables.content import add_profiles
from dataset_converters.tables.exports import MERGED
from dataset_converters.tables.layout import Layout

SHOPIFY = (
    "Handle,Title,Body (HTML),Vendor,Product Category,Type,Tags,Published,Option1 Name,Option1 Value,Option2 Name,"
    "Option2 Value,Option3 Name,Option3 Value,Variant SKU,Variant Grams,Variant Inventory Tracker,"
    "Variant Inventory Qty,Variant Inventory Policy,Variant Fulfillment Service,Variant Price,Variant Compare At Price,"
    "Variant Requires Shipping,Variant Taxable,Variant Barcode,Image Src,Image Position,Image Alt Text,Gift Card,"
    "SEO Title,SEO Description,Variant Image,Variant Weight Unit,Variant Tax Code,Cost per item,Status"
)
NEWER_SHOPIFY = {
    "Handle": "URL handle",
    "Body (HTML)": "Description",
    "Variant SKU": "SKU",
    "Variant Price": "Price",
    "Variant Barcode": "Barcode",
    "Variant Inventory Qty": "Inventory quantity",
    "Image Src": "Product image URL",
    "Variant Image": "Variant image URL",
}
WOOCOMMERCE = (
    "ID,Type,SKU,Name,Published,Is featured?,Visibility in catalog,Short description,Description,"
    "Date sale price starts,Date sale price ends,Tax status,Tax class,In stock?,Stock,Backorders allowed?,"
    "Sold individually?,Weight (kg),Length (cm),Width (cm),Height (cm),Allow customer reviews?,Purchase note,"
    "Sale price,Regular price,Categories,Tags,Shipping class,Images,Download limit,Download expiry days,Parent,"
    "Grouped products,Upsells,Cross-sells,External URL,Button text,Position,Attribute 1 name,Attribute 1 value(s),"
    "Attribute 1 visible,Attribute 1 global"
)
MERCHANT = (
    "id,title,description,link,image_link,additional_image_link,availability,price,brand,gtin,condition,"
    "google_product_category,item_group_id,color"
)


def write(header, used, rows, constant, renamed=None, separator=","):
    """`rows` fill the columns `used`, and `constant` fills others."""
    with Path("items.csv").open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, header.split(","), delimiter=separator)
        writer.writerow({name: (renamed or {}).get(name, name) for name in writer.fieldnames})
        writer.writerows({**constant(row), **dict(zip(used.split(","), row, strict=True))} for row in rows)


def contents(raw):
    return {item: (*text, raw.images[item].stem) for item, *text in raw.texts.itertuples()}


@pytest.fixture(autouse=True)
def _photos():
    photos(*(f"{name}.png" for name in ("tee", "back", "side", "blue", "mug", "cap")))


@pytest.fixture(params=[{}, NEWER_SHOPIFY], ids=["classic", "newer"])
def shopify(request):
    used = "Handle,Title,Body (HTML),Vendor,Tags,Option1 Value,Option2 Value,Variant SKU,Variant Price,Image Src"
    rows = [
        ("tee", "Tee", "<p>Soft &amp; light</p>", "Acme", "cotton, summer", "Red", "S", "T-RS", "10.00", "tee.png", ""),
        ("tee", "", "", "", "", "Red", "L", "T-RL", "12.00", "back.png", ""),
        ("tee", "", "", "", "", "Blue", "S", "T-BS", "10.00", "", "blue.png"),
        ("tee", "", "", "", "", "", "", "", "", "side.png", ""),
        ("mug", "Mug", "", "Pots", "", "Default Title", "", "'0042", "5.00", "mug.png", ""),
        ("cap", "Cap", "<p>Warm</p>", "Acme", "", "Default Title", "", "", "7.00", "cap.png", ""),
    ]
    stock = {"Variant Inventory Qty": "3", "Variant Inventory Policy": "deny", "Variant Taxable": "TRUE"}
    write(SHOPIFY, f"{used},Variant Image", rows, lambda row: stock if row[8] else {}, request.param)


def test_shopify_products(shopify):
    raw = with_items(["tee", "mug"], None)
    assert contents(raw) == {
        "tee": ("Tee", "Soft & light", "tee"),
        "mug": ("Mug", "", "mug"),
        "cap": ("Cap", "Warm", "cap"),
    }
    assert raw.items.loc["tee"].tolist() == ["Acme", ("cotton", "summer"), ("Red", "Blue"), ("S", "L"), 10]
    assert raw.account.dropped == {"rows that only add a photo to a product": 1, MERGED: 2}


def test_shopify_variants(shopify):
    raw = with_items(["T-RL", "0042"], None)
    assert contents(raw) == {
        "T-RS": ("Tee - Red / S", "Soft & light", "tee"),
        "T-RL": ("Tee - Red / L", "Soft & light", "tee"),
        "T-BS": ("Tee - Blue / S", "Soft & light", "blue"),
        "0042": ("Mug", "", "mug"),
    }
    assert raw.items.loc["T-RL"].tolist()[-5:] == ["Acme", ("cotton", "summer"), "Red", "L", 12]
    assert sum(raw.account.dropped.values()) == 2


def test_a_shopify_shop_without_skus_is_matched_by_its_line_items(shopify):
    assert contents(with_items(["Tee - Blue / S", "Cap"], None))["Tee - Blue / S"][-1] == "blue"


def test_a_sku_may_serve_all_variants_of_one_product_but_not_two_products(shopify):
    table = Path("items.csv").read_text().replace("T-RL", "T-RS").replace("T-BS", "T-RS")
    assert contents(with_items(["T-RS"], table))["T-RS"] == ("Tee", "Soft & light", "tee")
    with pytest.raises(InputError, match=r"line 6: .*SKU 'T-RS' is listed above"):
        with_items(["T-RS"], table.replace("'0042", "T-RS"))


def test_a_mistyped_handle_is_refused(shopify):
    with pytest.raises(InputError, match=r"line 3: .*andle 'Tee' has no row with a title"):
        with_items(["T-RS"], Path("items.csv").read_text().replace("\ntee,,", "\nTee,,", 1))


def test_a_shopify_export_converts_with_no_flag(shopify):
    Path("log.csv").write_text("Email,Lineitem sku\nann@example.org,T-RL\nbob@example.org,T-BS\n")
    counts = convert_table("log.csv", "shop", items="items.csv")
    assert counts["items"] == counts["items with text"] == counts["items with an image"] == 4


def test_shopifys_customers_give_no_names_and_no_totals():
    Path("users.csv").write_text(
        "Customer ID,First Name,Last Name,Email,Accepts Email Marketing,Default Address City,Total Spent,Total Orders\n"
        "'71,Ann,Ash,ann@example.org,yes,Ely,30.00,2\n"
    )
    for user in ("71", "ann@example.org"):
        raw = RawDataset("log", pd.DataFrame({"user_id": [user], "item_id": "a"}))
        add_profiles(raw, "users.csv", Layout())
        assert raw.users.loc[user].tolist() == ["yes", "Ely"]


@pytest.fixture
def woocommerce():
    used = "ID,Type,SKU,Name,Description,Regular price,Categories,Images,Parent,Attribute 1 value(s)"
    rows = [
        (
            44,
            "variable",
            "tee",
            "Tee",
            r"<p>Soft</p>\n<p>Light</p>",
            "",
            r"Tops, A\, B",
            "tee.png, back.png",
            "",
            "R, B",
        ),
        (45, "simple", "mug", "Mug", "Tall", "5", "Home", "mug.png", "", ""),
        (46, "variable", "", "Cap", "Warm", "", "Hats", "cap.png", "", "S"),
        (76, "variation", "tee-r", "Tee - Red", "", "10", "", "", "tee", "R"),
        (77, "variation", "tee-b", "Tee - Blue", "", "12", "", "blue.png", "tee", "B"),
        (78, "variation", "cap-s", "Cap - S", "", "7", "", "", "id:46", "S"),
    ]
    write(WOOCOMMERCE, used, rows, lambda _: {"Published": "1", "Tax status": "taxable", "Position": "0"})


def test_woocommerce_products(woocommerce):
    raw = with_items(["44", "45"], None)
    assert contents(raw) == {
        "44": ("Tee", "", "Soft Light", "tee"),
        "45": ("Mug", "", "Tall", "mug"),
        "46": ("Cap", "", "Warm", "cap"),
    }
    assert raw.items.loc["44"].tolist() == ["variable", 1, 10, ("Tops", "A, B"), ("R", "B")]
    assert raw.account.dropped == {MERGED: 3}


@pytest.mark.parametrize("ids", [["mug", "tee-r", "tee-b", "cap-s"], ["45", "76", "77", "78"]])
def test_woocommerce_variations(woocommerce, ids):
    raw = with_items(ids[:2], None)
    assert list(raw.items.index) == ids
    assert list(contents(raw).values())[1:] == [
        ("Tee - Red", "", "Soft Light", "tee"),
        ("Tee - Blue", "", "Soft Light", "blue"),
        ("Cap - S", "", "Warm", "cap"),
    ]
    assert raw.items.at[ids[3], "categories"] == ("Hats",)


def test_a_woocommerce_log_may_name_products_and_variations(woocommerce):
    assert list(with_items(["44", "78"], None).items.index) == ["44", "45", "78"]


@pytest.fixture(params=["\t", ","], ids=["tsv", "csv"])
def merchant(request):
    rows = [
        ("t-r", "Acme Tee - Red", "Soft", "tee.png", "12.99 USD", "100", "Red"),
        ("t-b", "Acme Tee - Blue", "Soft", "blue.png", "1,299.00 USD", "100", "Blue"),
        ("mug", 'Mug, 4" tall', "Tall", "mug.png", "5.00 USD", "", "White"),
    ]
    constant = {"link": "https://shop.example/p", "additional_image_link": "back.png", "availability": "in_stock"}
    used = "id,title,description,image_link,price,item_group_id,color"
    write(MERCHANT, used, rows, lambda _: constant, separator=request.param)


def test_merchant_variants(merchant):
    raw = with_items(["t-b", "mug"], None)
    assert contents(raw)["t-b"] == ("Acme Tee - Blue", "Soft", "blue")
    assert raw.items.loc["t-b"].tolist() == ["in_stock", 1299, "100", "Blue"]


def test_merchant_groups(merchant):
    raw = with_items(["100", "mug"], None)
    assert contents(raw) == {"100": ("Acme Tee", "Soft", "tee"), "mug": ('Mug, 4" tall', "Tall", "mug")}
    assert raw.items.loc["100"].tolist() == ["in_stock", 12.99, ("Red", "Blue")]
