"""Pretrained Hugging Face models, each reduced to a few token states an item.

Token 0 is the model's own summary of the item. The others average the quarters of the image or text.
"""

import inspect
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from dataset_converters.errors import InputError, first_line

REGIONS = 4


@contextmanager
def loading(option: str, folder: Path) -> Iterator[Any]:
    """The `transformers` module, kept quiet, with its failures put as a mistake in `option`."""
    import transformers

    verbosity, had_bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # each file format and model family fails in its own way
        raise InputError(
            f"{folder} cannot serve as {option}: {first_line(error)[:200]}. Name another model."
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()


class Tower(nn.Module):
    """One modality's half of a model."""

    def __init__(self, transformers: Any, folder: Path, half: str, projection: str, reads: str) -> None:
        super().__init__()
        model = transformers.AutoModel.from_pretrained(folder, trust_remote_code=False).float()
        self.paired = hasattr(model, "vision_model") and hasattr(model, "text_model")
        if self.paired:
            self.network = getattr(model, half)
        else:
            self.network = model.get_encoder() if model.config.is_encoder_decoder else model
        if reads not in inspect.signature(self.network.forward).parameters:
            raise ValueError("it is a model of another modality")
        self.projection = getattr(model, projection, nn.Identity())
        self.requires_grad_(False).eval()

    def prepare(self, contents: list[Any]) -> dict[str, Tensor]:
        raise NotImplementedError

    def unfreeze(self, top_layers: int) -> None:
        stack = next(module for module in self.network.modules() if isinstance(module, nn.ModuleList) and len(module))
        trained = self if top_layers > len(stack) else stack[len(stack) - top_layers :]
        trained.requires_grad_(True)

    def fold_batch_norms(self) -> None:
        """Merges each into the convolution before it, which spares a pass over the activations. Only if frozen."""
        for layer in list(self.modules()):
            convolution, norm = getattr(layer, "convolution", None), getattr(layer, "normalization", None)
            if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                layer.convolution, layer.normalization = nn.utils.fuse_conv_bn_eval(convolution, norm), nn.Identity()

    def train(self, mode: bool = True) -> "Tower":
        # With dropout or batch statistics, an item's states would depend on its slice of the catalogue.
        return super().train(False)

    def _tokens(self, summary: Tensor, regions: Tensor) -> Tensor:
        return self.projection(torch.cat([summary[:, None], regions], dim=1))


class ImageTower(Tower):
    def __init__(self, folder: Path) -> None:
        with loading("image_encoder", folder) as transformers:
            super().__init__(transformers, folder, "vision_model", "visual_projection", "pixel_values")
            self.processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)

    def prepare(self, contents: list[Image.Image]) -> dict[str, Tensor]:
        return {"pixel_values": self.processor(contents, return_tensors="pt")["pixel_values"]}

    def forward(self, pixel_values: Tensor) -> Tensor:
        output = self.network(pixel_values=pixel_values.contiguous(memory_format=torch.channels_last))
        grid = states = output.last_hidden_state
        has_class_token = False
        if states.dim() == 3:
            side = math.isqrt(states.shape[1])
            has_class_token = states.shape[1] > side**2
            grid = states[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
        # A classifier's checkpoint has no trained pooler, so only a paired model's is trusted.
        summary = output.pooler_output if self.paired else states[:, 0] if has_class_token else grid.mean((2, 3))
        return self._tokens(summary, functional.adaptive_avg_pool2d(grid, math.isqrt(REGIONS)).flatten(2).mT)


class TextTower(Tower):
    def __init__(self, folder: Path, max_tokens: int) -> None:
        with loading("text_encoder", folder) as transformers:
            super().__init__(transformers, folder, "text_model", "text_projection", "input_ids")
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.tokenizer.padding_side = "right"
        positions = getattr(self.network.config, "max_position_embeddings", max_tokens)
        # SigLIP was trained on text padded to full length and unmasked, and reads its last slot.
        self.unmasked = self.network.config.model_type.startswith("siglip")
        self.max_tokens = positions if self.unmasked else min(max_tokens, positions, self.tokenizer.model_max_length)
        pooling = folder / "1_Pooling" / "config.json"
        self.first_token = pooling.is_file() and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token")

    def prepare(self, contents: list[str]) -> dict[str, Tensor]:
        batch = self.tokenizer(
            [clip(text, self.max_tokens) for text in contents],
            padding="max_length" if self.unmasked else True,
            truncation=True,
            max_length=self.max_tokens,
            return_attention_mask=True,
            return_tensors="pt",
        )
        return {"input_ids": batch["input_ids"], "mask": batch["attention_mask"]}

    def forward(self, input_ids: Tensor, mask: Tensor) -> Tensor:
        output = self.network(input_ids=input_ids, attention_mask=None if self.unmasked else mask)
        states = output.last_hidden_state
        length = mask.sum(1).clamp(min=1)[:, None, None]
        position = torch.arange(mask.shape[1], device=mask.device)
        region = torch.arange(REGIONS, device=mask.device)[:, None]
        # Rounded outwards, so that no region of a short text is empty.
        inside = (position >= region * length // REGIONS) & (position * REGIONS < (region + 1) * length)
        regions = (inside / inside.sum(2, keepdim=True)).to(states.dtype) @ states
        mean = (states * mask[..., None]).sum(1) / length[:, 0]
        return self._tokens(
            output.pooler_output if self.paired else states[:, 0] if self.first_token else mean, regions
        )


def clip(text: str, max_tokens: int) -> str:
    """Spares the tokeniser text that would be cut anyway."""
    return text[: 32 * max_tokens]
