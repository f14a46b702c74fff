"""The raw-feature adaptor: RecBole's Dataset with item content and a split that has its own seed."""

import hashlib
import logging
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.dataset import Dataset
from recbole.utils import FeatureType
from scipy import sparse

from dataset_converters.errors import InputError, nearest
from recbole_mm.data.atomic import AtomicFile
from recbole_mm.data.content import Content, file_digest
from recbole_mm.data.fields import Field, read_fields
from recbole_mm.data.new_items import NewItems
from recbole_mm.data.sources import gather_content
from recbole_mm.options import choice, refusals

logger = logging.getLogger(__name__)


class MultiModalDataset(Dataset):
    """Content stays out of `item_feat`, all of which RecBole copies into every batch."""

    inter_feat: Any
    hidden_parts: Sequence["MultiModalDataset"] = ()  # whose items are not ranked when this part is evaluated
    cold_pairs: pd.DataFrame  # the interactions that `cold_share` held out, in the users' own ids
    _parts: Sequence["MultiModalDataset"] = ()
    item_feat: Any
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

    def in_time_order(self) -> tuple[np.ndarray, np.ndarray]:
        """This part's users and items, sorted by user and then, if there are times, by time."""
        users, items = (self.inter_feat[field].numpy() for field in (self.uid_field, self.iid_field))
        times = [self.inter_feat[self.time_field].numpy()] if self.time_field in self.inter_feat else []
        order = np.lexsort([*times, users])
        return users[order], items[order]

    def fingerprint(self) -> str:
        """Changes when the ids, their order or this part's pairs do."""
        pairs = self.pairs()
        digest = hashlib.sha256("\n".join([*self.user_ids, "", *self.item_ids]).encode())
        digest.update(np.concatenate([pairs.indptr, pairs.indices]).astype("<i8").tobytes())
        return digest.hexdigest()

    @cached_property
    def digest(self) -> str:
        """Changes when anything does that a model could read of this dataset."""
        train, valid, test = self.build()
        digest = hashlib.sha256("".join(part.fingerprint() for part in (train, valid, test)).encode())
        folder = Path(self.dataset_path)
        for path in sorted(path for path in folder.iterdir() if path.suffix in (".inter", ".item", ".user")):
            digest.update(file_digest(path))
        cold = train.cold_items().content.values() if self.config["cold_share"] else []
        for content in (*train.content.values(), *cold):
            digest.update(
                content.present.tobytes() + b"".join(map(content.digest, np.flatnonzero(content.present).tolist()))
            )
        return digest.hexdigest()

    def cold_items(self) -> NewItems:
        ids = sorted(set(self.cold_pairs[self.iid_field]))
        return NewItems.of(ids, gather_content(self.config, ids), read_fields(self.config, "item", ids), self.config)

    def build(self) -> list["MultiModalDataset"]:
        self._parts = self._parts or self._split()
        return list(self._parts)

    def _split(self) -> list["MultiModalDataset"]:
        hides_valid = choice(self.config, "mask_at_test", ("train_valid", "train")) == "train_valid"
        in_time = self.config["eval_args"]["order"] == "TO" and not self.benchmark_filename_list
        if in_time and isinstance(self.inter_feat, pd.DataFrame) and self.time_field in self.inter_feat:
            # RecBole sorts in single precision, to which today's times two minutes apart are equal.
            self.inter_feat = self.inter_feat.sort_values(self.time_field, kind="stable", ignore_index=True)
        with refusals("split this dataset as eval_args asks"), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.config["split_seed"])
            parts = super().build()
        if len(parts) != 3:
            raise InputError(f"The split has {len(parts)} parts. It needs three: train, valid and test.")
        train, valid, test = parts
        if not len(train) or not len(valid) + len(test):
            raise InputError("The split leaves nothing to train or to test on. Some users need 3 or more interactions.")
        if not self.config["repeatable"]:
            valid.hidden_parts = [train]
            test.hidden_parts = [train, valid] if hides_valid else [train]
        return parts

    def _hold_out_cold_items(self) -> None:
        """They leave the dataset altogether, so no graph, vocabulary or negative can tell of them."""
        sold = np.unique(self.inter_feat[self.iid_field].unique())
        count = round(self.config["cold_share"] * len(sold))
        chosen = np.random.default_rng(self.config["split_seed"]).permutation(sold)[:count]
        cold = self.inter_feat[self.iid_field].isin(chosen)
        self.cold_pairs = self.inter_feat.loc[cold, [self.uid_field, self.iid_field]].drop_duplicates()
        self.inter_feat = self.inter_feat[~cold].reset_index(drop=True)
        if self.item_feat is not None:
            self.item_feat = self.item_feat[~self.item_feat[self.iid_field].isin(chosen)].reset_index(drop=True)
        if self.benchmark_filename_list:
            parts = np.split(~cold.to_numpy(), np.cumsum(self.file_size_list)[:-1])
            self.file_size_list = [int(kept.sum()) for kept in parts]

    def _data_processing(self) -> None:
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
        wanted, unwanted = self._get_load_and_unload_col(source)
        if wanted == set():
            return None
        file = AtomicFile.read(Path(filepath), self.config)
        for field in (self.uid_field, self.iid_field) if filepath.endswith(".inter") else ():
            if field not in file.types:
                raise InputError(f"{filepath} has no field '{field}'. Set USER_ID_FIELD, ITEM_ID_FIELD and load_col.")
            file.refuse(file.cells[field] == "", field, "is empty; give the id or delete the row")
        columns = {}
        for field, kind in file.types.items():
            if (wanted is not None and field not in wanted) or field in (unwanted or ()):
                continue
            values, length = file.values(field), 1
            if kind.endswith("_seq"):
                length = min(max(map(len, values)), (self.config["seq_len"] or {}).get(field, np.inf))
                values = pd.Series([sequence[:length] for sequence in values], index=values.index, dtype=object)
            if kind.startswith("float"):
                self.field2bucketnum[field] = 2
            self.set_field_property(field, FeatureType(kind), source, length)
            columns[field] = values
        return pd.DataFrame(columns).reset_index(drop=True) if columns else None

    def _remove_duplication(self) -> None:
        """Unless told otherwise, merge repeated pairs: a split would put one in both training and test."""
        if self.config["rm_dup_inter"] is not None or self.config["repeatable"]:
            super()._remove_duplication()
            return
        rows = self.inter_feat
        in_time = rows.sort_values(self.time_field, kind="stable") if self.time_field in rows else rows
        repeats = in_time.index[in_time.duplicated([self.uid_field, self.iid_field])]
        if len(repeats):
            logger.info("%d repeated user-item pairs were merged.", len(repeats))
            self.inter_feat = rows.drop(repeats).reset_index(drop=True)
