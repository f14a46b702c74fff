"""The `recbole-mm` command. A command imports what it needs only when it runs, so that help is instant."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from dataset_converters.errors import full_disk
from recbole_mm import InputError, __version__
from recbole_mm.cli import convert, experiments, models, recommend, serve, train, update
from recbole_mm.cli.parser import Parser


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="recbole-mm", description="Multi-modal recommendation for RecBole, from raw images and text.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (train, update, convert, experiments, recommend, serve, models):
        command.add_to(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # the locale's encoding may lack the characters of an id
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        arguments = build_parser().parse_args(argv)
        arguments.run(arguments)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        mend = "Check the path and that it can be used."
        if full_disk(error):
            mend = "The disk is full. Free some space and try again; a run goes on with --resume."
        print(f"error: {place}{error.strerror or error}. {mend}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0
