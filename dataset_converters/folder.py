"""The dataset folder: its one writer, and the readers of what is not a RecBole atomic file."""

import json
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dataset_converters.account import Account
from dataset_converters.errors import InputError, first_line
from dataset_converters.files import atomic_folder, read_yaml, write_yaml
from dataset_converters.media import SUFFIXES
from dataset_converters.tables.columns import PARTS
from dataset_converters.tables.interactions import first_of_pairs
from dataset_converters.vectors import Vectors

FORMAT_VERSION = 2
MANIFEST = "dataset.yaml"
CONTENT = "items.jsonl"
EVENTS = "events.parquet"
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

    def add_media(self, kind: str, item_ids: Iterable[str], files: Iterable[Path | None]) -> None:
        self.media[kind].update({item_id: file for item_id, file in zip(item_ids, files, strict=True) if file})

    @property
    def media(self) -> dict[str, dict[str, Path]]:
        return {"image": self.images, "video": self.videos}

    @property
    def catalogue(self) -> pd.Index:
        """Listed items, then those known only from interactions."""
        return self.items.index.append(pd.Index(np.asarray(self.interactions["item_id"].unique(), object))).unique()


def write_folder(raw: RawDataset, out: Path) -> dict[str, int]:
    """Write `raw` as the dataset named like the folder `out`, and count what it holds."""
    out = out.resolve()
    check_replaceable(out)
    events = raw.interactions
    first = first_of_pairs(events)  # each pair counts once, so that none is both trained on and tested
    interactions = (events if first.all() else events[first]).drop(columns="quantity", errors="ignore")
    if "split" in interactions and (emptied := set(PARTS) - set(interactions["split"].unique())):
        raise InputError(f"Every pair in '{min(emptied)}' repeats one of an earlier part. Give another split.")
    catalogue = raw.catalogue
    texts = raw.texts.reindex(catalogue).fillna("")
    counts = {
        "users": interactions["user_id"].nunique(),
        "items": len(catalogue),
        "interactions": len(interactions),
        "repeated pairs merged": len(events) - len(interactions),
        "events": len(events),
        UNLISTED: len(catalogue) - len(raw.items) if len(raw.items) else 0,
        "items with text": int((texts != "").any(axis=1).sum()),
        "items with an image": len(raw.images),
        **({"items with a video": len(raw.videos)} if raw.videos else {}),
        **{
            f"items with {name} vectors": int(catalogue.isin(vectors.item_ids).sum())
            for name, vectors in raw.vectors.items()
        },
    }
    with atomic_folder(out) as draft:
        if "split" in interactions:
            for part in PARTS:
                rows = interactions[interactions["split"] == part].drop(columns="split")
                _write_atomic(rows, draft / f"{out.name}.{part}.inter")
        else:
            _write_atomic(interactions, draft / f"{out.name}.inter")
        if events.shape != interactions.shape:
            events.to_parquet(draft / EVENTS, index=False)
        _write_atomic(raw.items.reindex(catalogue).rename_axis("item_id").reset_index(), draft / f"{out.name}.item")
        if len(raw.users):
            users = raw.users.reindex(interactions["user_id"].unique())
            _write_atomic(users.rename_axis("user_id").reset_index(), draft / f"{out.name}.user")
        _write_content(texts, raw.media, draft)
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
            "fixed_split": "split" in interactions,
            "interaction_fields": [column for column in interactions if column != "split"],
            "text_fields": list(texts),
            "vectors": list(raw.vectors),
        }
        write_yaml(draft / MANIFEST, manifest)
    return counts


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


def check_replaceable(out: Path) -> None:
    """Only an earlier conversion is replaced, and only if nothing was added to it."""
    out = out.resolve()
    if not out.exists():
        return
    ours: set[Path] = set()
    if manifest := read_manifest(out):
        names = [MANIFEST, CONTENT, EVENTS, "images", "videos", "vectors"]
        names += [f"{out.name}.{suffix}" for suffix in ("inter", "item", "user", *(f"{part}.inter" for part in PARTS))]
        names += [f"vectors/{name}.{suffix}" for name in manifest["vectors"] for suffix in ("npy", "ids.txt")]
        names += [record[kind] for record in read_content(out).values() for kind in SUFFIXES if record[kind]]
        ours = {out / name for name in names}
    foreign = out if out.is_file() else next((path for path in out.rglob("*") if path not in ours), None)
    if foreign:
        raise InputError(f"Writing {out} would delete {foreign}. Choose another --out, or move that away.")


def _write_atomic(table: pd.DataFrame, path: Path) -> None:
    header = []
    for name, values in table.items():
        kind = "float" if values.dtype.kind == "f" else "token"
        if kind == "float":
            # Each distinct number is spelt once, which is several times faster than pandas' float_format.
            codes, numbers = pd.factorize(values)
            spellings = np.array([*(f"{number:.15g}" for number in numbers.tolist()), ""], dtype=object)
            table = table.assign(**{str(name): spellings[codes]})
        elif isinstance(next(iter(values.dropna()), ""), tuple):
            kind = "token_seq"
            table = table.assign(**{str(name): values.map(_token_sequence, na_action="ignore")})
        header.append(f"{name}:{kind}")
    table.to_csv(path, sep="\t", header=header, index=False, errors="replace", lineterminator="\n")


def _token_sequence(values: tuple[str, ...]) -> str:
    """RecBole parts a field's values with spaces."""
    return " ".join("_".join(value.split()) for value in values)


def _write_content(texts: pd.DataFrame, media: dict[str, dict[str, Path]], folder: Path) -> None:
    for kind in filter(media.get, media):
        (folder / f"{kind}s").mkdir()
    names, encode = list(texts), json.JSONEncoder(ensure_ascii=False).encode
    with (folder / CONTENT).open("w", encoding="utf-8", errors="replace") as stream:
        for number, (item_id, *text) in enumerate(texts.itertuples(name=None)):
            record: dict[str, Any] = {"item_id": item_id, "text": dict(zip(names, text, strict=True)), "image": None}
            for kind, files in media.items():
                if item_id in files:
                    # Numbered, because an id may hold anything, even "../".
                    suffix = files[item_id].suffix.lower()
                    record[kind] = f"{kind}s/{number}{suffix if suffix in SUFFIXES[kind] else ''}"
                    shutil.copyfile(files[item_id], folder / record[kind])
            stream.write(encode(record) + "\n")


def check_modality_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(f"'{name}' cannot name a modality. Use letters, digits, - and _, as in 'audio'.")
    return name


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The description of a folder that a converter wrote; None for any other folder."""
    path = folder / MANIFEST
    manifest = read_yaml(path) if path.is_file() else {}
    if "format_version" not in manifest:
        return None
    if manifest["format_version"] not in range(1, FORMAT_VERSION + 1):  # format 2 only added to format 1
        raise InputError(
            f"{path} has format version {manifest['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade recbole-mm."
        )
    for key in ("fixed_split", "interaction_fields", "text_fields", "vectors"):
        if key not in manifest:
            raise InputError(f"{path} lacks '{key}'. Convert the data again.")
    return manifest


def read_content(folder: Path) -> dict[str, dict[str, Any]]:
    """Each item's text fields and media paths, by item id."""
    records = {}
    with (folder / CONTENT).open("rb") as stream:
        for number, line in enumerate(stream, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                records[str(record["item_id"])] = {
                    "text": dict(record.get("text", {})),
                    **{kind: record.get(kind) for kind in SUFFIXES},
                }
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(
                    f"{folder / CONTENT}, line {number}: not a JSON object with an item_id ({first_line(error)}). "
                    "Mend the line, or convert the data again."
                ) from None
    return records
