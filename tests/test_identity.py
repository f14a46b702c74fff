"""A run knows what made it, so nothing stale is resumed, reused or served."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import recbole_mm
from recbole_mm import InputError, Recommender, registry

QUICK = {"epochs": 1, "show_progress": False}
MINE = '''
import recbole_mm
from recbole_mm.models.vbpr import VBPR

SCALE = 1.0

def scaled(loss):
    return SCALE * loss + 0.25

class Base(VBPR):
    def loss(self, batch):
        return scaled(super().loss(batch)) * 2.0

@recbole_mm.register
class Mine(Base):
    """A model."""

    def start_epoch(self):
        self.epoch = 3.0
'''


@pytest.fixture
def define(monkeypatch):
    """Loads the model `Mine` from its source."""
    monkeypatch.setattr(registry, "_registered", {})

    def load(source):
        Path("mine.py").write_text(source)
        runpy.run_path("mine.py")

    return load


@pytest.fixture
def encoder(towers):
    return shutil.copytree(towers["bert"], "encoder")


def retrain(encoder):
    weights = load_file(path := Path(encoder, "model.safetensors"))
    save_file({name: value + torch.randn_like(value) for name, value in weights.items()}, path, {"format": "pt"})


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def add_an_order(shop):
    """Of a known user and a known item, so that the ids stay as they are."""
    rows = (shop / "demo.inter").read_text().splitlines()
    user = rows[1].split()[0]
    fresh = next(row for row in (f"{user}\t{other.split()[1]}" for other in rows[1:]) if row not in rows)
    (shop / "demo.inter").write_text("\n".join([*rows, fresh]) + "\n")


@pytest.mark.parametrize("model", ["BPR", "VBPR"])
@pytest.mark.parametrize(
    ("change", "message"),
    [(add_an_order, "the split"), (lambda shop: replace_in(shop / "items.jsonl", "wool", "felt"), "item content")],
)
def test_a_run_does_not_resume_on_changed_data(train, own_shop, files_of, model, change, message):
    run = train(model, own_shop, epochs=1).folder
    change(own_shop)
    result = (run / "result.json").read_text()
    with pytest.raises(InputError, match=message):
        recbole_mm.resume(run, epochs=2)
    assert (run / "result.json").read_text() == result


def test_a_run_without_an_identity_resumes_only_on_its_own_split(train, own_shop):
    run = train("BPR", own_shop, epochs=1).folder
    (run / "identity.json").unlink(missing_ok=True)
    shutil.copytree(run, "copy")
    assert recbole_mm.resume("copy", epochs=2).history == train("BPR", own_shop).history
    add_an_order(own_shop)
    with pytest.raises(InputError, match="dataset changed"):
        recbole_mm.resume(run, epochs=2)


def test_a_stopped_run_does_not_recommend_from_changed_data(stopped_run, own_shop):
    run = stopped_run("BPR", own_shop)
    add_an_order(own_shop)
    with pytest.raises(InputError, match="the split"):
        Recommender(run)


@pytest.mark.parametrize("old", ["1.0", "0.25", "2.0", "3.0"], ids=["constant", "function", "base", "class"])
def test_a_run_does_not_resume_with_edited_model_code(define, train, old):
    define(MINE)
    run = train("Mine", epochs=1).folder
    define(MINE.replace(old, "0.5"))
    with pytest.raises(InputError, match="the code of Mine"):
        recbole_mm.resume(run, epochs=2)
    define("# A comment moves every line.\n" + MINE.replace("A model.", "My model."))
    assert len(recbole_mm.resume(run, epochs=2).history) == 2


def test_a_later_release_resumes_and_serves_a_run(train, monkeypatch):
    run = train("VBPR", epochs=1).folder
    identity = json.loads((run / "identity.json").read_text())
    (run / "identity.json").write_text(json.dumps(identity | {"model": "as it was then"}))
    monkeypatch.setattr(recbole_mm, "__version__", "99.0")
    Path("new.csv").write_text("item,description\nnew,wool hat")
    assert Recommender(run).add_items("new.csv") == ["new"]
    assert recbole_mm.resume(run, epochs=2).versions["recbole-mm"] == "99.0"


@pytest.mark.parametrize("changed", ["code", "version", "encoder"])
def test_compare_and_tune_take_no_earlier_run_for_this_one(define, encoder, small_shop, monkeypatch, changed):
    monkeypatch.setattr("recbole_mm.experiments.report.write_report", lambda *_: None)
    options = QUICK | {"text_encoder": encoder}

    def compare():
        return recbole_mm.compare(["Mine"], small_shop, output_dir="table", **options).runs["demo"]["Mine"][0]

    def tune():
        recbole_mm.tune("Mine", small_shop, params_file={"learning_rate": [0.1]}, output_dir="search", **options)

    define(MINE)
    first = compare()
    assert compare() == first
    tune()
    tune()
    if changed == "code":
        define(MINE.replace("0.25", "0.5"))
    elif changed == "version":
        monkeypatch.setattr(recbole_mm, "__version__", "99.0")
    else:
        retrain(encoder)
    second = compare()
    assert second.folder != first.folder
    assert (second.history != first.history) == (changed != "version")
    assert (first.folder / "result.json").exists()
    with pytest.raises(InputError, match="holds a search with other"):
        tune()


def test_a_replaced_encoder_neither_resumes_nor_encodes_new_items(train, encoder, monkeypatch):
    run = train("VBPR", text_encoder=encoder, epochs=1).folder.absolute()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    Path("new.csv").write_text("item,description\nnew,wool hat")
    assert Recommender(run).add_items("new.csv") == ["new"]
    retrain("../encoder")
    for use in (lambda: Recommender(run).add_items("new.csv"), lambda: recbole_mm.resume(run, epochs=2)):
        with pytest.raises(InputError, match="the files of text_encoder"):
            use()


def test_a_model_that_reads_no_encoder_asks_for_none(train):
    assert train("BPR", epochs=1, text_encoder="no/such-model").encoders == {}


def test_reading_a_stopped_run_writes_nothing_and_follows_its_best_weights(stopped_run, train, files_of):
    run = stopped_run("VBPR", epochs=1)
    before = files_of(run)
    early = Recommender(run).recommend("u0001")
    assert files_of(run) == before
    later = train("VBPR", epochs=4)
    assert later.best_epoch > 1
    shutil.copyfile(later.folder / "best.pt", run / "best.pt")
    assert Recommender(run).recommend("u0001") == Recommender(later.folder).recommend("u0001") != early
