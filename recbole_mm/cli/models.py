"""`recbole-mm models`"""

import argparse
import sys
from typing import Any

from dataset_converters.errors import InputError
from recbole_mm import registry


def add_to(commands: Any) -> None:
    parser = commands.add_parser("models", help="list the models")
    parser.add_argument("--model", "-m", help="show only this one, which may be FILE.py:CLASS")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.model:
        from recbole_mm.settings import find_model

        _show(find_model(arguments.model))
        return
    installed = registry.installed_models()
    for name in (*registry.model_names(), *registry.PLAIN_MODELS):
        if name not in installed or registry.is_built_in_name(name):
            _show(registry.model_class(name))
    for name in sorted(installed):
        try:
            _show(registry.installed_model(name))
        except InputError as error:  # one broken package must not hide the others
            print(error, file=sys.stderr)
    print("\nRecBole's general, context-aware and sequential models run too, on the same split: BPR, EASE, SASRec ...")


def _show(model: type) -> None:
    summary = (model.__doc__ or "").strip().partition("\n")[0]
    capabilities = _capabilities(model) if registry.is_multi_modal(model) else []
    origin = [f"({registry.origin_of(model)})"] * registry.is_outside(model)
    print(f"{model.__name__:<11}", *filter(None, [summary]), *capabilities, *origin)


def _capabilities(model: Any) -> list[str]:
    declared = {
        "It reads no content.": not model.reads_content,
        "It reads histories.": model.reads_histories,
        "It encodes new items.": model.encodes_new_items,
        "It can be updated.": model.id_tables is not None,
        "It has no vectors to export.": not model.exports_vectors,
    }
    return [sentence for sentence, holds in declared.items() if holds]
