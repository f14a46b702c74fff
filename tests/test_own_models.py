"""A user's own model, named by its file, its module, its class or an entry point."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from recbole.model.general_recommender import BPR
from recbole.quick_start import run_recbole

import recbole_mm
from dataset_converters.files import read_yaml, write_yaml
from recbole_mm import InputError, Recommender, model_import, registry
from recbole_mm.cli import main
from recbole_mm.experiments.plan import Entry, Plan
from recbole_mm.serving.server.metrics import Metrics
from recbole_mm.serving.server.switching import RunSwitch
from recbole_mm.settings import Settings, find_model

QUICK = {"epochs": 1, "show_progress": False}
MINE = '''
from pathlib import Path

import recbole_mm
from recbole_mm.models.vbpr import VBPR as Base

Path("imported").touch()


@recbole_mm.register
class MyRec(Base):
    """VBPR with a scaled loss."""

    defaults = {"scale": 1.0}
    search_space = {"scale": [1, 2]}

    def loss(self, batch):
        return self.options.scale * super().loss(batch) * 1.5
'''
NEXT = """
from recbole_mm.models.unisrec import UniSRec

class Next(UniSRec):
    pass
"""


def write(path, source=MINE):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(source)


@pytest.fixture(autouse=True)
def forget(monkeypatch, tmp_path):
    """Leaves this process knowing as little of the user's models as a new one would."""
    search_path = list(sys.path)

    def reset():
        monkeypatch.setattr(sys, "path", list(search_path))
        monkeypatch.setattr(model_import, "_folders", set())
        for table in ("_registered", "_given"):
            monkeypatch.setattr(registry, table, {})
        for name, module in list(sys.modules.items()):
            if str(tmp_path) in repr(vars(module).get("__spec__")):
                del sys.modules[name]
        registry.installed_models.cache_clear()
        Path("imported").unlink(missing_ok=True)

    reset()
    yield reset
    reset()


@pytest.fixture
def install(forget):
    def run(points, source=MINE):
        write("site/lab/models.py", source)
        write("site/lab-1.dist-info/METADATA", "Name: lab\nVersion: 1\n")
        write("site/lab-1.dist-info/entry_points.txt", f"[recbole_mm.models]\n{points}")
        forget()
        sys.path.append(str(Path("site").absolute()))

    return run


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("recbole_mm.experiments.report.write_report", lambda *_: None)


def test_lists_need_no_code_and_all_else_asks_for_it(small_shop, forget, capsys):
    write("mine.py")
    write("new.csv", "item,description\nnew,wool hat")
    assert main(["train", "--model=mine.py:MyRec", f"--dataset={small_shop}", "--epochs=1", "--output_dir=run"]) == 0
    origin = f"{Path('mine.py').resolve()}:MyRec"
    assert read_yaml(Path("run/settings.yaml"))["model"] == origin
    forget()
    assert main(["recommend", "run", "--user=u0001"]) == main(["export", "run", "--out=vectors"]) == 0
    assert json.loads(Path("vectors/export.json").read_text())["model"] == "MyRec"
    needing = [
        ["train", "--config_files=run/settings.yaml"],
        ["train", "--resume=run", "--epochs=2"],
        ["update", "run", f"--dataset={small_shop}"],
        ["recommend", "run", "--user=u0001", "--new-items=new.csv"],
        ["export", "run", "--out=vectors", "--new-items=new.csv"],
    ]
    capsys.readouterr()
    for words in needing:
        assert main(words) == 2
        [line] = capsys.readouterr().err.splitlines()
        assert origin in line
        assert "--model=FILE.py:MyRec" in line
    assert not Path("imported").exists()
    write("moved/other.py", MINE.replace("[1, 2]", "[1, 2, 3]"))
    for words in needing:
        forget()
        assert main([*words, "--model=moved/other.py:MyRec"]) == 0


def test_an_unfinished_run_takes_only_its_own_model(stopped_run, forget):
    write("mine.py")
    write("edited.py", MINE.replace("1.5", "2.5"))
    run = stopped_run("mine.py:MyRec", epochs=1)
    forget()
    for model, message in ((None, "FILE.py:MyRec"), ("VBPR", "was started with"), ("edited.py:MyRec", "code of MyRec")):
        with pytest.raises(InputError, match=message):
            Recommender(run, model=model)
    assert recbole_mm.export(run, "vectors", model=find_model("mine.py:MyRec"))["items"] == 90


def test_a_sequence_models_visitors_need_its_code(train, forget):
    write("next.py", NEXT)
    run = train("next.py:Next", epochs=1, embedding_size=8, history_length=3).folder
    items = Recommender(run).item_ids[:2]
    expected = Recommender(run).for_history(items)
    forget()
    assert len(Recommender(run).recommend("u0001")) == 10
    with pytest.raises(InputError, match=r"FILE\.py:Next"):
        Recommender(run).for_history(items)
    assert Recommender(run, model="next.py:Next").for_history(items) == expected
    forget()
    served = RunSwitch(run, Metrics(), "next.py:Next").current
    assert served.recommender.for_history(items) == expected


def test_namesakes_keep_their_own_code_and_neighbours(small_shop, no_report):
    source = MINE.replace("MyRec", "VBPR").replace("1.5", "helper.FACTOR * FACTOR")
    for folder, factor in (("a", 2), ("b b", 3)):
        write(f"{folder}/mine.py", f"import helper\nfrom .helper import FACTOR\n{source}")
        write(f"{folder}/helper.py", f"FACTOR = {factor}")
    entries = ["a/mine.py:VBPR", "b b/mine.py:VBPR", "VBPR"]
    runs = recbole_mm.compare(entries, small_shop, output_dir="table", epochs=1, train_batch_size=4096).runs["demo"]
    first, second, ours = (runs[label][0].history[0]["loss"] for label in entries)
    assert [first / ours, second / ours] == pytest.approx([4, 9], rel=1e-3)


def test_a_searchs_best_settings_import_nothing(small_shop, forget):
    write("lab/mine.py")
    search = recbole_mm.tune("lab.mine:MyRec", small_shop, output_dir="tuned", **QUICK).search
    assert [trial.options for trial in search.trials] == [{"scale": 1}, {"scale": 2}]
    assert read_yaml(Path("tuned/best.yaml"))["model"] == "lab.mine:MyRec"
    forget()
    for models, files in ((["tuned/best.yaml"], []), ([], ["tuned/best.yaml"]), (["VBPR"], ["tuned/best.yaml"])):
        with pytest.raises(InputError, match=r"lab\.mine:MyRec"):
            Plan().add(models, files)
    assert not Path("imported").exists()
    shutil.copy("lab/mine.py", "moved.py")
    for models, files in ((["tuned/best.yaml model=moved.py:MyRec"], []), (["moved.py:MyRec"], ["tuned/best.yaml"])):
        forget()
        plan = Plan()
        plan.add(models, files)
        assert plan.entries_on("demo", ["demo"])[0].file_options["scale"] == search.best.options["scale"]
    forget()
    entries = ["tuned/best.yaml", "lab.mine:MyRec scale=3"]
    comparison = recbole_mm.compare(entries, small_shop, output_dir="table", **QUICK)
    assert list(comparison.runs["demo"]) == ["MyRec (tuned)", "MyRec scale=3"]


def test_an_experiment_finds_the_file_beside_it_and_shares_settings(small_shop, no_report):
    write("lab/mine.py")
    write_yaml(Path("lab/table.yaml"), {"entries": {"Mine": "mine.py:MyRec", "Popular": None}})
    write_yaml(Path("shared.yaml"), {"scale": 2})
    options = {"experiment": "lab/table.yaml", "config_files": ["shared.yaml"], "output_dir": "table"}
    with pytest.raises(InputError, match="No code is imported unless you name it"):
        recbole_mm.compare([], small_shop, **options, **QUICK)
    runs = recbole_mm.compare([], small_shop, model="lab/mine.py:MyRec", **options, **QUICK).runs["demo"]
    assert [results[0].model for results in runs.values()] == ["MyRec", "Popular"]
    assert read_yaml(runs["Mine"][0].folder / "settings.yaml")["scale"] == 2


def test_a_class_is_taken_as_it_is_and_inherits_recboles_defaults(train, small_shop, no_report):
    class FREEDOM(BPR):
        pass

    result = recbole_mm.compare(FREEDOM, small_shop, output_dir="table", **QUICK).runs["demo"]["FREEDOM"][0]
    assert result.history == train("BPR", seed=1, epochs=1).history
    assert recbole_mm.resume(train(FREEDOM, epochs=1).folder, epochs=2).history == train("BPR").history
    assert find_model("FREEDOM") is not FREEDOM
    with pytest.raises(InputError, match="Path is not a model"):
        train(Path)


def test_an_entry_point_is_known_everywhere(install, train, small_shop, capsys):
    points = "MyRec = lab.models:MyRec\nBroken = lab.absent:Broken\nOther = lab.models:MyRec\n"
    install(points)
    run = train("myrec", epochs=1).folder
    assert read_yaml(run / "settings.yaml")["model"] == "lab.models:MyRec"
    install(points)
    assert len(recbole_mm.resume(run, epochs=2).history) == 2
    install(points, MINE.replace("@recbole_mm.register", ""))
    assert run_recbole("MyRec", "demo", config_dict=QUICK | {"data_path": str(small_shop.parent)})["test_result"]
    capsys.readouterr()
    assert main(["models"]) == 0
    listed, faults = capsys.readouterr()
    assert listed.count("(lab.models:MyRec)") == 1
    assert "lab.absent" in faults
    assert "must have the name of its class" in faults
    with pytest.raises(InputError, match=r"Cannot import lab\.absent"):
        train("Broken")


@pytest.mark.parametrize("name", ["VBPR", "SASRec"])
def test_an_entry_point_takes_no_built_in_models_name(install, name):
    install(f"{name} = lab.models:{name}", MINE.replace("MyRec", name))
    theirs = Settings(config_files=[{"model": f"lab.models:{name}"}], dataset="nowhere")
    assert theirs.knows("scale")
    assert not theirs.knows("n_heads")
    assert not registry.is_outside(find_model(name))


@pytest.mark.parametrize(
    ("source", "model", "message"),
    [
        (MINE, "mine.py", "names no class"),
        (MINE, "mine.py:Other", "no model class 'Other'. It has: MyRec."),
        (MINE, "mine.py:Path", "no model class 'Path'"),
        (MINE, r"C:\work\mine.py:MyRec", r"There is no file C:\work\mine.py."),
        (MINE, r"C:\work\mine.py", "names no class"),
        (MINE, "absent.module:MyRec", "No module named 'absent'"),
        ("\nclass MyRec(:", "mine.py:MyRec", "mine.py, line 2"),
        ("\n\nimport absent", "mine.py:MyRec", "mine.py, line 3"),
        ("raise SystemExit(3)", "mine.py:MyRec", "SystemExit"),
    ],
)
def test_a_wrong_model_gets_one_line(capsys, source, model, message):
    write("mine.py", source)
    assert main(["models", f"--model={model}"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_models_shows_a_files_model(capsys):
    write("my.model-2.py")
    assert main(["models", "--model=my.model-2.py:MyRec"]) == 0
    assert capsys.readouterr().out.startswith("MyRec       VBPR with a scaled loss.")


def test_an_entry_keeps_a_windows_path():
    path = r"C:\My Work\mine.py:MyRec"
    assert Entry.parse(f"{path} scale=2 label='a b'") == Entry("a b", path, {"scale": "2"})
