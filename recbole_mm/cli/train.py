"""`recbole-mm train`"""

import argparse
import warnings
from pathlib import Path
from typing import Any

from dataset_converters.errors import InputError
from recbole_mm.cli.parser import comma_list


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        open_ended=True,
        help="train a model and test it",
        description="Train a model, choose its best epoch on validation, and test it.",
        epilog="Any other setting is given as --name=value, such as --epochs=50 or --mask_at_test=train.",
    )
    parser.add_argument("--model", "-m", help="one of `recbole-mm models`, or of RecBole's own (default: UGT)")
    parser.add_argument("--dataset", "-d", help="a folder's name or path (default: demo, a synthetic shop)")
    parser.add_argument("--data_path", metavar="PARENT", help="holds the datasets (default: dataset)")
    parser.add_argument("--config_files", type=_files, default=[], metavar="A.yaml,B.yaml")
    parser.add_argument("--output_dir", metavar="RUN", help="the run folder (default: a new one in runs)")
    parser.add_argument("--resume", metavar="RUN", help="go on with a run that was stopped")
    parser.set_defaults(run=run)


def _files(text: str) -> list[str]:
    # RecBole's own script parts them with spaces.
    return [text] if Path(text).exists() else comma_list(text if "," in text else text.replace(" ", ","))


def run(arguments: argparse.Namespace) -> None:
    from recbole_mm import resume, train

    # RecBole's use of deprecated torch calls is nothing that a user can mend.
    warnings.filterwarnings("ignore", module=r"recbole\.")
    named = {name: getattr(arguments, name) for name in ("model", "dataset", "data_path", "config_files")}
    options = arguments.options | {name: value for name, value in named.items() if value}
    if not arguments.resume:
        result = train(output_dir=arguments.output_dir, **options)
    elif arguments.output_dir and Path(arguments.output_dir).resolve() != Path(arguments.resume).resolve():
        raise InputError("A resumed run stays in its folder. Leave out --output_dir.")
    else:
        result = resume(arguments.resume, **options)
    print(f"{result.model} on {result.dataset}, seed {result.seed}, epoch {result.best_epoch}: {result.folder}")
    print(" " * 5, *(f"{name:>13}" for name in result.test))
    for part, metrics in (("valid", result.valid), ("test", result.test)):
        print(f"{part:<5}", *(f"{value:>13.4f}" for value in metrics.values()))
