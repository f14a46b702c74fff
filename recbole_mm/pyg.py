"""A dataset folder as a graph of PyTorch Geometric, for use outside a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features import frozen
from recbole_mm.settings import Settings

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def load_hetero_data(dataset: Path | str, *, config_files: Sequence[Path | str] = (), **options: Any) -> "HeteroData":
    """The training graph of a dataset, with the features of every modality that it has.

    Args:
        dataset: A dataset's name or folder.
        config_files: YAML files of settings.
        **options: Settings of the data, such as `split_seed`, `modalities` or `text_encoder`.

    Returns:
        The graph that `MultiModalDataset.hetero_data` describes, on the split that `recbole_mm.train` makes from
        the same settings.
    """
    # All models share the settings of the data, so any that reads frozen features can stand for them.
    config = Settings("VBPR", dataset, config_files, options)
    training = MultiModalDataset(config).build()[0]
    return training.hetero_data(frozen.all_features(training.content, config))
