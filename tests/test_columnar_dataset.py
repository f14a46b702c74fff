"""Loading by column gives what RecBole's own Dataset does, and names what is wrong with an atomic file."""

from pathlib import Path

import numpy as np
import pytest
import torch
from recbole.data.dataset import Dataset

from recbole_mm import InputError
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.settings import Settings

PAIRS = "user_id:token\titem_id:token\n" + "".join(f"u\t{item}\n" for item in "abc")
ALL = {"inter": "*", "item": "*", "user": "*"}


def load(inter=PAIRS, item=None, user=None, model="VBPR", **options):
    Path("dataset/d").mkdir(parents=True, exist_ok=True)
    for suffix, text in {"inter": inter, "item": item, "user": user}.items():
        if text:
            Path(f"dataset/d/d.{suffix}").write_text(text)
    return MultiModalDataset(Settings(model, "d", options=options))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"eval_args": {"group_by": "none"}},
        {"eval_args": {"split": {"RS": [5, 3, 2]}, "order": "TO"}},
        *({"eval_args": {"split": {"LS": mode}}} for mode in ("valid_and_test", "valid_only", "test_only")),
        {"user_inter_num_interval": "[3,inf)", "item_inter_num_interval": "[4,inf)"},
        {"user_inter_num_interval": "(1,4];[6,9)", "filter_inter_by_user_or_item": False},
        {"item_inter_num_interval": "[0,12]", "val_interval": {"timestamp": "[50,inf)", "brand": ["b0", "b1"]}},
        {"rm_dup_inter": "last", "alias_of_item_id": ["similar"]},
        {"alias_of_user_id": ["friend"]},
    ],
)
def test_numbering_filtering_and_split_are_recboles(options):
    random = np.random.default_rng(0)
    rows = zip(random.geometric(0.03, 400), random.geometric(0.04, 400), random.permutation(400), strict=True)
    inter = "user_id:token\titem_id:token\ttimestamp:float\n" + "".join(f"u{u}\t{i}\t{t}\n" for u, i, t in rows)
    item = "item_id:token\tbrand:token\tsimilar:token_seq\tsize:float_seq\n" + "".join(
        f"{i}\t{f'b{i % 3}' * bool(i % 5)}\t{i + 1} {i * 3}\t{'1.5 2' * (i % 2)}\n" for i in random.permutation(90)[:80]
    )
    user = "user_id:token\tfriend:token\n" + "".join(f"u{u}\tu{u * 2}\n" for u in random.permutation(99)[:90])
    ours = load(inter, item, user, "FM", **{"load_col": ALL, "rm_dup_inter": "first"} | options)
    stock = Dataset(ours.config)
    torch.manual_seed(ours.config["split_seed"])
    for theirs, part in zip(stock.build(), ours.build(), strict=True):
        for name in ("inter_feat", "item_feat", "user_feat"):
            for field, values in getattr(theirs, name).interaction.items():
                torch.testing.assert_close(getattr(part, name)[field], values, rtol=0, atol=0)
    assert ours.field2token_id == stock.field2token_id


def test_each_modality_reads_the_vector_column_that_is_meant():
    item = "item_id:token\timage_emb:float_seq\ttext_emb:float_seq\na\t1\t2\nb\t1\t2\n"
    content = load(
        item=item, vector_files={"image_emb": "d.item", "text_emb": "d.item", "text": "d.item:text_emb"}
    ).content
    assert {name: vectors.rows[1, 0] for name, vectors in content.items()} == {"image_emb": 1, "text_emb": 2, "text": 2}
    with pytest.raises(InputError, match=r"It has: image_emb, text_emb.*\{text: d.item:text_emb\}"):
        load(vector_files={"text": "d.item"}).required_content()


def test_an_empty_cell_is_no_vector_even_in_most_rows():
    dataset = load(item="item_id:token\temb:float_seq\na\t\nb\t1 2\nc\t\n", vector_files={"text": "d.item"})
    assert dataset.content["text"].present.tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("cell", "cause"), [("1 x", "emb must hold numbers"), ("1 2 3", "emb '1 2 3' does not have 2")]
)
def test_a_bad_vector_is_refused_with_its_line(cell, cause):
    with pytest.raises(InputError, match=f"line 3: {cause}"):
        load(item=f"id:token\temb:float_seq\na\t1 2\nb\t{cell}\n", vector_files={"text": "d.item"}).required_content()


def test_an_open_quote_swallows_no_rows():
    item = 'item_id:token\ttitle:token_seq\na\t"Best buy\nb\nc\tpizza 12"\n'
    with pytest.raises(InputError, match=r"d\.item, line 2: title .* opens a quote"):
        load(item=item, text_fields=["title"]).required_content()
    dataset = load(item='item_id:token\ttitle:token_seq\na\t"two\nlines"\n', text_fields=["title"])
    assert dataset.content["text"].entries[1] == "two\nlines"


def test_a_split_in_time_loads_the_times():
    inter = "user_id:token\titem_id:token\ttimestamp:float\nu\ta\t3\nu\tb\t2\nu\tc\t1\n"
    parts = load(inter, eval_args={"order": "TO"}).build()
    assert [part.id2token("item_id", part.inter_feat["item_id"].item()) for part in parts] == ["c", "b", "a"]
    with pytest.raises(InputError, match=r"no field 'timestamp'\. Set TIME_FIELD"):
        load(eval_args={"order": "TO"})


@pytest.mark.parametrize("separator", " ,")
def test_another_separator_is_named(separator):
    with pytest.raises(InputError, match=f"--field_separator='{separator}'"):
        load(PAIRS.replace("\t", separator))
    assert load(None, field_separator=separator).item_ids == ["a", "b", "c"]
