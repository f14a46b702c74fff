"""`recbole-mm serve`"""

import argparse
from pathlib import Path
from typing import Any

from recbole_mm.cli.parser import RUNS_MODEL


def add_to(commands: Any) -> None:
    parser = commands.add_parser("serve", help="lists over HTTP, and a page to browse them")
    parser.add_argument("folder", metavar="RUN", type=Path, help="a run folder, a link to one, or a folder of runs")
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1; others need RECBOLE_MM_TOKEN")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes that answer (default: 1)")
    parser.add_argument("--model", "-m", **RUNS_MODEL)
    parser.set_defaults(run=serve)


def serve(given: argparse.Namespace) -> None:
    from recbole_mm.serving.server import launch

    launch.serve(given.folder, given.host, given.port, given.workers, given.model)
