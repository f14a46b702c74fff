"""Loads Hugging Face models and tokenisers quietly, and without running anything that their files name."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dataset_converters.errors import InputError, first_line

# A model's own files can ask for full unpickling, or for kernels from the hub. These arguments overrule them.
MODEL_ARGUMENTS = {
    "dtype": torch.float32,
    "weights_only": True,
    "use_kernels": False,
    "kernel_config": None,
    "attn_implementation": None,
}
_FAMILY_ARGUMENTS = {"data2vec-vision": {"add_pooling_layer": True}}
# For these architectures, AutoModel would drop the projection, add a decoder, or take DPR's other encoder.
_EXACT_ARCHITECTURES = ("ModelWithProjection", "EncoderModel", "ContextEncoder")


@contextmanager
def loading(option: str, folder: Path) -> Iterator[None]:
    """Keeps the libraries quiet, and puts their failures as a mistake in `option`."""
    from transformers import logging as transformers_logging

    loggers = [logging.getLogger(name) for name in ("transformers", "sentence_transformers")]
    levels, had_bars = [logger.level for logger in loggers], transformers_logging.is_progress_bar_enabled()
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    transformers_logging.disable_progress_bar()
    try:
        yield
    except ImportError as error:  # its later lines say what to install
        raise InputError(f"{folder} cannot serve as {option}: {' '.join(str(error).split())[:400]}") from error
    except Exception as error:  # each file format and model family fails in its own way
        raise InputError(
            f"{folder} cannot serve as {option}: {first_line(error)[:200]}. Name another model."
        ) from error
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        if had_bars:
            transformers_logging.enable_progress_bar()


def load_model(folder: Path) -> tuple[Any, dict[str, Tensor]]:
    """The model, and those of its tensors that the checkpoint lacks."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    if config.model_type == "timm_wrapper" and config.model_args:
        config.model_args.pop("num_classes", None)  # timm saves it, and transformers passes its own
    architecture = (config.architectures or [""])[0]
    exact = architecture.endswith(_EXACT_ARCHITECTURES) and hasattr(transformers, architecture)
    model, report = getattr(transformers, architecture if exact else "AutoModel").from_pretrained(
        folder,
        config=config,
        trust_remote_code=False,
        output_loading_info=True,
        **MODEL_ARGUMENTS,
        **_FAMILY_ARGUMENTS.get(config.model_type, {}),
    )
    return model, missing_tensors(model, report)


def missing_tensors(model: Any, report: dict[str, Any]) -> dict[str, Tensor]:
    tensors = model.state_dict()
    return {name: tensors[name] for name in sorted(report["missing_keys"]) if tensors[name].is_floating_point()}


def load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    require_vocabulary(tokenizer, folder)
    return tokenizer


def require_vocabulary(tokenizer: Any, folder: Path) -> None:
    """Without its files, a tokeniser loads all the same and reads every word as unknown."""
    names = list(tokenizer.vocab_files_names.values())
    if names and not any((folder / name).is_file() for name in [*names, "tokenizer.json"]):
        raise ValueError(f"it lacks its tokeniser's vocabulary, {names[0]}")
