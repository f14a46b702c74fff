"""RecBole's Dataset with its slow steps done by column. The numbering, filtering and split are the very same."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureType

# How many of a user's last rows go to validation and to the test.
_HELD_OUT = {"valid_and_test": (1, 1), "valid_only": (1, 0), "test_only": (0, 1)}


class ColumnarDataset(Dataset):
    """Until they are numbered, user and item ids are categorical, so each distinct id is one Python string."""

    inter_feat: Any
    user_feat: Any
    item_feat: Any

    def _load_data(self, token: str, dataset_path: str) -> None:
        super()._load_data(token, dataset_path)
        for field in self.token_like_fields:
            for feat in self._feats_with(field) if self.field2type[field] == FeatureType.TOKEN else ():
                codes, distinct = pd.factorize(feat[field])
                tokens = pd.Categorical.from_codes(codes, pd.Index(distinct.to_numpy(object), object), validate=False)
                feat[field] = tokens if field in (self.uid_field, self.iid_field) else tokens.astype(object)

    def _feats_with(self, field: str) -> list[pd.DataFrame]:
        names = ["inter", "user", "item", *(self.config["additional_feat_suffix"] or ())]
        feats = (getattr(self, f"{name}_feat", None) for name in names)
        return [feat for feat in feats if feat is not None and field in feat]

    def _filter_by_inter_num(self) -> None:
        sides = [
            (getattr(self, f"{role}_feat"), field, intervals)
            for role, field in (("user", self.uid_field), ("item", self.iid_field))
            if (intervals := self._parse_intervals_str(self.config[f"{role}_inter_num_interval"]))
        ]
        dropping = bool(sides)
        while dropping:
            dropping, dropped = False, np.zeros(len(self.inter_feat), bool)
            for feat, field, intervals in sides:
                ids = self.inter_feat[field].array
                # The last count is that of every listed id that has no interaction.
                counts = np.bincount(ids.codes, minlength=len(ids.categories) + 1)
                banned = (counts > 0) & ~self._within_intervals(counts, intervals)
                if feat is not None:
                    listed = ids.categories.get_indexer(feat[field].cat.categories)[feat[field].cat.codes]
                    banned[listed] |= counts[listed] < intervals[0][1]
                    feat.drop(feat.index[banned[listed]], inplace=True)
                dropping |= banned.any()
                dropped |= banned[ids.codes]
            if dropped.any():
                self.inter_feat = self.inter_feat.take(np.flatnonzero(~dropped))

    def _remap(self, remap_list: Sequence[tuple[pd.DataFrame, str, FeatureType]]) -> None:
        """RecBole numbers tokens as they first appear, so it need only see each column's distinct ones, in order."""
        short, expansions = [], []
        for feat, field, kind in remap_list:
            if kind == FeatureType.TOKEN:
                codes, tokens = pd.factorize(feat[field], use_na_sentinel=False)
                distinct = pd.DataFrame({field: np.asarray(tokens, object)})
                expansions.append((feat, field, distinct, codes))
                feat = distinct
            short.append((feat, field, kind))
        super()._remap(short)
        for feat, field, distinct, codes in expansions:
            feat[field] = distinct[field].to_numpy()[codes]

    def split_by_ratio(self, ratios: Sequence[float], group_by: str | None = None) -> list[Any]:
        shares = [ratio / sum(ratios) for ratio in ratios]
        return self._split_groups(group_by, lambda size: self._calcu_split_ids(size, shares))

    def leave_one_out(self, group_by: str, leave_one_mode: str) -> list[Any]:
        if leave_one_mode not in _HELD_OUT:
            raise NotImplementedError(f"The leave_one_mode [{leave_one_mode}] is not one of {', '.join(_HELD_OUT)}.")
        valid, test = _HELD_OUT[leave_one_mode]
        return self._split_groups(group_by, lambda size: [max(size - valid - test, 1), max(size - test, 1)])

    def _split_groups(self, group_by: str | None, cuts_of: Callable[[int], Sequence[int]]) -> list[Any]:
        """Cut each group's rows where `cuts_of` its size says. Groups come in the order of their first rows."""
        count = len(self.inter_feat)
        groups = pd.factorize(self.inter_feat[group_by].numpy())[0] if group_by else np.zeros(count, np.int64)
        order = np.sort(groups * count + np.arange(count)) % count  # a stable argsort, but several times faster
        sizes = np.bincount(groups)
        distinct, which = np.unique(sizes, return_inverse=True)
        part_sizes = np.array([np.diff([0, *cuts_of(size), size]) for size in distinct.tolist()])
        numbers = np.arange(part_sizes.shape[1], dtype=np.int16)
        parts = np.repeat(np.tile(numbers, len(sizes)), part_sizes[which].ravel())
        self._drop_unused_col()
        columns = self.inter_feat.interaction
        chosen = (torch.from_numpy(order[parts == number]) for number in numbers)
        return [self.copy(Interaction({name: values[rows] for name, values in columns.items()})) for rows in chosen]
