"""What a comparison found."""

from dataclasses import dataclass, field
from pathlib import Path

from recbole_mm.experiments.plan import Entry, Plan
from recbole_mm.experiments.search import Search
from recbole_mm.experiments.statistics import Score
from recbole_mm.runs.folder import Result


@dataclass
class Comparison:
    folder: Path
    plan: Plan
    runs: dict[str, dict[str, list[Result]]] = field(default_factory=dict)  # by dataset, then by label
    entries: dict[str, list[Entry]] = field(default_factory=dict)  # by dataset, those that ran
    notes: dict[str, str] = field(default_factory=dict)  # by dataset, what its captions say of the runs
    searches: list[Search] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
