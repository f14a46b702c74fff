"""Pretrained Hugging Face models, each reduced to a few token states an item.

Token 0 is the model's own summary of the item. The others average the quarters of the image or text.
"""

import inspect
import math
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from dataset_converters.errors import InputError
from recbole_mm.features import hub
from recbole_mm.features.loading import load_model, load_tokenizer, loading

REGIONS = 4
SAMPLE_TEXTS = ["a hat", "a long coat in grey wool, with a belt"]
# For each input: a paired model's half, that half's projection, and the method that runs both.
_HALVES = {
    "pixel_values": ("vision_model", "visual_projection", "get_image_features"),
    "input_ids": ("text_model", "text_projection", "get_text_features"),
}
# The last layer of a family's summary. Regions pass through it too, to get the same width and scale.
_LAST_LAYERS = {
    "beit": "pooler.layernorm",
    "data2vec-vision": "pooler.layernorm",
    "convnext": "layernorm",
    "convnextv2": "layernorm",
    "dpr": "encode_proj",
}
# Other text models have a pooler too, but it was trained to tell whether one sentence follows another.
_POOLED_TEXT = ("dpr", "clip_text_model", "siglip_text_model", "siglip2_text_model")


class Tower(nn.Module):
    """One modality's half of a model."""

    network: Any

    def prepare(self, contents: list[Any]) -> dict[str, Tensor]:
        raise NotImplementedError

    def unfreeze(self, top_layers: int) -> None:
        for name, stack in self.network.named_modules():
            is_stack = isinstance(stack, nn.ModuleList) or name in ("timm_model.blocks", "timm_model.stages")
            if is_stack and len(stack):
                trained = self if top_layers > len(stack) else stack[len(stack) - top_layers :]
                trained.requires_grad_(True)
                return
        raise InputError(
            f"{self.network.config.name_or_path} has no stack of layers to train. Set trainable_tower_layers to 0."
        )

    def fold_batch_norms(self) -> None:
        """Merges each into the convolution before it, which spares a pass over the activations. Only if frozen."""
        for layer in list(self.modules()):
            convolution, norm = getattr(layer, "convolution", None), getattr(layer, "normalization", None)
            if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                layer.convolution, layer.normalization = nn.utils.fuse_conv_bn_eval(convolution, norm), nn.Identity()

    def train(self, mode: bool = True) -> "Tower":
        # With dropout or batch statistics, an item's states would depend on its slice of the catalogue.
        return super().train(False)

    @torch.no_grad()
    def _freeze_and_check(self, samples: list[Any], missing: dict[str, Tensor]) -> None:
        """Tries the model now, so that one that cannot serve is refused before the catalogue is encoded."""
        self.requires_grad_(False).eval()
        inputs = self.prepare(samples)
        states = self(**inputs)
        if not torch.allclose(states, self(**inputs), atol=1e-4):
            raise ValueError("its output is random or not a number")
        if missing:
            # Many checkpoints lack a part that is not used here, such as a pooler. NaN shows whether one is.
            for tensor in missing.values():
                tensor.fill_(math.nan)
            if not torch.allclose(states, self(**inputs), atol=1e-4):
                raise ValueError(
                    f"its vectors depend on weights that its checkpoint lacks "
                    f"({len(missing)} missing, such as {next(iter(missing))})"
                )
            for tensor in missing.values():
                tensor.zero_()


class _TransformersTower(Tower):
    def _adopt(self, model: Any, reads: str) -> None:
        """Keeps the part of `model` that takes the input `reads`."""
        half, projection, features = _HALVES[reads]
        self.paired = all(hasattr(model, names[0]) and hasattr(model, names[2]) for names in _HALVES.values())
        if self.paired:
            self.network, self.projection = getattr(model, half), getattr(model, projection, nn.Identity())
            for unused in {names[0] for names in _HALVES.values()} - {half}:
                delattr(model, unused)
        else:
            self.network = model.get_encoder() if model.config.is_encoder_decoder else model
        # Methods are held, not modules, so that the state dict lists each weight once.
        self.run: Callable[..., Any] = getattr(model, features) if self.paired else self.network.forward
        self.accepted = set(inspect.signature(self.run).parameters)
        if reads not in self.accepted:
            raise ValueError("it is a model of another modality")
        self.family: str = model.config.model_type
        last = _LAST_LAYERS.get(self.family, projection)
        layers = dict(model.named_modules()) | dict(model.base_model.named_modules())
        self.project: Callable[[Tensor], Tensor] = layers.get(last, nn.Identity()).forward


class ImageTower(_TransformersTower):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        with loading("image_encoder", folder):
            from transformers import AutoImageProcessor

            if hub.is_timm(folder) and not (find_spec("timm") and find_spec("torchvision")):
                raise ImportError("it is a timm model, which needs two more packages: pip install timm torchvision")
            model, missing = load_model(folder)
            self._adopt(model, "pixel_values")
            self.processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            gradient = Image.radial_gradient("L").convert("RGB")
            self._freeze_and_check([gradient, gradient.resize((256, 128))], missing)

    def prepare(self, contents: list[Image.Image]) -> dict[str, Tensor]:
        batch = self.processor(contents, return_tensors="pt")
        return {name: tensor for name, tensor in batch.items() if name in self.accepted}

    def forward(self, pixel_values: Tensor, **inputs: Tensor) -> Tensor:
        if pixel_values.dim() == 4:
            pixel_values = pixel_values.contiguous(memory_format=torch.channels_last)
        if self.family == "vit_mae":  # even with nothing masked, it shuffles the patches by this noise
            order = torch.arange(self.network.embeddings.patch_embeddings.num_patches, device=pixel_values.device)
            inputs["noise"] = order.expand(len(pixel_values), -1)
        output = self.run(pixel_values=pixel_values, **inputs)
        regions = self._regions(output.last_hidden_state, inputs.get("spatial_shapes"))
        return _tokens(self._summary(output), self.project(regions))

    def _summary(self, output: Any) -> Tensor:
        if "image_embeds" in output:
            return output.image_embeds
        # ViT's dense pooler is not part of its classifier, and most checkpoints have no weights for it.
        dense_pooler = hasattr(getattr(self.network, "pooler", None), "dense")
        if "pooler_output" in output and (self.paired or not dense_pooler):
            return output.pooler_output.flatten(1)
        states = output.last_hidden_state
        if states.dim() == 4:
            return states.mean((2, 3))
        has_class_token = states.shape[1] > math.isqrt(states.shape[1]) ** 2
        return states[:, 0] if has_class_token else states.mean(1)

    def _regions(self, states: Tensor, shapes: Tensor | None) -> Tensor:
        if shapes is not None:  # NaFlex gives each image its own grid, followed by padding
            sizes = zip(states.split(1), shapes.tolist(), strict=True)
            return torch.cat([_quarters(row[:, : h * w].mT.unflatten(2, (h, w))) for row, (h, w) in sizes])
        if states.dim() == 3:
            side = math.isqrt(states.shape[1])
            return _quarters(states[:, -(side**2) :].mT.unflatten(2, (side, side)))
        if self.family != "timm_wrapper":
            return _quarters(states)
        # timm's head may normalise and widen the features, so each quarter enters it as a map of one cell.
        timm = self.network.timm_model
        if getattr(timm, "output_fmt", None) == "NHWC":
            cells = _quarters(states.permute(0, 3, 1, 2)).flatten(0, 1)[:, None, None, :]
        else:
            cells = _quarters(states).flatten(0, 1)[:, :, None, None]
        return timm.forward_head(cells).unflatten(0, (-1, REGIONS))


class TextTower(_TransformersTower):
    def __init__(self, folder: Path, max_tokens: int) -> None:
        super().__init__()
        with loading("text_encoder", folder):
            model, missing = load_model(folder)
            self._adopt(model, "input_ids")
            self.tokenizer = load_tokenizer(folder)
            self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
            self.tokenizer.padding_side = "right"
            positions = getattr(self.network.config, "max_position_embeddings", max_tokens)
            # SigLIP was trained on text padded to full length and unmasked, and reads its last slot.
            self.unmasked = self.family.startswith("siglip")
            limit = min(max_tokens, positions, self.tokenizer.model_max_length)
            self.max_tokens = positions if self.unmasked else limit
            self._freeze_and_check(SAMPLE_TEXTS, missing)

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
        is_dpr = self.family == "dpr"  # its output has no last_hidden_state
        output = self.run(
            input_ids=input_ids, attention_mask=None if self.unmasked else mask, output_hidden_states=is_dpr
        )
        states = output.hidden_states[-1] if is_dpr else output.last_hidden_state
        if "text_embeds" in output:
            summary = output.text_embeds
        elif self.paired or self.family in _POOLED_TEXT:
            summary = output.pooler_output
        else:
            summary = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        return _tokens(summary, self.project(text_regions(states, mask)))


def text_regions(states: Tensor, mask: Tensor) -> Tensor:
    """The mean state of each quarter of each text, whichever side is padded."""
    length = mask.sum(1).clamp(min=1)[:, None, None]
    position = torch.arange(mask.shape[1], device=mask.device) - mask.argmax(1)[:, None, None]
    region = torch.arange(REGIONS, device=mask.device)[:, None]
    # Rounded outwards, so that no region of a short text is empty.
    inside = (position >= region * length // REGIONS) & (position * REGIONS < (region + 1) * length)
    return (inside / inside.sum(2, keepdim=True)).to(states.dtype) @ states


def clip(text: str, max_tokens: int) -> str:
    """Spares the tokeniser text that would be cut anyway."""
    return text[: 32 * max_tokens]


def _quarters(grid: Tensor) -> Tensor:
    return functional.adaptive_avg_pool2d(grid, math.isqrt(REGIONS)).flatten(2).mT


def _tokens(summary: Tensor, regions: Tensor) -> Tensor:
    if summary.shape[-1] != regions.shape[-1]:
        raise ValueError("its vector is not as wide as its token states")
    return torch.cat([summary[:, None], regions], dim=1)
