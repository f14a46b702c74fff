"""`recbole-mm tune` and `recbole-mm compare`"""

import argparse
import re
from typing import Any

from dataset_converters.errors import InputError
from recbole_mm.cli.parser import comma_list
from recbole_mm.cli.train import add_settings, print_result, settings_of


def add_to(commands: Any) -> None:
    parser = add_settings(commands, "tune", "search a model's options on validation, and test the winner")
    parser.add_argument("--model", "-m", help="a name, or FILE.py:CLASS (default: UGT)")
    parser.add_argument("--params_file", metavar="FILE", help=".hyper or .yaml (default: the model's own space)")
    parser.add_argument(
        "--algo", choices=("exhaustive", "balanced", "random", "bayes"), help="the default suits the space"
    )
    parser.add_argument("--max_evals", type=int, metavar="N", help="trials, unless exhaustive (default: 30)")
    parser.add_argument("--output_dir", required=True, metavar="DIR", help="the same one again resumes the search")
    parser.set_defaults(run=tune)

    parser = add_settings(commands, "compare", "run several models on one split, and write tables and a report")
    parser.add_argument(
        "--models", type=_entries, action="extend", default=[], metavar="A,B", help="'MODEL name=value', or a best.yaml"
    )
    parser.add_argument("--experiment", metavar="NAME", help="a file, or one such as ugt-ablation")
    parser.add_argument(
        "--model", action="append", metavar="FILE.py:CLASS", help="imports a model that an experiment's file refers to"
    )
    parser.add_argument("--seeds", type=int, metavar="N", help="runs seeds 1 to N (default: 1)")
    parser.add_argument("--trials", type=_trials, metavar="N", help="first tunes every entry with N trials, or `all`")
    parser.add_argument(
        "--windows", type=int, default=1, metavar="N", help="also test on the N - 1 spans before a --holdout's test"
    )
    parser.add_argument("--searches", type=comma_list, default=[], metavar="DIRS", help="of tune, to plot")
    parser.add_argument("--output_dir", required=True, metavar="DIR", help="runs that it holds are not done again")
    parser.set_defaults(run=compare)


def _trials(text: str) -> int | str:
    if text != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is neither a number nor all")
    return text if text == "all" else int(text)


def _entries(text: str) -> list[str]:
    """A comma inside brackets belongs to a value."""
    return [entry.strip() for entry in re.split(r",(?![^\[\]{}]*[\]}])", text) if entry.strip()]


def tune(given: argparse.Namespace) -> None:
    from recbole_mm import tune

    tuning = tune(**settings_of(given, "model", "dataset", "params_file", "algo", "max_evals", "output_dir"))
    best = " ".join(f"{name}={value}" for name, value in tuning.search.best.options.items())
    failed = sum(bool(trial.error) for trial in tuning.search.trials)
    print(f"Best of {len(tuning.search.trials)} trials{f', of which {failed} failed' * bool(failed)}: {best}")
    print_result(tuning.result)
    print(f"Its settings: {tuning.folder / 'best.yaml'}")


def compare(given: argparse.Namespace) -> None:
    from recbole_mm import compare
    from recbole_mm.experiments.tables import for_terminal, tables_of

    options = settings_of(given, "seeds", "trials", "windows", "experiment", "model", "searches", "output_dir")
    if given.dataset and "datasets" in options:
        raise InputError("--dataset and --datasets are one option, given twice. Give it once, as in --datasets=a,b.")
    datasets = comma_list(options.pop("datasets", given.dataset or "demo"))
    comparison = compare(given.models, datasets, **options)
    print(
        *map(for_terminal, tables_of(comparison.scores, comparison.notes)),
        f"Report: {comparison.folder / 'report.html'}",
        sep="\n\n",
    )
    if comparison.failures:
        raise InputError(f"The tables lack what failed. {' '.join(comparison.failures)}")
