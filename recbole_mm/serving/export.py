"""Writes a run's user and item vectors for other systems."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from dataset_converters.errors import InputError
from dataset_converters.files import atomic_folder
from dataset_converters.vectors import Vectors
from recbole_mm.serving.recommender import Recommender

FORMAT_VERSION = 1
_FILES = {"export.json", "seen.parquet"} | {
    f"{side}.{suffix}" for side in ("users", "items") for suffix in ("npy", "ids.txt", "parquet")
}


def export(run: Recommender | Path | str, out: Path | str, *, model: str | type | None = None) -> dict[str, int]:
    """Write a run's user and item vectors, whose inner product is the model's score.

    Users without training rows get their folded-in vectors, and those without any history are left out.

    Args:
        run: A run folder, or a `Recommender`, whose added items are then exported too.
        out: The folder to write. An earlier export there is replaced.
        model: For an unfinished run of your own model, that model, as in `train`.

    Returns:
        The numbers of `users` and `items` written, and the `width` of their vectors.

    Raises:
        InputError: The run cannot be read, its model has no such vectors, or `out` holds other files.
    """
    if model and isinstance(run, Recommender):
        raise InputError("model would have no effect on a Recommender that is already open. Give it to Recommender.")
    recommender, out = run if isinstance(run, Recommender) else Recommender(run, model=model), Path(out).resolve()
    scorer, name = recommender.scorer, recommender.run.settings["model"]
    if not scorer.is_product:
        raise InputError(
            f"{name} scores with matrices of item similarities, which no short vectors can stand for. "
            "Write its lists with `recbole-mm recommend --all`."
        )
    held = [path.name for path in out.iterdir()] if out.exists() else []
    if held and ("export.json" not in held or set(held) - _FILES):
        raise InputError(f"{out} holds files that are not an export's. Choose another --out.")
    # No vector can stand for the list of popular items, which a user without any history gets.
    popular = np.flatnonzero(scorer.popularity.users if scorer.popularity else [])
    sides = {
        "user": (recommender.user_ids, scorer.user_vectors, np.setdiff1d(np.arange(1, len(scorer.users)), popular)),
        "item": (
            recommender.item_ids,
            scorer.items.__getitem__,
            np.setdiff1d(np.arange(1, len(scorer.items)), recommender.unlisted),
        ),
    }
    counts = {f"{side}s": len(kept) for side, (*_, kept) in sides.items()} | {"width": scorer.items.shape[1]}
    with atomic_folder(out) as draft:
        for side, (all_ids, vectors_of, kept) in sides.items():
            ids, rows = [all_ids[number - 1] for number in kept], np.ascontiguousarray(vectors_of(kept), np.float32)
            Vectors(ids, rows).save(draft / f"{side}s.npy")
            column = pa.FixedSizeListArray.from_arrays(rows.ravel(), counts["width"])
            parquet.write_table(pa.table({f"{side}_id": ids, "vector": column}), draft / f"{side}s.parquet")
        numbers = zip(sides.items(), recommender.seen.nonzero(), strict=True)
        seen = {f"{side}_id": pa.array(ids).take(places - 1) for (side, (ids, *_)), places in numbers}
        parquet.write_table(pa.table(seen), draft / "seen.parquet")
        about = {"format_version": FORMAT_VERSION, "model": name, "dataset": recommender.run.settings["dataset"]}
        (draft / "export.json").write_text(json.dumps(about | counts, indent=1) + "\n")
    return counts
