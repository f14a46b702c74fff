"""An epoch of one of WarpRec's model classes on its own loader, in WarpRec's own environment. Ray is not started.

It stops after some seconds, and scales the time of the later steps up to an epoch.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import warprec.recommenders  # noqa: F401  (registers the models)
from warprec.data import Dataset
from warprec.utils.registry import model_registry

SECONDS = 4
SHARED = {
    "embedding_size": 64,
    "batch_size": 2048,
    "epochs": 1,
    "learning_rate": 1e-3,
    "reg_weight": 1e-3,
    "modalities": None,
}
# The depths and widths of our defaults.
OWN: dict[str, dict[str, object]] = {
    "VBPR": {},
    "BM3": {"n_layers": 1, "dropout": 0.3, "cl_weight": 2.0},
    "FREEDOM": {
        "feature_size": 64,
        "knn_k": 10,
        "n_layers": 1,
        "n_ui_layers": 2,
        "dropout": 0.8,
        "modality_weights": None,
    },
    "MGCN": {"knn_k": 10, "n_layers": 1, "n_ui_layers": 2, "cl_weight": 0.01, "temperature": 0.2},
    "MMGCN": {"feature_size": 256, "n_layers": 3},
    "LATTICE": {"feature_size": 64, "knn_k": 10, "n_layers": 1, "n_ui_layers": 2, "lambda_coeff": 0.9},
}


def main(name: str, folder: Path) -> None:
    pairs = pd.read_csv(folder / f"{folder.name}.train.inter", sep="\t", usecols=[0, 1], dtype=str)
    features = {
        path.stem: {
            "features": np.load(path),
            "items": path.with_suffix(".ids.txt").read_text().split(),
            "normalize": "none",
        }
        for path in folder.glob("vectors/*.npy")
    }
    data = Dataset(pairs.set_axis(["user_id", "item_id"], axis=1), multimodal_data=features)
    model = model_registry.get_class(name)(
        SHARED | OWN[name], data.info(), interactions=data.train_set, multimodal=data.multimodal
    )
    model.log = lambda *args, **kwargs: None  # it would need Lightning's trainer
    optimizer = torch.optim.Adam(model.parameters())
    model.train()
    batches, times = model.get_dataloader(data.train_set, data.train_session), [time.perf_counter()]
    for step, batch in enumerate(batches):
        optimizer.zero_grad()
        model.training_step(batch, step).backward()
        optimizer.step()
        times.append(time.perf_counter())
        if step > 2 and times[-1] - times[0] > SECONDS:
            break
    steps = np.diff(times)
    print(json.dumps({"epoch": steps[0] + np.median(steps[1:]) * (len(batches) - 1)}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
