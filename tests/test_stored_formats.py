"""Folders written by earlier releases still open, whole."""

import json
import shutil
from pathlib import Path

import pytest

import recbole_mm


def test_a_run_and_a_dataset_of_format_1_give_their_stored_result_and_train_on():
    shutil.copytree(Path(__file__).parent / "format-1", "moved")
    stored = json.loads(Path("moved/run/result.json").read_text())
    reopened = recbole_mm.resume("moved/run", data_path="moved")
    assert (reopened.counts, reopened.history) == (stored["counts"], stored["history"])
    assert reopened.test == pytest.approx(stored["test"], abs=1e-3)
    assert len(recbole_mm.resume("moved/run", epochs=4).history) == 4
