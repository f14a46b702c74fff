"""What every model must do."""

import shutil
import sys
import tempfile
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pytest
import torch
from recbole.data.interaction import Interaction
from recbole.quick_start import load_data_and_model, run_recbole
from recbole.utils import get_trainer
from torch.testing import assert_close

import recbole_mm
from dataset_converters.vectors import Vectors
from recbole_mm import registry
from recbole_mm.runs.folder import Result
from recbole_mm.testing import datasets
from recbole_mm.testing.datasets import N_GROUPS, N_USERS
from recbole_mm.testing.gradients import GradientLog

# On a GPU, sums over edges add up in no fixed order, and the checks that compare two runs would fail.
_DEFAULTS = {"train_batch_size": 256, "learning_rate": 0.01, "use_gpu": False}
_FIXED = {"topk": [10], "eval_step": 1, "show_progress": False}
_USUAL_MODALITIES = ("image", "text")
_MODALITIES = ("audio", "image+text", "image+text+audio")


class _Data(NamedTuple):
    planted: Path
    other_features: Path  # the same interactions
    grown: Path
    ragged: Path
    cache: Path


class _Run(NamedTuple):
    result: Result
    gradients: GradientLog


@cache
def _session_data(base: Path) -> _Data:
    root = Path(tempfile.mkdtemp(prefix="contract", dir=base))
    planted, other = (datasets.write_planted(root / str(seed) / "planted", seed) for seed in (1, 2))
    grown = datasets.write_planted(root / "grown" / "planted", 1, grown=True)
    return _Data(planted, other, grown, datasets.write_ragged(root / "demo"), root / "cache")


_runs: dict[tuple[Any, ...], _Run] = {}  # of one subclass at a time, so that its checks share them


class ModelContract:
    """The tests that every model must pass. Subclass it in a test file, under a name that starts with `Test`.

    They train on small synthetic datasets, use no network, and write only in pytest's temporary folders.

    Attributes:
        model: A subclass of `MultiModalRecommender`, which need not be registered.
        options: Settings for every run, such as a higher `learning_rate`.
        epochs: How long the model may train to recover the planted pattern; at least 2.
        min_recall: The Recall@10 that it must exceed. Chance is 0.09, and knowing the pattern gives 1.
        without_gradient: Trainable parameters that need no gradient. Each key is a name, in which `*` matches
            anything, and each value is the reason.
    """

    model: ClassVar[Any]
    options: ClassVar[Mapping[str, Any]] = {}
    epochs: ClassVar[int] = 20
    min_recall: ClassVar[float] = 0.7
    without_gradient: ClassVar[Mapping[str, str]] = {}

    @pytest.fixture(autouse=True)
    def _isolated(
        self, tmp_path: Path, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        self._factory, self._data = tmp_path_factory, _session_data(tmp_path_factory.getbasetemp())
        monkeypatch.chdir(tmp_path)  # RecBole writes its logs in the working folder
        monkeypatch.setattr(sys, "argv", ["pytest"])  # RecBole's Config reads it
        monkeypatch.setenv("RECBOLE_MM_CACHE", str(self._data.cache))
        # Registered for this test alone, so that the user's other tests see the models that they saw before.
        monkeypatch.setitem(registry._registered, self.model.__name__, self.model)

    def _run(self, epochs: int = 1, modalities: str = "image+text", dataset: Path | None = None) -> _Run:
        """A finished run, which the caller must not change."""
        owner, dataset = (type(self), self._data), dataset or self._data.planted
        if not self.model.reads_content:
            modalities = "+".join(_USUAL_MODALITIES)  # one run stands for all
        if any(key[0] != owner for key in _runs):
            _runs.clear()
        key = owner, epochs, modalities, dataset
        if key not in _runs:
            options = {**_DEFAULTS, **self.options, **_FIXED, "epochs": epochs, "modalities": modalities.split("+")}
            gradients, folder = GradientLog(self.model), self._factory.mktemp("run")
            with gradients.watching():
                result = recbole_mm.train(self.model.__name__, dataset, output_dir=folder, **options)
            _runs[key] = _Run(result, gradients)
        return _runs[key]

    def test_it_recovers_a_planted_pattern(self) -> None:
        """Each user's items lie in one group, which both the interactions and the features show."""
        assert self._run(self.epochs).result.test["recall@10"] > self.min_recall

    def test_it_serves_the_lists_that_it_was_tested_on(self) -> None:
        """A `Recommender` gives the lists of `per_user.npz`, and has plain vectors if `exports_vectors` says so."""
        folder = self._run(self.epochs).result.folder
        recommender, tested = recbole_mm.Recommender(folder, as_tested=True), _per_user(folder)
        lists = [[item for item, _ in items] for _, items in recommender.recommend_many(tested["user_id"])]
        assert lists == np.array(recommender.item_ids)[tested["top_items"]].tolist()
        assert recommender.scorer.is_product == self.model.exports_vectors

    def test_it_recommends_for_a_history(self) -> None:
        """Three items of one group lead to more of that group."""
        recommender = recbole_mm.Recommender(self._run(self.epochs).result.folder)
        items = recommender.for_history([str(place * N_GROUPS) for place in range(3)])
        assert sum(int(item) % N_GROUPS == 0 for item, _ in items) >= 5

    def test_it_ranks_a_new_item_by_its_content(self) -> None:
        """An item with the mean features of one group stands out for the users of that group."""
        recommender = recbole_mm.Recommender(self._run(self.epochs).result.folder, as_tested=True)
        files = {name: Path(f"{name}.npy") for name in _USUAL_MODALITIES}
        for name, path in files.items():
            Vectors(["new"], datasets.planted_features(1)[name][::N_GROUPS].mean(0, keepdims=True)).save(path)
        Path("new.csv").write_text("item\nnew\n")
        recommender.add_items("new.csv", features=files)
        lists = recommender.recommend_many([f"u{user}" for user in range(N_USERS)], len(recommender.item_ids))
        scores = [dict(items) for _, items in lists]
        lead = np.array([of_user["new"] - np.mean(list(of_user.values())) for of_user in scores])
        assert 0 in lead.reshape(-1, N_GROUPS).mean(0).argsort()[-2:]

    def test_the_seed_decides_the_result(self) -> None:
        """Two runs with one seed have the same loss and validation metrics."""
        assert self._run().result.history == self._run(self.epochs).result.history[:1]

    def test_its_lists_depend_on_the_features(self) -> None:
        """The same interactions and seed with other features give other lists, unless `reads_content` is false."""
        first, other = (_per_user(self._run(dataset=data).result.folder) for data in (None, self._data.other_features))
        assert (first["top_items"] != other["top_items"]).any() == self.model.reads_content

    def test_it_resumes_exactly(self) -> None:
        """All that training changes is in the checkpoint."""
        stopped = shutil.copytree(self._run().result.folder, "stopped")
        assert recbole_mm.resume(stopped, epochs=2).history == self._run(self.epochs).result.history[:2]

    def test_an_update_keeps_what_it_learned(self) -> None:
        """With `id_tables`, its weights follow their ids into a grown dataset. Without them, it is refused."""
        folder = self._run(self.epochs).result.folder
        if self.model.id_tables is None:
            with pytest.raises(recbole_mm.InputError, match="cannot start from an earlier run"):
                recbole_mm.update(folder, self._data.grown)
            return
        lists = recbole_mm.Recommender(recbole_mm.update(folder, self._data.grown, epochs=0).folder).recommend_many(
            top=5
        )
        assert (
            np.mean([(int(user[1:]) - int(item)) % N_GROUPS == 0 for user, items in lists for item, _ in items]) > 0.7
        )

    @pytest.mark.parametrize("modalities", _MODALITIES)
    def test_its_gradients_are_finite(self, modalities: str) -> None:
        """It trains on any number of modalities, and no step has an infinity or a NaN."""
        assert not self._run(modalities=modalities).gradients.non_finite()

    # With one modality, the parameters that weigh modalities against each other rightly get none.
    @pytest.mark.parametrize("modalities", _MODALITIES[1:])
    def test_every_parameter_gets_a_gradient(self, modalities: str) -> None:
        """Within an epoch, an optimiser steps each trainable parameter with a gradient that is not all zero."""
        excused = [pattern for pattern, reason in self.without_gradient.items() if reason]
        dead = self._run(modalities=modalities).gradients.dead()
        dead = [name for name in dead if not any(fnmatchcase(name, pattern) for pattern in excused)]
        assert not dead, f"No gradient reaches {dead}. Use or freeze them, or give the reason in without_gradient."

    @pytest.mark.parametrize("modalities", _MODALITIES)
    def test_predict_agrees_with_full_sort_predict(self, modalities: str) -> None:
        """RecBole's two ways to score give the same scores."""
        model, random = self._run(modalities=modalities).gradients.model, torch.Generator().manual_seed(0)
        users, items = (torch.randint(1, count, (200,), generator=random) for count in (model.n_users, model.n_items))
        scores = _all_scores(model)[users - 1, items]
        assert scores.std() > 0
        pairs = Interaction({"user_id": users, "item_id": items}).to(model.device)
        assert_close(model.predict(pairs), scores, rtol=1e-4, atol=1e-5)

    def test_it_runs_in_stock_recbole_on_ragged_content(self) -> None:
        """`run_recbole` trains it on raw content with gaps, and `load_data_and_model` gives the same result."""
        name, folder = self.model.__name__, self._data.ragged
        options = {**self.options, "data_path": str(folder.parent), "epochs": 2, "show_progress": False}
        result = run_recbole(name, folder.name, config_dict=options)["test_result"]
        config, loaded, dataset, _, _, test = load_data_and_model(next(Path("saved").glob("*.pth")))
        assert "cold and blank" in dataset.item_ids
        assert _all_scores(loaded).isfinite().all()
        assert get_trainer(config["MODEL_TYPE"], name)(config, loaded).evaluate(test, load_best_model=False) == result


def _per_user(run: Path) -> dict[str, np.ndarray]:
    with np.load(run / "per_user.npz") as arrays:
        return dict(arrays)


@torch.no_grad()
def _all_scores(model: Any) -> torch.Tensor:
    users = Interaction({"user_id": torch.arange(1, model.n_users)}).to(model.device)
    return model.eval().full_sort_predict(users).view(-1, model.n_items)
