"""Items that lack a modality, and ready-made vectors of extreme size."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import recbole_mm
from dataset_converters.folder import RawDataset, write_folder
from dataset_converters.vectors import Vectors, read_vectors
from recbole_mm import InputError
from recbole_mm.blocks import neighbours
from recbole_mm.features import approximate, item_graphs
from recbole_mm.models import damrs

N_ITEMS, N_GROUPS = 120, 8
IDS = [str(item) for item in range(N_ITEMS)]
GROUP = np.arange(N_ITEMS) % N_GROUPS


def grouped_vectors(seed):
    random = np.random.default_rng(seed)
    return random.normal(size=(N_GROUPS, 16))[GROUP] + random.normal(size=(N_ITEMS, 16)) / 2


def write_dataset(folder, **vectors):
    """Synthetic: each user has seven items of one group."""
    random = np.random.default_rng(0)
    rows = [
        (f"u{user}", str(item))
        for user in range(160)
        for item in random.choice(np.flatnonzero(user % N_GROUPS == GROUP), 7, replace=False)
    ]
    content = {name: Vectors(IDS, values) for name, values in vectors.items()}
    write_folder(RawDataset("synthetic", pd.DataFrame(rows, columns=["user_id", "item_id"]), vectors=content), folder)
    return folder


@pytest.fixture(scope="module")
def gaps(tmp_path_factory):
    """Items 0 to 59 have no image, and items 40 to 79 no text."""
    image, text = grouped_vectors(1) + 1, grouped_vectors(2) + 1
    image[:60] = text[40:80] = 0
    return write_dataset(tmp_path_factory.mktemp("data") / "gaps", image=image, text=text)


def dense(graph):
    return (graph @ torch.eye(N_ITEMS + 1)).detach()


def assert_only_self_loops(graph, absent):
    links, loops = torch.as_tensor(graph) != 0, torch.eye(len(graph), dtype=torch.bool)
    assert links[absent].equal(loops[absent])
    assert links[:, absent].equal(loops[:, absent])
    assert links.sum() > 2 * len(links)


@pytest.mark.parametrize(
    ("name", "graph_of"),
    [
        ("FREEDOM", lambda model: dense(model.item_graph)),
        ("DRAGON", lambda model: dense(model.item_graph)),
        ("PGL", lambda model: dense(model.item_graph)),
        ("MGCN", lambda model: dense(model.item_graphs[0])),
        ("SMORE", lambda model: dense(model.item_graphs[-1])),
        ("DAMRS", lambda model: dense(model.item_graphs[0])),
        ("LATTICE", lambda model: dense(model.learned_graph())),
        ("TMFUN", lambda model: sum(map(dense, [*model.first_graphs, *model.learned_graphs(torch.ones(1, 64))]))),
        ("ItemKNNCBF", lambda model: model.similar.toarray()),
        ("UGTPlus", lambda model: model.related_items().toarray()),
    ],
)
@pytest.mark.parametrize(("modalities", "lacking"), [(["image"], range(60)), (["image", "text"], range(40, 60))])
def test_an_item_without_content_has_only_a_self_loop(build, gaps, name, graph_of, modalities, lacking):
    options = {"purchase_graph_weight": 0} if name == "UGTPlus" else {}
    model, batches = build(name, gaps, modalities=modalities, use_gpu=False, **options)
    assert_only_self_loops(graph_of(model), batches.dataset.token2id("item_id", list(map(str, lacking))))


@pytest.mark.parametrize("name", ["UGTPlus", "ItemKNNCBF"])
def test_in_joined_content_an_item_with_one_modality_finds_its_neighbours_by_that_one(build, tmp_path, name):
    # The images are long and nearly parallel, so their mean would be close to everything.
    image = np.random.default_rng(0).normal(size=(N_ITEMS, 16)) * 30 + 100
    image[:96] = 0
    options = {"purchase_graph_weight": 0} if name == "UGTPlus" else {"unit_modalities": False}
    folder = write_dataset(tmp_path / "data", image=image, text=grouped_vectors(2) / 100)
    model, batches = build(name, folder, knn_k=5, use_gpu=False, **options)
    numbers = batches.dataset.token2id("item_id", IDS)
    graph = (model.related_items() if name == "UGTPlus" else model.similar)[numbers[:96]][:, numbers].tocoo()
    assert (GROUP[graph.row] == GROUP[graph.col]).mean() > 0.95
    if name == "UGTPlus":
        assert not model.content[numbers[:96], : model.sizes[0]].any()


@pytest.mark.parametrize("exact_rows", [10_000, 100], ids=["exact", "approximate"])
def test_the_others_are_searched_as_if_alone_whatever_the_cache_holds(tmp_path, monkeypatch, exact_rows):
    monkeypatch.setattr(approximate, "EXACT_ROWS", exact_rows)
    torch.manual_seed(0)
    features, config = torch.rand(1601, 8), {"cache_dir": tmp_path, "device": "cpu"}
    features[::2] = features[1::2].mean(0)
    item_graphs._cached_neighbours(features, 5, config)  # what release 0.3 left behind
    graph = item_graphs.knn_graph(features, 5, config, weighted=True).toarray()
    assert_only_self_loops(graph, torch.arange(2, 1601, 2))
    alone = item_graphs.knn_graph(torch.cat([features[:1], features[1::2]]), 5, config, weighted=True)
    assert_close(graph[1::2, 1::2], alone.toarray()[1:, 1:])


def test_fewer_items_with_content_than_k_leave_slots_empty():
    features = torch.tensor([[1.0, 1], [2, 0], [1, 1], [1, 1], [2, 1]])
    assert neighbours.with_gradient(features, 3).columns.tolist() == [
        [0, 0, 0],
        [1, 4, 0],
        [2, 0, 0],
        [3, 0, 0],
        [4, 1, 0],
    ]


def test_in_damrs_a_modality_that_an_item_lacks_vetoes_none_of_its_links():
    torch.manual_seed(0)
    own, other = (functional.normalize(torch.rand(40, 5) ** 3) for _ in range(2))
    other[:20] = functional.normalize(other[20:].mean(0), dim=0)
    with_other, alone = (damrs._agreed_graph(own, units, 5).toarray() for units in ([own, other], [own]))
    assert (with_other[:20] == alone[:20]).all()
    assert (with_other[20:] != alone[20:]).any()


def one_cell(rows):
    rows[3, 2] = 1.7e9


def one_row(rows):
    rows[3] *= 1.7e9


def a_column_of_times(rows):
    rows[:, 2] = 1.7e9 + 1e7 * np.random.default_rng(0).random(len(rows))


def tiny(rows):
    rows *= 1e-9


def huge(rows):
    rows *= 1e17


@pytest.mark.parametrize("change", [one_cell, one_row, a_column_of_times, tiny, huge])
@pytest.mark.parametrize("name", ["UGT", "UGTPlus"])
def test_extreme_values_leave_the_content_of_the_other_items_as_it_was(build, tmp_path, name, change):
    def cosines(folder, rows):
        rows[100:] = 0
        model, batches = build(name, write_dataset(tmp_path / folder, audio=rows), use_gpu=False, **options)
        content = model.content.eval()()[:, 0] if name == "UGT" else model.content
        content = content[batches.dataset.token2id("item_id", IDS[4:100])]
        return (content @ content.T).flatten()

    options, changed = {"start": "towers"} if name == "UGT" else {}, grouped_vectors(1)
    change(changed)
    assert np.corrcoef(cosines("plain", grouped_vectors(1)), cosines("changed", changed))[0, 1] > 0.93


def test_ugt_scores_a_new_item_alike_at_any_scale_of_the_vectors(train, tmp_path):
    def scores(scale):
        rows = grouped_vectors(1) * scale
        run = train("UGT", write_dataset(tmp_path / f"data{scale}", audio=rows), epochs=1).folder
        Path("new.csv").write_text("item\nnew\n")
        Vectors(["new"], rows[::N_GROUPS].mean(0, keepdims=True)).save(Path("new.npy"))
        recommender = recbole_mm.Recommender(run)
        recommender.add_items("new.csv", features={"audio": "new.npy"})
        return [recommender.recommend(f"u{user}", candidates=["new"])[0].score for user in range(16)]

    assert scores(1e-9) == pytest.approx(scores(1), abs=0.01)


@pytest.mark.parametrize("value", [np.float32(3e38), np.float32(-2e19), np.float64(1e300)])
def test_a_value_too_large_to_square_is_refused_with_its_file_and_row(value):
    rows = np.ones((3, 4), value.dtype)
    rows[2, 1] = value
    np.save("vectors.npy", rows)
    with pytest.raises(InputError, match=r"vectors\.npy, row 2 \(item '2'\): \S+ is too large"):
        read_vectors(Path("vectors.npy"), ["0", "1", "2"])
