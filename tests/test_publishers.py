"""The publishers' layouts, on synthetic files that have their quirks."""

import hashlib
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from publisher import asin, meta_2014, packed, reviews_2014
from recbole.quick_start import run_recbole

import recbole_mm
from dataset_converters import movielens
from dataset_converters.amazon import convert_amazon
from dataset_converters.amazon_meta import CNN_RECORD
from dataset_converters.content_file import read_content
from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.manifest import read_manifest
from dataset_converters.microlens import convert_microlens
from dataset_converters.mmrec import convert_mmrec
from dataset_converters.movielens import convert_movielens
from recbole_mm.cli import main

PAIRS = [(user, (user + step) % 30) for user in range(30) for step in range(6)]
TEXT_ONLY = Web(download_photos=False)


def photo(shade=0):
    stream = io.BytesIO()
    Image.new("RGB", (8, 8), (shade, 0, 0)).save(stream, "JPEG")
    return stream.getvalue()


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return stream.getvalue()


def write(files):
    for name, body in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(body.encode() if isinstance(body, str) else body)


def atomic(path):
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False).to_numpy().tolist()


ML_1M = {
    "ml-1m/ratings.dat": "".join(f"{user}::{item}::4::978300760\n" for user, item in PAIRS),
    "ml-1m/movies.dat": "".join(f"{n}::Café: &#8230; {n}, The (1995)::Drama|Film-Noir\n" for n in range(40)).encode(
        "latin-1"
    ),
    "ml-1m/users.dat": "".join(f"{n}::F::25::10::04810\n" for n in range(30)),
}


@pytest.fixture
def mirror(server, monkeypatch):
    """The settings that lead to our server, which holds every named dataset."""
    server.files |= {f"/images/I/{item}._SY300_.jpg": photo(8 * item) for item in range(30)}
    for category in ("Baby", "Sports_and_Outdoors", "Clothing_Shoes_and_Jewelry"):
        server.files[f"/categoryFiles/reviews_{category}_5.json.gz"] = packed(reviews_2014(PAIRS))
        server.files[f"/categoryFiles/meta_{category}.json.gz"] = packed(meta_2014(50, "http://ecx.images-amazon.com"))
    grocery = (
        {"asin": asin(n), "title": "Tea", "imageURLHighRes": [f"{server.url}/images/I/{n}._SY300_.jpg"]}
        for n in range(30)
    )
    server.files |= {
        "/categoryFilesSmall/Grocery_and_Gourmet_Food_5.json.gz": packed(reviews_2014(PAIRS)),
        "/metaFiles2/meta_Grocery_and_Gourmet_Food.json.gz": packed(map(json.dumps, grocery)),
        "/ml-1m.zip": zipped(ML_1M),
        "/MicroLens-100k-Dataset/MicroLens-100k_pairs.csv": b"user,item,timestamp\n"
        + "".join(f"{user},{item},1583378629552\n" for user, item in PAIRS).encode(),
        "/MicroLens-100k-Dataset/MicroLens-100k_title_en.csv": "".join(
            f'{n},"Cats, {n} #pets\n' for n in range(30)
        ).encode(),
        "/MicroLens-100k-Dataset/MicroLens-100k_covers.zip": zipped({f"covers/{n}.jpg": photo(n) for n in range(30)}),
    }
    monkeypatch.setitem(movielens.MD5, "ml-1m.zip", hashlib.md5(server.files["/ml-1m.zip"]).hexdigest())
    return {"base_url": server.url, "photo_base_url": server.url, "allow_private_addresses": True, "cache_dir": "cache"}


@pytest.mark.parametrize("name", ["baby", "sports", "clothing", "grocery", "ml-1m", "microlens"])
def test_a_named_dataset_is_downloaded_once_and_trained_on(server, mirror, name, capsys):
    options = mirror | {"epochs": 1, "image_encoder": "pixels", "text_encoder": "words"}
    words = ["train", f"--dataset={name}", *(f"--{key}={value}" for key, value in options.items())]
    assert main([*words, "--epoks=1"]) == 2
    assert not server.requests
    assert main(words) == 0
    manifest = read_manifest(Path("dataset", name))
    assert f"Terms: {manifest['terms']}" in capsys.readouterr().err
    assert manifest["counts"]["items with an image"] == (0 if name == "ml-1m" else 30)
    server.requests.clear()
    assert recbole_mm.train("VBPR", name, **options).counts == {"users": 30, "items": 30, "interactions": 180}
    assert not server.requests


def test_stock_recbole_downloads_too_and_files_put_in_place_need_no_network(server, mirror):
    options = mirror | {"epochs": 1, "text_encoder": "words", "show_progress": False}
    archive = server.files.pop("/ml-1m.zip")
    with pytest.raises(InputError, match=r"put these files in (.*):\n.*/ml-1m.zip") as refusal:
        run_recbole("VBPR", "ml-1m", config_dict=options)
    write({f"{str(refusal.value).split(' in ')[1].split(':')[0]}/ml-1m.zip": archive})
    assert "f1@5" in run_recbole("VBPR", "ml-1m", config_dict=options)["test_result"]


def test_a_mirror_and_the_cache_must_hold_the_publishers_movielens(server):
    server.files["/ml-1m.zip"] = zipped(ML_1M)
    web = Web(base_url=server.url, cache_dir="cache")
    with pytest.raises(InputError, match=r"http.*ml-1m\.zip does not have the publisher's checksum"):
        convert_movielens("ml-1m", "m", web=web)
    write({"cache/downloads/movielens/ml-1m.zip": zipped(ML_1M)})
    with pytest.raises(InputError, match=r"cache.*ml-1m\.zip does not have the publisher's checksum"):
        convert_movielens("ml-1m", "m", web=web)
    assert convert_movielens("cache/downloads/movielens/ml-1m.zip", "m")["interactions"] == 180


def test_the_terms_name_the_movielens_sets_that_may_not_be_passed_on():
    write(ML_1M)
    convert_movielens("ml-1m", "m")
    assert "redistributing 100K, 1M, 10M and 20M" in read_manifest(Path("m"))["terms"]


def ratings_2023(pairs):
    return packed(["user_id,parent_asin,rating,timestamp", *(f"u{user},{asin(item)},5,1" for user, item in pairs)])


@pytest.fixture
def toys(server):
    """Converts a category of 2023. Its metadata is in the cache, and its two files of ratings share a base name."""
    meta = packed(json.dumps({"parent_asin": asin(item), "title": "Ball"}) for item in range(30))
    write({"cache/downloads/amazon-2023/meta_Toys.jsonl.gz": meta})
    server.files["/benchmark/5core/rating_only/Toys.csv.gz"] = ratings_2023(PAIRS)
    server.files["/benchmark/0core/rating_only/Toys.csv.gz"] = ratings_2023([*PAIRS, (99, 0)])
    web = Web(base_url=server.url, download_photos=False, cache_dir="cache")
    return lambda core: convert_amazon("Toys", "a", edition=2023, core=core, web=web)["interactions"]


def test_files_that_share_a_base_name_are_cached_apart(server, toys):
    assert (toys(5), toys(0)) == (180, 181)
    server.files.clear()
    assert (toys(5), toys(0)) == (180, 181)


def test_a_file_under_the_shared_name_stands_for_neither(toys):
    write({"cache/downloads/amazon-2023/Toys.csv.gz": ratings_2023([*PAIRS, *((99, item) for item in range(9))])})
    assert (toys(5), toys(0)) == (180, 181)


def test_the_message_says_where_a_file_with_a_shared_name_goes(server, toys):
    ratings = server.files.pop("/benchmark/0core/rating_only/Toys.csv.gz")
    with pytest.raises(InputError, match="put these files in") as refusal:
        toys(0)
    folder, _, line = str(refusal.value).partition("put these files in ")[2].partition(":\n")
    Path(folder, line.rpartition(" as ")[2]).write_bytes(ratings)
    assert toys(0) == 181


def test_amazon_2014_is_filtered_cleaned_and_joined_to_its_cnn_features():
    features = np.zeros(40, CNN_RECORD)
    features["asin"], features["values"] = [asin(n) for n in range(40)][::-1], np.arange(40)[::-1, None]
    # User 99 has five items, but only until item 35, which has one user, is gone.
    pairs = [*PAIRS, *((99, item) for item in (0, 1, 2, 3, 3, 35))]
    ratings = "".join(f"u{user},{asin(item)},5.0,1\n" for user, item in pairs)
    write({"r.csv": ratings, "m.json.gz": packed(meta_2014(40, "")), "f.b": features.tobytes()})
    counts = convert_amazon(None, "a", reviews="r.csv", meta="m.json.gz", cnn_features="f.b")
    assert (counts["users"], counts["items"], counts["interactions"]) == (30, 30, 180)
    text = read_content(Path("a"))[asin(7)]["text"]
    assert (text["title"], text["keywords"]) == ('Kid\'s "No. 7" ball & bat', "Sports, Game 7")
    assert "<b>" not in text["description"]
    assert atomic("a/a.item")[7] == [asin(7), "", "Sports Game_7", "12"]
    assert np.load("a/vectors/image.npy")[:, 0].tolist() == list(
        map(int, Path("a/vectors/image.ids.txt").read_text().split())
    )
    with pytest.raises(InputError, match=r"none of the reviewed products.*--edition"):
        convert_amazon(None, "a", reviews="r.csv", meta="m.json.gz", edition=2018)


@pytest.mark.parametrize(
    ("edition", "reviews", "meta"),
    [
        (
            2018,
            "007X,u,5.0,1500000000",
            {"asin": "007X", "imageURL": ["/a._SX38_SY50_CR,0,0,38,50_.jpg"], "price": "$25.00"},
        ),
        (2023, "user_id,parent_asin,rating,timestamp\nu,007X,5.0,1500000000000", {"parent_asin": "007X"}),
        (
            2023,
            '{"user_id": "u", "asin": "V", "parent_asin": "007X", "rating": 5.0, "timestamp": 1500000000000}',
            {"parent_asin": "007X"},
        ),
    ],
)
def test_amazons_later_editions(server, edition, reviews, meta):
    server.files["/a.jpg"] = photo()
    meta = {"title": "var a = new Date().getTime();", "description": ["One", "two"], "price": 25.0} | meta
    meta |= (
        {"imageURL": [server.url + meta["imageURL"][0]]}
        if edition == 2018
        else {"images": [{"large": f"{server.url}/a.jpg"}]}
    )
    write({"r": reviews, "m": f"{json.dumps(meta)}\n" * 2})
    convert_amazon(None, "a", edition=edition, reviews="r", meta="m", core=0, web=Web(allow_private_addresses=True))
    assert atomic("a/a.inter") == [["u", "007X", "5", "1500000000"]]
    assert atomic("a/a.item")[0][-1] == "25"
    record = read_content(Path("a"))["007X"]
    assert record["image"]
    assert record["text"] == {"title": "", "keywords": "", "description": "One two"}


@pytest.mark.parametrize("value", ["open('ran', 'w')", "[" * 5000, "'x' * 10**10"])
def test_metadata_is_never_run(value):
    write({"r": "u,A,5,1", "m": f"\n{{'asin': 'A', 'title': {value}}}"})
    with pytest.raises(InputError, match="m, line 2: not a plain Python dictionary"):
        convert_amazon(None, "a", reviews="r", meta="m", core=0, web=TEXT_ONLY)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "files",
    [
        {
            "ratings.dat": "1::7::4::9\n",
            "movies.dat": "7::Café, The (1995)::Action|Comedy\n".encode("latin-1"),
            "users.dat": "1::F::25::10::04810",
        },
        {
            "u.data": "1\t7\t4\t9\n",
            "u.item": ("7|Café, The (1995)|||http://x|0|1|0|0|0|1" + "|0" * 13).encode("latin-1"),
            "u.user": "1|25|F|writer|04810",
        },
        {
            "ratings.csv": "userId,movieId,rating,timestamp\r\n1,7,4.0,9\r\n",
            "movies.csv": 'movieId,title,genres\r\n7,"Café, The (1995)",Action|Comedy\r\n',
        },
    ],
)
def test_the_three_movielens_layouts_give_one_result(files):
    write({"ml.zip": zipped({f"../../{name}": body for name, body in files.items()})})
    write({"posters/7.jpg": photo(), "plots.csv": "movieId,overview\n7,A plot."})
    assert convert_movielens("ml.zip", "m", posters="posters", plots="plots.csv")["items with an image"] == 1
    assert read_content(Path("m"))["7"]["text"] == {
        "title": "Café, The (1995)",
        "keywords": "Action, Comedy",
        "plot": "A plot.",
    }
    assert (atomic("m/m.inter"), atomic("m/m.item")) == ([["1", "7", "4", "9"]], [["7", "Action Comedy", "1995"]])
    assert "movies.csv" in files or atomic("m/m.user")[0][:3] == ["1", "25", "F"]


def test_a_converted_ml_100k_has_its_own_fields_and_not_those_of_recboles_copy(train):
    write(ML_1M)
    convert_movielens("ml-1m", "dataset/ml-100k")
    assert train("TTHM", "dataset/ml-100k", epochs=1).counts["items"] == 30


def test_microlens_50k_from_disk():
    files = {
        "pairs.csv": "user,item,timestamp\n1,306,1583378629552",
        "titles.csv": 'item,title\n306,"a, b"',
        "covers/306.jpg": photo(),
    }
    write({f"src/MicroLens-50k_{name}": body for name, body in files.items()})
    convert_microlens("m", size="50k", source="src")
    assert read_content(Path("m"))["306"] == {
        "text": {"title": "a, b"},
        "image": "images/0.jpg",
        "video": None,
        "audio": None,
    }
    assert atomic("m/m.inter") == [["1", "306", "1583378629.552"]]


def test_tourism():
    write({"t/data/rating4.csv": "userId,itemId,title,genre\n0,0,故宫,很好", "t/data/image/0.jpg": photo()})
    write({"t/data/place4.csv": ",itemId,title,genre\n0,0,故宫,很好"})
    assert main(["convert", "tourism", "t", "--out", "m"]) == 0
    assert read_content(Path("m"))["0"] == {
        "text": {"title": "故宫", "genre": "很好"},
        "image": "images/0.jpg",
        "video": None,
        "audio": None,
    }


def test_lattices_json_splits():
    write(
        {
            "b/5-core/train.json": '{"0": [0, 1], "1": []}',
            "b/5-core/val.json": '{"0": [2]}',
            "b/5-core/test.json": '{"1": [0]}',
        }
    )
    np.save("b/image_feat.npy", np.eye(3))
    assert convert_mmrec("b", "m")["items with image vectors"] == 3
    assert [atomic(f"m/m.{part}.inter") for part in ("valid", "test")] == [[["0", "2"]], [["1", "0"]]]
    write({"b/5-core/val.json": '{"0": "2"}'})
    with pytest.raises(InputError, match=r"val\.json must map"):
        convert_mmrec("b", "m")
