"""Interactions and item features as a graph of PyTorch Geometric, which is imported only when one is made."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from dataset_converters.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def hetero_data(
    pairs: sparse.csr_matrix, features: Mapping[str, Tensor], user_tokens: Sequence[str], item_tokens: Sequence[str]
) -> "HeteroData":
    """The bipartite graph of users and items.

    Args:
        pairs: The users x items matrix of the edges.
        features: An items x width matrix for each modality.
        user_tokens: The id of each row of `pairs`.
        item_tokens: The id of each column.

    Returns:
        The graph that `MultiModalDataset.hetero_data` describes.
    """
    from torch_geometric.data import HeteroData

    graph = HeteroData()
    for kind, count in zip(("user", "item"), pairs.shape, strict=True):
        graph[kind].num_nodes, graph[kind].node_id = count, torch.arange(count)
    for name, rows in features.items():
        if len(rows) != pairs.shape[1]:
            raise InputError(
                f"The {name} features have {len(rows)} rows, and need {pairs.shape[1]}: the padding, then each item."
            )
        graph["item"][f"x_{name}"] = rows
    edges = torch.from_numpy(np.stack(pairs.nonzero())).long()
    graph["user", "interacts", "item"].edge_index = edges
    graph["item", "rev_interacts", "user"].edge_index = edges.flip(0)
    # On the graph, not on its nodes: PyG's samplers can slice only numbers.
    graph.user_tokens, graph.item_tokens = list(user_tokens), list(item_tokens)
    return graph
