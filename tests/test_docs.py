"""The tutorials run as they are written, the links lead somewhere, and the API reference is current."""

import contextlib
import csv
import io
import json
import re
import shlex
import sys
import types
from pathlib import Path

import build_api
import pytest

from recbole_mm import registry
from recbole_mm.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_command(line):
    command, _, file = line.partition(" > ")
    program, *arguments = shlex.split(command)
    assert program == "recbole-mm"
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(arguments) == 0, line
    if file:
        Path(file).write_text(output.getvalue(), encoding="utf-8")
    else:
        print(output.getvalue(), end="")


def run_program(code, monkeypatch):
    """Each block is a script of its own, so that it cannot lean on an earlier one's imports."""
    script = Path("tutorial_script.py").resolve()
    script.write_text(code, encoding="utf-8")
    module = types.ModuleType(script.stem)
    module.__file__ = str(script)
    monkeypatch.setitem(sys.modules, script.stem, module)
    exec(compile(code, script, "exec"), vars(module))  # noqa: S102


def form_of(output):
    """The words of an output, without the figures and marks that depend on the processor."""
    output = re.sub(r"[-+]?\d[\d.]*(e-\d+)?|[*†]|\([12]\)", " ", output)
    return output.split()


@pytest.fixture
def follow(monkeypatch):
    """Does what a tutorial says, checks the form of the outputs that it shows, and returns the real ones by step."""
    monkeypatch.setattr(registry, "_registered", {})

    def run(name):
        page, outputs = (ROOT / "docs" / name).read_text(encoding="utf-8"), {}
        for block in BLOCK.finditer(page):
            (language, code), before = block.groups(), page[: block.start()]
            step = outputs.setdefault(int(re.findall(r"^## (\d+)\.", before, re.MULTILINE)[-1]), [])
            if language == "text":
                assert form_of(step[-1]) == form_of(code), step[-1]
            elif language == "yaml":
                Path(re.findall(r"`(\S+\.yaml)`", before)[-1]).write_text(code)
            else:
                with contextlib.redirect_stdout(io.StringIO()) as output:
                    if language == "python":
                        run_program(code, monkeypatch)
                    else:
                        run_command(code.replace("\\\n", "").strip())
                step.append(output.getvalue())
        return outputs

    return run


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def recalls_in(folder):
    rows = rows_of(Path(folder, "results.csv").read_text(encoding="utf-8"))
    return {row["label"]: row for row in rows if row["metric"] == "recall@20"}


def test_the_research_tutorial_gives_what_it_says(follow):
    outputs = follow("tutorial-research.md")
    assert outputs[1][0].startswith("200 users, 200 items")
    assert f"{json.loads(Path('runs/vbpr/result.json').read_text())['test']['recall@20']:.4f}" in outputs[2][0]

    trials = rows_of(Path("tuned/trials.csv").read_text())
    best = max(trials, key=lambda trial: float(trial["recall@20"]))
    assert len(trials) == 4
    assert f"reg_weight={best['reg_weight']} learning_rate={best['learning_rate']}" in outputs[3][0]

    table = recalls_in("table")
    assert {label: row["place"] for label, row in table.items()} == {
        "UGTPlus": "1",
        "VBPR (tuned)": "2",
        "Popular": "3",
    }
    assert float(table["Popular"]["p_holm"]) < 0.05
    assert table["VBPR (tuned)"]["seeds"] == "2"
    assert all(Path("table", name).stat().st_size for name in ("results.md", "results.tex", "report.html"))

    both, *alone = (float(row["mean"]) for row in recalls_in("ablation").values())
    assert len(alone) == 2
    assert both > max(alone)

    with_content, without = (float(line.split()[-1]) for line in outputs[6][0].splitlines())
    assert with_content > without


def test_the_shop_tutorial_gives_what_it_says(follow):
    def listed(output):
        return [row["item_id"] for row in rows_of(output)]

    def colours(output):
        return [item.partition("-")[0] for item in listed(output)]

    outputs = follow("tutorial-shop.md")
    assert re.findall(r"\d[\d,]*", outputs[2][0])[:3] == ["200", "100", "1,600"]
    assert json.loads(Path("runs/shop/result.json").read_text())["test"]["recall@20"] > 0.8

    bought = {row["product_id"] for row in rows_of(Path("orders.csv").read_text()) if row["customer_id"] == "c0"}
    assert colours(outputs[4][0]) == ["red"] * 3
    assert not bought & set(listed(outputs[4][0]))
    assert Path("c0.html").read_text(encoding="utf-8").count("<img") == len(bought) + 3
    assert len(listed(Path("lists.csv").read_text())) == 200 * 10

    assert [colours(output) for output in outputs[5]] == [["blue"] * 3, ["green"] * 3]
    assert listed(outputs[6][0]) == ["red-new", "blue-new"]
    assert outputs[6][1].split()[::2] == ["blue-new", "red-new"]
    assert outputs[7][1].split() == listed(outputs[4][0])


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The anchors that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    names = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{n}" if (n := names[:place].count(name)) else name for place, name in enumerate(names)}


def test_every_relative_link_and_anchor_resolves():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page))]
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{page.name}: {link}")
    assert links
    assert broken == []


def test_the_api_reference_is_current():
    assert build_api.PAGE.read_text(encoding="utf-8") == build_api.page(), "Run: python docs/build_api.py"


def test_every_public_function_documents_each_of_its_arguments():
    public = {name: thing for things in build_api.chapters().values() for name, thing in things.items()}
    public |= {name: method for thing in public.values() for name, method in build_api.methods(thing).items()}
    assert {"recbole_mm.train", "Recommender.recommend", "dataset_converters.table.convert_table"} <= set(public)
    faults = {}
    for name, thing in public.items():
        taken, explained = build_api.arguments(thing), build_api.documented(thing, "Args")
        if missing := taken - explained - build_api.documented(thing, "Attributes"):
            faults[name] = f"does not explain {sorted(missing)}"
        elif explained - taken:
            faults[name] = f"does not take {sorted(explained - taken)}"
        elif not thing.__doc__:
            faults[name] = "has no docstring"
    assert faults == {}


def test_the_table_of_equal_budgets_has_the_figures_of_its_csv():
    rows = rows_of((ROOT / "docs/tables/results.csv").read_text(encoding="utf-8"))
    stored = {}
    for row in (row for row in rows if row["metric"] in ("recall@20", "ndcg@20")):
        stored.setdefault(row["label"], []).append(f"{float(row['mean']):.4f}")
    section = prose_of(ROOT / "docs/results.md").partition("## Equal budgets")[2].partition("\n## ")[0]
    lines = re.findall(r"^\| (.+?) \| (.*0\.\d{4}.*)$", section, re.MULTILINE)
    assert len(stored) == 10 and {label: re.findall(r"0\.\d{4}", cells) for label, cells in lines} == stored
