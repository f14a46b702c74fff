"""`recbole-mm convert`"""

import argparse
import shlex
from pathlib import Path
from typing import Any

from recbole_mm.cli.parser import comma_list

_COLUMNS = ("user", "item", "time", "rating", "split", "image")


def add_to(commands: Any) -> None:
    sources = commands.add_parser("convert", help="make a dataset folder").add_subparsers(
        required=True, metavar="SOURCE"
    )

    table = sources.add_parser("table", help="from your own tables and photos")
    table.add_argument("--interactions", required=True, metavar="FILE", help="a row for each purchase, click or rating")
    _add_content_options(table)
    table.add_argument("--users", metavar="FILE", help="a row for each user")
    for role in _COLUMNS:
        table.add_argument(f"--{role}-column", f"--{role}_column", metavar="NAME", help="if it has an unusual name")
    table.add_argument("--date-format", "--date_format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    table.add_argument("--encoding", default="utf-8-sig", help="of the tables (default: UTF-8)")
    table.set_defaults(run=run_table)

    mmrec = sources.add_parser("mmrec", help="from MMRec's layout, keeping its split")
    mmrec.add_argument("source", metavar="SRC", help="the folder with NAME.inter and *_feat.npy")
    _add_content_options(mmrec)
    mmrec.set_defaults(run=run_mmrec)


def _add_content_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="PARENT/NAME", help="the dataset folder to write")
    parser.add_argument("--items", metavar="FILE", help="a row for each item")
    parser.add_argument(
        "--text", type=comma_list, metavar="COLUMNS", help="of the items (default: title, description ...)"
    )
    parser.add_argument(
        "--images", metavar="DIR", help="photos named by item id, or where the image column's paths start"
    )
    parser.add_argument("--feature", type=_feature, nargs="+", action="extend", default=[], metavar="NAME=FILE.npy")


def _feature(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if not path:
        raise argparse.ArgumentTypeError(f"'{text}' needs a modality's name, as in audio=vectors.npy")
    return name, path


def _content(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "items": arguments.items,
        "text": arguments.text,
        "image_dir": arguments.images,
        "features": dict(arguments.feature),
    }


def run_table(arguments: argparse.Namespace) -> None:
    from dataset_converters.table import Layout, convert_table

    columns = {f"{role}_column": getattr(arguments, f"{role}_column") for role in _COLUMNS}
    layout = Layout(**columns, date_format=arguments.date_format, encoding=arguments.encoding)
    counts = convert_table(
        arguments.interactions, arguments.out, users=arguments.users, layout=layout, **_content(arguments)
    )
    _print(counts, Path(arguments.out))


def run_mmrec(arguments: argparse.Namespace) -> None:
    from dataset_converters.mmrec import convert_mmrec

    _print(convert_mmrec(arguments.source, arguments.out, **_content(arguments)), Path(arguments.out))


def _print(counts: dict[str, int], out: Path) -> None:
    for name, count in counts.items():
        print(f"{count:>11,} {name}")
    print(f"Train on it with: recbole-mm train {shlex.join([f'--data_path={out.parent}', f'--dataset={out.name}'])}")
