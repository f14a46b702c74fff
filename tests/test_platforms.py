"""What other systems need of us, as far as any system can check it."""

import io
import os
import sys
from pathlib import Path

import pytest

import recbole_mm
from recbole_mm.cli import main


@pytest.mark.parametrize(("name", "log", "text"), [("stdout", "log.csv", "=故宫"), ("stderr", "長城.csv", "長城.csv")])
def test_output_is_utf_8_whatever_the_locale(monkeypatch, name, log, text):
    Path("log.csv").write_text("user,item\nu,a\n")
    written = io.BytesIO()
    monkeypatch.setattr(sys, name, io.TextIOWrapper(written, "cp1252", write_through=True))
    main(["convert", "table", f"--interactions={log}", "--out=故宫"])
    assert text in written.getvalue().decode("utf-8")


def test_faiss_and_torch_never_share_a_process_and_the_users_script_runs_once(python):
    # Every Python process that starts from here says, as it ends, which of the two it has loaded.
    Path("sitecustomize.py").write_text(
        "import atexit, sys\natexit.register(lambda: print(*sorted({'faiss', 'torch'} & set(sys.modules)), sep='+'))"
    )
    script = """
import torch
from recbole_mm.features import approximate
print("script", flush=True)
assert approximate.by_cosine(torch.randn(700, 8), 3).columns[1:, 0].tolist() == list(range(1, 700))
"""
    Path("script.py").write_text(script)
    paths = os.pathsep.join([str(Path.cwd()), str(Path(recbole_mm.__file__).parent.parent)])
    output = python("import runpy; runpy.run_path('script.py', run_name='__main__')", PYTHONPATH=paths)
    assert output.split() == ["script", "faiss", "torch"]
