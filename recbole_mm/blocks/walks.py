"""Random walks, and node embeddings learned from those along a meta-path."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

_EPOCHS, _LEARNING_RATE, _START_SCALE = 2, 0.02, 0.1
_MAX_BATCH, _MIN_STEPS = 256, 16  # start nodes in a step; steps in an epoch, so that a small graph is trained too


def step(relation: sparse.csr_matrix, nodes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A uniform neighbour of each node; -1 for a node that has none, or is -1 itself."""
    starts, degrees = relation.indptr[nodes], np.append(np.diff(relation.indptr), 0)[nodes]
    moving = degrees > 0
    reached = np.full(len(nodes), -1)
    reached[moving] = relation.indices[starts[moving] + random.integers(degrees[moving])]
    return reached


def meta_path_embeddings(
    path: Sequence[sparse.csr_matrix], width: int, *, walk_count: int, step_count: int, window: int, seed: int
) -> Tensor:
    """Skip-gram embeddings by PyTorch Geometric's `MetaPath2Vec`, from walks cut down to their starting type.

    Args:
        path: The relations that a walk follows in turn. It is symmetric, as user-item-user is.
        width: The size of an embedding.
        walk_count: Walks from each node, in each epoch.
        step_count: Times that a walk follows the path.
        window: How many steps apart two nodes of a walk may be to count as context.
        seed: Decides the result. The caller's random state is left as it was.

    Returns:
        A row for each node of the starting type, which is zero if no walk from it can complete the path.
    """
    from torch_geometric.nn import MetaPath2Vec

    ways = np.ones(path[0].shape[0])
    for relation in reversed(path):
        ways = relation @ ways
    if not ways.any():
        return torch.zeros(len(ways), width)
    # Each place on the path is a node type of its own, and "0" is both its ends.
    relations = {(str(place), "to", str((place + 1) % len(path))): matrix for place, matrix in enumerate(path)}
    length = step_count * len(path)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        model = MetaPath2Vec(
            {kind: torch.from_numpy(np.stack(matrix.nonzero())).long() for kind, matrix in relations.items()},
            width,
            metapath=list(relations),
            walk_length=length,
            context_size=length + 1,  # whole walks, since the windows are cut after the other types are dropped
            walks_per_node=walk_count,
            num_nodes_dict={kind[0]: matrix.shape[0] for kind, matrix in relations.items()},
            sparse=True,
        )
        nn.init.normal_(model.embedding.weight, std=_START_SCALE)  # at PyG's scale of 1, the sigmoids start saturated
        optimizer = torch.optim.SparseAdam(model.parameters(), _LEARNING_RATE)
        batches = model.loader(batch_size=min(_MAX_BATCH, math.ceil(len(ways) / _MIN_STEPS)), shuffle=True)
        for _ in range(_EPOCHS):
            for walks in batches:
                optimizer.zero_grad()
                model.loss(*(_windows(each[:, :: len(path)], window) for each in walks)).backward()
                optimizer.step()
    return model("0").detach() * torch.from_numpy(ways > 0)[:, None]


def _windows(walks: Tensor, window: int) -> Tensor:
    """Rows of a node and the nodes that follow it."""
    return walks.unfold(1, min(window + 1, walks.shape[1]), 1).flatten(0, 1)
