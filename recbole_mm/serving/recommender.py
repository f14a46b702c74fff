"""Lists for users, visitors and items, in the user's own ids."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from dataset_converters import media
from dataset_converters.errors import InputError
from recbole_mm.allocator import keep_freed_memory
from recbole_mm.blocks.fold_in import FoldIn
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data import masks
from recbole_mm.serving.stored_run import Card, StoredRun

if TYPE_CHECKING:
    from dataset_converters.downloads.web import Web


class Recommendation(NamedTuple):
    item_id: str
    score: float


class Recommender:
    """A trained run, loaded for use.

    Lists leave out all that a user has in the dataset, and the items that its items table lacked, unless
    `include_unlisted`. With `as_tested` they leave out only what the run's test did.
    """

    def __init__(
        self,
        run: Path | str,
        *,
        as_tested: bool = False,
        include_unlisted: bool = False,
        data_path: Path | str | None = None,
    ) -> None:
        keep_freed_memory()
        self.run = stored = StoredRun(run, data_path)
        self.user_ids, self.item_ids = stored.user_ids, list(stored.item_ids)
        self._rows = {user: row for row, user in enumerate(self.user_ids, 1)}
        self._columns = {item: column for column, item in enumerate(self.item_ids, 1)}
        self._new_cards: list[Card] = []
        self.unlisted = stored.unlisted[:0] if as_tested or include_unlisted else stored.unlisted
        if as_tested:
            self._histories = masks.history("test", stored.train, stored.valid, stored.settings)
            self.seen = masks.mask(self._histories, stored.test, stored.settings)
        else:
            self._histories = (stored.train + stored.valid + stored.test).sign()
            self.seen = self._histories + stored.negative
        self._use(stored.scorer)

    def _use(self, scorer: Scorer) -> None:
        self._fold_in = FoldIn(scorer, self.run.train)
        self.scorer = self._fold_in.cold_users(self._histories)

    def recommend(self, user: str, top: int = 10, *, candidates: Iterable[str] | None = None) -> list[Recommendation]:
        return next(self.recommend_many([user], top, candidates=candidates))[1]

    def recommend_many(
        self, users: Iterable[str] | None = None, top: int = 10, *, candidates: Iterable[str] | None = None
    ) -> Iterator[tuple[str, list[Recommendation]]]:
        """Each of `users`, or everyone, with their list."""
        ids = self.user_ids if users is None else list(map(str, users))
        rows, masked = np.array([self._row(user) for user in ids], np.int64), self._barred(candidates, top)
        blocks = (rows[block] for block in self.scorer.blocks(len(rows)))
        lists = (self._lists(self.scorer, block, self.seen[block], top, masked) for block in blocks)
        return zip(ids, (one for block in lists for one in block), strict=True)

    def for_history(
        self, items: Iterable[str], top: int = 10, *, candidates: Iterable[str] | None = None
    ) -> list[Recommendation]:
        """The list of a visitor who has these items."""
        history = self._row_of_items(items)
        visitor = self._fold_in.visitors(history)
        return self._lists(visitor, np.zeros(1, np.int64), history, top, self._barred(candidates, top))[0]

    def similar(self, item: str, top: int = 10, *, candidates: Iterable[str] | None = None) -> list[Recommendation]:
        """By the correlation of the items' scores across users; without vectors, by the model's own similarities."""
        if not self._fold_in.informative[self._column(str(item))]:
            raise InputError(
                f"The item {item!r} has no training interaction, so {self.run.settings['model']} knows nothing of it. "
                "A model of `recbole-mm models` would know its content."
            )
        if not self.scorer.items.shape[1]:
            return self.for_history([item], top, candidates=candidates)
        unit, itself = functional.normalize(self.scorer.items @ self._user_spread), self._row_of_items([item])
        row = itself.indices.astype(np.int64)
        return self._lists(Scorer(unit, unit), row, itself, top, self._barred(candidates, top))[0]

    def add_items(
        self,
        table: Path | str,
        *,
        image_dir: Path | str | None = None,
        video_dir: Path | str | None = None,
        features: Mapping[str, Path | str] | None = None,
        web: "Web | None" = None,
    ) -> list[str]:
        """Rank the items of `table` with the catalogue from now on, and return their ids. The run is not changed."""
        from dataset_converters.downloads.web import Web
        from recbole_mm.features import previews
        from recbole_mm.models.trained import with_new_items
        from recbole_mm.serving.new_items import read_new_items

        folders = media.folders(image_dir, video_dir)
        new = read_new_items(self.run, Path(table), folders, features or {}, web or Web(), self.item_ids)
        trained, first = self.run.trained, len(self.run.item_ids) + 1
        extended = with_new_items(self.run.config.model_class, trained, new)
        similarities = None if extended.similarities is None else extended.similarities[:, first:]
        self._use(self._fold_in.scorer.with_items(extended.items[first:], similarities))
        self._columns |= {item: column for column, item in enumerate(new.ids, len(self.item_ids) + 1)}
        self.item_ids += new.ids
        titles, photos = previews.of(new.content, len(new.ids), trained.config)
        self._new_cards += map(Card, new.ids, titles[1:], photos[1:])
        return new.ids

    def history(self, user: str) -> list[str]:
        """The items that are left out of this user's lists."""
        return [self.item_ids[column - 1] for column in self.seen[self._row(str(user))].indices]

    def card(self, item: str) -> Card:
        place, known = self._column(item) - 1, self.run.cards
        return known[place] if place < len(known) else self._new_cards[place - len(known)]

    def _lists(
        self, scorer: Scorer, rows: np.ndarray, hidden: sparse.csr_matrix, top: int, masked: Tensor
    ) -> list[list[Recommendation]]:
        columns, scores = scorer.best(rows, hidden, top, masked)
        ids, lengths = self.item_ids, (scores > -torch.inf).sum(1).tolist()
        return [
            [Recommendation(ids[column - 1], score) for column, score in zip(row[:length], values, strict=False)]
            for row, values, length in zip(columns.tolist(), scores.tolist(), lengths, strict=True)
        ]

    @cached_property
    def _user_spread(self) -> Tensor:
        """A root of the users' covariance. What all users share, such as a weight on popularity, drops out."""
        trained = self.scorer.users[self.run.train.getnnz(axis=1) > 0]
        variances, axes = torch.linalg.eigh(torch.atleast_2d(trained.double().T.cov(correction=0)))
        return (axes * variances.clamp(min=0).sqrt()).float()

    def _row(self, user: str) -> int:
        if user not in self._rows:
            raise InputError(
                f"The run has no user {user!r}. For a new user, give some of their items with --history "
                "(in Python, for_history)."
            )
        return self._rows[user]

    def _column(self, item: str) -> int:
        if item not in self._columns:
            raise InputError(f"The run has no item {item!r}. Check the id, or add the item with --new-items.")
        return self._columns[item]

    def _columns_of(self, items: Iterable[str]) -> Sequence[int]:
        columns = sorted({self._column(str(item)) for item in ([items] if isinstance(items, str) else items)})
        if not columns:
            raise InputError("The list of items is empty. Give at least one.")
        return columns

    def _row_of_items(self, items: Iterable[str]) -> sparse.csr_matrix:
        columns = self._columns_of(items)
        return sparse.csr_matrix(
            (np.ones(len(columns), np.float32), columns, [0, len(columns)]), (1, len(self.scorer.items))
        )

    def _barred(self, candidates: Iterable[str] | None, top: int) -> Tensor:
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}.")
        if candidates is None:
            return torch.from_numpy(np.append(0, self.unlisted))  # 0 is RecBole's padding
        return torch.from_numpy(np.delete(np.arange(len(self.scorer.items)), self._columns_of(candidates)))
