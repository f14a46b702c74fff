"""What RecBole's sequential models need of their settings. They do not declare it themselves."""

from typing import Any

from recbole.utils import ModelType

from dataset_converters.errors import InputError
from recbole_mm.options import Options, choice

UNSUPPORTED = {
    **dict.fromkeys(("GRU4RecKG", "KSR"), "needs the embeddings of a knowledge graph"),
    "S3Rec": "needs a pre-training run, whose weights it reads from a pickle",
}
_LOSSES = {
    **dict.fromkeys(("CORE", "GRU4RecCPR", "RepeatNet", "SASRecCPR"), ("CE",)),
    "FPMC": ("BPR",),
    "SINE": ("CE", "BPR"),
}


def is_sequential(model: Any) -> bool:
    return model.type == ModelType.SEQUENTIAL


def reads_negatives(model: Any, loss_type: str | None) -> bool:
    """BERT4Rec's transform draws its own."""
    return loss_type != "CE" and model.__name__ != "BERT4Rec"


def reads_columns(model: Any) -> bool:
    """Whether it embeds the item or user columns of `load_col`."""
    return model.__name__ in ("DIEN", "DIN", "FDSA", "GRU4RecF", "SASRecF")


def check(config: Options) -> None:
    name, length = config["model"], config["MAX_ITEM_LIST_LENGTH"]
    if config["loss_type"] is not None:
        choice(config, "loss_type", _LOSSES.get(name, ("CE", "BPR")))
    if not isinstance(length, int) or length < 1:
        raise InputError(f"MAX_ITEM_LIST_LENGTH must be a whole number of at least 1, not {length}.")
    if config["transform"] == "mask_itemseq" and config["mask_ratio"] * length < 1:
        raise InputError(f"{name} would mask no item. Raise mask_ratio or MAX_ITEM_LIST_LENGTH.")
    if "labeled" in config["eval_args"]["mode"].values():
        raise InputError(f"{name} takes every event for a positive, so it cannot predict labels. Use the mode full.")
