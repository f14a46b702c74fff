"""Puts users' text into pages and spreadsheets so that it stays text."""

import base64
import re
from typing import Any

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


def sheet_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe before it says that it is text."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
