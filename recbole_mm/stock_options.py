"""RecBole accepts any of its options for any model and dataset. This says where one would do nothing, and why."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from recbole.evaluator import smaller_metrics
from recbole.utils import ModelType

from recbole_mm.data import perturbation
from recbole_mm.registry import is_multi_modal, is_outside
from recbole_mm.stock_sequential import is_sequential, reads_columns, reads_negatives

# The types of the options whose default is None.
KINDS: dict[str, type] = {
    **dict.fromkeys(("benchmark_filename", "additional_feat_suffix", "normalize_field"), list),
    **dict.fromkeys(("alias_of_user_id", "alias_of_item_id"), list),
    **dict.fromkeys(("clip_grad_norm", "threshold", "val_interval", "seq_len", "unload_col", "unused_col"), dict),
    **dict.fromkeys(("preload_weight", "discretization", "train_neg_sample_args"), dict),
    **dict.fromkeys(("rm_dup_inter", "user_inter_num_interval", "item_inter_num_interval", "encoding"), str),
    "normalize_all": bool,
}
# The keys of options that are mappings. Each is judged by itself, under a name such as `eval_args.order`.
KEYS = {
    "eval_args": ("split", "group_by", "order", "mode"),
    "train_neg_sample_args": ("distribution", "sample_num", "alpha", "dynamic", "candidate_num"),
    "clip_grad_norm": ("max_norm", "norm_type", "error_if_nonfinite", "foreach"),
}

_SAVING = "save_dataset dataset_save_path save_dataloaders dataloaders_save_path"
_SEQUENTIAL = "ITEM_LIST_LENGTH_FIELD LIST_SUFFIX MAX_ITEM_LIST_LENGTH"
_KNOWLEDGE = """HEAD_ENTITY_ID_FIELD TAIL_ENTITY_ID_FIELD RELATION_ID_FIELD ENTITY_ID_FIELD kg_reverse_r
    entity_kg_num_interval relation_kg_num_interval alias_of_entity_id alias_of_relation_id"""
_FILTERS = """rm_dup_inter val_interval filter_inter_by_user_or_item user_inter_num_interval item_inter_num_interval
    eval_args.split eval_args.order eval_args.group_by"""
_FEATURES = """seq_len numerical_features normalize_field normalize_all discretization unused_col
    alias_of_user_id alias_of_item_id"""
_CONTENT = """text_fields image_dir image_field video_dir frame_count vector_files modalities
    image_encoder text_encoder max_text_tokens encoder_precision shuffle_content noise_share missing_share
    audio_dir audio_from_video audio_seconds audio_encoder"""
_FIELDS = "item_fields user_fields bin_count bins_by_field cluster_count"
_MIRROR = "mirror_interval mirror_weight"
_NEGATIVES = " ".join(f"train_neg_sample_args.{key}" for key in ("distribution", "alpha", "dynamic", "candidate_num"))


def idle_options(model: Any, values: Mapping[str, Any]) -> dict[str, str]:
    """The options that can have no effect on `model` under these settings, each with the reason."""
    return {name: reason for names, reason in _reasons(model, values) for name in names.split()}


def _reasons(model: Any, values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "checkpoint_dir", "the weights go into the run folder. Name that with --output_dir"
    yield _SAVING, "pickled data are never read, since loading them can run code"
    yield from _of_sequences(model, values)
    yield _KNOWLEDGE, "it is for RecBole's knowledge-based models"
    if not values["log_wandb"]:
        yield "wandb_project", "log_wandb is off"
    if not values["use_gpu"]:
        yield "gpu_id" * bool(values["gpu_id"]), "use_gpu is off"
    if values["valid_metric"].lower().partition("@")[0] not in smaller_metrics:
        yield "valid_metric_bigger", f"{values['valid_metric']} is better when it is bigger"
    if is_sequential(model) or model.type == ModelType.CONTEXT:
        yield "refit", f"it is for making lists, which runs of {model.__name__} cannot do"
        yield "stop_on", f"{model.__name__} does not score a pair from its two ids alone"
    yield from _of_the_split(values)
    yield from _of_training(model, values)
    yield from _of_mirror_gradient(model, values)
    yield from _of_inputs(model, values)


def _of_sequences(model: Any, values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    name = model.__name__
    yield "POSITION_FIELD", f"{name} does not read it"
    if not is_sequential(model):
        yield f"transform {_SEQUENTIAL}", "it is for RecBole's sequential models"
        return
    yield "transform", f"{name} reads no fields but those that its default gives"
    if not reads_negatives(model, values.get("loss_type")):
        yield f"{_NEGATIVES} train_neg_sample_args.sample_num", f"{name}'s loss does not read the sampled negatives"


def _of_the_split(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    draws = any(values[name] for name in ("cold_share", *perturbation.OPTIONS)) or values["stop_on"] == "loss"
    protocol, seed = values["eval_args"], "split_seed" * (not draws)
    if values["benchmark_filename"]:
        reason = "the dataset has a split of its own, which is used as it is. Convert it without one"
        yield f"{_FILTERS} {seed}", reason
    elif protocol.get("order") == "TO":
        yield seed, "a split in time order draws nothing"
    elif "RS" not in (protocol.get("split") or ["RS"]):
        yield "eval_args.group_by", "this split is always by user"


def _of_training(model: Any, values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    name, sampling = model.__name__, values["train_neg_sample_args"] or {}
    popular, dynamic = sampling.get("distribution") == "popularity", sampling.get("dynamic")
    if not popular:
        yield "train_neg_sample_args.alpha", "it shapes the popularity distribution only"
    if not dynamic:
        yield "train_neg_sample_args.candidate_num", "it is for dynamic sampling only"
    if is_multi_modal(model) and not (popular or dynamic or (values["repeatable"] and model.reads_negatives)):
        yield "worker", f"{name}'s batches are drawn all at once, which is faster than any worker"
    else:
        yield "min_steps", "RecBole's own loader makes these batches. Give --train_batch_size"
    if is_multi_modal(model) or not values["use_gpu"]:
        yield "enable_scaler", "it is for RecBole's own models on a GPU. Elsewhere enable_amp uses bfloat16"


def _of_mirror_gradient(model: Any, values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if not is_multi_modal(model):
        yield f"mirror_gradient {_MIRROR}", f"{model.__name__} takes RecBole's own training steps"
    elif not model.learns_by_gradient:
        yield f"mirror_gradient {_MIRROR}", f"{model.__name__} is computed from the data, and follows no gradient"
    elif not values["mirror_gradient"]:
        yield _MIRROR, "mirror_gradient is off"


def _of_inputs(model: Any, values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    name, context = model.__name__, model.type == ModelType.CONTEXT
    if context or is_sequential(model):
        yield _CONTENT, f"{name} reads only the columns in load_col. Choose a model of `recbole-mm models`"
    if is_multi_modal(model) and not model.reads_content and not values["cold_share"]:
        yield " ".join(perturbation.OPTIONS), f"{name} reads no content"  # its other options serve to rank new items
    if is_outside(model):
        return  # an outside model may read anything
    if is_multi_modal(model) and not model.reads_negatives:
        yield _NEGATIVES, f"{name}'s loss does not read the sampled negatives"
    if not (is_multi_modal(model) and model.reads_fields):
        yield _FIELDS, f"{name} does not read these fields"
    source = inspect.getsource(inspect.getmodule(model) or model)
    for option in ("require_pow", "RATING_FIELD"):
        if option not in source:
            yield option, f"{name} does not read it"
    if not context:
        yield "preload_weight additional_feat_suffix", "give ready-made item vectors with vector_files"
        if "RATING_FIELD" not in source and not reads_columns(model):
            yield _FEATURES, f"it prepares columns that {name} does not read"
