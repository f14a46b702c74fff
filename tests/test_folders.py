"""No command loses a result, or a file that is not its own."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest
from recbole.quick_start import load_data_and_model

import recbole_mm
from recbole_mm import InputError, Recommender
from recbole_mm.cli import main
from recbole_mm.training.loop import TrainingLoop

QUICK = {"epochs": 1, "show_progress": False}


def during_training(monkeypatch, action):
    """Does `action` once, when the next run is about to train."""
    fit = TrainingLoop.fit

    def interrupted(*args, **kwargs):
        monkeypatch.setattr(TrainingLoop, "fit", fit)
        action()
        return fit(*args, **kwargs)

    monkeypatch.setattr(TrainingLoop, "fit", interrupted)


def test_a_run_without_its_last_checkpoint_is_not_started_again(train, files_of):
    result = train("BPR", epochs=3)
    (result.folder / "last.pt").unlink()
    before = files_of(result.folder)
    with pytest.raises(InputError, match=r"no last\.pt"):
        recbole_mm.resume(result.folder, epochs=1)
    assert recbole_mm.resume(result.folder) == result
    assert files_of(result.folder) == before


def test_training_on_keeps_the_finished_result_as_a_run_of_its_own(train, monkeypatch):
    result = train("BPR", epochs=1)
    lists = Recommender(result.folder).recommend("u0001")
    during_training(monkeypatch, sys.exit)
    with pytest.raises(SystemExit):
        recbole_mm.resume(result.folder, epochs=3)
    assert not (result.folder / "result.json").exists()
    assert json.loads((result.folder / "earlier-1/result.json").read_text())["test"] == result.test
    assert Recommender(result.folder / "earlier-1").recommend("u0001") == lists


def test_compare_replaces_only_what_it_wrote(small_shop):
    def compare(*models):
        recbole_mm.compare(models, small_shop, output_dir="paper", **QUICK)

    Path("paper").mkdir()
    Path("paper/results.tex").write_text("mine")
    with pytest.raises(InputError, match=r"results\.tex would be overwritten"):
        compare("Pop")
    assert [path.name for path in Path("paper").iterdir()] == ["results.tex"]
    Path("paper/results.tex").rename("paper/mine.tex")
    compare("Pop")
    compare("Pop", "EASE")
    Path("paper/results.md").write_text(edited := Path("paper/results.md").read_text() + "EASE wins.")
    with pytest.raises(InputError, match=r"results\.md would be overwritten"):
        compare("Pop")
    assert Path("paper/results.md").read_text() == edited


def test_a_wider_search_keeps_the_earlier_winner_and_an_edited_best_file(small_shop):
    def tune(*rates):
        return recbole_mm.tune("VBPR", small_shop, params_file={"learning_rate": rates}, output_dir="search", **QUICK)

    first, second = tune(1e-5), tune(1e-5, 0.03)
    assert second.search.best.options == {"learning_rate": 0.03}
    assert json.loads(Path("search/earlier-1/result.json").read_text())["test"] == first.result.test
    Path("search/best.yaml").write_text("model: BPR")
    with pytest.raises(InputError, match=r"best\.yaml would be overwritten"):
        tune(1e-5, 0.03)


def test_a_gallery_replaces_only_a_gallery(train, capsys):
    words = ["recommend", str(train("Pop").folder), "--user=u0001", "--html=index.html"]
    assert main(words) == main(words) == 0
    Path("index.html").write_text("<!DOCTYPE html>The shop's front page")
    assert main(words) == 2
    assert Path("index.html").read_text().endswith("front page")


@pytest.mark.parametrize("command", ["tune", "compare", "resume"])
def test_a_second_command_in_one_folder_is_refused(small_shop, train, monkeypatch, command):
    start = {
        "tune": lambda: recbole_mm.tune("BPR", small_shop, params_file={"seed": [1]}, output_dir="out", **QUICK),
        "compare": lambda: recbole_mm.compare(["Pop"], small_shop, output_dir="out", **QUICK),
        "resume": lambda: recbole_mm.resume("out") if Path("out").exists() else train("BPR", output_dir="out"),
    }[command]

    def second():
        try:
            start()
        except InputError as error:
            refusals.append(str(error))

    refusals = []
    during_training(monkeypatch, second)
    start()
    assert refusals == ["Another command is writing to out. Wait for it, or choose another folder."]
    start()


@pytest.mark.skipif(sys.platform == "win32", reason="no limit on the size of files")
def test_a_full_disk_stops_train_and_tune_with_a_message(small_shop):
    """The system refuses to let a file grow past the limit, which only the wider model's weights reach."""
    Path("space.yaml").write_text("embedding_size: [4, 256]")
    code = f"""
import resource
from recbole_mm.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))
for words in ("train --embedding_size=256 --output_dir=run", "tune --params_file=space.yaml --output_dir=search"):
    print(main([*words.split(), "--model=BPR", "--epochs=1", "--dataset={small_shop}"]))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["2", "2"]
    assert done.stderr.count("best.pt: File too large. The disk is full.") == 2
    assert "Traceback" not in done.stderr
    assert len(json.loads(Path("search/search.json").read_text())["trials"]) == 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
def test_a_log_that_cannot_be_written_stops_the_run(stopped_run):
    run = stopped_run("BPR")
    (run / "log.txt").unlink()
    (run / "log.txt").symlink_to("/dev/full")
    with pytest.raises(OSError) as raised:
        recbole_mm.resume(run)
    assert raised.value.errno == errno.ENOSPC


def test_a_zeroed_block_in_the_weights_is_noticed_before_anything_is_lost(train):
    run = train("BPR", epochs=1).folder
    weights = bytearray((run / "best.pt").read_bytes())
    weights[len(weights) // 2 : len(weights) // 2 + 512] = bytes(512)
    (run / "best.pt").write_bytes(weights)
    for use in (lambda: recbole_mm.resume(run, epochs=2), lambda: load_data_and_model(run / "best.pt")):
        with pytest.raises(InputError, match=r"best\.pt is damaged"):
            use()
    assert (run / "result.json").exists()


@pytest.mark.parametrize(("options", "message"), [({"cold_share": 0.02}, "Raise cold_share"), ({"topk": 95}, "Lower")])
def test_a_test_that_cannot_be_run_is_refused_before_training(train, monkeypatch, options, message):
    during_training(monkeypatch, lambda: pytest.fail("it trained"))
    with pytest.raises(InputError, match=message):
        train("VBPR", **options)
    assert not list(Path().iterdir())
