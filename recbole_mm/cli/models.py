"""`recbole-mm models`"""

import argparse
from typing import Any

from recbole_mm.registry import PLAIN_MODELS, is_multi_modal, model_class, model_names


def add_to(commands: Any) -> None:
    commands.add_parser("models", help="list the models").set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    for name in (*model_names(), *PLAIN_MODELS):
        model = model_class(name)
        summary = (model.__doc__ or "").strip().partition("\n")[0]
        print(f"{name:<12}{summary}", *_capabilities(model) if is_multi_modal(model) else ())
    print("\nRecBole's general, context-aware and sequential models run too, on the same split: BPR, EASE, SASRec ...")


def _capabilities(model: Any) -> list[str]:
    declared = {
        "It reads no content.": not model.reads_content,
        "It reads histories.": model.reads_histories,
        "It encodes new items.": model.encodes_new_items,
        "It can be updated.": model.id_tables is not None,
        "It has no vectors to export.": not model.exports_vectors,
    }
    return [sentence for sentence, holds in declared.items() if holds]
