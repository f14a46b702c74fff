"""Carries an earlier model's weights over to one that is built on a newer dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn

from dataset_converters.errors import InputError
from recbole_mm.blocks.scorer import Scorer

_MAP_SAMPLE = 20_000


class IdTables(NamedTuple):
    """The parameters that have a row for each id, by names in which `*` matches anything.

    Attributes:
        users: Those with a row for each user.
        items: Those with a row for each item.
        nodes: Those with the users' rows above the items'.
    """

    users: Sequence[str] = ()
    items: Sequence[str] = ()
    nodes: Sequence[str] = ()


def matches(names: Sequence[str], earlier: Sequence[str]) -> Tensor:
    """Each name's place among the earlier ones, or -1."""
    return torch.from_numpy(pd.Index(earlier).get_indexer(names))


@dataclass(frozen=True)
class Earlier:
    """A trained model, from which one on a newer dataset starts.

    Attributes:
        weights: Its `state_dict`.
        scorer: Its vectors, as NumPy arrays.
        users: For each user number of the newer dataset, that of the earlier one, or -1 for a new user.
        items: The same for the items.
    """

    weights: Mapping[str, Any]
    scorer: Scorer
    users: Tensor
    items: Tensor

    def rows(self, tables: IdTables) -> dict[str, Tensor]:
        """For each table, each row's earlier place.

        Args:
            tables: The model's tables.
        """
        nodes = torch.cat([self.users, torch.where(self.items < 0, -1, self.items + len(self.scorer.users))])
        kinds = zip(tables, (self.users, self.items, nodes), strict=True)
        return {name: places for names, places in kinds for name in names}

    def content_map(self, content: Tensor, earlier_content: Tensor, earlier_map: Tensor) -> Tensor:
        """The map under which the items' new components give the vectors that their earlier ones gave.

        Principal axes turn and change sign with the catalogue, so the earlier map itself would give noise.

        Args:
            content: Each item's components now.
            earlier_content: The earlier items' components.
            earlier_map: What mapped those.
        """
        kept = (self.items > 0).nonzero()[:, 0]
        kept = kept[:: -(-len(kept) // _MAP_SAMPLE)]
        wanted = earlier_content[self.items[kept]] @ earlier_map
        return torch.linalg.lstsq(content.cpu()[kept], wanted, rcond=1e-3, driver="gelsd").solution


@torch.no_grad()
def copy_parameters(model: nn.Module, weights: Mapping[str, Any], rows: Mapping[str, Tensor]) -> None:
    """`rows` gives, by a pattern of names, each row's earlier place. A row without one keeps its initial values."""
    for name, parameter in model.named_parameters():
        places = next((places for pattern, places in rows.items() if fnmatchcase(name, pattern)), None)
        stored, first_axis = weights.get(name), int(places is not None)
        if stored is None or stored.shape[first_axis:] != parameter.shape[first_axis:]:
            raise InputError(
                f"{type(model).__name__}'s weight {name} has another shape on this dataset, so it cannot start from "
                "the earlier run. Train a new run."
            )
        if places is None:
            parameter.copy_(stored)
        else:
            kept = (places >= 0).nonzero()[:, 0]
            parameter[kept] = stored[places[kept]].to(parameter)
