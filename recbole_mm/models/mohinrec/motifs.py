"""Counts the seven triangle motifs of a directed graph."""

from scipy import sparse

# Each term "ABC" stands for (A B) * C. T holds the mutual edges, O the one-way ones, and R those reversed.
_TERMS = {
    1: "OOR",
    2: "TOR OTR OOT",
    3: "TTO TOT OTT",
    4: "TTT",
    5: "OOO ORO ROO",
    6: "OTO TRR ROT",
    7: "RTR TOO ORT",
}
_ONE_SIDED = (1, 2, 3, 5)
MOTIFS = tuple(_TERMS)


def motif_counts(graph: sparse.csr_matrix, motif: int) -> sparse.csr_matrix:
    """For each two nodes of a 0/1 graph without loops, how many triangles of this kind hold both."""
    mutual = graph.multiply(graph.T).tocsr()
    parts = {"T": mutual, "O": graph - mutual, "R": (graph - mutual).T.tocsr()}
    counts: sparse.spmatrix = sum(
        (parts[a] @ parts[b]).multiply(parts[c]) for a, b, c in map(tuple, _TERMS[motif].split())
    )
    return sparse.csr_matrix(counts + counts.T if motif in _ONE_SIDED else counts)
