"""The trainable encoder of UGT: an embedder a modality, the multi-way transformer, and a head a modality."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks.item_table import check_unchanged
from recbole_mm.models.ugt.embedders import Embedder
from recbole_mm.models.ugt.multiway import Architecture, MultiwayTransformer


class ContentEncoder(nn.Module):
    """Maps item numbers to items x modalities x `size`, each vector of unit length."""

    def __init__(self, embedders: dict[str, Embedder], shape: Architecture, size: int) -> None:
        super().__init__()
        self.modalities = list(embedders)
        self.vocabulary: list[str] = []  # only where it was made from the catalogue
        self.present = torch.stack([embedder.present for embedder in embedders.values()], dim=1)
        self.activations = max(shape.layers, 1) * sum(embedder.activations for embedder in embedders.values())
        self.embedders = nn.ModuleList(embedders.values())
        self.transformer = MultiwayTransformer(shape, len(embedders))
        self.heads = nn.ModuleList(nn.Linear(shape.width, size, bias=False) for _ in embedders)

    def forward(self, items: Tensor) -> Tensor:
        vectors = [
            head(self.transformer(embedder(items), modality))
            for modality, (embedder, head) in enumerate(zip(self.embedders, self.heads, strict=True))
        ]
        return functional.normalize(torch.stack(vectors, dim=1), dim=-1, eps=1e-6)

    def get_extra_state(self) -> dict[str, list[str]]:
        return {"modalities": self.modalities, "vocabulary": self.vocabulary}

    def set_extra_state(self, state: dict[str, list[str]]) -> None:
        check_unchanged(self, state)
