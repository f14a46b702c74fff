"""Lists for users, visitors and items, in the user's own ids."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from dataset_converters import media
from dataset_converters.errors import InputError
from recbole_mm.blocks import backend
from recbole_mm.blocks.fold_in import FoldIn
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.blocks.top_k import top_k
from recbole_mm.data import masks
from recbole_mm.serving.stored_run import Card, StoredRun
from recbole_mm.serving.tested_lists import TestedLists

if TYPE_CHECKING:
    from dataset_converters.downloads.web import Web


class Recommendation(NamedTuple):
    """One entry of a list.

    Attributes:
        item_id: The item's id.
        score: Higher is better. Scores are comparable within one list.
    """

    item_id: str
    score: float


class Recommender:
    """A trained run, opened for making lists. It never writes to the run.

    A finished run answers with NumPy alone. torch is imported to encode new items or, with a sequence model, a new
    history, and to score an unfinished run.

    Args:
        run: The run folder.
        as_tested: Leave out only what the run's test hid, which gives the lists that were evaluated. Otherwise a
            list leaves out all that its user has in the dataset.
        include_unlisted: Also recommend the items that have interactions but are missing from the items table.
        data_path: The parent of the dataset's folder, if the run needs its dataset and that has moved.

    Attributes:
        user_ids: The ids of the run's users.
        item_ids: The ids of the run's items, and then of those added with `add_items`.

    Raises:
        InputError: The folder is no run, is damaged or is of a later format, or its model cannot make lists.
    """

    def __init__(
        self,
        run: Path | str,
        *,
        as_tested: bool = False,
        include_unlisted: bool = False,
        data_path: Path | str | None = None,
    ) -> None:
        self.run = stored = StoredRun(run, data_path, refitted=not as_tested)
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
        self._tested = TestedLists(stored) if as_tested and stored.folder.per_user.exists() else None
        self._use(stored.scorer if as_tested else stored.latest_scorer)

    def _use(self, scorer: Scorer) -> None:
        self._fold_in = FoldIn(scorer, self.run.train)
        self.scorer = self._fold_in.cold_users(self._histories)

    def recommend(self, user: str, top: int = 10, *, candidates: Iterable[str] | None = None) -> list[Recommendation]:
        """The list of one of the run's users.

        Args:
            user: The user's id.
            top: The most items in a list.
            candidates: The ids of the only items to rank. By default the whole catalogue is ranked.

        Returns:
            The items with their scores, best first.

        Raises:
            InputError: An id is unknown, `candidates` is empty, or `top` is below 1.
        """
        return next(self.recommend_many([user], top, candidates=candidates))[1]

    def recommend_many(
        self, users: Iterable[str] | None = None, top: int = 10, *, candidates: Iterable[str] | None = None
    ) -> Iterator[tuple[str, list[Recommendation]]]:
        """The lists of many users, made in blocks, which is far faster than one at a time.

        Args:
            users: The users' ids. By default, everyone.
            top: The most items in a list.
            candidates: The ids of the only items to rank. By default the whole catalogue is ranked.

        Returns:
            An iterator over each user's id and list, in the order of `users`.

        Raises:
            InputError: An id is unknown, `candidates` is empty, or `top` is below 1.
        """
        ids = self.user_ids if users is None else list(map(str, users))
        rows, masked = np.array([self._row(user) for user in ids], np.int64), self._masked_items(candidates, top)
        blocks = (rows[block] for block in self.scorer.blocks(len(rows)))
        lists = (self._lists(self.scorer, block, self.seen[block], top, masked, self._tested) for block in blocks)
        return zip(ids, (one for block in lists for one in block), strict=True)

    def for_history(
        self, items: Iterable[str], top: int = 10, *, candidates: Iterable[str] | None = None
    ) -> list[Recommendation]:
        """The list of a new user. A model that reads histories takes their items in order, and others fold them in.

        Args:
            items: The ids of the items that the user has, oldest first. They are left out of the list.
            top: The most items in a list.
            candidates: The ids of the only items to rank. By default the whole catalogue is ranked.

        Returns:
            The items with their scores, best first.

        Raises:
            InputError: An id is unknown, `items` or `candidates` is empty, or `top` is below 1.
        """
        items = [items] if isinstance(items, str) else list(items)
        history, events = self._row_of_items(items), np.array([self._column(str(item)) for item in items])
        vector = self.run.history_vector(events, self.scorer.items)
        visitor = self._fold_in.visitors(history) if vector is None else self.scorer.for_visitor(vector, events)
        return self._lists(visitor, np.zeros(1, np.int64), history, top, self._masked_items(candidates, top))[0]

    def similar(self, item: str, top: int = 10, *, candidates: Iterable[str] | None = None) -> list[Recommendation]:
        """The items most like one item.

        They are ranked by the correlation of the two items' scores across users. A model without vectors, such as
        EASE, uses its own similarities.

        Args:
            item: The item's id. It is left out of the list.
            top: The most items in a list.
            candidates: The ids of the only items to rank. By default the whole catalogue is ranked.

        Returns:
            The items with their scores, best first.

        Raises:
            InputError: An id is unknown, the model knows nothing of the item, `candidates` is empty, or `top` is
                below 1.
        """
        if not self._fold_in.informative[self._column(str(item))]:
            raise InputError(
                f"The item {item!r} has no training interaction, so {self.run.settings['model']} knows nothing of it. "
                "A model of `recbole-mm models` would know its content."
            )
        if not self.scorer.items.shape[1]:
            return self.for_history([item], top, candidates=candidates)
        unit, itself = self.scorer.items @ self._user_spread, self._row_of_items([item])
        unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-12)
        row = itself.indices.astype(np.int64)
        return self._lists(Scorer(unit, unit), row, itself, top, self._masked_items(candidates, top))[0]

    def add_items(
        self,
        table: Path | str,
        *,
        id_column: str | None = None,
        image_dir: Path | str | None = None,
        video_dir: Path | str | None = None,
        features: Mapping[str, Path | str] | None = None,
        web: "Web | None" = None,
    ) -> list[str]:
        """Rank new items with the catalogue from now on. Nothing is trained, and the run is not changed.

        Args:
            table: A file like the items table, with a row for each new item.
            id_column: The table's column of ids, if its name is unusual or several columns could be meant.
            image_dir: A folder of the items' photos, as in `convert table`.
            video_dir: A folder of the items' videos.
            features: By modality, a .npy file of ready-made vectors, if the run was trained on such.
            web: How to download the photos that the table gives by address.

        Returns:
            The new items' ids.

        Raises:
            InputError: The table cannot be read, an item is known already or has no content, or the encoders or the
                model's code have changed since training.
        """
        from dataset_converters.downloads.web import Web
        from recbole_mm.features import previews
        from recbole_mm.models.trained import with_new_items
        from recbole_mm.serving.new_items import read_new_items

        folders = media.folders(image_dir, video_dir)
        new = read_new_items(self.run, Path(table), folders, features or {}, web or Web(), self.item_ids, id_column)
        trained, first = self.run.trained, len(self.run.item_ids) + 1
        extended = with_new_items(self.run.config.model_class, trained, new)
        self._use(self._fold_in.scorer.with_items_of(extended, first))
        self._columns |= {item: column for column, item in enumerate(new.ids, len(self.item_ids) + 1)}
        self.item_ids += new.ids
        titles, photos = previews.of(new.content, len(new.ids), trained.config)
        self._new_cards += map(Card, new.ids, titles[1:], photos[1:])
        return new.ids

    def history(self, user: str) -> list[str]:
        """The items that are left out of a user's lists.

        Args:
            user: The user's id.

        Returns:
            The items' ids, in the order of the catalogue.

        Raises:
            InputError: The user is unknown.
        """
        return [self.item_ids[column - 1] for column in self.seen[self._row(str(user))].indices]

    def card(self, item: str) -> Card:
        """What to show of an item. Only this item's part of the run is read.

        Args:
            item: The item's id.

        Returns:
            Its id, title and photo.

        Raises:
            InputError: The item is unknown.
        """
        column, stored = self._column(str(item)), len(self.run.item_ids)
        return self.run.card(column) if column <= stored else self._new_cards[column - stored - 1]

    def _lists(
        self,
        scorer: Scorer,
        rows: np.ndarray,
        hidden: sparse.csr_matrix,
        top: int,
        masked: np.ndarray,
        tested: TestedLists | None = None,
    ) -> list[list[Recommendation]]:
        all_scores = scorer.masked_scores(rows, hidden, masked)
        columns = top_k(all_scores, min(top, len(scorer.items)))
        if tested:
            tested.break_ties(rows, all_scores, columns)
        scores = backend.gather(all_scores, columns)
        ids, lengths = self.item_ids, (scores > -np.inf).sum(1).tolist()
        return [
            [Recommendation(ids[column - 1], score) for column, score in zip(row[:length], values, strict=False)]
            for row, values, length in zip(columns.tolist(), scores.tolist(), lengths, strict=True)
        ]

    @cached_property
    def _user_spread(self) -> np.ndarray:
        """A root of the users' covariance. What all users share, such as a weight on popularity, drops out."""
        trained = self.scorer.users[self.run.train.getnnz(axis=1) > 0]
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(trained.T, ddof=0)))
        return (axes * np.sqrt(variances.clip(min=0))).astype(np.float32)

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

    def _masked_items(self, candidates: Iterable[str] | None, top: int) -> np.ndarray:
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}.")
        if candidates is None:
            return np.append(0, self.unlisted)  # 0 is RecBole's padding
        return np.delete(np.arange(len(self.scorer.items)), self._columns_of(candidates))
