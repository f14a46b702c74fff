"""What a comparison found."""

from dataclasses import dataclass, field
from pathlib import Path

from recbole_mm.experiments.plan import Entry, Plan
from recbole_mm.experiments.search import Search
from recbole_mm.experiments.statistics import Score
from recbole_mm.runs.folder import Result


@dataclass
class Comparison:
    """What `compare` returns.

    Attributes:
        folder: The output folder.
        plan: The entries and shared settings that were asked for.
        runs: Each seed's `Result`, by dataset and then by the entry's label. An earlier window counts as a dataset,
            such as `"shop, window 1"`.
        entries: The entries that finished, by dataset.
        notes: What the captions say about encoders and tuning, by dataset.
        tunings: With `trials`, each entry's `Search`, by dataset and then by the entry's label.
        searches: The searches that the report plots.
        failures: One line for each entry that failed.
        scores: A `Score` for each cell of the tables.
    """

    folder: Path
    plan: Plan
    runs: dict[str, dict[str, list[Result]]] = field(default_factory=dict)
    entries: dict[str, list[Entry]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    tunings: dict[str, dict[str, Search]] = field(default_factory=dict)
    searches: list[Search] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
