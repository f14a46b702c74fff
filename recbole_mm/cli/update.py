"""`recbole-mm update`"""

import argparse
from typing import Any

from recbole_mm.cli.parser import RUNS_MODEL
from recbole_mm.cli.train import settings_of


def add_to(commands: Any) -> None:
    summary = "make a new run from an earlier one and a newer dataset"
    epilog = "Settings that name a place or a device are given as --name=value, such as --cache_dir=cache."
    parser = commands.add_parser(
        "update", open_ended=True, help=summary, description=f"{summary.capitalize()}.", epilog=epilog
    )
    parser.add_argument("folder", metavar="RUN", help="a finished run, which is not changed")
    parser.add_argument("--dataset", "-d", required=True, help="the name or path of a folder with the whole log")
    parser.add_argument("--model", "-m", **RUNS_MODEL)
    parser.add_argument("--data_path", metavar="PARENT", help="holds the datasets (default: dataset)")
    parser.add_argument("--output_dir", metavar="NEW_RUN", help="the new run's folder (default: a new one in runs)")
    parser.add_argument("--epochs", type=int, metavar="N", help="default: a tenth of those that validation chose")
    parser.set_defaults(run=run, config_files=None)


def run(arguments: argparse.Namespace) -> None:
    from recbole_mm import update

    result = update(arguments.folder, **settings_of(arguments, "model", "dataset", "output_dir", "epochs"))
    print(f"{result.model} on all of {result.dataset}, updated from {result.updated_from}: {result.folder}")
    print("; ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in result.changes.items()).capitalize())
