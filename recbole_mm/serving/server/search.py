"""Finds a few users or items by part of their text, without an index and without holding up other threads."""

import random
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from recbole_mm.runs import migrations
from recbole_mm.runs.arrays import unpack_bytes
from recbole_mm.serving.recommender import Recommender

_BLOCK = 1024


class Search:
    """An empty text gives a random sample. An exact id comes first."""

    def __init__(self, recommender: Recommender) -> None:
        self._users, self._items = recommender.user_ids, recommender.item_ids
        self._catalogue = migrations.read_arrays(recommender.run.snapshot.catalogue)

    def users(self, text: str, count: int) -> list[str]:
        return _first(self._users, text, count, iter(()))

    def items(self, text: str, count: int) -> list[str]:
        return _first(self._items, text, count, self._titled(text.casefold().split()))

    def _titled(self, words: list[str]) -> Iterator[str]:
        """The items whose titles hold all the words. A block of titles is ruled out in one step."""
        for start in range(0, len(self._items), _BLOCK):
            block = self._items[start : start + _BLOCK]
            if self._titles_hold(words, start + 1, len(block)):
                yield from (item for number, item in enumerate(block, start + 1) if self._titles_hold(words, number, 1))

    def _titles_hold(self, words: list[str], first: int, count: int) -> bool:
        titles = unpack_bytes(self._catalogue, "titles", first, count).decode(errors="replace").casefold()
        return all(word in titles for word in words)


def _first(ids: Sequence[str], text: str, count: int, others: Iterator[str]) -> list[str]:
    if not text:
        return random.sample(ids, min(count, len(ids)))
    folded = text.casefold()
    found = chain([text] * (text in ids), others, (name for name in ids if folded in name.casefold()))
    # An id can be found in each of the three ways.
    return list(dict.fromkeys(islice(found, 3 * count)))[:count]
