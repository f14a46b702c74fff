"""TTHM's encoders, all trained from scratch: a branch for each modality, and one embedding for all fields."""

from collections.abc import Mapping

import torch
from scipy import sparse
from torch import Tensor, nn

from recbole_mm.blocks import graphs
from recbole_mm.blocks.item_table import check_unchanged, chunk_size
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.content import Content, Images, ReadyVectors, Sounds, Texts, Videos
from recbole_mm.data.fields import Field
from recbole_mm.features import frozen, words
from recbole_mm.features.attributes import Coding, learn_coding, value_matrix
from recbole_mm.model_options import Count, Dropout, ModelOptions, Size, require_multiple
from recbole_mm.models.tthm.bilstm import BiLSTM
from recbole_mm.models.tthm.external_attention import EANet
from recbole_mm.options import Options

START_SCALE = 0.02  # of ID and field embeddings
_TEXTS_AT_ONCE = 128


class BranchOptions(ModelOptions):
    branch_size: Size  # of each modality, and of all fields together
    hidden_size: Size  # of word embeddings, LSTM directions and patches
    vocabulary_size: Size
    lstm_layer_count: Size
    image_size: Size
    patch_size: Size
    block_count: Count  # of EANet
    n_heads: Size
    image_dropout: Dropout

    def check(self) -> None:
        require_multiple(self, "image_size", "patch_size")


class _Branch(nn.Module):
    """Maps item numbers to vectors of `width`. `activations` is roughly how many numbers one item holds."""

    present: Tensor

    def __init__(self, present: Tensor, width: int, activations: int) -> None:
        super().__init__()
        self.width, self.activations = width, activations
        self.register_buffer("present", present, persistent=False)


class _TextBranch(_Branch):
    numbers: Tensor

    def __init__(self, content: Texts, options: BranchOptions, config: Options, vocabulary: list[str] | None) -> None:
        texts = [words.split_words(text, config["max_text_tokens"]) for text in content.entries]
        self.vocabulary = words.frequent_words(texts)[: options.vocabulary_size] if vocabulary is None else vocabulary
        number_of = {word: number for number, word in enumerate(self.vocabulary, 1)}
        rows = [[number_of[word] for word in text if word in number_of] for text in texts]
        self.lengths = torch.tensor([max(len(row), 1) for row in rows])
        longest, width = int(self.lengths.max()), options.hidden_size
        usual = int(self.lengths.float().mean())
        super().__init__(frozen.texts_present(content), 2 * width, usual * width * options.lstm_layer_count // 2 + 1)
        padded = torch.tensor([row + [0] * (longest - len(row)) for row in rows], dtype=torch.int32)
        self.register_buffer("numbers", padded, persistent=False)
        self.words = nn.Embedding(len(self.vocabulary) + 1, width, padding_idx=0)
        self.lstm = BiLSTM(width, options.lstm_layer_count)

    def forward(self, items: Tensor) -> Tensor:
        # Texts of like length go together, so that little of the work is on padding.
        order = self.lengths[items.cpu()].argsort(stable=True).to(items.device)
        vectors = [self._encode(group) for group in items[order].split(_TEXTS_AT_ONCE * (32 if items.is_cuda else 1))]
        return torch.cat(vectors).index_select(0, order.argsort())

    def _encode(self, items: Tensor) -> Tensor:
        lengths = self.lengths[items.cpu()]
        numbers = self.numbers.index_select(0, items)[:, : int(lengths.max())]
        lengths = lengths.to(items.device)
        return self.lstm(self.words(numbers), lengths).sum(1) / lengths[:, None]


class _PictureBranch(_Branch):
    """An image, or the mean over a video's frames."""

    def __init__(self, content: Images | Videos, options: BranchOptions, config: Options) -> None:
        side, patch, width = options.image_size, options.patch_size, options.hidden_size
        pixels = frozen.pixels(content, side, config)
        frames = pixels.values.reshape(len(pixels.values), -1, 3, side, side)
        super().__init__(pixels.present, width, frames.shape[1] * (side // patch) ** 2 * width * options.block_count)
        self.frames = frames  # not a buffer: the device gets one chunk at a time
        self.network = EANet(side, patch, width, options.n_heads, options.block_count, options.image_dropout)

    def forward(self, items: Tensor) -> Tensor:
        frames = self.frames[items.cpu()].to(items.device)
        return self.network(frames.flatten(0, 1)).unflatten(0, frames.shape[:2]).mean(1)


class _VectorBranch(_Branch):
    rows: Tensor

    def __init__(self, name: str, content: ReadyVectors | Sounds, config: Options) -> None:
        features = frozen.features(name, content, config)
        width = features.values.shape[1]
        super().__init__(features.present, width, width)
        self.register_buffer("rows", nn.functional.normalize(features.values) * width**0.5, persistent=False)

    def forward(self, items: Tensor) -> Tensor:
        return self.rows.index_select(0, items)


class Branches(nn.Module):
    """Maps item numbers to their modalities' vectors side by side. A missing modality gives zeros."""

    def __init__(
        self,
        content: Mapping[str, Content],
        options: BranchOptions,
        config: Options,
        vocabulary: list[str] | None = None,
    ) -> None:
        super().__init__()
        branches = [
            _TextBranch(modality, options, config, vocabulary)
            if isinstance(modality, Texts)
            else _VectorBranch(name, modality, config)
            if isinstance(modality, ReadyVectors | Sounds)
            else _PictureBranch(modality, options, config)
            for name, modality in content.items()
        ]
        self.modalities = list(content)
        self.vocabulary = next((branch.vocabulary for branch in branches if isinstance(branch, _TextBranch)), [])
        self.chunk_size = chunk_size(sum(branch.activations for branch in branches), config["device"])
        self.branches = nn.ModuleList(branches)
        self.heads = nn.ModuleList(nn.Linear(branch.width, options.branch_size) for branch in branches)

    def forward(self, items: Tensor) -> Tensor:
        vectors = [
            head(branch(items)) * branch.get_buffer("present").index_select(0, items)[:, None]
            for branch, head in zip(self.branches, self.heads, strict=True)
        ]
        return torch.cat(vectors, dim=1)

    def get_extra_state(self) -> dict[str, list[str]]:
        return {"modalities": self.modalities, "vocabulary": self.vocabulary}

    def set_extra_state(self, state: dict[str, list[str]]) -> None:
        check_unchanged(self, state)


class FieldEmbedding(nn.Module):
    """The sum of each field's mean embedding, for all rows.

    A sum equals fields side by side under a linear map, but fifty fields take no more of the tower's input than one.
    """

    def __init__(
        self, fields: Mapping[str, Field], n_rows: int, width: int, config: Options, coding: Coding | None = None
    ) -> None:
        super().__init__()
        self.coding = learn_coding(fields, config) if coding is None else coding
        parts = [graphs.normalised(value_matrix(fields[name], values), "row") for name, values in self.coding.items()]
        joined = sparse.hstack([sparse.csr_matrix((n_rows, 1)), *parts], format="csr")
        self.has_values = joined.getnnz(axis=1) > 0
        self.pool = SparseMatrix(joined / max(len(parts), 1) ** 0.5)
        self.values = nn.Parameter(START_SCALE * torch.randn(joined.shape[1], width))

    def forward(self) -> Tensor:
        return self.pool @ self.values

    def get_extra_state(self) -> dict[str, Coding]:
        return {"coding": self.coding}

    def set_extra_state(self, state: dict[str, Coding]) -> None:
        check_unchanged(self, state)
