"""PMGT: "Pre-training Graph Transformer with Multimodal Side Information for Recommendation", Liu et al., ACM MM 2021.

h_i = a transformer over the content of item i and of its context in the co-occurrence graph
pre-training loss = cross-entropy of cos(h_i, h_j) as an edge + squared error of masked items' features
then BPR factorisation, s(u, i) = <P_u, Q_i>, with Q started at unit(h)
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import layers, losses
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Count, ModelOptions, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.pmgt.contexts import ContextGraph
from recbole_mm.options import Options

_NEIGHBOURS, _PARTNERS = 5, 10
_REPLACED, _MASKED = 0.02, 0.16
_INNER_WIDTH, _DROPOUT = 128, 0.1


class PMGTOptions(ModelOptions):
    embedding_size: Size
    reg_weight: Weight

    # Pre-training, done before the first epoch
    min_shared_count: Size  # users that two items must share to be joined
    context_size: Size
    n_layers: Count
    diversity_share: Share  # beta: of the attention that favours dissimilar neighbours
    pretrain_epochs: Count
    pretrain_batch_size: Size
    pretrain_learning_rate: Weight


class PMGT(MultiModalRecommender):
    """Matrix factorisation whose item table is pre-trained by a transformer over content and co-occurrence."""

    options: PMGTOptions
    pretrained: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        self.ids = self.node_table(self.options.embedding_size)
        self.item_graph = ContextGraph(dataset.pairs(), self.options.min_shared_count)
        self.encoder = _Encoder(list(self.frozen_features(config, dataset).values()), self.options)
        self.register_buffer("pretrained", torch.tensor(False))

    def start_epoch(self) -> None:
        if not self.pretrained:
            self.pretrain()

    def pretrain(self) -> None:
        graph, device = self.item_graph, self.ids.device
        optimizer = torch.optim.AdamW(self.encoder.parameters(), self.options.pretrain_learning_rate)
        for _ in range(self.options.pretrain_epochs if len(graph.connected) else 0):
            contexts = graph.contexts(self.options.context_size).to(device)
            shuffled = torch.from_numpy(graph.connected)[torch.randperm(len(graph.connected))]
            for targets in shuffled.split(self.options.pretrain_batch_size):
                partners, linked = graph.partners(targets.numpy(), _NEIGHBOURS, _PARTNERS)
                items, position = torch.cat([targets[:, None], partners], dim=1).unique(return_inverse=True)
                vectors = functional.embedding(position.to(device), self.encoder(contexts[items]))
                cosines = losses.dot(vectors[:, :1], vectors[:, 1:])
                loss = functional.binary_cross_entropy_with_logits(cosines, linked.to(cosines))
                (loss + self.encoder.reconstruction_loss(contexts[targets])).backward()
                nn.utils.clip_grad_norm_(self.encoder.parameters(), 5)
                optimizer.step()
                optimizer.zero_grad()
        with torch.no_grad():
            contexts = graph.contexts(self.options.context_size).to(device)
            self.ids[self.n_users :] = torch.cat([self.encoder.eval()(part) for part in contexts.split(4096)])
        self.pretrained.fill_(True)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(self.ids)

    def loss(self, batch: Batch) -> Tensor:
        rows = self.batch_rows(self.ids, batch)
        return losses.bpr(*rows) + self.options.reg_weight * losses.squared_norm(*rows)


class _Encoder(nn.Module):
    def __init__(self, features: list[Tensor], options: PMGTOptions) -> None:
        super().__init__()
        width, self.n_items = options.embedding_size, len(features[0])
        self.project = layers.FeatureMaps(features, width)
        self.weigh = nn.Linear(len(features) * width, len(features))
        self.slots = nn.Parameter(0.02 * torch.randn(1 + options.context_size, width))  # slot 0 has the target's role
        self.mask = nn.Parameter(torch.zeros(width))
        self.enter = nn.Sequential(nn.LayerNorm(width, 1e-12), nn.Dropout(_DROPOUT))
        self.layers = nn.ModuleList(_Layer(width, options.diversity_share) for _ in range(options.n_layers))
        self.rebuild = nn.ModuleList(nn.Linear(width, rows.shape[1]) for rows in features)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    def states(self, sequences: Tensor, masked: Tensor | None = None) -> Tensor:
        modalities = torch.stack(self.project(sequences.flatten()), dim=1)
        attention = self.weigh(modalities.flatten(1).tanh()).softmax(1)
        content = (attention[..., None] * modalities).sum(1).unflatten(0, sequences.shape)
        states = self.enter(
            (content if masked is None else torch.where(masked[..., None], self.mask, content)) + self.slots
        )
        padding = (sequences == 0)[:, None] * -1e4
        for layer in self.layers:
            states = layer(states, padding)
        return states

    def forward(self, sequences: Tensor) -> Tensor:
        return functional.normalize(self.states(sequences)[:, 0])

    def reconstruction_loss(self, sequences: Tensor) -> Tensor:
        context = (sequences > 0) & (sequences != sequences[:, :1])
        replaced, masked = (context & (torch.rand_like(context.float()) < share) for share in (_REPLACED, _MASKED))
        states = self.states(torch.where(replaced, torch.randint_like(sequences, 1, self.n_items), sequences), masked)
        errors = [
            head(states[masked]) - modality.get_buffer("features")[sequences[masked]]
            for head, modality in zip(self.rebuild, self.project, strict=True)
        ]
        return losses.mean_square(*errors) / len(errors) if masked.any() else states.new_zeros(())


class _Layer(nn.Module):
    """Mixes the usual attention with one that favours unlike tokens."""

    def __init__(self, width: int, diversity_share: float) -> None:
        super().__init__()
        self.share = diversity_share
        self.maps, self.merge = nn.Linear(width, 4 * width), nn.Linear(width, width)
        self.network = nn.Sequential(nn.Linear(width, _INNER_WIDTH), nn.GELU(), nn.Linear(_INNER_WIDTH, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width, 1e-12) for _ in range(2))
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, states: Tensor, padding: Tensor) -> Tensor:
        query, key, value, compared = self.maps(states).chunk(4, dim=-1)
        compared = functional.normalize(compared, dim=-1)
        unlike = 1 - compared @ compared.mT + torch.eye(states.shape[1], device=states.device)
        usual = query @ key.mT / math.sqrt(query.shape[-1])
        usual, unlike = (self.dropout((logits + padding).softmax(-1)) for logits in (usual, unlike))
        states = self.norms[0](states + self.dropout(self.merge(torch.lerp(usual, unlike, self.share) @ value)))
        return self.norms[1](states + self.dropout(self.network(states)))
