"""Every registered model runs the shipped contract, and has a search space. Registering a model enrols it."""

import pytest
from hyperopt.pyll.stochastic import sample
from recbole.trainer import HyperTuning

from dataset_converters.files import read_yaml
from recbole_mm.registry import PROPERTIES, model_class, model_names
from recbole_mm.settings import Settings
from recbole_mm.testing import ModelContract

CANCELS = "a bias that every item shares cancels in the ranking loss"
WITHOUT_GRADIENT = {
    "ItemKNNCBF": {"unused": "nothing is trained, but RecBole's trainer needs a parameter"},
    "TTHM": dict.fromkeys(["profiles.values", "fields.values"], "the planted dataset has no user or item fields"),
    # These get only rounding errors, which on another processor may be exactly zero.
    "FREEDOM": {"project.*.bias": CANCELS},
    "MMGCF": {"project.*.bias": CANCELS},
    "SLMRec": {"modality_heads.*.bias": CANCELS},
    "LightGT": {"*.key.bias": "a bias that every key shares cancels in the softmax"},
    "UGT": dict.fromkeys(["*.attentions.*.query.*", "*.attentions.*.key.*"], "a ready-made vector is a single token"),
}
SLOW_STARTERS = {"MVGAE"}  # validation stays at chance for several epochs, so they must not stop early
SMALLER = {
    "DiffMM": {"denoiser_size": 32},
    "MoRec": {"embedding_size": 32, "transformer_size": 32},
    "UniSRec": {"embedding_size": 32, "inner_size": 64, "n_experts": 4},
}

for name in model_names():
    options = {"use_gpu": True, "stopping_step": 20 if name in SLOW_STARTERS else 5} | SMALLER.get(name, {})
    members = {"model": model_class(name), "options": options, "without_gradient": WITHOUT_GRADIENT.get(name, {})}
    globals()[f"Test{name}"] = type(f"Test{name}", (ModelContract,), members)


@pytest.mark.parametrize("model", model_names())
def test_its_search_space_and_per_dataset_values_are_its_own_options(model):
    space = HyperTuning._build_space_from_file(PROPERTIES / "hyper" / f"{model}.hyper")
    published = [read_yaml(path).get("models", {}).get(model, {}) for path in PROPERTIES.glob("dataset/*.yaml")]
    assert space
    for options in (sample(space), *published):
        config = Settings(model, "ml-100k", options=options)
        assert {name: config[name] for name in options} == options
