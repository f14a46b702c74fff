"""Datasets as graphs of PyTorch Geometric, and the program of docs/pyg.md."""

import re
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from dataset_converters.folder import RawDataset, write_folder
from dataset_converters.vectors import Vectors
from recbole_mm import InputError, registry
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.pyg import load_hetero_data
from recbole_mm.settings import Settings
from recbole_mm.testing import ModelContract

PAGE = Path(__file__).parent.parent / "docs" / "pyg.md"
TRAINING = {("ann", "hat"), ("ann", "boot"), ("bob", "boot")}


def write_tiny(**content):
    rows = [(*pair, "train") for pair in [*sorted(TRAINING), ("ann", "hat")]]
    rows += [("bob", "hat", "valid"), ("ann", "skirt", "test"), ("cy", "hat", "test")]
    rows = pd.DataFrame(rows, columns=["user_id", "item_id", "split"])
    write_folder(RawDataset("synthetic: tiny", rows, **content), Path("tiny"))
    return Path("tiny")


def named_edges(graph):
    users, items = graph["user", "interacts", "item"].edge_index.tolist()
    return sorted((graph.user_tokens[user], graph.item_tokens[item]) for user, item in zip(users, items, strict=True))


def test_the_graph_has_each_training_pair_once_in_both_directions_and_features_by_id():
    vectors = {
        "image": Vectors(["skirt", "hat", "boot"], torch.tensor([[1.0, 2], [3, 4], [8, 0]]).numpy()),
        "audio": Vectors(["boot", "hat"], torch.tensor([[1.0], [5]]).numpy()),
    }
    graph = load_hetero_data(write_tiny(vectors=vectors))
    assert graph.validate()
    assert named_edges(graph) == sorted(TRAINING)
    assert_close(graph["item", "rev_interacts", "user"].edge_index, graph["user", "item"].edge_index.flip(0))
    assert (graph.user_tokens[0], graph.item_tokens[0]) == ("[PAD]", "[PAD]")
    assert graph["user"].node_id.tolist() == graph["item"].node_id.tolist() == [0, 1, 2, 3]
    features = torch.cat([graph["item"].x_image, graph["item"].x_audio], dim=1).tolist()
    expected = {"[PAD]": [4, 2, 3], "skirt": [1, 2, 3], "hat": [3, 4, 5], "boot": [8, 0, 1]}
    assert dict(zip(graph.item_tokens, features, strict=True)) == expected


def test_the_whole_dataset_and_every_part_give_the_training_edges_alone():
    dataset = MultiModalDataset(Settings("VBPR", write_tiny()))
    graphs = [dataset.hetero_data(), *(part.hetero_data() for part in dataset.build()), load_hetero_data(Path("tiny"))]
    assert [named_edges(graph) for graph in graphs] == [sorted(TRAINING)] * 5
    with pytest.raises(InputError, match="3 rows, and need 4"):
        dataset.hetero_data({"image": torch.zeros(3, 2)})


def test_it_has_the_split_of_a_run_with_the_same_settings_and_suits_pygs_transforms(build, small_shop):
    from torch_geometric.transforms import RandomLinkSplit

    options = {"split_seed": 1, "cold_share": 0.1}
    graph, pairs = load_hetero_data(small_shop, **options), build("FREEDOM", **options)[1].dataset.pairs()
    assert graph["user", "item"].edge_index.tolist() == [side.tolist() for side in pairs.nonzero()]
    assert graph.to_homogeneous().is_undirected()
    forward, reverse = graph.edge_types
    kept, _, _ = RandomLinkSplit(10, 10, edge_types=forward, rev_edge_types=reverse)(graph)
    assert kept[reverse].num_edges == pairs.nnz - 20


def test_pyg_is_imported_only_when_a_graph_is_made(python, small_shop):
    script = f"""
import sys, recbole_mm, recbole_mm.pyg
run = recbole_mm.train("FREEDOM", {str(small_shop)!r}, epochs=1).folder
recbole_mm.Recommender(run).recommend("u0001")
[recbole_mm.registry.model_class(name) for name in recbole_mm.registry.model_names()]
print("torch_geometric" in sys.modules)
recbole_mm.pyg.load_hetero_data({str(small_shop)!r})
print("torch_geometric" in sys.modules)
"""
    assert python(script).split() == ["False", "True"]


@pytest.fixture(scope="class")
def model_of_the_page(request, tmp_path_factory):
    """Runs all the code of the page."""
    names = {"__name__": __name__}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("page"))
        patch.setattr(registry, "_registered", {})
        for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
            exec(block, names)  # noqa: S102
    request.cls.model = names["TestContentSAGE"].model


@pytest.mark.usefixtures("model_of_the_page")
class TestTheModelOfThePage(ModelContract):
    pass
