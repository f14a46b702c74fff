"""`recbole-mm models`"""

import argparse
from typing import Any

from recbole_mm.registry import PLAIN_MODELS, model_class, model_names


def add_to(commands: Any) -> None:
    commands.add_parser("models", help="list the models").set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    for name in (*model_names(), *PLAIN_MODELS):
        summary = (model_class(name).__doc__ or "").strip().partition("\n")[0]
        print(f"{name:<12}{summary}")
    print("\nRecBole's general and context-aware models run too, on the same split: BPR, LightGCN, EASE ...")
