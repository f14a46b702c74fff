"""What is asked of a `Recommender`, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

Range: TypeAlias = Mapping[str, float]  # `min`, `max` or both, which are included
Value: TypeAlias = str | float | Range
Where: TypeAlias = Mapping[str, Value | Sequence[Value]]
Source: TypeAlias = Literal["user", "history", "popular"]


@dataclass(frozen=True)
class Request:
    """A request for one list. Without a known user and without a history, it gets the popular items.

    Attributes:
        user: The user's id.
        history: The ids of the items that the user has just had, oldest first.
        top: The most items in the list.
        exclude: The ids of items to leave out, whatever else is asked.
        candidates: The ids of the only items to rank. By default the whole catalogue is ranked.
        where: For each field to filter on, a value or a list of values, of which an item must have one. A numeric
            field also takes a range with its ends, as in `{"price": {"min": 5, "max": 20}}`.
        include_seen: Also rank the items that the user has, except those that they rated badly.
    """

    user: str | None = None
    history: Sequence[str] = ()
    top: int = 10
    exclude: Sequence[str] = ()
    candidates: Sequence[str] | None = None
    where: Where = field(default_factory=dict)
    include_seen: bool = False


class Recommendation(NamedTuple):
    """One entry of a list.

    Attributes:
        item_id: The item's id.
        score: Higher is better. Scores are comparable within one list.
    """

    item_id: str
    score: float


class Answer(NamedTuple):
    """The list for one request.

    Attributes:
        items: The items with their scores, best first.
        source: `user` for a known user, `history` for a list from the request's history alone, or else `popular`.
        unknown_items: The request's item ids that the run does not know, and that were skipped.
    """

    items: list[Recommendation]
    source: Source
    unknown_items: list[str]
