"""SMORE: "Spectrum-based Modality Representation Fusion Graph Convolutional Network for Multimodal Recommendation",
Ong and Khong, WSDM 2025. It is MGCN with a further, fused view f, and another fusion:

    Phi_m = DFT(Aff(F_m));  Z_m = DFT^-1(w_m Phi_m);  Z_f = DFT^-1(w_f x the product of all Phi_m);  S_f = max_m S_m
    H'_m = softmax over coordinates of k_m(H_f), times H_m;  D = the mean over views of dropout(gate(C)) * H'
"""

from functools import reduce

import torch
from scipy import sparse
from torch import Tensor, nn

from recbole_mm.blocks.repeats import Distinct, distinct, every
from recbole_mm.features.item_graphs import knn_graph
from recbole_mm.model_options import Dropout, Size
from recbole_mm.models.mgcn import MGCN, MGCNOptions


class SMOREOptions(MGCNOptions):
    text_knn_k: Size  # knn_k serves the other modalities
    dropout: Dropout


class SMORE(MGCN):
    """Filters and fuses the modalities in the frequency domain before spreading them over content graphs."""

    options: SMOREOptions

    def view_graphs(self, features: dict[str, Tensor]) -> list[sparse.csr_matrix]:
        options = self.options
        own = [
            knn_graph(rows, options.text_knn_k if name == "text" else options.knn_k, self.config, weighted=True)
            for name, rows in features.items()
        ]
        return [*own, reduce(sparse.csr_matrix.maximum, own)]

    def add_fusion(self, width: int, modalities: int) -> None:
        self.filters = nn.Parameter(torch.randn(modalities + 1, width // 2 + 1, 2))
        self.queries = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width, bias=False), nn.Softmax(-1))
            for _ in range(modalities)
        )
        self.dropout = nn.Dropout(self.options.dropout)

    def view_inputs(self) -> list[Tensor]:
        spectra = [torch.fft.rfft(content.float(), norm="ortho") for content in self.project()]
        spectra.append(reduce(torch.mul, spectra))
        return [
            torch.fft.irfft(spectrum * weights, self.ids.shape[1], norm="ortho")
            for spectrum, weights in zip(spectra, torch.view_as_complex(self.filters), strict=True)
        ]

    def encoded_rows(self, nodes: Tensor) -> Distinct:
        # Under dropout, the rows of one node differ.
        return every(nodes) if self.options.dropout else distinct(nodes)

    def fuse(self, behaviour: Tensor, views: list[Tensor]) -> Tensor:
        *own, fused = views
        attended = [*(query(fused) * view for query, view in zip(self.queries, own, strict=True)), fused]
        gated = [
            self.dropout(gate(behaviour)) * view for gate, view in zip(self.preference_gates, attended, strict=True)
        ]
        return reduce(torch.add, gated) / len(gated)
