"""Converts a folder in MMRec's layout, keeping its published split."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dataset_converters.errors import InputError
from dataset_converters.table import Layout, convert_table


def convert_mmrec(
    source: Path | str,
    out: Path | str,
    *,
    features: Mapping[str, Path | str] | None = None,
    items: Path | str | None = None,
    text: Sequence[str] | None = None,
    image_dir: Path | str | None = None,
) -> dict[str, int]:
    """Write the dataset folder `out`, and return its counts. Files are sought in `source` too."""
    source = Path(source)
    found = [source] if source.is_file() else sorted(source.glob("*.inter"))
    if len(found) != 1:
        raise InputError(f"{source} holds {len(found)} .inter files. Name MMRec's dataset folder, or the file itself.")
    folder = found[0].parent

    def locate(path: Path | str) -> Path:
        return Path(path) if Path(path).exists() else folder / path

    vector_files = {name: locate(path) for name, path in (features or {}).items()}
    named = {path.resolve() for path in vector_files.values()}
    raw = {"text": text, "image": image_dir}
    for path in sorted(folder.glob("*_feat.npy")):
        modality = path.stem.removesuffix("_feat")
        if path.resolve() not in named and not raw.get(modality):
            vector_files.setdefault(modality, path)
    return convert_table(
        found[0],
        out,
        items=locate(items) if items else None,
        text=text,
        image_dir=locate(image_dir) if image_dir else None,
        features=vector_files,
        layout=Layout(split_column="x_label"),
    )
