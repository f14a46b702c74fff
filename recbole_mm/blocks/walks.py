"""Random walks along meta-paths, and node vectors learned from them."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse


def step(relation: sparse.csr_matrix, nodes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A uniform neighbour of each node; -1 for a node that has none, or is -1 itself."""
    starts, degrees = relation.indptr[nodes], np.append(np.diff(relation.indptr), 0)[nodes]
    moving = degrees > 0
    reached = np.full(len(nodes), -1)
    reached[moving] = relation.indices[starts[moving] + random.integers(degrees[moving])]
    return reached


def typed_walks(path: Sequence[sparse.csr_matrix], count: int, length: int, random: np.random.Generator) -> np.ndarray:
    """`count` walks from each node, through the relations of `path` in turn. Only the starting type is kept."""
    visits = [random.permutation(np.arange(path[0].shape[0]).repeat(count))]
    while len(visits) < length:
        nodes = visits[-1]
        for relation in path:
            nodes = step(relation, nodes, random)
        visits.append(nodes)
    return np.stack(visits, axis=1)


def skip_gram(walks: np.ndarray, n_nodes: int, width: int, window: int, seed: int) -> np.ndarray:
    """A vector for each node, and zeros for one that no walk leaves or reaches."""
    from gensim.models import Word2Vec

    sentences = [[node for node in walk if node >= 0] for walk in walks[walks[:, 1] >= 0].tolist()]
    vectors = np.zeros((n_nodes, width), np.float32)
    if sentences:
        # More workers would make the result depend on their timing.
        learned = Word2Vec(
            sentences, vector_size=width, window=window, sg=1, min_count=1, sample=0, workers=1, seed=seed
        ).wv
        vectors[learned.index_to_key] = learned.vectors
    return vectors
