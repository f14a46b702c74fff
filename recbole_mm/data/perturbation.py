"""Spoils item content on purpose, to measure what it is worth and how robust a model is."""

import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from recbole_mm.data.content import Content, ReadyVectors
from recbole_mm.options import Options

OPTIONS = ("shuffle_content", "noise_share", "missing_share")


def perturbed(content: Mapping[str, Content], n_items: int, config: Options) -> dict[str, Content]:
    if not any(config[name] for name in OPTIONS):
        return dict(content)
    return {name: _taken(modality, _sources(name, n_items, config)) for name, modality in content.items()}


def _sources(modality: str, n_items: int, config: Options) -> np.ndarray:
    """The item whose content each item gets, or the padding. A larger share holds the items of a smaller one."""
    sources = np.arange(n_items)
    if config["shuffle_content"]:  # alike for all modalities, so that they still agree with each other
        sources = np.random.default_rng(config["split_seed"]).permutation(n_items)
    random = np.random.default_rng([config["split_seed"], zlib.crc32(modality.encode())])
    noisy, missing = (
        random.permutation(n_items)[: round(config[name] * n_items)] for name in ("noise_share", "missing_share")
    )
    sources[noisy] = sources[(noisy + random.integers(1, max(n_items, 2), n_items)[noisy]) % n_items]
    sources[missing] = -1
    return np.append(0, sources + 1)


def _taken(content: Content, sources: np.ndarray) -> Content:
    if isinstance(content, ReadyVectors):
        return ReadyVectors(content.rows[sources])
    return replace(content, entries=[content.entries[source] for source in sources])  # type: ignore[arg-type]
