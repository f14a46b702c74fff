"""Each model's typed options: what is declared, what is refused, and how a model from outside gets its own."""

import pickle
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import recbole
from pydantic import Field
from recbole.quick_start import run_recbole

import recbole_mm
from dataset_converters.files import read_yaml
from recbole_mm import InputError
from recbole_mm.blocks.layers import FeatureMap
from recbole_mm.defaults import data_defaults
from recbole_mm.model_options import Size
from recbole_mm.models.freedom import FREEDOM, FREEDOMOptions
from recbole_mm.registry import PROPERTIES, model_class, model_names
from recbole_mm.settings import Settings


@pytest.mark.parametrize("name", model_names())
def test_the_yaml_files_and_the_class_name_the_same_options(name):
    model = model_class(name)
    files = filter(Path.exists, (PROPERTIES / "model" / f"{ancestor.__name__}.yaml" for ancestor in model.__mro__))
    written = {option for path in files for option in read_yaml(path)}
    general = read_yaml(Path(recbole.__file__).parent / "properties" / "overall.yaml") | data_defaults()
    general |= read_yaml(PROPERTIES / "overall.yaml")
    fields = model.options_class.model_fields
    assert written - set(general) <= set(fields)
    assert set(fields) - written <= {"learning_rate_decay"}
    assert not [option for option in fields if option in general]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (
            "UGT",
            {"encoder_batch_size": "abc"},
            "encoder_batch_size must be a whole number that is at least 1, or ~, not 'abc'",
        ),
        ("MGCN", {"temperature": "0"}, "temperature must be a number that is above 0, not 0"),
        ("SMORE", {"temperature": float("inf")}, "temperature must be a number that is above 0, not inf"),
        ("LightGT", {"n_layers": 0}, "n_layers must be a whole number that is at least 1, not 0"),
        ("LightGT", {"n_layers": True}, "n_layers must be a whole number that is at least 1, not 'True'"),
        ("UGTPlusGCN", {"n_layers": 0}, "n_layers must be a whole number that is at least 1, not 0"),
        ("UGTPlus", {"temperature": 0.001}, "temperature must be a number that is at least 0.02, not 0.001"),
        ("FREEDOM", {"edge_dropout": 1}, "edge_dropout must be a number that is at least 0 and below 1, not 1"),
        ("MoHINRec", {"motif": 8}, "motif must be a whole number that is at least 1 and at most 7, not 8"),
        ("MMGCF", {"join": "max"}, "join must be one of mean, sum, concatenate, not 'max'"),
        (
            "TTHM",
            {"stack_sizes": "8,0"},
            "stack_sizes must be a list with each entry a whole number that is at least 1, not [8, 0]",
        ),
        ("TTHM", {"patch_size": 5}, "image_size 32 must be a multiple of patch_size 5"),
        ("TTHM", {"pool_size": 3}, "pool_size must be at least hard_negatives + skip_hardest, 4, not 3"),
        (
            "TTHM",
            {"hard_negatives": 0, "uniform_negatives": 0},
            "hard_negatives and uniform_negatives cannot both be 0",
        ),
        ("UGT", {"pretrained_file": "vlmo.pt"}, "pretrained_file=vlmo.pt needs --start=checkpoint, not towers"),
    ],
)
def test_a_wrong_value_is_refused_by_the_settings_before_there_is_data(model, options, message):
    with pytest.raises(InputError) as refusal:
        Settings(model, "nowhere", options=options)
    assert str(refusal.value) == f"{message}."


def test_damrs_trains_at_its_lowest_temperature(train):
    assert np.isfinite(train("DAMRS", temperature=0.02).history[-1]["loss"])


def test_under_stock_recbole_the_constructor_refuses_it(small_shop):
    with pytest.raises(InputError, match="temperature must be a number that is above 0, not 0"):
        run_recbole("MGCN", "demo", config_dict={"data_path": str(small_shop.parent), "temperature": 0, "epochs": 1})


def test_values_from_a_command_line_or_a_search_get_their_types():
    given = {
        "stack_sizes": 8,
        "shortcut": "false",
        "dropout": "1e-1",
        "id_size": np.float64(8),
        "encoder_batch_size": "~",
    }
    config = Settings("TTHM", "nowhere", options=given)
    assert repr([config[name] for name in given]) == "[[8], False, 0.1, 8, None]"
    assert config.given.keys() == given.keys()


@pytest.mark.parametrize(
    "name", sorted({*model_names()} - {"HERec", "PMGT"})
)  # slow to build; maps only in pre-training
def test_only_a_model_with_feature_maps_has_their_interval(build, name):
    model, _ = build(name)
    assert model.config.knows("wide_map_interval") == any(isinstance(part, FeatureMap) for part in model.modules())


class ShiftedOptions(FREEDOMOptions):
    shift_size: Annotated[float, Field(ge=-1)] = 2.0
    knn_k: Size = 3


class Shifted(FREEDOM):
    options: ShiftedOptions


class Plain(Shifted):
    defaults = {"width": 8, "n_layers": 1}  # noqa: RUF012


def test_a_subclass_inherits_options_and_adds_its_own_by_class_or_by_dictionary(build, monkeypatch):
    monkeypatch.setattr(recbole_mm.registry, "_registered", {"Plain": Plain})
    model, _ = build("Plain", shift_size="-0.5", width="16")
    expected = {"shift_size": -0.5, "width": 16, "knn_k": 3, "n_layers": 1, "wide_map_interval": 1}
    assert {name: model.config[name] for name in expected} == expected
    assert pickle.loads(pickle.dumps(model.options)).model_dump(include=set(expected)) == expected  # noqa: S301
    with pytest.raises(AttributeError, match="n_layer"):
        _ = model.options.n_layer
    for name in ("width", "edge_dropout", "shift_size"):
        with pytest.raises(InputError, match=f"^{name} must be a"):
            Settings("Plain", "nowhere", options={name: "wide"})
