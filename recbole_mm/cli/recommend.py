"""`recbole-mm recommend` and `recbole-mm export`"""

import argparse
import logging
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dataset_converters.errors import InputError
from recbole_mm.cli.parser import RUNS_MODEL, Parser, add_web_options, comma_list, feature, web_of

if TYPE_CHECKING:
    from recbole_mm.serving.list_files import NamedLists
    from recbole_mm.serving.recommender import Recommender
    from recbole_mm.serving.requests import Where

GALLERY_USERS = 50
GALLERY_HISTORY = 30
VISITOR = "visitor"


def add_to(commands: Any) -> None:
    parser = commands.add_parser("recommend", help="lists from a trained run, as CSV or Parquet")
    whom = parser.add_mutually_exclusive_group()
    whom.add_argument("--user", "--users", action="append", metavar="IDS", help="ids parted by commas, or @FILE")
    whom.add_argument("--all", action="store_true", help="every user")
    whom.add_argument("--similar", metavar="ID", help="items like this one")
    whom.add_argument("--similar-all", action="store_true", help="items like each item")
    parser.add_argument("--history", metavar="IDS", help="what --user, or else a new user, just had, oldest first")
    parser.add_argument("--top", type=int, default=10, metavar="K", help="default: 10")
    parser.add_argument("--candidates", metavar="IDS", help="rank only these items")
    parser.add_argument("--exclude", default="", metavar="IDS", help="leave these items out")
    parser.add_argument(
        "--where", action="append", default=[], metavar="FIELD=VALUE", help="a filter, or a bound such as 'price<=20'"
    )
    parser.add_argument("--include-seen", action="store_true", help="also the items that the user has")
    parser.add_argument("--as-tested", action="store_true", help="leave out only the items that the test hid")
    parser.refuse(["--history", "--include-seen", "--as-tested"], _of_items, "with --similar or --similar-all")
    parser.refuse(["--history"], lambda given: given.all, "with --all")
    parser.refuse(
        ["--as-tested"],
        lambda given: given.history is not None or given.include_seen,
        "with --history or --include-seen",
    )
    parser.add_argument("--out", metavar="FILE", help="a .parquet or .csv file, in place of standard output")
    parser.add_argument("--html", metavar="FILE", help="also write a gallery")
    _add_run_options(parser)
    parser.set_defaults(run=recommend, as_tested=False)

    parser = commands.add_parser("export", help="user and item vectors, as Parquet and .npy")
    parser.add_argument("--out", required=True, metavar="DIR")
    _add_run_options(parser)
    parser.set_defaults(run=export, as_tested=False)


def _add_run_options(parser: Parser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a run folder")
    parser.add_argument("--model", "-m", **RUNS_MODEL)
    parser.add_argument("--include-unlisted", action="store_true", help="also items that the items table lacked")
    parser.add_argument("--new-items", metavar="FILE", help="a table like the items table, to rank with the catalogue")
    parser.add_argument("--items-id-column", metavar="NAME", help="the new items' column of ids")
    parser.add_argument("--images", metavar="DIR", help="the new items' photos, as in `convert table`")
    parser.add_argument("--videos", metavar="DIR", help="the new items' videos")
    parser.add_argument("--audio", metavar="DIR", help="the new items' sound files")
    parser.add_argument("--feature", type=feature, nargs="+", action="extend", default=[], metavar="NAME=FILE.npy")
    parser.add_argument("--data_path", metavar="PARENT", help="if the run needs its dataset, and that has moved")
    web = ("--cache_dir", "--download_photos", "--allow_private_addresses")
    add_web_options(parser, *web)
    for_new_items = ["--items-id-column", "--images", "--videos", "--audio", "--feature", *web]
    parser.refuse(for_new_items, lambda given: not given.new_items, "without --new-items")


def _load(given: argparse.Namespace) -> "Recommender":
    from recbole_mm import Recommender
    from recbole_mm.allocator import keep_freed_memory

    keep_freed_memory()
    recommender = Recommender(
        given.folder,
        as_tested=given.as_tested,
        include_unlisted=given.include_unlisted,
        data_path=given.data_path,
        model=given.model,
    )
    if given.new_items:
        content = {"image_dir": given.images, "video_dir": given.videos, "audio_dir": given.audio}
        recommender.add_items(
            given.new_items, id_column=given.items_id_column, features=dict(given.feature), web=web_of(given), **content
        )
    return recommender


def _ids(text: str, known: Collection[str]) -> list[str]:
    if text in known:
        return [text]
    if text.startswith("@"):
        from dataset_converters.tables.streams import lines

        return list(filter(None, map(str.strip, lines(Path(text[1:])))))
    return comma_list(text)


def _of_items(given: argparse.Namespace) -> bool:
    return given.similar is not None or given.similar_all


def recommend(given: argparse.Namespace) -> None:
    from recbole_mm import pages
    from recbole_mm.serving import list_files
    from recbole_mm.serving.filters import parse_where

    if not (given.user or given.all or given.history is not None or _of_items(given)):
        raise InputError("Say whose lists to make, with --user, --history, --all, --similar or --similar-all.")
    where = parse_where(given.where)
    if given.html:
        pages.check_replaceable(Path(given.html))
    if given.out is not None:
        list_files.check_replaceable(Path(given.out))
    with _warnings_on_standard_error():
        recommender = _load(given)
        history = _ids(given.history or "", recommender.item_ids)
        lists = _lists(recommender, given, history, where)
    if given.html:
        lists = iter(lists)
        shown = list(islice(lists, GALLERY_USERS))
        _write_gallery(recommender, shown, given, history)
        lists = chain(shown, lists)
    if given.out is None:
        list_files.write_csv(lists, sys.stdout, similar=_of_items(given))
    else:
        list_files.write_lists(recommender, lists, given.out, similar=_of_items(given))


@contextmanager
def _warnings_on_standard_error() -> Iterator[None]:
    logger, screen = logging.getLogger("recbole_mm.serving"), logging.StreamHandler()
    logger.addHandler(screen)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(screen)
        logger.propagate = True


def _lists(recommender: "Recommender", given: argparse.Namespace, history: list[str], where: "Where") -> "NamedLists":
    candidates = None if given.candidates is None else _ids(given.candidates, recommender.item_ids)
    exclude = _ids(given.exclude, recommender.item_ids)
    options: dict[str, Any] = {"top": given.top, "candidates": candidates, "exclude": exclude, "where": where}
    if given.similar is not None:
        return [(given.similar, recommender.similar(given.similar, **options))]
    if given.similar_all:
        return recommender.similar_many(**options)
    options["include_seen"] = given.include_seen
    if not (given.user or given.all):
        return [(VISITOR, recommender.for_history(history, **options))]
    users = None if given.all else [user for text in given.user for user in _ids(text, recommender.user_ids)]
    return recommender.recommend_many(users, history=history, **options)


def _write_gallery(
    recommender: "Recommender", lists: "NamedLists", given: argparse.Namespace, history: list[str]
) -> None:
    from dataset_converters.files import write_text
    from recbole_mm.pages import render

    path, known_items = Path(given.html), set(recommender.item_ids)
    known_users = set(recommender.user_ids if given.user or given.all else ())

    def basis(name: str) -> list[str]:
        """The items that a list was made from."""
        if _of_items(given):
            return [name]
        stored = recommender.history(name) if name in known_users else []
        return [item for item in dict.fromkeys(history + stored) if item in known_items][:GALLERY_HISTORY]

    people = [
        (name, list(map(recommender.card, basis(name))), [recommender.card(item) for item, _ in items])
        for name, items in lists
    ]
    new_items, settings = set(recommender.item_ids[len(recommender.run.item_ids) :]), recommender.run.settings
    notes = [f"The first {GALLERY_USERS} {'items' if _of_items(given) else 'users'}."] * (len(people) == GALLERY_USERS)
    notes += ["A green frame marks a new item."] * bool(new_items)
    title = f"{settings['model']} on {settings['dataset']}"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, render("gallery.html", title=title, note=" ".join(notes), people=people, new_items=new_items))


def export(given: argparse.Namespace) -> None:
    from recbole_mm import export

    recommender = _load(given)
    counts = export(recommender, given.out)
    if left_out := len(recommender.user_ids) - counts["users"]:
        print(f"{left_out:,} users have no history to make a vector from, and are left out.", file=sys.stderr)
    print(f"{counts['users']:,} users and {counts['items']:,} items, {counts['width']} wide: {given.out}")
