"""`recbole-mm train`"""

import argparse
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dataset_converters.errors import InputError
from recbole_mm.cli.parser import SWITCH, Parser, comma_list

if TYPE_CHECKING:
    from recbole_mm.runs.folder import Result


def add_to(commands: Any) -> None:
    parser = add_settings(commands, "train", "train a model, choose its best epoch on validation, and test it")
    parser.add_argument(
        "--model", "-m", help="one of `recbole-mm models` or RecBole's, or FILE.py:CLASS (default: UGT)"
    )
    parser.add_argument("--output_dir", metavar="RUN", help="the run folder (default: a new one in runs)")
    parser.add_argument("--resume", metavar="RUN", help="go on with a run that was stopped")
    parser.add_argument("--refit", **SWITCH, help="after the test, train again on all the data, for serving")
    parser.set_defaults(run=run)


def add_settings(commands: Any, name: str, summary: str) -> Parser:
    """A command that trains, and so takes any setting."""
    epilog = "Any other setting is given as --name=value, such as --epochs=50 or --mask_at_test=train."
    parser = commands.add_parser(
        name, open_ended=True, help=summary, description=f"{summary.capitalize()}.", epilog=epilog
    )
    parser.add_argument("--dataset", "-d", help="a folder's name or path (default: demo, a synthetic shop)")
    parser.add_argument("--data_path", metavar="PARENT", help="holds the datasets (default: dataset)")
    parser.add_argument("--config_files", type=_files, metavar="A.yaml,B.yaml")
    return parser


def settings_of(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    # RecBole's use of deprecated torch calls is nothing that a user can mend.
    warnings.filterwarnings("ignore", module=r"recbole\.")
    named = {name: getattr(arguments, name) for name in ("data_path", "config_files", *names)}
    return arguments.options | {name: value for name, value in named.items() if value not in (None, "")}


def _files(text: str) -> list[str]:
    # RecBole's own script parts them with spaces.
    return [text] if Path(text).exists() else comma_list(text if "," in text else text.replace(" ", ","))


def run(arguments: argparse.Namespace) -> None:
    from recbole_mm import resume, train
    from recbole_mm.blocks import processes

    options = settings_of(arguments, "model", "dataset", "refit")
    if not arguments.resume:
        result = train(output_dir=arguments.output_dir, **options)
    elif arguments.output_dir and Path(arguments.output_dir).resolve() != Path(arguments.resume).resolve():
        raise InputError("A resumed run stays in its folder. Leave out --output_dir.")
    else:
        result = resume(arguments.resume, **options)
    if not processes.launched() or os.environ["RANK"] == "0":
        print_result(result)


def print_result(result: "Result") -> None:
    from recbole_mm.runs.folder import RunFolder

    print(f"{result.model} on {result.dataset}, seed {result.seed}, epoch {result.best_epoch}: {result.folder}")
    names = result.test or result.valid
    rows = {"valid": result.valid, **result.tests}
    width = max(map(len, rows))
    print(" " * width, *(f"{name:>13}" for name in names))
    for part, metrics in rows.items():
        chance = ", ".join(f"{name} {value:.4f}" for name, value in result.chance.get(part, {}).items())
        cells = (f"{metrics[name]:>13.4f}" if name in metrics else " " * 13 for name in names)
        users = [f"  {result.breakdown_users[part]:,} users"] if part in result.breakdown else []
        print(part.ljust(width), *cells, *users, *[f"  chance: {chance}"] * bool(chance))
    for part, counts in result.cold_users.items():
        if any(counts.values()):
            print(
                f"{sum(counts.values()):,} {part} users have no training row: {counts['folded_in']:,} were folded in "
                f"from their history, and {counts['popular']:,} got popular items."
            )
    if result.cold and result.cold_by_neighbours:
        print(f"{result.model} cannot encode a new item, so cold items took the scores of their content neighbours.")
    if result.cut_off:
        print("The cap on epochs ended the training before validation did. More --epochs may do better.")
    if RunFolder(result.folder).refit.exists():
        print("Lists come from a model that was then trained on all the data. These figures are the held-out model's.")
