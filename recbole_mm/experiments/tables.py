"""Scores as tables: for the terminal, Markdown, LaTeX and spreadsheets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd

from recbole_mm.experiments.statistics import LEVEL, Score
from recbole_mm.pages import sheet_cell
from recbole_mm.runs.folder import TESTS

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {"†": r"$^\dagger$", "‡": r"$^\ddagger$"}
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
    groups: Sequence[tuple[str, int]] = ()  # for LaTeX, titles above the header, each with its number of columns

    def caption(self, marks: str) -> str:
        """`marks` says how the best cells look. A table of costs has none."""
        return f"{marks} {self.legend}" if any(cell.place for row in self.rows for cell in row) else self.legend


def tables_of(scores: Sequence[Score], notes: Mapping[str, str]) -> list[Table]:
    """`notes` end the captions of each dataset."""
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
        legend = " ".join([*_legend(list(by_label.values())), notes.get(dataset, "")]).strip()
        has_cold = any(score.test == "cold" for score in scores if score.dataset == dataset)
        title = "warm items" if test == "test" and has_cold else TESTS[test]
        tables.append(Table(f"{dataset}: {title}", ["Model", *(score.metric for score in first)], rows, legend))
    return tables


def across_datasets(scores: Sequence[Score], notes: Mapping[str, str]) -> Table:
    """The tests of all datasets side by side, as papers print them. To fit a page, it keeps to Recall and NDCG."""
    tested = [score for score in scores if score.test == "test"]
    shown = [score for score in tested if score.metric.startswith(("recall", "ndcg"))] or tested
    datasets, parts = dict.fromkeys(score.dataset for score in shown), tables_of(shown, {})
    labels = dict.fromkeys([score.label for score in shown] + [row[0].text for part in parts for row in part.rows])
    rows = {label: [Cell(label)] for label in labels}
    for part in parts:
        cells = {row[0].text: row[1:] for row in part.rows}
        for label, row in rows.items():
            row += cells.get(label, [Cell("")] * (len(part.header) - 1))
    by_note: dict[str, list[str]] = {}
    for dataset in datasets:
        by_note.setdefault(notes[dataset], []).append(dataset)
    sentences = dict.fromkeys(sentence for part in parts for sentence in re.split(r"(?<=\.) ", part.legend))
    legend = " ".join([*sentences, *(f"On {' and '.join(names)}: {note}" for note, names in by_note.items() if note)])
    header = ["Model", *(metric for part in parts for metric in part.header[1:])]
    groups = [(dataset, len(part.header) - 1) for dataset, part in zip(datasets, parts, strict=True)]
    return Table("Test results", header, list(rows.values()), legend, groups)


def _legend(rows: Sequence[Sequence[Score]]) -> Iterator[str]:
    first, *others = rows
    yield f"Mean ± standard deviation over {first[0].seeds} seeds." if first[0].seeds > 1 else "One seed."
    if others:
        yield "The gain is over the best of the others."
        untested = [score.metric for score in others[0] if score.p_holm is None]
        if len(untested) < len(first):
            yield (
                f"* differs from {first[0].label} at p < {LEVEL} "
                "(paired t-test over users, Holm-Bonferroni within each column)."
            )
        if first[0].windows > 1:
            yield "Significance is tested in each window's own table."
        elif untested:
            columns = "" if len(untested) == len(first) else f" for {', '.join(untested)}"
            yield f"No significance test was run{columns}: it needs each user's figure from a full ranking."
    if any(row[0].cut_off for row in rows):
        yield "† The cap on epochs ended the training before validation did, so more epochs may do better."
    if any(row[0].by_neighbours for row in rows):
        yield "‡ From a fallback: the model cannot encode a new item, which took its content neighbours' scores."


def _cell(score: Score) -> Cell:
    spread = "" if score.std is None else f" ± {score.std:.4f}"
    marks = "†" * score.cut_off + "‡" * score.by_neighbours
    return Cell(f"{score.mean:.4f}{spread}{marks}", score.place, score.p_holm is not None and score.p_holm < LEVEL)


def _grid(table: Table, escape: Any, marks: Mapping[int, str], star: str) -> list[list[str]]:
    def text(cell: Cell) -> str:
        return marks.get(cell.place, "%s") % escape(" ".join(cell.text.split())) + star * cell.differs

    return [list(map(text, row)) for row in (list(map(Cell, table.header)), *table.rows)]


def for_terminal(table: Table) -> str:
    grid = _grid(table, str, {1: "%s (1)", 2: "%s (2)"}, " *")
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in grid)
    return "\n".join([table.title, *lines, table.caption("(1) best, (2) second best.")])


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)

    header, *rows = _grid(table, escape, {1: "**%s**", 2: "_%s_"}, r"\*")
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    return "\n".join(
        [f"### {escape(table.title)}\n", *lines, f"\n{escape(table.caption('Best in bold, second in italics.'))}\n"]
    )


def as_latex(table: Table) -> str:
    def escape(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    header, *rows = (
        " & ".join(row) + r" \\" for row in _grid(table, escape, {1: r"\textbf{%s}", 2: r"\underline{%s}"}, "$^*$")
    )
    caption = escape(f"{table.title}. {table.caption('Best in bold, second underlined.')}")
    groups = [rf"\multicolumn{{{width}}}{{c}}{{{escape(title)}}}" for title, width in table.groups]
    kind = "table*" if groups else "table"  # over both columns of a page
    body = [
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
        r"\hline",
        *([" & ".join(["", *groups]) + r" \\"] if groups else []),
        header,
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join([rf"\begin{{{kind}}}", r"\centering", rf"\caption{{{caption}}}", *body, rf"\end{{{kind}}}", ""])


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    table = pd.DataFrame([{sheet_cell(name): sheet_cell(value) for name, value in row.items()} for row in rows])
    return table.to_csv(index=False, lineterminator="\n")
