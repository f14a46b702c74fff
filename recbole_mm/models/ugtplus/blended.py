"""What surrounds UGTPlus's network: whitened content, a graph of related items, and a blend of several scores."""

from dataclasses import replace

import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, neighbours, spectra
from recbole_mm.blocks.scaling import moderated
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import content_neighbours
from recbole_mm.model_options import BoundedTemperature, ModelOptions, Positive, Share, Size, Weight
from recbole_mm.models.base import MultiModalRecommender
from recbole_mm.models.ugtplus import blend
from recbole_mm.models.warm_start import Earlier
from recbole_mm.options import Options


class BlendedOptions(ModelOptions):
    embedding_size: Size

    # Content
    content_size: Size  # principal components of each modality
    whitening: Share  # 0 keeps their spreads, and 1 makes them equal
    content_scale: Weight  # of the content in an item's first layer

    # Related items
    knn_k: Size
    content_graph_weight: Weight
    purchase_graph_weight: Weight

    # Loss
    temperature: BoundedTemperature
    negative_count: Size  # shared by a batch

    # Blend
    blend: bool  # false leaves out EASE and the content's cosines, and fits no weights
    ease_size: Size  # the rank of EASE
    ease_penalty: Positive


class Blended(MultiModalRecommender):
    """A subclass gives the network's vectors, the other parts of the blend, and its first weights."""

    options: BlendedOptions
    reads_negatives = False
    chosen_on_validation = ("weights",)
    content: Tensor
    weights: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        given = self.frozen_features(config, dataset).values()
        features = (moderated(rows, neighbours.has_content(rows)).features for rows in given)
        whitened = [spectra.whitened(rows, self.options.content_size, self.options.whitening) for rows in features]
        self.sizes = [rows.shape[1] for rows in whitened]
        self.register_buffer("content", torch.cat(whitened, dim=1))
        self.fixed_parts = nn.ModuleList(self.training_free_parts())
        self.register_buffer("weights", self.first_weights())

    def network_vectors(self) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def training_free_parts(self) -> list[blend.Part]:
        raise NotImplementedError

    def first_weights(self) -> Tensor:
        raise NotImplementedError

    def with_content(self, ids: Tensor, project: Tensor) -> Tensor:
        return ids.addmm(self.content, project, alpha=self.options.content_scale / len(self.sizes) ** 0.5)

    def related_items(self) -> sparse.csr_matrix:
        k = self.options.knn_k
        alike = content_neighbours(self.content, k, self.config).graph(weighted=False)
        # A pair bought together once counts for little, and so does one that a best seller would have anyway.
        together = neighbours.shared_counts(self.train_pairs.T, k=20 * k)
        together.data -= 0.5
        damping = sparse.diags((self.train_pairs.getnnz(axis=0) + 5.0) ** -0.5)
        rows, _, columns, strengths = neighbours.ranked(together @ damping, k)
        together = sparse.csr_matrix((strengths, (rows, columns)), alike.shape)
        alike, together = (graphs.normalised(graph, "row") for graph in (alike, together))
        return self.options.content_graph_weight * alike + self.options.purchase_graph_weight * together

    def popularity(self) -> Tensor:
        return torch.from_numpy(self.train_pairs.getnnz(axis=0)).float().log1p()[:, None]

    def popularity_part(self) -> blend.Part:
        popularity = self.popularity()
        traits = torch.cat([popularity, popularity**2], dim=1)
        return blend.Part(torch.ones(self.n_users, 1), torch.ones_like(popularity), traits)

    def history_parts(self) -> list[blend.Part]:
        """EASE, and each modality's cosine with the user's items, whose weight depends on popularity."""
        history, traits = SparseMatrix(self.train_pairs), functional.pad(self.popularity(), (1, 0), value=1)
        shrunk, rescaled = spectra.ease_factors(self.train_pairs, self.options.ease_size, self.options.ease_penalty)
        # Copies, as loading weights replaces `content` with components whose signs may differ from the users' here.
        modalities = [rows.clone() for rows in self.content.split(self.sizes, dim=1)]
        alike = (blend.Part(functional.normalize(history @ rows), rows, traits) for rows in modalities)
        return [blend.Part(history @ shrunk, rescaled), *alike]

    def parts(self) -> list[blend.Part]:
        return [blend.Part(*self.network_vectors()), *self.fixed_parts]

    @torch.no_grad()
    def before_validation(self, held_out: sparse.csr_matrix) -> None:
        if self.options.blend:
            self._kept = None
            self.weights = blend.fitted(self.parts(), self.first_weights().to(self.weights), self.train_pairs, held_out)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return blend.joined(self.parts(), self.weights)

    def content_maps(self) -> dict[str, Tensor]:
        """Each W, by its name among the weights."""
        return {name: weight for name, weight in self.named_parameters() if name.rpartition(".")[2] == "project"}

    def warm_start(self, earlier: Earlier) -> None:
        weights = earlier.weights
        maps = {
            name: earlier.content_map(self.content, weights["content"], weights[name]) for name in self.content_maps()
        }
        super().warm_start(replace(earlier, weights={**weights, **maps}))

    def parameter_groups(self) -> list[dict]:
        # Every item moves a map of content, and few move an ID.
        maps = list(self.content_maps().values())
        return [{"params": self.parameters_except(maps)}, {"params": maps, "lr": self.config["learning_rate"] / 10}]
