"""Scores as tables: for the terminal, Markdown, LaTeX and spreadsheets."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from dataset_converters.files import write_text
from recbole_mm.experiments.statistics import LEVEL, Score
from recbole_mm.pages import sheet_cell

_TITLES = {"test": "test", "cold": "cold items, among themselves", "mixed": "cold items, among all items"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}


class Cell(NamedTuple):
    text: str
    place: int = 0
    differs: bool = False


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Cell]]
    legend: str


def tables_of(scores: Sequence[Score]) -> list[Table]:
    tables = []
    for (dataset, test), group in groupby(scores, lambda score: (score.dataset, score.test)):
        by_label: dict[str, list[Score]] = {}
        for score in group:
            by_label.setdefault(score.label, []).append(score)
        first = next(iter(by_label.values()))
        rows = [[Cell(label), *map(_cell, row)] for label, row in by_label.items()]
        for name, values, spelling in (
            ("Chance", [score.chance for score in first], "{:.4f}"),
            (f"Gain of {first[0].label}", [score.gain for score in first], "{:+.1%}"),
        ):
            if any(value is not None for value in values):
                rows.append([Cell(name), *(Cell("" if value is None else spelling.format(value)) for value in values)])
        legend = f"Mean ± standard deviation over {first[0].seeds} seeds." if first[0].seeds > 1 else "One seed."
        if len(by_label) > 1:
            legend += (
                f" The gain is over the best of the others. * differs from {first[0].label} at p < {LEVEL} "
                "(paired t-test over users, Holm-Bonferroni within each column)."
            )
        has_cold = any(score.test == "cold" for score in scores if score.dataset == dataset)
        title = "warm items" if test == "test" and has_cold else _TITLES[test]
        tables.append(Table(f"{dataset}: {title}", ["Model", *(score.metric for score in first)], rows, legend))
    return tables


def _cell(score: Score) -> Cell:
    spread = "" if score.std is None else f" ± {score.std:.4f}"
    return Cell(f"{score.mean:.4f}{spread}", score.place, score.p_holm is not None and score.p_holm < LEVEL)


def _grid(table: Table, escape: Any, marks: Mapping[int, str], star: str) -> list[list[str]]:
    def text(cell: Cell) -> str:
        return marks.get(cell.place, "%s") % escape(" ".join(cell.text.split())) + star * cell.differs

    return [list(map(text, row)) for row in (list(map(Cell, table.header)), *table.rows)]


def for_terminal(table: Table) -> str:
    grid = _grid(table, str, {1: "%s (1)", 2: "%s (2)"}, " *")
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in grid)
    return "\n".join([table.title, *lines, f"(1) best, (2) second best. {table.legend}"])


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)

    header, *rows = _grid(table, escape, {1: "**%s**", 2: "_%s_"}, r"\*")
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    return "\n".join(
        [f"### {escape(table.title)}\n", *lines, f"\nBest in bold, second in italics. {escape(table.legend)}\n"]
    )


def as_latex(table: Table) -> str:
    def escape(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    header, *rows = (
        " & ".join(row) + r" \\" for row in _grid(table, escape, {1: r"\textbf{%s}", 2: r"\underline{%s}"}, "$^*$")
    )
    caption = escape(f"{table.title}. Best in bold, second underlined. {table.legend}")
    body = [
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
        r"\hline",
        header,
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join([r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", *body, r"\end{table}", ""])


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    table = pd.DataFrame([{sheet_cell(name): sheet_cell(value) for name, value in row.items()} for row in rows])
    write_text(path, table.to_csv(index=False, lineterminator="\n"))
