"""The two synthetic datasets on which the contract runs."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from dataset_converters.content_file import read_content
from dataset_converters.demo import generate_demo
from dataset_converters.folder import RawDataset, write_folder
from dataset_converters.vectors import Vectors

N_USERS, N_ITEMS, N_GROUPS = 160, 120, 8
_WIDTHS = {"image": 24, "text": 16, "audio": 12}


def planted_features(seed: int) -> dict[str, np.ndarray]:
    """Item features in which each modality shows an item's group through noise.

    Args:
        seed: Decides the groups' centres and the noise.

    Returns:
        An items x width matrix for each modality. Item i is in group i mod `N_GROUPS`.
    """
    random, group = np.random.default_rng(seed), np.arange(N_ITEMS) % N_GROUPS
    return {
        name: (random.normal(size=(N_GROUPS, width))[group] + random.normal(size=(N_ITEMS, width)) / 2) / width**0.5
        for name, width in _WIDTHS.items()
    }


def write_planted(folder: Path, feature_seed: int, *, grown: bool = False) -> Path:
    """Write a dataset in which user u has seven items of group u mod `N_GROUPS`, and no others.

    Args:
        folder: The dataset folder to make.
        feature_seed: Goes to `planted_features`. The interactions do not depend on it.
        grown: Adds a user and an item, and turns the order of the rows round, so that every id gets another number.

    Returns:
        `folder`.
    """
    random, ids = np.random.default_rng(0), [str(item) for item in range(N_ITEMS)]
    pairs = [
        (f"u{user}", item)
        for user in range(N_USERS)
        for item in random.choice(ids[user % N_GROUPS :: N_GROUPS], 7, replace=False)
    ]
    features = planted_features(feature_seed)
    if grown:
        ids, pairs = [*ids, str(N_ITEMS)], [(f"u{N_USERS}", "0"), (f"u{N_USERS}", str(N_ITEMS)), *pairs[::-1]]
        features = {name: np.vstack([rows, rows[:1]]) for name, rows in features.items()}
    vectors = {name: Vectors(ids, rows) for name, rows in features.items()}
    rows = pd.DataFrame(pairs, columns=["user_id", "item_id"])
    write_folder(RawDataset("synthetic: planted", rows, vectors=vectors), folder)
    return folder


def write_ragged(folder: Path) -> Path:
    """Write raw images and texts with gaps, a photo that many items share, cold-start items and a cold-start user.

    Args:
        folder: The dataset folder to make. One named `demo` gets the demo's encoders, which need no download.

    Returns:
        `folder`.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        demo = Path(scratch, "demo")
        generate_demo(demo, n_users=150, n_items=90)
        records = read_content(demo)
        ids = [*records, "cold", "cold and blank"]
        images = {item: demo / records[item if number % 2 else ids[0]]["image"] for number, item in enumerate(ids[:80])}
        texts = pd.DataFrame({"title": {item: records[item]["text"]["description"] for item in list(records)[9:]}})
        texts.loc["cold"] = "Soft hat in wool."
        rows = pd.read_csv(demo / "demo.inter", sep="\t", header=0, names=["user_id", "item_id"])
        rows["split"] = np.resize(["train", "train", "train", "valid", "train", "test"], len(rows))
        rows.loc[len(rows)] = ["visitor", "cold", "test"]
        write_folder(RawDataset("synthetic: ragged", rows, pd.DataFrame(index=ids), texts=texts, images=images), folder)
    return folder
