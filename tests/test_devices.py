"""Runs `device_paths` apart from the other tests, since its stand-in for a GPU changes torch for a whole process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.skipif(
    not torch.cuda.is_available() and torch.__version__ < "2.13", reason="the stand-in needs torch 2.13"
)
def test_every_model_works_on_a_second_device(tmp_path):
    words = [Path(__file__).with_name("device_paths.py"), f"--basetemp={tmp_path / 'base'}", "-p", "no:cacheprovider"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--tb=short", *words], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:]
