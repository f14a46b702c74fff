"""Turns what earlier releases stored into what means the same today."""

from typing import Any

from recbole_mm.blocks.losses import MIN_TEMPERATURE

# Release 0.3 raised a lower value of these to the least, with no word.
_BOUNDED = {"LGMRec": "temperature", "UGTPlus": "temperature", "DAMRS": "temperature", "UGT": "itc_temperature"}


def settings_from_0_3(stored: dict[str, Any]) -> dict[str, Any]:
    """That release accepted values which are now refused or take effect. Each becomes the value that it acted as."""
    settings = stored | {"gpu_id": stored["gpu_id"] and "0"}
    if "labeled" not in str(stored["eval_args"].get("mode")):
        settings["threshold"] = None
    if name := _BOUNDED.get(stored["model"]):
        settings[name] = max(stored[name], MIN_TEMPERATURE)
    if "encoder_mode" in stored:  # UGT, or a model that extends it
        start = stored["use_transformer"] and stored["start"]
        settings["encoder_batch_size"] = stored["encoder_batch_size"] or None
        settings["pretrained_file"] = stored["pretrained_file"] if start == "checkpoint" else ""
        settings["trainable_tower_layers"] = stored["trainable_tower_layers"] if start == "towers" else 0
    return settings
