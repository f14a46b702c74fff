"""The dataset folder and its one writer."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from dataset_converters.account import Account
from dataset_converters.atomic_writer import write_atomic
from dataset_converters.content_file import write_content
from dataset_converters.errors import InputError
from dataset_converters.files import atomic_folder, read_yaml, write_yaml
from dataset_converters.manifest import EVENTS, FORMAT_VERSION, MANIFEST
from dataset_converters.replacing import check_replaceable
from dataset_converters.tables.columns import PARTS
from dataset_converters.tables.interactions import first_of_pairs
from dataset_converters.vectors import Vectors

UNLISTED = "items not in the items table"


@dataclass
class RawDataset:
    """What a converter found. The tables of items and users are indexed by id."""

    source: str
    interactions: pd.DataFrame  # user_id, item_id; perhaps rating, timestamp, quantity, split. A pair may repeat
    items: pd.DataFrame = field(default_factory=pd.DataFrame)  # fields: text, tuples of text, or numbers
    users: pd.DataFrame = field(default_factory=pd.DataFrame)
    texts: pd.DataFrame = field(default_factory=pd.DataFrame)
    images: dict[str, Path] = field(default_factory=dict)
    videos: dict[str, Path] = field(default_factory=dict)
    vectors: dict[str, Vectors] = field(default_factory=dict)
    terms: str = ""  # on which the publisher gives the data
    account: Account = field(default_factory=Account)
    sounds: dict[str, Path] = field(default_factory=dict)

    def add_media(self, kind: str, item_ids: Iterable[str], files: Iterable[Path | None]) -> None:
        self.media[kind].update({item_id: file for item_id, file in zip(item_ids, files, strict=True) if file})

    @property
    def media(self) -> dict[str, dict[str, Path]]:
        return {"image": self.images, "video": self.videos, "audio": self.sounds}

    @property
    def catalogue(self) -> pd.Index:
        """Listed items, then those known only from interactions."""
        listed = self.items.index
        active = pd.Index(self.interactions["item_id"].unique()).astype(listed.dtype if len(listed) else object)
        return listed.append(active).unique() if len(listed) else active


def write_folder(raw: RawDataset, out: Path) -> dict[str, int]:
    """Write `raw` as the dataset named like the folder `out`, and count what it holds."""
    out = out.resolve()
    check_replaceable(out)
    events, holdout = raw.interactions, raw.account.holdout
    interactions = distinct_pairs(events)
    catalogue = raw.catalogue
    texts = raw.texts.reindex(catalogue).fillna("")
    counts = {
        **log_counts(events, interactions, len(catalogue)),
        UNLISTED: len(catalogue) - len(raw.items) if len(raw.items) else 0,
        "items with text": int((texts != "").any(axis=1).sum()),
        "items with an image": len(raw.images),
        **({"items with a video": len(raw.videos)} if raw.videos else {}),
        **({"items with a sound file": len(raw.sounds)} if raw.sounds else {}),
        **{
            f"items with {name} vectors": int(catalogue.isin(vectors.item_ids).sum())
            for name, vectors in raw.vectors.items()
        },
    }
    with atomic_folder(out) as draft, ThreadPoolExecutor(1) as beside:
        log = beside.submit(write_log, events, interactions, draft, out.name, keep_events=bool(holdout))
        write_atomic(raw.items.reindex(catalogue).rename_axis("item_id").reset_index(), draft / f"{out.name}.item")
        if len(raw.users):
            users = raw.users.reindex(interactions["user_id"].unique())
            write_atomic(users.rename_axis("user_id").reset_index(), draft / f"{out.name}.user")
        write_content(texts, raw.media, draft)
        for name, vectors in raw.vectors.items():
            (draft / "vectors").mkdir(exist_ok=True)
            vectors.save(draft / "vectors" / f"{name}.npy")
        manifest = {
            "format_version": FORMAT_VERSION,
            "source": raw.source,
            **({"terms": raw.terms} if raw.terms else {}),
            "counts": counts,
            "columns": raw.account.by_table(),
            "dropped": dict(raw.account.dropped),
            **({"split": raw.account.split} if raw.account.split else {}),
            **({"holdout": holdout, "listed_items": len(raw.items)} if holdout else {}),  # for earlier windows
            "fixed_split": "split" in interactions,
            "interaction_fields": [column for column in interactions if column != "split"],
            "text_fields": list(texts),
            "vectors": list(raw.vectors),
        }
        log.result()
        write_yaml(draft / MANIFEST, manifest)
    return counts


def distinct_pairs(events: pd.DataFrame) -> pd.DataFrame:
    """Each pair counts once, so that none is both trained on and tested."""
    first = first_of_pairs(events)
    interactions = (events if first.all() else events[first]).drop(columns="quantity", errors="ignore")
    if "split" in interactions and (emptied := set(PARTS) - set(interactions["split"].unique())):
        raise InputError(f"Every pair in '{min(emptied)}' repeats one of an earlier part. Give another split.")
    return interactions


def log_counts(events: pd.DataFrame, interactions: pd.DataFrame, items: int) -> dict[str, int]:
    return {
        "users": interactions["user_id"].nunique(),
        "items": items,
        "interactions": len(interactions),
        "repeated pairs merged": len(events) - len(interactions),
        "events": len(events),
    }


def write_log(events: pd.DataFrame, interactions: pd.DataFrame, folder: Path, name: str, *, keep_events: bool) -> None:
    """Without `keep_events`, the events are written only if they hold more than the interactions do."""
    if "split" in interactions:
        for part in PARTS:
            rows = interactions[interactions["split"] == part].drop(columns="split")
            write_atomic(rows, folder / f"{name}.{part}.inter")
    else:
        write_atomic(interactions, folder / f"{name}.inter")
    if keep_events or events.shape != interactions.shape:
        # In one group with room for all ids, each id is written once.
        layout = {"row_group_size": len(events), "dictionary_pagesize_limit": 2**30, "write_statistics": False}
        events.to_parquet(folder / EVENTS, index=False, use_dictionary=["user_id", "item_id", "split"], **layout)


def describe(folder: Path) -> str:
    """What a conversion took, what it dropped, and what its folder holds."""
    manifest = read_yaml(folder / MANIFEST)
    counts, lines = manifest["counts"], []
    for table, roles in manifest.get("columns", {}).items():
        lines += [f"Columns of {table}:", *(f"{role:>13}: {', '.join(names)}" for role, names in roles.items())]
    if dropped := manifest.get("dropped"):
        lines += ["Dropped:", *(f"{count:>11,} {reason}" for reason, count in dropped.items())]
    lines += ["Kept:"] if lines else []
    lines += [
        f"{count:>11,} {name}" + (f" ({count / counts['items']:.1%})" if name.startswith("items with") else "")
        for name, count in counts.items()
    ]
    notes = (f"{key.title()}: {manifest[key]}" for key in ("split", "source", "terms") if key in manifest)
    return "\n".join([*lines, *notes])


def check_modality_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(f"'{name}' cannot name a modality. Use letters, digits, - and _, as in 'audio'.")
    return name
