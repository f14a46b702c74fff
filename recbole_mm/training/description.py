"""What a result says of its run, apart from the figures."""

import logging
import platform
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path

import torch

import recbole_mm
from recbole_mm.data.content import ReadyVectors
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.defaults import SYNTHETIC, source_of
from recbole_mm.features.frozen import encoder_option
from recbole_mm.registry import is_multi_modal, reads_content
from recbole_mm.runs.folder import Result, RunFolder
from recbole_mm.settings import Settings

logger = logging.getLogger(__name__)


def described(folder: RunFolder, config: Settings, dataset: MultiModalDataset) -> Result:
    """All of the result that is known before training. It also says so in the log."""
    counts = {"users": dataset.user_num - 1, "items": dataset.item_num - 1, "interactions": dataset.inter_num}
    source = source_of(Path(config["data_path"]))
    sizes = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    synthetic = " (synthetic)" * source.startswith(SYNTHETIC)
    logger.info("%s on %s%s: %s.", config["model"], config["dataset"], synthetic, sizes)
    encodes_new_items = is_multi_modal(config.model_class) and config.model_class.encodes_new_items
    return Result(
        folder.path,
        config["model"],
        config["dataset"],
        config["seed"],
        counts,
        best_epoch=0,
        valid={},
        test={},
        seconds={},
        history=[],
        versions={"recbole-mm": recbole_mm.__version__} | {name: version(name) for name in ("recbole", "torch")},
        hardware=_hardware(config["device"]),
        source=source,
        cold_by_neighbours=bool(config["cold_share"]) and not encodes_new_items,
    )


def feature_sources(config: Settings, dataset: MultiModalDataset, read: Collection[str]) -> dict[str, str]:
    sources = {}
    for name, content in dataset.content.items() if reads_content(config.model_class) else ():
        options = ("pretrained_file", encoder_option(name))
        if isinstance(content, ReadyVectors):
            sources[name] = str(config["vector_files"][name])
        elif option := next((option for option in options if option in read), None):
            sources[name] = str(config[option])
    return sources


def _hardware(device: torch.device) -> str:
    processor = (
        f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
    )
    return torch.cuda.get_device_name(device) if device.type == "cuda" else processor
