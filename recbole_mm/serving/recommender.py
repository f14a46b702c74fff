"""Lists for users, visitors and items, in the user's own ids."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from dataset_converters import media
from dataset_converters.errors import InputError
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.serving.catalogue import Catalogue, Selection, id_list
from recbole_mm.serving.lists import ListMaker
from recbole_mm.serving.requests import Answer, Recommendation, Request, Where
from recbole_mm.serving.stored_run import Card, StoredRun
from recbole_mm.serving.user_scores import VISITOR

if TYPE_CHECKING:
    from pandas import DataFrame

    from dataset_converters.downloads.web import Web

logger = logging.getLogger(__name__)
_IDS_SHOWN = 5


class Recommender:
    """A trained run, opened for making lists. It never writes to the run.

    A finished run answers with NumPy alone. torch is imported to encode new items or, with a sequence model, a new
    history, and to score an unfinished run. Several threads may ask for lists at once, but not during `add_items`.

    Args:
        run: The run folder.
        as_tested: Leave out only what the run's test hid, which gives the lists that were evaluated. Otherwise a
            list leaves out all that its user has in the dataset.
        include_unlisted: Also recommend the items that have interactions but are missing from the items table.
        data_path: The parent of the dataset's folder, if the run needs its dataset and that has moved.
        model: The run's model, as in `train`, if it is your own and is not installed. Only what imports torch needs it.

    Attributes:
        user_ids: The ids of the run's users.
        item_ids: The ids of the run's items, and then of those added with `add_items`.
        fields: The names of the item fields that `where` accepts.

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
        model: str | type | None = None,
    ) -> None:
        self.run = stored = StoredRun(run, data_path, refitted=not as_tested, model=model)
        if as_tested and stored.folder.result.exists() and stored.folder.read_result().on_all_data:
            raise InputError(f"{run} was trained on all the data, so it has no tested lists. Leave out --as-tested.")
        self.unlisted = stored.unlisted[:0] if as_tested or include_unlisted else stored.unlisted
        self._catalogue = Catalogue(stored, self.unlisted)
        self.user_ids, self.item_ids = stored.user_ids, self._catalogue.ids
        self._rows = {user: row for row, user in enumerate(self.user_ids, 1)}
        self._lists = ListMaker(stored, self.item_ids, as_tested=as_tested)

    @property
    def fields(self) -> list[str]:
        return list(self._catalogue.filters.fields)

    @property
    def scorer(self) -> Scorer:
        return self._lists.users.scorer

    @property
    def seen(self) -> sparse.csr_matrix:
        return self._lists.seen

    def prepare(self) -> None:
        """Do now what the first request of each kind would otherwise wait for, short of importing torch."""
        _ = self._catalogue.filters
        self._lists.users.prepare()
        self._lists.items.prepare()

    def check(self, request: Request) -> None:
        """Refuse a request as `answer` would, without scoring it.

        Args:
            request: The request.

        Raises:
            InputError: `where` is not valid, or `top` is below 1.
        """
        self._catalogue.check(request)

    def answer(self, requests: Sequence[Request]) -> list[Answer]:
        """The lists for many requests. They are scored together, and each gets the list that it would get alone.

        Args:
            requests: The requests. Unknown users and items are no mistake.

        Returns:
            An answer for each request, in order.

        Raises:
            InputError: `where` is not valid, or `top` is below 1.
        """
        answers, users = [], self._lists.users
        for block in self.scorer.blocks(len(requests)):
            groups = [(self._rows_of([one.user]), self._catalogue.select(one)) for one in requests[block]]
            answers += [
                Answer(items, users.source(rows[0], selection.history), selection.unknown_items)
                for items, (rows, selection) in zip(self._lists.for_users(groups), groups, strict=True)
            ]
        return answers

    def recommend(
        self,
        user: str,
        top: int = 10,
        *,
        candidates: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        where: Where | None = None,
        history: Iterable[str] = (),
        include_seen: bool = False,
    ) -> list[Recommendation]:
        """The list of one user. Unknown ids are logged: such items are skipped, and such a user counts as new.

        Args:
            user: The user's id.
            top: The most items in a list.
            candidates: The ids of the only items to rank. By default the whole catalogue is ranked.
            exclude: The ids of items to leave out.
            where: The values that the items' fields must have, as in a `Request`.
            history: The ids of the items that the user has just had, oldest first.
            include_seen: Also rank the items that the user has, except those that they rated badly.

        Returns:
            The items with their scores, best first.

        Raises:
            InputError: `where` is not valid, or `top` is below 1.
        """
        selection = self._select(top, candidates, exclude, where, history, include_seen)
        return next(self._for_users([str(user)], selection))[1]

    def recommend_many(
        self,
        users: Iterable[str] | None = None,
        top: int = 10,
        *,
        candidates: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        where: Where | None = None,
        history: Iterable[str] = (),
        include_seen: bool = False,
    ) -> Iterator[tuple[str, list[Recommendation]]]:
        """What `recommend` gives each of many users, made in blocks, which is far faster than one at a time.

        Args:
            users: The users' ids. By default, everyone.
            top: The most items in a list.
            candidates: The ids of the only items to rank. By default the whole catalogue is ranked.
            exclude: The ids of items to leave out.
            where: The values that the items' fields must have, as in a `Request`.
            history: The ids of items that each of the users has just had, oldest first.
            include_seen: Also rank the items that the user has, except those that they rated badly.

        Returns:
            An iterator over each user's id and list, in the order of `users`.

        Raises:
            InputError: `where` is not valid, or `top` is below 1.
        """
        selection = self._select(top, candidates, exclude, where, history, include_seen)
        return self._for_users(self.user_ids if users is None else id_list(users), selection)

    def for_history(
        self,
        items: Iterable[str],
        top: int = 10,
        *,
        candidates: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        where: Where | None = None,
        include_seen: bool = False,
    ) -> list[Recommendation]:
        """The list of a new user. A model that reads histories takes their items in order, and others fold them in.

        Args:
            items: The ids of the items that the user has, oldest first. Unknown ones are skipped and logged. Without
                any, the list has the popular items.
            top: The most items in a list.
            candidates: The ids of the only items to rank. By default the whole catalogue is ranked.
            exclude: The ids of items to leave out.
            where: The values that the items' fields must have, as in a `Request`.
            include_seen: Also rank the user's own items.

        Returns:
            The items with their scores, best first.

        Raises:
            InputError: `where` is not valid, or `top` is below 1.
        """
        selection = self._select(top, candidates, exclude, where, items, include_seen)
        return self._lists.for_users([(self._rows_of([None]), selection)])[0]

    def similar(
        self,
        item: str,
        top: int = 10,
        *,
        candidates: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        where: Where | None = None,
    ) -> list[Recommendation]:
        """The items most like one item.

        They are ranked by the correlation of the two items' scores across users. A model without vectors, such as
        EASE, uses its own similarities.

        Args:
            item: The item's id. It is left out of the list.
            top: The most items in a list.
            candidates: The ids of the only items to rank. By default the whole catalogue is ranked.
            exclude: The ids of items to leave out.
            where: The values that the items' fields must have, as in a `Request`.

        Returns:
            The items with their scores, best first.

        Raises:
            InputError: The item is unknown, the model knows nothing of it, `where` is not valid, or `top` is below 1.
        """
        number = self._catalogue.number(str(item))
        if not self._lists.users.fold_in.informative[number]:
            raise InputError(
                f"The item {item!r} has no training interaction, so {self.run.settings['model']} knows nothing of it. "
                "A model of `recbole-mm models` would know its content."
            )
        return self._lists.for_items(np.array([number]), self._select(top, candidates, exclude, where))[0]

    def similar_many(
        self,
        items: Iterable[str] | None = None,
        top: int = 10,
        *,
        candidates: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        where: Where | None = None,
    ) -> Iterator[tuple[str, list[Recommendation]]]:
        """What `similar` gives each of many items, made in blocks.

        Args:
            items: The items' ids. By default, all. Those that `similar` would refuse are skipped and logged.
            top: The most items in a list.
            candidates: The ids of the only items to rank. By default the whole catalogue is ranked.
            exclude: The ids of items to leave out.
            where: The values that the items' fields must have, as in a `Request`.

        Returns:
            An iterator over each item's id and list, in the order of `items`.

        Raises:
            InputError: `where` is not valid, or `top` is below 1.
        """
        selection, unknown = self._select(top, candidates, exclude, where), list[str]()
        numbers = self._catalogue.known(self.item_ids if items is None else items, unknown)
        informative = self._lists.users.fold_in.informative[numbers]
        _report("Skipped unknown items", unknown)
        _report("Skipped items without training interactions", self._ids_of(numbers[~informative]))
        numbers = numbers[informative]
        lists = (self._lists.for_items(numbers[block], selection) for block in self.scorer.blocks(len(numbers)))
        return zip(self._ids_of(numbers), chain.from_iterable(lists), strict=True)

    def add_items(
        self,
        table: "Path | str | DataFrame",
        *,
        id_column: str | None = None,
        image_dir: Path | str | None = None,
        video_dir: Path | str | None = None,
        audio_dir: Path | str | None = None,
        features: Mapping[str, Path | str] | None = None,
        web: "Web | None" = None,
    ) -> list[str]:
        """Rank new items with the catalogue from now on. Nothing is trained, and the run is not changed.

        Args:
            table: A file or a DataFrame like the items table, with a row for each new item. The paths in a DataFrame
                start at the working folder.
            id_column: The table's column of ids, if its name is unusual or several columns could be meant.
            image_dir: A folder of the items' photos, as in `convert table`.
            video_dir: A folder of the items' videos.
            audio_dir: A folder of the items' sound files.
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

        folders = media.folders(image_dir, video_dir, audio_dir)
        new, fields = read_new_items(self._catalogue, table, folders, features or {}, web or Web(), id_column)
        trained, first = self.run.trained, len(self.run.item_ids) + 1
        extended = with_new_items(self.run.config.model_class, trained, new)
        titles, photos = previews.of(new.content, len(new.ids), trained.config)
        self._lists.use(self._lists.users.fold_in.scorer.with_items_of(extended, first))
        self._catalogue.add(list(map(Card, new.ids, titles[1:], photos[1:])), fields)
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
        if str(user) not in self._rows:
            raise InputError(f"The run has no user {user!r}. Check the id.")
        return self._ids_of(self.seen[self._rows[str(user)]].indices)

    def card(self, item: str) -> Card:
        """What to show of an item. Only this item's part of the run is read.

        Args:
            item: The item's id.

        Returns:
            Its id, title and photo.

        Raises:
            InputError: The item is unknown.
        """
        return self._catalogue.card(str(item))

    def _select(
        self,
        top: int,
        candidates: Iterable[str] | None,
        exclude: Iterable[str],
        where: Where | None,
        history: Iterable[str] = (),
        include_seen: bool = False,
    ) -> Selection:
        candidates = None if candidates is None else id_list(candidates)
        request = Request(None, id_list(history), top, id_list(exclude), candidates, where or {}, include_seen)
        selection = self._catalogue.select(request)
        _report("Skipped unknown items", selection.unknown_items)
        return selection

    def _for_users(self, users: list[str], selection: Selection) -> Iterator[tuple[str, list[Recommendation]]]:
        rows = self._rows_of(users)
        from_history = self._lists.users.source(VISITOR, selection.history) == "history"
        given = "a list from the history alone" if from_history else "popular items"
        _report(f"Unknown users get {given}", [users[place] for place in np.flatnonzero(rows == VISITOR)])
        lists = (self._lists.for_users([(rows[block], selection)]) for block in self.scorer.blocks(len(rows)))
        return zip(users, chain.from_iterable(lists), strict=True)

    def _rows_of(self, users: Iterable[str | None]) -> np.ndarray:
        return np.array([VISITOR if user is None else self._rows.get(str(user), VISITOR) for user in users], np.int64)

    def _ids_of(self, numbers: np.ndarray) -> list[str]:
        return [self.item_ids[number - 1] for number in numbers.tolist()]


def _report(what: str, ids: list[str]) -> None:
    if ids:
        more = f" and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else ""
        logger.warning(f"{what}: {', '.join(map(repr, ids[:_IDS_SHOWN]))}{more}.")
