"""What a conversion took from its tables and what it left out, so that the user can check it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

UNUSED = "left out"


@dataclass
class Account:
    columns: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # by table, then by what they were taken for
    dropped: Counter[str] = field(default_factory=Counter)  # rows, by the reason
    split: str = ""  # in words
    holdout: str = ""  # the span of the test, and of validation, if the split was made by one

    def took(self, table: Path | str, role: str, columns: Iterable[str]) -> None:
        if names := list(columns):
            self.columns.setdefault(Path(table).name, {})[role] = names

    def left_out(self, table: Path | str, columns: Iterable[str]) -> None:
        """Of `columns`, those that were not taken. A later `took` takes a column off this list."""
        self.took(table, UNUSED, columns)

    def drop(self, reason: str, count: int) -> None:
        """`reason` follows the count, as in `rows without a user`."""
        if count:
            self.dropped[reason] += int(count)

    def by_table(self) -> dict[str, dict[str, list[str]]]:
        tables = {}
        for table, roles in self.columns.items():
            taken = {role: names for role, names in roles.items() if role != UNUSED}
            unused = [name for name in roles.get(UNUSED, ()) if not any(name in names for names in taken.values())]
            tables[table] = taken | ({UNUSED: unused} if unused else {})
        return tables
