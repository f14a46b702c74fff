"""A loss on the validation pairs that means the same for every model, for `stop_on: loss`."""

from typing import Any

import torch
from recbole.data.interaction import Interaction
from torch.nn import functional

from recbole_mm.data.dataset import MultiModalDataset

_PAIRS_AT_ONCE = 65_536


@torch.no_grad()
def validation_loss(model: Any, part: MultiModalDataset) -> float:
    """BPR, against random items that are the same in every epoch."""
    users, items = (part.inter_feat[field] for field in (part.uid_field, part.iid_field))
    random = torch.Generator().manual_seed(part.config["split_seed"])
    others = torch.randint(1, part.item_num, items.shape, generator=random)
    pairs = Interaction({part.uid_field: users.repeat(2), part.iid_field: torch.cat([items, others])})
    blocks = (pairs[start : start + _PAIRS_AT_ONCE] for start in range(0, len(pairs), _PAIRS_AT_ONCE))
    positives, negatives = torch.cat([model.predict(block.to(model.device)).ravel() for block in blocks]).chunk(2)
    return float(functional.softplus(negatives - positives).mean())
