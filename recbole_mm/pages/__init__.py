"""Puts users' text into pages and spreadsheets so that it stays text."""

import base64
import re
from pathlib import Path
from typing import Any

from dataset_converters.errors import InputError

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+\.?\d*([eE][-+]?\d+)?")


def render(template: str, **values: Any) -> str:
    """One self-contained page, with every value escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("recbole_mm", "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template(template).render(values)


def check_replaceable(path: Path) -> None:
    """Only one of our pages is replaced. They all begin alike."""
    start = render("gallery.html", title="", note="", people=[]).partition("<title>")[0].encode()
    if path.exists():
        with path.open("rb") as stream:
            if stream.read(len(start)) != start:
                raise InputError(f"{path} exists, and is not a page that this command wrote. Choose another name.")


def sheet_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe before it says that it is text."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
