"""What frozen encoders make of a modality: token states, one vector an item, or plain pixels."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from dataset_converters.errors import InputError
from dataset_converters.files import cache_folder
from recbole_mm.allocator import keep_freed_memory
from recbole_mm.data.content import Content, Files, Images, Raw, ReadyVectors, Sounds, Texts, Videos
from recbole_mm.features import hub, usage
from recbole_mm.features.audio_tower import AudioTower
from recbole_mm.features.cache import Cache
from recbole_mm.features.pipeline import Encoder, encode_all
from recbole_mm.features.sentence_tower import SentenceTower
from recbole_mm.features.spectrum import Spectrum
from recbole_mm.features.towers import ImageTower, TextTower, Tower
from recbole_mm.options import Options, choice

logger = logging.getLogger(__name__)

BUILT_IN = {"image_encoder": "pixels", "text_encoder": "words", "audio_encoder": "spectrum"}
_THUMBNAIL_SIDE = 8
_HASHED_WORDS = 512
_RECIPE = 2  # raise when decoding or pooling changes, or cached outputs go stale


@dataclass(frozen=True)
class Encoded:
    """A row for each of RecBole's item numbers. Rows that are not `present` hold the mean of the others."""

    values: Tensor
    present: Tensor


def all_features(content: Mapping[str, Content], config: Options) -> dict[str, Tensor]:
    return {name: features(name, modality, config).values for name, modality in content.items()}


def features(name: str, content: Content, config: Options) -> Encoded:
    """One vector an item: an encoder's summary at unit length, or a ready-made vector as it is."""
    _note_use(name, content)
    key = _key("features", name, config)
    if key not in content.memo:
        states = _token_states(name, content, config)
        summary = states.values[:, 0].float()
        unit = summary if isinstance(content, ReadyVectors) else functional.normalize(summary)
        absent = (~states.present).nonzero().squeeze(1)
        unit[absent] = unit[absent[:1]]  # equal to the last bit, which is how content graphs know these items
        content.memo[key] = Encoded(unit, states.present)
    return content.memo[key]


def features_at_hand(name: str, content: Content, config: Options) -> Encoded | None:
    return content.memo.get(_key("features", name, config))


def token_states(name: str, content: Content, config: Options) -> Encoded:
    """Items x tokens x width; token 0 sums the item up."""
    _note_use(name, content)
    key = _key("states", name, config)
    if key not in content.memo:
        content.memo[key] = _token_states(name, content, config)
    return content.memo[key]


def _note_use(name: str, content: Content) -> None:
    if not isinstance(content, ReadyVectors):
        usage.note(encoder_option(name))


def _key(kind: str, name: str, config: Options) -> tuple[Any, ...]:
    return kind, config[encoder_option(name)], config["max_text_tokens"], config["encoder_precision"]


@usage.encoding()
def _token_states(name: str, content: Content, config: Options) -> Encoded:
    if isinstance(content, ReadyVectors):
        present = torch.from_numpy(content.present)
        return _filled(name, content, torch.from_numpy(content.rows)[:, None], present)
    if not has_tower(name, content, config):
        if isinstance(content, Sounds):
            return _encoded(name, content, Spectrum, {"model": "spectrum"}, config)
        return _hashed_words(content) if isinstance(content, Texts) else _thumbnails(content, config)
    folder = hub.model_folder(str(config[encoder_option(name)]), encoder_option(name))
    precision = _precision(config)
    settings = {"model": hub.identity(folder), "precision": str(precision)}
    settings |= {"tokens": config["max_text_tokens"]} if isinstance(content, Texts) else {}

    def make_encoder() -> Encoder:
        # Loading draws random numbers, and a run must not depend on what the cache held.
        with torch.random.fork_rng(devices=[]):
            return _FrozenTower(load_tower(name, config), config["device"], precision)

    states = _encoded(name, content, make_encoder, settings, config)
    return Encoded(states.values.mean(1), states.present) if isinstance(content, Videos) else states


def has_tower(name: str, content: Content, config: Options) -> bool:
    return not isinstance(content, ReadyVectors) and config[encoder_option(name)] != BUILT_IN[encoder_option(name)]


def encoder_option(name: str) -> str:
    return f"{name}_encoder" if name in ("text", "audio") else "image_encoder"


def load_tower(name: str, config: Options) -> Tower:
    folder = hub.model_folder(str(config[encoder_option(name)]), encoder_option(name))
    if name == "audio":
        return AudioTower(folder)
    if name != "text":
        return ImageTower(folder)
    return (SentenceTower if hub.sentence_modules(folder) else TextTower)(folder, config["max_text_tokens"])


@usage.encoding()
def pixels(content: Images | Videos, side: int, config: Options) -> Encoded:
    """Items x 3 x side x side, as bytes; for videos, items x frames x 3 x side x side."""
    name = "image" if isinstance(content, Images) else "video"
    return _encoded(name, content, lambda: _Resizer(side), {"side": side}, config)


def texts_present(content: Texts) -> Tensor:
    present = torch.from_numpy(content.present)
    _report("text", content, present)
    return present


def _thumbnails(content: Images | Videos, config: Options) -> Encoded:
    small = pixels(content, _THUMBNAIL_SIDE, config)
    frames = small.values.reshape(len(small.values), -1, 3 * _THUMBNAIL_SIDE**2) / 255
    return Encoded(1 - frames.mean(1, keepdim=True), small.present)  # a white background becomes zero


def _hashed_words(content: Texts) -> Encoded:
    from sklearn.feature_extraction.text import HashingVectorizer

    counts = HashingVectorizer(n_features=_HASHED_WORDS, dtype=np.float32).transform(content.entries)
    return _filled("text", content, torch.from_numpy(counts.toarray())[:, None], torch.from_numpy(content.present))


def _encoded(
    name: str,
    content: Raw,
    make_encoder: Callable[[], Encoder],
    settings: dict[str, Any],
    config: Options,
) -> Encoded:
    if isinstance(content, Videos):
        settings = settings | {"frames": content.frame_count}
        make_encoder = partial(_EachFrame, make_encoder, content.frame_count)
    if isinstance(content, Sounds):
        settings = settings | {"seconds": content.seconds}
    cache = Cache(cache_folder(config["cache_dir"]), {**settings, "modality": name, "recipe": _RECIPE})
    outputs = encode_all(content, make_encoder, cache, f"Encoding {name}" if config["show_progress"] else None)
    blank = np.zeros_like(next(iter(outputs.values()), 0))
    items = range(len(content.entries))
    values = torch.from_numpy(np.stack([outputs.get(item, blank) for item in items]))
    return _filled(name, content, values, torch.tensor([item in outputs for item in items]))


def _filled(name: str, content: Content, values: Tensor, present: Tensor) -> Encoded:
    _report(name, content, present)
    values[~present] = 0
    # Summing in blocks avoids a float copy of the whole table.
    total = torch.stack([block.sum(0, dtype=torch.float32) for block in values.split(1024)]).sum(0)
    values[~present] = (total / present.sum()).to(values.dtype)
    return Encoded(values, present)


def _report(name: str, content: Content, present: Tensor) -> None:
    n_items, n_present = len(present) - 1, int(present[1:].sum())
    entries = content.entries if isinstance(content, Files) else []
    unreadable = [path for path, readable in zip(entries, present.tolist(), strict=False) if path and not readable]
    gaps = f"{n_items - n_present - len(unreadable)} missing"
    if unreadable:
        fault = "unreadable or silent" if isinstance(content, Sounds) else "unreadable"
        gaps += f", {len(unreadable)} {fault} (such as {unreadable[0]})"
    if not present.any():
        raise InputError(
            f"No item has {name} content: {gaps}. Check its ids and paths, or leave it out with --modalities."
        )
    if n_present < n_items:
        logger.warning("%s: %d of %d items; %s, filled with the mean of the others.", name, n_present, n_items, gaps)
    else:
        logger.info("%s: all %d items.", name, n_items)


def _precision(config: Options) -> torch.dtype:
    name = choice(config, "encoder_precision", ("auto", "float32", "bfloat16"))
    if name != "auto":
        return getattr(torch, name)
    if config["device"].type == "cuda":
        native = torch.cuda.get_device_capability(config["device"])[0] >= 8
    else:
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native else torch.float32


class _FrozenTower:
    def __init__(self, tower: Tower, device: torch.device, precision: torch.dtype) -> None:
        keep_freed_memory()
        tower.fold_batch_norms()
        self.tower, self.device, self.precision = tower.to(device), device, precision
        for layer in tower.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.weight.data = layer.weight.contiguous(memory_format=torch.channels_last)  # as the pixels are
        self.prepare = tower.prepare
        self.batch_size = (8 if isinstance(tower, ImageTower) else 64) * (8 if device.type == "cuda" else 1)
        if isinstance(tower, AudioTower):
            self.batch_size = 1

    @torch.inference_mode()
    def encode(self, prepared: dict[str, Tensor]) -> np.ndarray:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16):
            states = self.tower(**{name: tensor.to(self.device) for name, tensor in prepared.items()})
        limit = torch.finfo(torch.float16).max
        return states.float().clamp(-limit, limit).half().cpu().numpy()


class _EachFrame:
    """An encoder of images, applied to videos."""

    def __init__(self, make_encoder: Callable[[], Encoder], frame_count: int) -> None:
        self.encoder, self.frame_count = make_encoder(), frame_count
        self.batch_size = max(self.encoder.batch_size // frame_count, 1)

    def prepare(self, contents: list[list[Image.Image]]) -> Any:
        return self.encoder.prepare([frame for frames in contents for frame in frames])

    def encode(self, prepared: Any) -> np.ndarray:
        outputs = self.encoder.encode(prepared)
        return outputs.reshape(-1, self.frame_count, *outputs.shape[1:])


@dataclass
class _Resizer:
    side: int
    batch_size: int = 32

    def prepare(self, contents: list[Image.Image]) -> np.ndarray:
        return np.stack(
            [np.asarray(image.resize((self.side, self.side), Image.Resampling.BICUBIC)) for image in contents]
        )

    def encode(self, prepared: np.ndarray) -> np.ndarray:
        return prepared.transpose(0, 3, 1, 2)
