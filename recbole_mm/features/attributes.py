"""Fields as 0/1 matrices with a column for each value. Numbers are put in bins of equal count."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain

import numpy as np
from scipy import sparse
from torch.nn import functional

from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.data.fields import Field
from recbole_mm.features import frozen
from recbole_mm.options import Options

Coding = dict[str, list]  # each field's values, or the edges between its bins


def learn_coding(fields: Mapping[str, Field], config: Options) -> Coding:
    coding: Coding = {}
    for name, field in fields.items():
        if isinstance(field, np.ndarray):
            known, bins = field[np.isfinite(field)], config["bins_by_field"].get(name, config["bin_count"])
            coding[name] = np.unique(np.quantile(known, np.arange(1, bins) / bins)).tolist() if len(known) else []
        else:
            # A value that occurs once relates nothing, and would only act as a second id.
            coding[name] = [value for value, count in Counter(chain(*field)).items() if count > 1]
    return {name: values for name, values in coding.items() if values}


def value_matrix(field: Field, values: list) -> sparse.csr_matrix:
    if isinstance(field, np.ndarray):
        rows = np.flatnonzero(np.isfinite(field))
        columns, width = np.searchsorted(values, field[rows]), len(values) + 1
    else:
        column_of = {value: column for column, value in enumerate(values)}
        cells = [(row, column_of[value]) for row, entry in enumerate(field) for value in entry if value in column_of]
        (rows, columns), width = np.array(cells, dtype=int).reshape(-1, 2).T, len(values)
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), (len(field), width))


def item_attributes(config: Options, dataset: MultiModalDataset) -> dict[str, sparse.csr_matrix]:
    """An items x values matrix for each field; without fields, for the k-means clusters of each modality."""
    fields = dataset.item_fields
    if coding := learn_coding(fields, config):
        return {name: value_matrix(fields[name], values) for name, values in coding.items()}
    from sklearn.cluster import KMeans

    matrices = {}
    for name, content in dataset.content.items():
        features = frozen.features(name, content, config)
        rows = functional.normalize(features.values[features.present]).numpy()
        count = min(config["cluster_count"], len(np.unique(rows, axis=0)))
        clusters = np.full(len(features.present), np.nan)
        clusters[features.present.numpy()] = KMeans(count, n_init=1, random_state=config["seed"]).fit_predict(rows)
        matrices[name] = value_matrix(clusters, list(range(count - 1)))
    return matrices
