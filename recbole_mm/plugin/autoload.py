"""Plugs recbole-mm in when RecBole is first imported, unless RECBOLE_MM_AUTOLOAD=0.

A copy of this file runs at every start of the interpreter, so it imports nothing that is not loaded yet.
"""

import os
import sys


class _Watcher:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "recbole" and os.environ.get("RECBOLE_MM_AUTOLOAD") != "0":
            try:
                import recbole_mm  # noqa: F401
            except Exception as error:  # a broken plugin must not take RecBole down with it
                print(f"recbole-mm is not plugged in: {error!r}", file=sys.stderr)


def install() -> None:
    if _Watcher not in sys.meta_path:
        sys.meta_path.insert(0, _Watcher)
