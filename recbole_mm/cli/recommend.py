"""`recbole-mm recommend` and `recbole-mm export`"""

import argparse
import csv
import sys
from collections.abc import Collection, Iterable
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recbole_mm.cli.parser import Parser, add_web_options, comma_list, feature, web_of

if TYPE_CHECKING:
    from recbole_mm.serving.recommender import Recommendation, Recommender

GALLERY_USERS = 50
GALLERY_HISTORY = 30
VISITOR = "visitor"


def add_to(commands: Any) -> None:
    parser = commands.add_parser("recommend", help="lists from a trained run, as CSV")
    whom = parser.add_mutually_exclusive_group(required=True)
    whom.add_argument("--user", "--users", action="append", metavar="IDS", help="ids parted by commas, or @FILE")
    whom.add_argument("--history", metavar="IDS", help="the items of a new user")
    whom.add_argument("--similar", metavar="ID", help="items like this one")
    whom.add_argument("--all", action="store_true", help="every user")
    parser.add_argument("--top", type=int, default=10, metavar="K", help="default: 10")
    parser.add_argument("--candidates", metavar="IDS", help="rank only these items")
    parser.add_argument("--as-tested", action="store_true", help="leave out only the items that the test hid")
    parser.refuse(["--as-tested"], lambda given: not (given.user or given.all), "with --history or --similar")
    parser.add_argument("--html", metavar="FILE", help="also write a gallery")
    _add_run_options(parser)
    parser.set_defaults(run=recommend, as_tested=False)

    parser = commands.add_parser("export", help="user and item vectors, as Parquet and .npy")
    parser.add_argument("--out", required=True, metavar="DIR")
    _add_run_options(parser)
    parser.set_defaults(run=export, as_tested=False)


def _add_run_options(parser: Parser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a run folder")
    parser.add_argument("--include-unlisted", action="store_true", help="also items that the items table lacked")
    parser.add_argument("--new-items", metavar="FILE", help="a table like the items table, to rank with the catalogue")
    parser.add_argument("--items-id-column", metavar="NAME", help="the new items' column of ids")
    parser.add_argument("--images", metavar="DIR", help="the new items' photos, as in `convert table`")
    parser.add_argument("--videos", metavar="DIR", help="the new items' videos")
    parser.add_argument("--feature", type=feature, nargs="+", action="extend", default=[], metavar="NAME=FILE.npy")
    parser.add_argument("--data_path", metavar="PARENT", help="if the run needs its dataset, and that has moved")
    web = ("--cache_dir", "--download_photos", "--allow_private_addresses")
    add_web_options(parser, *web)
    for_new_items = ["--items-id-column", "--images", "--videos", "--feature", *web]
    parser.refuse(for_new_items, lambda given: not given.new_items, "without --new-items")


def _load(given: argparse.Namespace) -> "Recommender":
    from recbole_mm import Recommender
    from recbole_mm.allocator import keep_freed_memory

    keep_freed_memory()
    recommender = Recommender(
        given.folder, as_tested=given.as_tested, include_unlisted=given.include_unlisted, data_path=given.data_path
    )
    if given.new_items:
        content = {"image_dir": given.images, "video_dir": given.videos, "features": dict(given.feature)}
        recommender.add_items(given.new_items, id_column=given.items_id_column, web=web_of(given), **content)
    return recommender


def _ids(text: str, known: Collection[str]) -> list[str]:
    if text in known:
        return [text]
    if text.startswith("@"):
        from dataset_converters.tables.streams import lines

        return list(filter(None, map(str.strip, lines(Path(text[1:])))))
    return comma_list(text)


def recommend(given: argparse.Namespace) -> None:
    from recbole_mm.pages import check_replaceable, sheet_cell

    if given.html:
        check_replaceable(Path(given.html))
    recommender = _load(given)
    candidates = None if given.candidates is None else _ids(given.candidates, recommender.item_ids)
    lists: Iterable[tuple[str, list[Recommendation]]]
    header, history = ["user_id", "rank", "item_id", "score"], None
    if given.similar is not None:
        header, history = ["similar_to", *header[1:]], [given.similar]
        lists = [(given.similar, recommender.similar(given.similar, given.top, candidates=candidates))]
    elif given.history is not None:
        history = _ids(given.history, recommender.item_ids)
        lists = [(VISITOR, recommender.for_history(history, given.top, candidates=candidates))]
    else:
        users = None if given.all else [user for text in given.user for user in _ids(text, recommender.user_ids)]
        lists = recommender.recommend_many(users, given.top, candidates=candidates)
    if given.html:
        lists = iter(lists)
        shown = list(islice(lists, GALLERY_USERS))
        _write_gallery(recommender, shown, history, Path(given.html))
        lists = chain(shown, lists)
    writer, cells = (
        csv.writer(sys.stdout, lineterminator="\n"),
        {item: sheet_cell(item) for item in recommender.item_ids},
    )
    writer.writerow(header)
    for name, items in lists:
        user = sheet_cell(name)
        writer.writerows([user, rank, cells[item], f"{score:.6g}"] for rank, (item, score) in enumerate(items, 1))


def _write_gallery(
    recommender: "Recommender", lists: list[tuple[str, list["Recommendation"]]], history: list[str] | None, path: Path
) -> None:
    from dataset_converters.files import write_text
    from recbole_mm.pages import render

    people = [
        (
            name,
            list(map(recommender.card, (history or recommender.history(name))[:GALLERY_HISTORY])),
            [recommender.card(item) for item, _ in items],
        )
        for name, items in lists
    ]
    new_items, settings = set(recommender.item_ids[len(recommender.run.item_ids) :]), recommender.run.settings
    notes = [f"The first {GALLERY_USERS} users."] * (len(lists) == GALLERY_USERS)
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
