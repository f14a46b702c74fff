"""The popularity baseline: s(u, i) = the number of training interactions of i."""

import torch
from recbole.data.interaction import Interaction
from recbole.model.general_recommender import pop
from torch import Tensor

from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.options import Options


class Popular(pop.Pop):
    """Everyone gets the items with the most training interactions. It reads no content."""

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        self.item_cnt = torch.bincount(dataset.inter_feat[self.ITEM_ID], minlength=self.n_items)[:, None].to(
            self.device
        )
        self.max_cnt = self.item_cnt.amax(0)

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        return 0 * self.fake_loss.sum()


class Pop(Popular):
    """What `Pop` means in our commands. RecBole's own counts an item once a batch, and counts negatives too."""
