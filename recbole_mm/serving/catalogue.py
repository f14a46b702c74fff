"""The items that a `Recommender` ranks, and those of them that a request allows."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np

from dataset_converters.errors import InputError
from recbole_mm.runs.field_index import FieldArrays
from recbole_mm.serving.filters import Filters
from recbole_mm.serving.requests import Request
from recbole_mm.serving.stored_run import Card, StoredRun


class Selection(NamedTuple):
    """A request without its user, in the run's item numbers."""

    history: np.ndarray
    masked: np.ndarray  # whether each item is left out, whoever asks
    top: int
    include_seen: bool
    unknown_items: list[str]


def id_list(ids: Iterable[str]) -> list[str]:
    """One id stands for a list of it."""
    return [ids] if isinstance(ids, str) else list(map(str, ids))


class Catalogue:
    """The run's items and then the added ones. Entry n of `ids` has the number n + 1."""

    def __init__(self, run: StoredRun, unlisted: np.ndarray) -> None:
        self.run, self.unlisted, self.ids = run, unlisted, list(run.item_ids)
        self.numbers = {item: number for number, item in enumerate(self.ids, 1)}
        self._new_cards: list[Card] = []

    @cached_property
    def filters(self) -> Filters:
        return Filters(self.run.fields(), len(self.run.item_ids))

    def add(self, cards: list[Card], fields: Mapping[str, FieldArrays]) -> None:
        self.filters.add(fields, len(cards))
        self.numbers |= {card.item_id: number for number, card in enumerate(cards, len(self.ids) + 1)}
        self.ids += [card.item_id for card in cards]
        self._new_cards += cards

    def number(self, item: str) -> int:
        if item not in self.numbers:
            raise InputError(f"The run has no item {item!r}. Check the id, or add the item with --new-items.")
        return self.numbers[item]

    def known(self, items: Iterable[str], unknown: list[str]) -> np.ndarray:
        """The items' numbers, in order. The ids that have none are appended to `unknown`."""
        ids = id_list(items)
        unknown += [item for item in ids if item not in self.numbers]
        return np.array([self.numbers[item] for item in ids if item in self.numbers], np.int64)

    def card(self, item: str) -> Card:
        number, stored = self.number(item), len(self.run.item_ids)
        return self.run.card(number) if number <= stored else self._new_cards[number - stored - 1]

    def check(self, request: Request) -> None:
        if not isinstance(request.top, Integral) or request.top < 1:
            raise InputError(f"top must be a whole number of at least 1, not {request.top!r}.")
        if request.where:
            self.filters.conditions(request.where)

    def select(self, request: Request) -> Selection:
        self.check(request)
        unknown: list[str] = []
        history = self.known(request.history, unknown)
        masked = np.full(len(self.ids) + 1, request.candidates is not None)
        if request.candidates is None:
            masked[0] = masked[self.unlisted] = True  # 0 is RecBole's padding
        else:
            masked[self.known(request.candidates, unknown)] = False
        masked[self.known(request.exclude, unknown)] = True
        if request.where:
            masked[1:] |= ~self.filters.matching(request.where)
        if not request.include_seen:
            masked[history] = True
        return Selection(history, masked, request.top, request.include_seen, list(dict.fromkeys(unknown)))
