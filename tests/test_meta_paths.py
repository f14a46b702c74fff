"""The parts of HERec, MoHINRec and ATTR against naive forms."""

import shutil
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.testing import assert_close

import recbole_mm
from recbole_mm.blocks import walks
from recbole_mm.models.mohinrec.motifs import motif_counts

TRIANGLES = {
    1: "ab bc ca",
    2: "ab ba bc ca",
    3: "ab ba bc cb ca",
    4: "ab ba bc cb ca ac",
    5: "ab bc ac",
    6: "ab ac bc cb",
    7: "ba ca bc cb",
}


@pytest.mark.parametrize("motif", TRIANGLES)
def test_motif_counts_equal_a_census_of_all_triangles(motif):
    graph = (np.random.default_rng(0).random((14, 14)) < 0.5) & ~np.eye(14, dtype=bool)
    expected = np.zeros(graph.shape)
    for nodes in combinations(range(14), 3):
        edges = {pair for pair in permutations(nodes, 2) if graph[pair]}
        namings = (dict(zip("abc", order, strict=True)) for order in permutations(nodes))
        if any(edges == {(node[a], node[b]) for a, b in TRIANGLES[motif].split()} for node in namings):
            for pair in permutations(nodes, 2):
                expected[pair] += 1
    assert expected.any()
    assert (motif_counts(sparse.csr_matrix(graph.astype(float)), motif).toarray() == expected).all()


def test_a_step_draws_each_neighbour_equally_and_a_stopped_walk_stays_stopped():
    relation = sparse.csr_matrix([[0, 0, 0], [0, 1, 0], [1, 0, 1]])
    reached = walks.step(relation, np.tile([-1, 0, 1, 2], 4000), np.random.default_rng(0)).reshape(-1, 4)
    assert (reached[:, :3] == [-1, -1, 1]).all()
    assert np.bincount(reached[:, 3]) / 4000 == pytest.approx([0.5, 0, 0.5], abs=0.03)


def embeddings_of(relation, **changes):
    relation = sparse.csr_matrix(relation)
    options = {"walk_count": 10, "step_count": 4, "window": 3, "seed": 0} | changes
    return walks.meta_path_embeddings([relation, relation.T.tocsr()], 16, **options)


@pytest.mark.parametrize("window", [1, 3, 9])
def test_meta_path_embeddings_are_nearest_within_a_community_and_zero_without_a_walk(window):
    group = np.arange(62) % 3
    relation = (group[:, None] == np.arange(13) % 3) & (np.random.default_rng(0).random((62, 13)) < 0.8)
    relation[[0, -1]] = relation[:, -1] = False
    vectors = embeddings_of(relation, window=window)
    assert vectors.any(1).tolist() == relation.any(1).tolist()
    unit = torch.nn.functional.normalize(vectors[1:-1])
    nearest = (unit @ unit.T).topk(10).indices.numpy()
    assert (group[1:-1][nearest] == group[1:-1, None]).all()
    assert not embeddings_of(np.zeros((5, 2))).any()


def test_meta_path_embeddings_follow_their_own_seed_and_leave_the_callers_alone():
    state = torch.get_rng_state()
    first = embeddings_of(np.ones((4, 3)))
    assert torch.get_rng_state().equal(state)
    torch.rand(1)
    assert first.equal(embeddings_of(np.ones((4, 3))))
    assert not first.equal(embeddings_of(np.ones((4, 3)), seed=1))


def test_a_herec_run_of_release_0_3_keeps_its_own_embeddings_and_trains_on():
    """gensim learned them. The last loss is what that release gives when it resumes the run."""
    shutil.copytree(Path(__file__).parent / "format-1", "moved")
    recommender, tested = recbole_mm.Recommender("moved/herec", as_tested=True), np.load("moved/herec/per_user.npz")
    lists = [[item for item, _ in items] for _, items in recommender.recommend_many(tested["user_id"], top=3)]
    assert lists == np.array(recommender.item_ids)[tested["top_items"][:, :3]].tolist()
    resumed = recbole_mm.resume("moved/herec", data_path="moved", epochs=4, use_gpu=False)
    assert resumed.history[-1]["loss"] == pytest.approx(0.7205775, rel=1e-5)


def test_mohinrec_ranks_as_its_factorisation_machine(build):
    model, _ = build("MoHINRec", factor_size=3, embedding_size=4)
    weights = torch.nn.init.normal_(model.machine).reshape(-1, 5)

    def naive(item):
        joined = torch.cat([model.user_factors[5], model.item_factors[item]])
        return joined @ weights[:, 0] + (weights[:, 1:] @ weights[:, 1:].T * joined.outer(joined)).triu(1).sum()

    users, items = model.vectors()
    assert_close(users[5] @ (items[1] - items[2]), naive(1) - naive(2), atol=1e-3, rtol=1e-3)


def test_attr_ranks_by_distance_and_a_history_never_holds_its_target(build):
    model, _ = build("ATTR", long_term_share=0.3)
    for table in (model.users, model.long_term, model.short_term):
        torch.nn.init.normal_(table, std=0.1)
    recent = model.short_term_preference(model.latest)[0][5]
    distance = 0.3 * (model.users[5] - model.long_term).square().sum(1)
    distance += 0.7 * (recent - model.short_term).square().sum(1)
    users, items = model.vectors()
    assert (users[5] @ items.T + distance).std() < 1e-5 < distance.std()
    assert model.before.any()
    assert not (model.before == model.keys[:, None] % model.n_items).any()
