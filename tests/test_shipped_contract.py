"""`recbole_mm.testing` works in a user's own folder, leaves nothing there, and fails the models that it should."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from recbole_mm.testing import ModelContract

GRADIENT = "test_every_parameter_gets_a_gradient[image+text]"
MUST_FAIL = [
    "TestBackwards::test_it_recovers_a_planted_pattern",
    "TestBackwards::test_it_recommends_for_a_history",
    "TestBackwards::test_it_ranks_a_new_item_by_its_content",
    "TestRandomScores::test_it_serves_the_lists_that_it_was_tested_on",
    f"TestDetached::{GRADIENT}",
    f"TestZeroGradient::{GRADIENT}",
    f"TestNotOptimised::{GRADIENT}",
    "TestInfiniteGradient::test_its_gradients_are_finite[audio]",
    "TestIgnoresContent::test_its_lists_depend_on_the_features",
    "TestUnseeded::test_the_seed_decides_the_result",
    "TestUnsavedState::test_it_resumes_exactly",
    "TestForgetsInUpdates::test_an_update_keeps_what_it_learned",
    "TestOtherPredict::test_predict_agrees_with_full_sort_predict[audio]",
    "TestDividesByDegree::test_it_runs_in_stock_recbole_on_ragged_content",
]
MUST_PASS = ["TestSound", f"TestExcused::{GRADIENT}"]


def test_each_broken_model_fails_its_own_check_and_nothing_is_written_outside_pytests_folders(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    script = Path(shutil.copy(Path(__file__).with_name("outside_models.py"), home / "test_mine.py"))
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RECBOLE", "XDG", "PYTEST"))}
    words = ["-p", "no:cacheprovider", "--tb=line", f"--basetemp={tmp_path / 'base'}", f"--junitxml={tmp_path / 'xml'}"]
    done = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", *words, *(f"test_mine.py::{test}" for test in MUST_PASS + MUST_FAIL)],
        cwd=home,
        env=inherited | {"HOME": str(home), "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    messages = {
        f"{case.get('classname').removeprefix('test_mine.')}::{case.get('name')}": problem.get("message")
        for case in ElementTree.parse(tmp_path / "xml").iter("testcase")
        for problem in (*case.iter("failure"), *case.iter("error"))
    }
    assert messages.keys() == set(MUST_FAIL), done.stdout[-3000:]
    assert all(message.startswith(("assert", "AssertionError")) for message in messages.values()), messages
    # No check is without a model that fails it.
    checks = {name for name in vars(ModelContract) if name.startswith("test_")}
    assert {test.partition("::")[2].partition("[")[0] for test in MUST_FAIL} == checks
    assert list(home.iterdir()) == [script]
