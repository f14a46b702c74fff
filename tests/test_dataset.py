"""The adaptor: content follows item ids, in our folders and in RecBole datasets that users already have."""

from pathlib import Path

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image
from recbole.config import Config
from recbole.data.dataset import Dataset

from dataset_converters.table import convert_table
from recbole_mm import InputError
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.settings import Settings

ITEMS = ["NA", "007", "7", "null", "a b"]


def load(name="shop", **options):
    return MultiModalDataset(Settings("UGT", name, options=options))


@pytest.fixture
def shop():
    """A RecBole dataset whose every file lists the items in another order."""
    folder = Path("dataset/shop")
    (folder / "photos").mkdir(parents=True)
    rows = [f"u{user}\t{item}" for user in range(4) for item in ITEMS[user % 2 :]]
    (folder / "shop.inter").write_text("\n".join(["user_id:token\titem_id:token", *rows]))
    rows = [f'{item}\t"about {item}\tphotos/{item}.PNG' for item in reversed(ITEMS[1:])]
    (folder / "shop.item").write_text("\n".join(["item_id:token\ttitle:token_seq\tphoto:token", *rows]))
    for number, item in enumerate(ITEMS[:4]):
        Image.new("L", (8, 8), number).save(folder / "photos" / f"{item}.PNG")
    np.save(folder / "audio.npy", np.array([[4.0], [9.0], [2.0]]))
    (folder / "audio.ids.txt").write_text("null\nunknown\n007\n")
    (folder / "shop.emb").write_text("id:token\tvector:float_seq\n7\t3 3\nNA\t1 1\n")
    return folder


def by_id(dataset, values):
    return dict(zip(dataset.item_ids, values[1:], strict=True))


def test_settings_alone_align_text_images_and_vectors_by_id(shop):
    dataset = load(text_fields="title", image_dir="photos", vector_files={"audio": "audio.npy", "video": "shop.emb"})
    image, text, audio, video = dataset.content.values()
    assert by_id(dataset, text.entries) == {"NA": ""} | {item: f'"about {item}' for item in ITEMS[1:]}
    assert [path and path.stem for path in image.entries[1:]] == [*ITEMS[:4], None]
    assert by_id(dataset, audio.rows[:, 0]) == {"NA": 0, "007": 2, "7": 0, "null": 4, "a b": 0}
    assert by_id(dataset, video.rows[:, 1]) == {"NA": 1, "007": 0, "7": 3, "null": 0, "a b": 0}
    assert dataset.inter_num == 18


def test_a_column_can_name_the_images(shop):
    dataset = load(image_field="photo")
    assert by_id(dataset, [path and path.stem for path in dataset.content["image"].entries])["007"] == "007"


def test_rows_without_ids_belong_to_the_items_with_those_numbers(shop):
    (shop / "shop.inter").write_text("user_id:token\titem_id:token\na\t2\na\t0\nb\t1\n")
    np.save("rows.npy", np.array([[10], [11], [12]]))
    dataset = load(vector_files={"image": "rows.npy"})
    assert by_id(dataset, dataset.content["image"].rows[:, 0]) == {"0": 10, "1": 11, "2": 12}
    np.save("rows.npy", np.ones((4, 1)))
    with pytest.raises(InputError, match="has 4 rows, but item ids 0 to 2 need 3"):
        _ = load(vector_files={"image": "rows.npy"}).content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no item content"),
        ({"text_fields": "titel"}, "Did you mean 'title'"),
        ({"image_dir": "fotos"}, "no 'fotos'"),
        ({"text_fields": "title", "modalities": "image"}, "no modality 'image'"),
        ({"vector_files": {"audio": "shop.item"}}, "float_seq column"),
    ],
)
def test_mistakes_in_the_content_settings_are_named(shop, options, message):
    with pytest.raises(InputError, match=message):
        load(**options).required_content()


def test_a_repeated_pair_is_never_in_two_parts(shop):
    (shop / "shop.inter").write_text((shop / "shop.inter").read_text() + "\nu0\t7" * 20)
    assert sum(part.pairs() for part in load().build()).max() == 1


def test_atomic_files_load_as_they_do_in_recbole():
    fields = {"load_col": None, "seq_len": {"class": 2}}
    ours = MultiModalDataset(Config("UGT", "ml-100k", config_dict=fields))
    stock = Dataset(Config("BPR", "ml-100k", config_dict=fields))
    assert (ours.field2type, ours.field2seqlen) == (stock.field2type, stock.field2seqlen)
    assert all((ours.field2id_token[field] == tokens).all() for field, tokens in stock.field2id_token.items())
    for name in ("inter_feat", "user_feat", "item_feat"):
        assert_frame_equal(getattr(ours, name), getattr(stock, name))
    assert by_id(ours, ours.content["text"].entries)["1"] == "Toy Story Animation Children's Comedy"


def test_every_model_ranks_listed_and_unlisted_items_alike(tmp_path):
    Path("log.csv").write_text("user,item\n" + "".join(f"u,{item}\n" for item in ITEMS))
    Path("items.csv").write_text("item,title\nunsold,New\nNA,Old\n")
    convert_table("log.csv", "dataset/own", items="items.csv")
    ours, stock = (MultiModalDataset(Settings(model, "own")) for model in ("UGT", "BPR"))
    assert ours.item_ids == stock.item_ids == [*ITEMS, "unsold"]
    assert [part.fingerprint() for part in ours.build()] == [part.fingerprint() for part in stock.build()]


def test_a_folder_of_a_later_format_is_refused(tmp_path):
    Path("dataset/new").mkdir(parents=True)
    Path("dataset/new/dataset.yaml").write_text("format_version: 99")
    with pytest.raises(InputError, match="Upgrade recbole-mm"):
        load("new")


def test_an_item_file_that_spells_ids_as_floats_is_refused():
    Path("dataset/d").mkdir(parents=True)
    Path("dataset/d/d.inter").write_text("user_id:token\titem_id:token\na\t7\n")
    Path("dataset/d/d.item").write_text("item_id:token\n7.0\n")
    load_col = {"inter": ["user_id", "item_id"], "item": ["item_id"]}
    with pytest.raises(InputError, match=r"item '7', which d\.item spells differently"):
        MultiModalDataset(Settings("BPR", "d", options={"load_col": load_col}))
