import json
import subprocess
import sys
from pathlib import Path

import pytest

from recbole_mm.cli import main
from recbole_mm.settings import Settings

REPOSITORY = Path(__file__).parent.parent


def test_with_no_arguments_ugt_learns_the_demo_offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    done = subprocess.run(
        [sys.executable, REPOSITORY / "run_recbole_mm.py"], capture_output=True, text=True, check=True
    )
    (result,) = (json.loads(path.read_text()) for path in Path("runs").glob("*/result.json"))
    assert result["test"]["recall@20"] > 0.3  # chance is 0.02
    assert f"{result['test']['recall@20']:.4f}" in done.stdout
    assert "synthetic" in done.stderr
    assert "Warning" not in done.stderr


def test_convert_then_train(small_shop, capsys):
    Path("log.csv").write_text((small_shop / "demo.inter").read_text())
    Path("items.csv").write_text("item_id,blurb\n" + "".join(f"p{n:04},kind{n % 5}\n" for n in range(90)))
    assert (
        main(["convert", "table", "--interactions", "log.csv", "--items=items.csv", "--text=blurb", "--out=d/2024"])
        == 0
    )
    advice = capsys.readouterr().out.partition("recbole-mm ")[2].split()
    assert main([*advice, "--text_encoder", "words", "--epochs=1", "--topk=3,5", "--output_dir=a=b"]) == 0
    assert list(json.loads(Path("a=b/result.json").read_text())["test"])[:2] == ["recall@3", "recall@5"]
    assert main(["train", "--resume=a=b", "--epochs=2"]) == 0


def test_ml_100k_runs_from_titles_and_genres(train):
    result = train(dataset="ml-100k", text_encoder="words", epochs=1)
    assert result.counts == {"users": 943, "items": 1682, "interactions": 100_000}
    assert result.test["recall@20"] > 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --dataset=nowhere", "--data_path"),
        ("train --dataset=ml100k", "Did you mean 'ml-100k'"),
        ("train --model=UTG", "Did you mean 'UGT'"),
        ("train --model=KGAT", "run_recbole"),
        ("train --learning_rte=0.1", "Did you mean 'learning_rate'"),
        ("train --modle=BPR", "Did you mean 'model'"),
        ("train --model=BPR --epsilon=1", "BPR has no option 'epsilon'"),
        ("train --epochs=many", "epochs must be a whole number"),
        ("train --train_batch_size=0", "at least 1"),
        ("train --learning_rate=-1", "at least 0"),
        ("train --mask_at_test=valid", "train_valid, train"),
        ("train --metrics=Recal", "Did you mean 'recall'"),
        ("train --valid_metric=MRR@10", "not among metrics"),
        ("train --topk=0", "positive integer"),
        ("train --topk=5000 --epochs=1", "more than the 900 items"),
        ('train --eval_args={"order":"TO"}', "timestamp"),
        ("train --n_heads=5", "multiple of n_heads"),
        ("train --start=checkpoint", "--pretrained_file"),
        ("train --config_files=none.yaml", "none.yaml"),
        ("train --resume=nowhere", "not a run folder"),
        ("train UGT", "write --name=value"),
        ("convert table --interactoins=a --out=b", "Did you mean '--interactions'"),
        ("convert table --interactions=none.csv --out=b", "none.csv"),
        ("convert mmrec . --out=b", "0 .inter files"),
        ("tarin", "train"),
    ],
)
def test_a_mistake_gives_one_line_with_the_mend_and_leaves_nothing(capsys, tmp_path, arguments, message):
    assert main(arguments.split()) == 2
    output = capsys.readouterr()
    assert output.err.splitlines()[-1].startswith("error: ")
    assert message in output.err.splitlines()[-1]
    assert not output.out
    assert not list(tmp_path.iterdir())


def test_values_are_never_evaluated_and_argv_is_not_read(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program", "--epochs=999"])
    code = "__import__('os').mkdir('sprung')"
    config = Settings(options={"image_dir": "2024-11-12", "image_encoder": code, "reg_weight": "1e-3"})
    assert (config["image_dir"], config["image_encoder"], config["reg_weight"]) == ("2024-11-12", code, 0.001)
    assert config["epochs"] != 999
    Path("trap.yaml").write_text("epochs: !!python/object/apply:os.mkdir [sprung]")
    assert main(["train", "--config_files=trap.yaml"]) == 2
    assert not Path("sprung").exists()


def test_a_file_may_hold_the_options_of_other_models_but_no_misspelt_one():
    Path("shared.yaml").write_text("epsilon: 0.1\nepochs: 3\n")
    Path("misspelt.yaml").write_text("epochz: 3\n")
    assert Settings("BPR", config_files=["shared.yaml"])["epochs"] == 3
    assert main(["train", "--config_files=shared.yaml,misspelt.yaml"]) == 2


def test_help_and_converters_load_neither_torch_nor_recbole(python):
    code = """
import sys, dataset_converters.mmrec, dataset_converters.demo
from recbole_mm.cli import build_parser
build_parser().format_help()
print({"torch", "recbole"} & set(sys.modules))
"""
    assert python(code, PYTHONPATH=str(REPOSITORY)).strip() == "set()"
