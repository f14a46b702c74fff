"""CPU time of one LightGCN layer, forward and backward: our sparse kernel against PyTorch Geometric's LGConv.

The graph is synthetic, of Amazon Baby's shape. Every form gets its weights normalised beforehand.
"""

import time
import warnings
from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.nn import LGConv
from torch_geometric.utils import from_scipy_sparse_matrix, to_torch_csr_tensor

from benchmarks.measure import purchases, row
from recbole_mm.allocator import keep_freed_memory
from recbole_mm.blocks import graphs

SHAPE, PAIRS, WIDTH, REPEATS = (19_445, 7_050), 160_792, 64, 20


def milliseconds(layer: Callable[[Tensor], Tensor], nodes: Tensor) -> float:
    """The median over the repeats."""
    spans, gradient = [], torch.randn_like(nodes)
    for _ in range(REPEATS):
        started = time.process_time()
        torch.autograd.grad(layer(nodes), nodes, gradient)
        spans.append(time.process_time() - started)
    return 1000 * float(np.median(spans))


def main() -> None:
    torch.set_num_threads(1)
    keep_freed_memory()  # as in training; otherwise LGConv's large temporaries would pay for page faults
    pairs = sparse.csr_matrix((np.ones(PAIRS, np.float32), purchases(*SHAPE, PAIRS)), SHAPE).sign()
    edges, weights = from_scipy_sparse_matrix(graphs.normalised(graphs.bipartite(pairs), "symmetric"))
    weights, convolution, ours = weights.float(), LGConv(normalize=False), graphs.adjacency(pairs)
    with warnings.catch_warnings(action="ignore"):  # torch calls its CSR tensors a beta
        matrix = to_torch_csr_tensor(edges, weights, sum(SHAPE))
    forms: dict[str, Callable[[Tensor], Tensor]] = {
        "graphs.adjacency": ours,
        "LGConv, edge_index": lambda nodes: convolution(nodes, edges, weights),
        "LGConv, CSR tensor": lambda nodes: convolution(nodes, matrix),
    }
    nodes = torch.randn(sum(SHAPE), WIDTH, requires_grad=True)
    row("Layer", "CPU ms")
    row("---", "---")
    for name, layer in forms.items():
        torch.testing.assert_close(layer(nodes), ours(nodes))
        row(name, f"{milliseconds(layer, nodes):.1f}")


if __name__ == "__main__":
    main()
