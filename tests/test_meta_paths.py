"""The parts of HERec, MoHINRec and ATTR against naive forms."""

from itertools import combinations, permutations

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.testing import assert_close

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


def test_typed_walks_step_as_the_product_of_the_relations_says():
    relation = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 1]])
    path = [sparse.csr_matrix(relation), sparse.csr_matrix(relation.T)]
    visits = walks.typed_walks(path, 4000, 3, np.random.default_rng(0))
    assert (visits[visits[:, 0] == 0, 1:] == -1).all()
    expected = relation[2] / 2 @ (relation / relation.sum(0)).T
    assert np.bincount(visits[visits[:, 1] == 2, 2]) / (visits[:, 1] == 2).sum() == pytest.approx(expected, abs=0.03)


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
