"""`recbole-mm convert`"""

import argparse
import shlex
from pathlib import Path
from typing import Any

from recbole_mm.cli.parser import PHOTO_OPTIONS, Parser, add_web_options, comma_list, feature, web_of

_COLUMNS = (
    *("user", "item", "time", "rating", "quantity", "event", "split"),
    *("image", "video", "audio", "items-id", "users-id"),
)
_PUBLISHER_OPTIONS = ("--base_url", "--cache_dir")


def add_to(commands: Any) -> None:
    sources = commands.add_parser("convert", help="make a dataset folder").add_subparsers(
        required=True, metavar="SOURCE"
    )

    def source(convert: Any, summary: str, core: int | None = None) -> Parser:
        parser = sources.add_parser(convert.__name__[1:], help=summary)
        parser.add_argument("--out", required=True, metavar="PARENT/NAME", help="the dataset folder to write")
        if core is not None:
            meaning = "keep users and items with at least K interactions (default: %(default)s)"
            parser.add_argument("--k-core", type=int, default=core, metavar="K", help=meaning)
        parser.set_defaults(run=run, convert=convert)
        return parser

    table = source(_table, "from your own tables and photos", core=0)
    meaning = "a row for each purchase, click or rating; several files, or a folder of them"
    table.add_argument("--interactions", required=True, nargs="+", metavar="FILE", help=meaning)
    _add_content_options(table)
    table.add_argument("--videos", metavar="DIR", help="like --images")
    table.add_argument("--audio", metavar="DIR", help="sound files, like --images")
    table.add_argument("--users", metavar="FILE", help="a row for each user")
    table.add_argument("--lists", type=comma_list, default=[], metavar="COLUMNS", help="with several values a cell")
    meaning = "default: the split column's, or else by time if there are times, or else random"
    table.add_argument("--split", choices=("random", "time", "leave-one-out"), help=meaning)
    table.add_argument("--holdout", metavar="SPAN", help="test on the last 7d, say, and validate on the 7d before")
    table.add_argument("--events", type=comma_list, default=[], metavar="KINDS", help="the kinds of event that count")
    meaning = "user ids that stand for guests, or none (default: the usual ones)"
    table.add_argument("--guests", type=_guests, metavar="IDS", help=meaning)
    for role in _COLUMNS:
        table.add_argument(f"--{role}-column", metavar="NAME", help="if it has an unusual name")
    table.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    table.add_argument("--encoding", default="utf-8-sig", help="of the tables (default: UTF-8)")
    add_web_options(table, "--cache_dir", *PHOTO_OPTIONS)
    table.refuse(["--items-id-column"], lambda given: not given.items, "without --items")
    table.refuse(["--users-id-column"], lambda given: not given.users, "without --users")
    table.refuse(["--lists"], lambda given: not (given.items or given.users), "without --items or --users")
    table.refuse(
        ["--split-column"],
        lambda given: given.split or given.holdout,
        "with --split or --holdout, which make a new split",
    )

    mmrec = source(_mmrec, "from the layout of MMRec, LATTICE, LightGCN or MMSSL, keeping its split")
    mmrec.add_argument("source", metavar="SRC", help="with NAME.inter, train.json, train.txt or train_mat.npz")
    _add_content_options(mmrec)
    add_web_options(mmrec, "--cache_dir", *PHOTO_OPTIONS)
    for_photos = ["--cache_dir", "--photo_base_url", "--allow_private_addresses"]
    mmrec.refuse(for_photos, lambda given: not given.items, "without --items")

    amazon = source(_amazon, "a category of the Amazon review data", core=5)
    amazon.add_argument("category", nargs="?", help="as the publisher spells it, such as Sports_and_Outdoors")
    amazon.add_argument("--edition", type=int, choices=(2014, 2018, 2023), default=2014, help="default: 2014")
    amazon.add_argument("--reviews", metavar="FILE", help="reviews or ratings on disk, in place of a download")
    amazon.add_argument("--meta", metavar="FILE", help="product metadata on disk")
    amazon.add_argument("--cnn-features", nargs="?", const=True, default=False, metavar="FILE", help="not photos")
    add_web_options(amazon, *_PUBLISHER_OPTIONS, *PHOTO_OPTIONS)
    amazon.refuse(PHOTO_OPTIONS, lambda given: given.cnn_features, "with --cnn-features, which replaces the photos")
    amazon.refuse(["--base_url"], _amazon_files_on_disk, "when the publisher's files are on disk")
    amazon.refuse(["--cache_dir"], _amazon_downloads_nothing, "when nothing is downloaded")

    movielens = source(_movielens, "MovieLens, with your own posters and plots", core=0)
    movielens.add_argument("source", metavar="SRC", help="a folder, a zip file, or a name to download, such as ml-1m")
    movielens.add_argument("--posters", "--images", metavar="DIR", help="named by movie id")
    movielens.add_argument("--plots", metavar="FILE", help="a table of movie ids and plots")
    add_web_options(movielens, *_PUBLISHER_OPTIONS)
    movielens.refuse(_PUBLISHER_OPTIONS, _movielens_on_disk, "when SRC is a folder or a file")

    microlens = source(_microlens, "MicroLens short videos", core=0)
    microlens.add_argument("source", nargs="?", metavar="SRC", help="a folder of its files, in place of a download")
    microlens.add_argument("--size", choices=("50k", "100k"), default="100k", help="default: 100k")
    microlens.add_argument("--videos", metavar="DIR", help="named by item id")
    microlens.add_argument("--audio", metavar="DIR", help="sound files named by item id")
    add_web_options(microlens, *_PUBLISHER_OPTIONS, "--download_photos")
    microlens.refuse(_PUBLISHER_OPTIONS, lambda given: given.source, "when SRC is given")

    source(_tourism, "the data of TTHM's authors").add_argument("source", metavar="SRC", help="holds rating4.csv")


def _guests(text: str) -> list[str]:
    return [] if text == "none" else comma_list(text)


def _add_content_options(parser: Parser) -> None:
    parser.add_argument("--items", metavar="FILE", help="a row for each item")
    parser.add_argument(
        "--text",
        type=comma_list,
        metavar="COLUMNS",
        help="of the items table, or else of the log (default: title, description ...)",
    )
    parser.add_argument(
        "--images", metavar="DIR", help="photos named by item id, or where the image column's paths start"
    )
    parser.add_argument("--feature", type=feature, nargs="+", action="extend", default=[], metavar="NAME=FILE.npy")


def _amazon_files_on_disk(given: argparse.Namespace) -> bool:
    return bool(given.reviews and given.meta) and given.cnn_features is not True


def _amazon_downloads_nothing(given: argparse.Namespace) -> bool:
    return _amazon_files_on_disk(given) and (bool(given.cnn_features) or given.download_photos == "false")


def _movielens_on_disk(given: argparse.Namespace) -> bool:
    from dataset_converters.movielens import needs_download

    return not needs_download(Path(given.source))


def run(arguments: argparse.Namespace) -> None:
    from dataset_converters.files import read_yaml
    from dataset_converters.folder import describe
    from dataset_converters.manifest import MANIFEST

    arguments.convert(arguments)
    out = Path(arguments.out)
    print(describe(out))
    words = [
        f"--model={_suited_model(read_yaml(out / MANIFEST))}",
        f"--data_path={out.parent}",
        f"--dataset={out.name}",
    ]
    print(f"Train on it with: recbole-mm train {shlex.join(words)}")


def _suited_model(manifest: dict[str, Any]) -> str:
    if manifest.get("split", "").startswith(("by time", "leave-one-out")):
        return "UGTNext"
    has_content = any(count for name, count in manifest["counts"].items() if name.startswith("items with"))
    return "UGTPlus" if has_content else "LightGCN"


def _content(given: argparse.Namespace) -> dict[str, Any]:
    return {"items": given.items, "text": given.text, "image_dir": given.images, "features": dict(given.feature)}


def _shared(given: argparse.Namespace) -> dict[str, Any]:
    return {"core": given.k_core, "web": web_of(given)}


def _table(given: argparse.Namespace) -> None:
    from dataset_converters.table import convert_table
    from dataset_converters.tables.layout import Layout

    layout = Layout(**{name: getattr(given, name) for name in Layout.__dataclass_fields__})
    options = {"users": given.users, "video_dir": given.videos, "audio_dir": given.audio, "layout": layout}
    convert_table(given.interactions, given.out, **options, **_content(given), **_shared(given))


def _mmrec(given: argparse.Namespace) -> None:
    from dataset_converters.mmrec import convert_mmrec

    convert_mmrec(given.source, given.out, **_content(given), web=web_of(given))


def _amazon(given: argparse.Namespace) -> None:
    from dataset_converters.amazon import convert_amazon

    options = {name: getattr(given, name) for name in ("edition", "reviews", "meta", "cnn_features")}
    convert_amazon(given.category, given.out, **options, **_shared(given))


def _movielens(given: argparse.Namespace) -> None:
    from dataset_converters.movielens import convert_movielens

    convert_movielens(given.source, given.out, posters=given.posters, plots=given.plots, **_shared(given))


def _microlens(given: argparse.Namespace) -> None:
    from dataset_converters.microlens import convert_microlens

    folders = {"video_dir": given.videos, "audio_dir": given.audio}
    convert_microlens(given.out, size=given.size, source=given.source, **folders, **_shared(given))


def _tourism(given: argparse.Namespace) -> None:
    from dataset_converters.tourism import convert_tourism

    convert_tourism(given.source, given.out)
