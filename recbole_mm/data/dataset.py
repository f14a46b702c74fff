"""The raw-feature adaptor: RecBole's Dataset with item content and a split that has its own seed."""

import hashlib
import logging
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from recbole.data.interaction import cat_interactions
from recbole.utils import FeatureType
from scipy import sparse

from dataset_converters.errors import InputError, nearest
from dataset_converters.tables import columns
from dataset_converters.tables.interactions import first_of_pairs, pair_numbers
from recbole_mm.blocks.histories import Histories
from recbole_mm.data import graph, masks
from recbole_mm.data.atomic import AtomicFile
from recbole_mm.data.columnar import ColumnarDataset
from recbole_mm.data.content import Content, file_digest
from recbole_mm.data.events import EXACT_TIME, Order, SplitEvents
from recbole_mm.data.fields import Field, read_fields
from recbole_mm.data.new_items import NewItems
from recbole_mm.data.sources import gather_content, unlisted_items
from recbole_mm.options import choice, refusals

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

logger = logging.getLogger(__name__)


class Digests(NamedTuple):
    """One of these changes when anything does that a model could read of a dataset."""

    data: str
    split: str
    content: str


class MultiModalDataset(ColumnarDataset):
    """Content stays out of `item_feat`, all of which RecBole copies into every batch."""

    train_pairs: sparse.csr_matrix  # of each part of the split
    history: sparse.csr_matrix  # of the validation and test parts: the pairs that are known before them
    negative_pairs: pd.DataFrame  # the interactions that `threshold` or a label of 0 rules out, in the users' own ids
    cold_pairs: pd.DataFrame  # the interactions that `cold_share` held out, in the users' own ids
    _parts: Sequence["MultiModalDataset"] = ()
    _number: int  # of a part: 0 for training, 1 for validation and 2 for the test
    _split_events: SplitEvents
    file_size_list: Any

    @cached_property
    def content(self) -> dict[str, Content]:
        """Each modality's content. Row r belongs to RecBole's item r; row 0 is padding."""
        return gather_content(self.config, self.item_ids)

    def required_content(self) -> dict[str, Content]:
        if not self.content:
            raise InputError(
                f"The dataset '{self.dataset_name}' has no item content. Set text_fields, image_dir or vector_files, "
                "or convert it with --items, --images or --feature."
            )
        return self.content

    @cached_property
    def item_fields(self) -> dict[str, Field]:
        return read_fields(self.config, "item", self.item_ids)

    @cached_property
    def user_fields(self) -> dict[str, Field]:
        return read_fields(self.config, "user", self.user_ids)

    @property
    def user_ids(self) -> list[str]:
        """The users' own ids, without padding."""
        return self.field2id_token[self.uid_field][1:].tolist()

    @property
    def item_ids(self) -> list[str]:
        return self.field2id_token[self.iid_field][1:].tolist()

    def pairs(self) -> sparse.csr_matrix:
        """The users x items matrix with a one for each distinct pair of this part."""
        matrix = self.inter_matrix("csr").astype(np.float32)
        matrix.data[:] = 1
        return matrix

    @cached_property
    def events(self) -> Histories:
        """This part's events with their repeats, by user and then by time."""
        return self._split_events.histories([self._number])

    @cached_property
    def earlier_events(self) -> Histories:
        """What a model may know when this part is ranked: the events of training and, at the test, of validation."""
        return self._split_events.histories(range(self._number))

    @cached_property
    def events_so_far(self) -> Histories:
        """The earlier events, and this part's own."""
        return self._split_events.histories(range(self._number + 1))

    @property
    def split_order(self) -> Order:
        """`time` if the held-out events follow all others, `user` if they follow their own user's, or `random`."""
        return self._split_events.order

    def hetero_data(self, features: Mapping[str, torch.Tensor] | None = None) -> "HeteroData":
        """The training graph for PyTorch Geometric. Whichever part gives it, it has no validation or test edge.

        Args:
            features: An items x width matrix for each modality, as a model's `frozen_features` gives them.

        Returns:
            `user` and `item` nodes under RecBole's numbers, so node 0 of each is padding and has no edge. The edges
            are `(user, interacts, item)` and `(item, rev_interacts, user)`. Items have `x_NAME` for each modality,
            and the graph's `user_tokens` and `item_tokens` give each node's id in the dataset.
        """
        part = self if "train_pairs" in vars(self) else self.build()[0]
        tokens = (self.field2id_token[field].tolist() for field in self._pair_fields)
        return graph.hetero_data(part.train_pairs, features or {}, *tokens)

    def fingerprint(self) -> str:
        """Changes when the ids, their order or this part's pairs do."""
        pairs = self.pairs()
        digest = hashlib.sha256("\n".join([*self.user_ids, "", *self.item_ids]).encode())
        digest.update(np.concatenate([pairs.indptr, pairs.indices]).astype("<i8").tobytes())
        return digest.hexdigest()

    def matrix_of(self, rows: pd.DataFrame) -> sparse.csr_matrix:
        """Pairs in the users' own ids, as a users x items matrix. Ids that the dataset lacks are left out."""
        users, items = (pd.Index(self.field2id_token[field]).get_indexer(rows[field]) for field in self._pair_fields)
        known = (users > 0) & (items > 0)
        entries = np.ones(known.sum(), np.float32), (users[known], items[known])
        return sparse.csr_matrix(entries, (self.user_num, self.item_num)).sign()

    def unlisted(self) -> np.ndarray:
        """The numbers of the items that have interactions, but no row in the user's own items table."""
        return np.flatnonzero(unlisted_items(self.config, self.item_ids)) + 1

    @property
    def _pair_fields(self) -> list[str]:
        return [self.uid_field, self.iid_field]

    @cached_property
    def digests(self) -> Digests:
        parts, folder = self.build(), Path(self.dataset_path)
        tables = sorted(path for path in folder.iterdir() if path.suffix in (".inter", ".item", ".user", ".parquet"))
        cold = parts[0].cold_items().content.values() if self.config["cold_share"] else []
        content = (
            modality.present.tobytes() + b"".join(map(modality.digest, np.flatnonzero(modality.present).tolist()))
            for modality in (*parts[0].content.values(), *cold)
        )
        pieces = map(file_digest, tables), (part.fingerprint().encode() for part in parts), content
        return Digests(*(hashlib.sha256(b"".join(each)).hexdigest()[:16] for each in pieces))

    def cold_items(self) -> NewItems:
        ids = sorted(set(self.cold_pairs[self.iid_field]))
        return NewItems.of(ids, gather_content(self.config, ids), read_fields(self.config, "item", ids), self.config)

    def build(self) -> list["MultiModalDataset"]:
        self._parts = self._parts or self._split()
        return list(self._parts)

    def unsplit(self) -> "MultiModalDataset":
        """The same users, items and content, with every interaction in the training part."""
        split = self.build()
        rows = cat_interactions([part.inter_feat for part in split])
        whole, *parts = (split[0].copy(own) for own in (rows, rows, rows[:0], rows[:0]))
        for part in parts:
            for name in ("events", "earlier_events", "events_so_far"):
                vars(part).pop(name, None)
        whole._parts = parts
        self._link(parts, split[0]._split_events.merged())
        return whole

    @property
    def _in_time(self) -> bool:
        return self.config["eval_args"]["order"] == "TO" and not self.benchmark_filename_list

    def _split(self) -> list["MultiModalDataset"]:
        choice(self.config, "mask_at_test", ("train_valid", "train"))
        if self._in_time and isinstance(self.inter_feat, pd.DataFrame):
            # RecBole's own sort is stable, but in single precision.
            self.inter_feat = self.inter_feat.sort_values(self.time_field, kind="stable", ignore_index=True)
        with refusals("split this dataset as eval_args asks"), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.config["split_seed"])
            parts = super().build()
        if len(parts) != 3:
            raise InputError(f"The split has {len(parts)} parts. It needs three: train, valid and test.")
        train, valid, test = parts
        if not len(train) or not len(valid) + len(test):
            raise InputError("The split leaves nothing to train or to test on. Some users need 3 or more interactions.")
        self._link(parts, SplitEvents(parts))
        return parts

    def _link(self, parts: Sequence["MultiModalDataset"], events: SplitEvents) -> None:
        """Tell each part what is known before it."""
        train, valid, test = parts
        train.train_pairs = valid.train_pairs = test.train_pairs = train.pairs()
        for number, part in enumerate(parts):
            part._number, part._split_events = number, events
        valid.history, test.history = (
            masks.history(part, train.train_pairs, valid.pairs(), self.config) for part in ("valid", "test")
        )

    def _change_feat_format(self) -> None:
        rows = self.inter_feat
        super()._change_feat_format()
        if self.time_field in rows:
            self.inter_feat[EXACT_TIME] = torch.from_numpy(rows[self.time_field].to_numpy(np.float64, copy=True))

    def _drop_rows(self, dropped: pd.Series) -> pd.DataFrame:
        """Returns their pairs."""
        pairs = self.inter_feat.loc[dropped, self._pair_fields].drop_duplicates().astype(object)
        self.inter_feat = self.inter_feat[~dropped].reset_index(drop=True)
        if self.benchmark_filename_list:
            parts = np.split(~dropped.to_numpy(), np.cumsum(self.file_size_list)[:-1])
            self.file_size_list = [int(kept.sum()) for kept in parts]
        return pairs

    def _drop_negatives(self) -> None:
        """A ranking takes every row for a positive. Only the prediction of labels needs the other rows."""
        self.negative_pairs = pd.DataFrame(columns=self._pair_fields, dtype=object)
        if "labeled" in self.config["eval_args"]["mode"].values():
            return
        labelled = {self.label_field: 1} if self.field2type.get(self.label_field) == FeatureType.FLOAT else {}
        for field, least in (self.config["threshold"] or labelled).items():
            if field not in self.inter_feat or self.field2type[field] != FeatureType.FLOAT:
                raise InputError(
                    f"threshold names '{field}', which is not a loaded numeric column of the interactions. "
                    f"Load it, as in --load_col='{{inter: [{self.uid_field}, {self.iid_field}, {field}]}}'."
                )
            if not isinstance(least, int | float):
                raise InputError(f"threshold must give a number, as in '{{rating: 4}}', not {least!r}.")
            values = self.inter_feat[field]
            low = ~(values >= least if self.config["threshold"] else values > 0)
            if low.all():
                raise InputError(f"No interaction has a {field} of {least} or more, so there are no positives.")
            if low.any():
                logger.info("%d interactions with a %s under %s are not positives.", low.sum(), field, least)
                self.negative_pairs = self._drop_rows(low)

    def _drop_leaked_pairs(self) -> None:
        """In a given split, a pair counts only in the first part that has it. It would be a free hit in a later one."""
        pairs = pair_numbers(self._as_log())
        if (np.diff(np.sort(pairs)) == 0).any():
            part = pd.Series(np.repeat(np.arange(len(self.file_size_list)), self.file_size_list))
            if (leaked := part > part.groupby(pairs, sort=False).transform("min")).any():
                logger.warning("%d held-out pairs are also in an earlier part, and count only there.", leaked.sum())
                self._drop_rows(leaked)

    def _as_log(self) -> pd.DataFrame:
        """The pairs and their times, under the names that the converters use."""
        rows = self.inter_feat
        log = {"user_id": rows[self.uid_field], "item_id": rows[self.iid_field]}
        if self.time_field in rows:
            times = rows[self.time_field]
            log["timestamp"] = times if times.dtype == float else times.rank(method="dense")
        return pd.DataFrame(log, copy=False)

    def _hold_out_cold_items(self) -> None:
        """They leave the dataset altogether, so no graph, vocabulary or negative can tell of them."""
        active = np.unique(self.inter_feat[self.iid_field].unique())
        count = round(self.config["cold_share"] * len(active))
        chosen = np.random.default_rng(self.config["split_seed"]).permutation(active)[:count]
        self.cold_pairs = self._drop_rows(self.inter_feat[self.iid_field].isin(chosen))
        if self.item_feat is not None:
            self.item_feat = self.item_feat[~self.item_feat[self.iid_field].isin(chosen)].reset_index(drop=True)

    def _check_spelling_of_items(self) -> None:
        """A program that read one file's ids as numbers has saved `7` as `7.0`."""
        if self.item_feat is None:
            return
        active, listed = (
            pd.Series(rows[self.iid_field].dropna().unique()).astype("string[pyarrow]")
            for rows in (self.inter_feat, self.item_feat)
        )
        if any(ids.str.endswith(".0").any() for ids in (active, listed)):
            unlisted = active[~active.isin(listed)]
            if len(twins := unlisted[columns.ids(unlisted).isin(columns.ids(listed))]):
                raise InputError(
                    f"The interactions have the item '{twins.iloc[0]}', which {self.dataset_name}.item spells "
                    "differently, as with 7 and 7.0. Ids are text: spell them alike in both files."
                )

    def _data_processing(self) -> None:
        self._check_spelling_of_items()
        self._drop_negatives()
        if self.benchmark_filename_list and not self.config["repeatable"]:
            self._drop_leaked_pairs()
        if self.config["cold_share"]:
            self._hold_out_cold_items()
        # The warnings are about pandas 3, which this package does not admit.
        with (
            refusals("filter and prepare this dataset"),
            warnings.catch_warnings(action="ignore", category=FutureWarning),
        ):
            super()._data_processing()

    def _download(self) -> None:
        from dataset_converters.named import NAMED

        folder = Path(self.dataset_path)
        others = [path.parent.name for path in folder.parent.glob("*/*.inter")] + ["demo", "ml-100k", *NAMED]
        mend = "Give the folder that holds it with --data_path, or make it with `recbole-mm convert`."
        raise InputError(
            f"There is no dataset '{folder.name}' in {folder.parent}. {nearest(folder.name, others, mend)}"
        )

    def _load_inter_feat(self, token: str, dataset_path: str) -> None:
        names = [f"{token}.{part}.inter" for part in self.benchmark_filename_list or []] or [f"{token}.inter"]
        for name in names:
            if not Path(dataset_path, name).is_file():
                raise InputError(
                    f"{dataset_path} has no {name}. A dataset's files carry the name of its folder: "
                    "rename them, or make the folder with `recbole-mm convert`."
                )
        super()._load_inter_feat(token, dataset_path)

    def _load_feat(self, filepath: str, source: Any) -> pd.DataFrame | None:
        with refusals("choose the columns to load"):
            wanted, unwanted = self._get_load_and_unload_col(source)
        if wanted == set():
            return None
        file = AtomicFile.read(Path(filepath), self.config)
        for field in (self.uid_field, self.iid_field) if filepath.endswith(".inter") else ():
            if field not in file.types:
                raise InputError(f"{filepath} has no field '{field}'. Set USER_ID_FIELD, ITEM_ID_FIELD and load_col.")
            file.refuse(file.cells[field] == "", field, "is empty; give the id or delete the row")
        timed = self._in_time and filepath.endswith(".inter")
        if timed and self.time_field not in file.types:
            raise InputError(
                f"eval_args orders by time, but {filepath} has no field '{self.time_field}'. "
                f"Set TIME_FIELD among: {', '.join(file.types)}; or use the order RO."
            )
        columns = {}
        for field, kind in file.types.items():
            left_out = (wanted is not None and field not in wanted) or field in (unwanted or ())
            if left_out and not (timed and field == self.time_field):
                continue
            values, length = file.values(field), 1
            if kind.endswith("_seq"):
                length = min(max(map(len, values), default=0), (self.config["seq_len"] or {}).get(field, np.inf))
                values = pd.Series([sequence[:length] for sequence in values], index=values.index, dtype=object)
            if kind.startswith("float"):
                self.field2bucketnum[field] = 2
            self.set_field_property(field, FeatureType(kind), source, length)
            columns[field] = values.array
        return pd.DataFrame(columns, copy=False) if columns else None

    def _remove_duplication(self) -> None:
        """Unless told otherwise, merge repeated pairs: a split would put one in both training and test."""
        if self.config["rm_dup_inter"] is not None or self.config["repeatable"]:
            super()._remove_duplication()
            return
        first = first_of_pairs(self._as_log())
        if not first.all():
            logger.info("%d repeated user-item pairs were merged.", (~first).sum())
            self.inter_feat = self.inter_feat[first].reset_index(drop=True)
