"""TTHM's blocks against naive forms, and each branch on a synthetic pattern that only it can see."""

import av
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import sparse
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

from dataset_converters.folder import RawDataset, write_folder
from recbole_mm.data.content import Videos
from recbole_mm.features.words import split_words
from recbole_mm.models.tthm import mining
from recbole_mm.models.tthm.bilstm import BiLSTM
from recbole_mm.models.tthm.external_attention import HEAD_WIDTH, ExternalAttention

N_ITEMS, N_SOLD, N_GROUPS = 120, 80, 4
COLOURS = np.array([(220, 30, 30), (30, 200, 30), (30, 30, 220), (230, 220, 40)])
PLACES = ("博物馆", "公园", "寺庙", "商场")
SMALL = {
    "epochs": 25,
    "train_batch_size": 128,
    "encoder_learning_rate": 0.01,
    "encoder_pace": 1.0,
    "hidden_size": 16,
    "image_size": 8,
    "block_count": 1,
    "n_heads": 2,
    "frame_count": 2,
    "topk": [20],
}


def test_external_attention_equals_a_naive_loop():
    torch.manual_seed(0)
    attention, images = ExternalAttention(6, heads=3), torch.randn(2, 5, 6)
    for tokens, result in zip(images, attention(images), strict=True):
        heads = []
        for head in attention.to_heads(tokens).split(HEAD_WIDTH, dim=1):
            odds = (head @ attention.key_memory.weight.T).exp()
            over_tokens = odds / odds.sum(0)
            heads.append(
                torch.stack([attention.value_memory.weight @ (row / (row.sum() + 1e-9)) for row in over_tokens])
            )
        assert_close(result, attention.from_heads(torch.cat(heads, dim=1)))


def test_the_bilstm_equals_torchs_on_packed_sequences():
    ours, theirs = BiLSTM(4, layers=2), torch.nn.LSTM(4, 4, 2, batch_first=True, bidirectional=True)
    theirs.load_state_dict(
        {
            f"{name[:-1]}{layer}{suffix}": weight
            for suffix, direction in (("", ours.ahead), ("_reverse", ours.back))
            for layer, lstm in enumerate(direction)
            for name, weight in lstm.state_dict().items()
        }
    )
    states, lengths = torch.randn(3, 6, 4), torch.tensor([6, 3, 1])
    expected, _ = pad_packed_sequence(theirs(pack_padded_sequence(states, lengths, True))[0], True)
    assert_close(ours(states, lengths), expected)


def test_chinese_and_english_are_split_into_words():
    assert split_words("景点的环境非常好!<br/>Café open 24h", 9) == [
        "景点",
        "的",
        "环境",
        "非常",
        "好",
        "café",
        "open",
        "24h",
    ]


def test_mining_takes_the_highest_after_the_top_and_never_a_training_item(build):
    scores, masked = torch.tensor([[9.0, 8, 7, 6, 5]] * 2), torch.tensor([[0, 1, 0, 0, 0], [1, 1, 0, 1, 0]]).bool()
    columns, counted = mining.hardest(scores, masked, count=2, skip=1)
    assert [row[kept].tolist() for row, kept in zip(columns, counted, strict=True)] == [[2, 3], [4]]

    model, batches = build("TTHM", modalities="none", hard_negatives=88, skip_hardest=0)
    users, pool = torch.arange(model.n_users).flip(0).repeat(2), model.warm_items[torch.randperm(len(model.warm_items))]
    bought = torch.from_numpy(batches.pairs.toarray())[users][:, pool]
    weights = model.negatives(bought + torch.rand_like(bought), mining.interacted(model.pairs, users, pool))
    assert (weights[bought == 0] > 1).all()
    assert not weights[bought > 0].any()


def write_video(path, frames):
    with av.open(str(path), "w") as video:
        stream = video.add_stream("mpeg4", rate=10)
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame.astype(np.uint8), format="rgb24")))
        video.mux(stream.encode())
    return path


def test_frames_are_spread_over_the_video_and_a_playlist_is_not_followed(tmp_path):
    clip = write_video(tmp_path / "clip.mp4", [np.full((16, 32, 3), 6 * n) for n in range(40)])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile clip.mp4\n")
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:300])
    videos = Videos([clip, tmp_path / "list.mp4", tmp_path / "cut.mp4"], frame_count=4)
    assert [np.mean(frame) for frame in videos.load(0)] == pytest.approx([30, 90, 150, 210], abs=4)
    assert videos.load(1) is videos.load(2) is None


@pytest.fixture(scope="module")
def hidden_groups(tmp_path_factory):
    """Users buy within one group. The test items were never sold, so only their content tells their group."""
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    ids, group = pd.Index([f"i{item}" for item in range(N_ITEMS)]), np.arange(N_ITEMS) % N_GROUPS
    rows = []
    for user in range(100):
        liked = np.flatnonzero(group == user % N_GROUPS)
        rows += [(f"u{user}", ids[item], "train") for item in random.choice(liked[liked < N_SOLD], 8, replace=False)]
        unsold = random.choice(liked[liked >= N_SOLD], 4, replace=False)
        rows += [(f"u{user}", ids[item], part) for item, part in zip(unsold, ["valid", "test"] * 2, strict=True)]
    shop = RawDataset("synthetic: hidden groups", pd.DataFrame(rows, columns=["user_id", "item_id", "split"]))
    shop.texts = pd.DataFrame({"text": [f"{random.choice(list('这那'))}个{PLACES[kind]}很好" for kind in group]}, ids)
    shop.items = pd.DataFrame(
        {
            "kind": group.astype(str),
            "tags": [(f"tag {kind}", f"other {random.integers(3)}") for kind in group],
            "price": 10.0**group * random.uniform(1, 5, N_ITEMS),
            # Each is the group for a fifth of the items and noise for the others.
            **{
                f"weak{n}": np.where(random.random(N_ITEMS) < 0.2, group, random.integers(4, size=N_ITEMS)).astype(str)
                for n in range(50)
            },
        },
        ids,
    )
    for item, kind in zip(ids, group, strict=True):
        picture, *frames = (COLOURS[kind] + random.integers(-25, 25, (4, 16, 16, 3))).astype(np.uint8)
        shop.images[item] = folder / f"{item}.png"
        Image.fromarray(picture).save(shop.images[item])
        shop.videos[item] = write_video(folder / f"{item}.mp4", [0 * picture, *frames])
    write_folder(shop, folder / "groups")
    return folder / "groups"


@pytest.mark.parametrize(
    ("modalities", "fields"),
    [
        *((modality, "none") for modality in ("text", "image", "video")),
        *(("none", field) for field in ("kind", "tags", "price")),
        pytest.param("none", [f"weak{n}" for n in range(50)], id="fifty weak fields"),
    ],
)
def test_each_item_branch_alone_finds_the_groups(train, hidden_groups, modalities, fields):
    # Ranking the 38 unsold items first, in any order, would give 0.53.
    assert train("TTHM", hidden_groups, modalities=modalities, item_fields=fields, **SMALL).test["recall@20"] > 0.7


def test_without_a_branch_the_groups_stay_hidden(train, hidden_groups):
    assert train("TTHM", hidden_groups, modalities="none", item_fields="none", **SMALL).test["recall@20"] < 0.55


def test_profiles_alone_place_users_who_have_no_training_item(train, tmp_path):
    random = np.random.default_rng(0)
    rows = [
        (f"u{user}", f"i{item}", "train" if user < 80 else ("valid", "test")[user >= 100])
        for user in range(120)
        for item in random.choice(np.arange(user % N_GROUPS, N_SOLD, N_GROUPS), 8, replace=False)
    ]
    users = pd.DataFrame({"city": {f"u{user}": f"city {user % N_GROUPS}" for user in range(120)}})
    write_folder(
        RawDataset("synthetic: profiles", pd.DataFrame(rows, columns=["user_id", "item_id", "split"]), users=users),
        tmp_path / "profiles",
    )
    with_profiles, without = (
        train("TTHM", tmp_path / "profiles", user_fields=names, **SMALL) for names in ([], "none")
    )
    assert with_profiles.test["recall@20"] > 0.8 > 0.5 > without.test["recall@20"]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("ItemKNNCBF", {"epochs": 1, "knn_k": 40, "image_encoder": "pixels"}),
        ("ItemKNNCBF", {"epochs": 1, "knn_k": 40, "image_encoder": "vit"}),
        ("UGT", {"epochs": 10, "start": "scratch", "image_size": 8, "patch_size": 4, "transformer_size": 16}),
    ],
)
def test_other_models_see_video_too(train, hidden_groups, towers, model, options):
    options = {name: towers.get(value, value) for name, value in options.items()}
    assert train(model, hidden_groups, modalities="video", **options).test["recall@20"] > 0.6


def test_f1_is_the_mean_of_each_users_and_ncf_names_neumf(train):
    result = train("NCF", metrics=["Precision", "Recall", "F1"], topk=[10], epochs=1)
    users = np.load(result.folder / "per_user.npz")
    precision, recall = users["precision@10"], users["recall@10"]
    assert result.model == "NeuMF"
    assert (
        0
        < result.test["f1@10"]
        == pytest.approx(np.mean(2 * precision * recall / (precision + recall + 1e-12)), abs=1e-4)
    )


def test_owned_equals_the_dense_matrix():
    pairs = sparse.random(9, 7, 0.4, "csr", random_state=0)
    users, items = torch.tensor([3, 3, 0, 8]), torch.tensor([6, 1, 1, 4])
    assert (mining.interacted(pairs, users, items).numpy() == (pairs.toarray()[users][:, items] > 0)).all()
