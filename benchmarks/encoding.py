"""Items a second of our frozen encoders, against a plain batched float32 `transformers` loop on the same files."""

import argparse
import tempfile
import time
from dataclasses import replace
from typing import Any

import torch
import transformers
from PIL import Image

from benchmarks.measure import row
from recbole_mm.data.content import Images, Texts
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features import frozen, hub
from recbole_mm.settings import Settings

MODELS = {"image": ["microsoft/resnet-50", "facebook/dinov2-small"], "text": ["sentence-transformers/all-MiniLM-L6-v2"]}


@torch.no_grad()
def plain_loop(name: str, entries: list[Any]) -> torch.Tensor:
    folder = hub.model_folder(name, "encoder")
    model, is_text, vectors = transformers.AutoModel.from_pretrained(folder), isinstance(entries[0], str), []
    prepare = (transformers.AutoTokenizer if is_text else transformers.AutoImageProcessor).from_pretrained(folder)
    for start in range(0, len(entries), 32):
        batch = entries[start : start + 32]
        if is_text:
            inputs = prepare(batch, padding=True, truncation=True, max_length=128, return_tensors="pt")
            vectors.append((model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))
        else:
            inputs = prepare([Image.open(path).convert("RGB") for path in batch], return_tensors="pt")
            vectors.append(model(**inputs).pooler_output.flatten(1))
    return torch.cat(vectors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a folder with photos and text")
    parser.add_argument("--images", type=int, default=160, help="how many; ten times as many texts")
    given = parser.parse_args()
    jobs = []
    for modality, content in MultiModalDataset(Settings("VBPR", given.dataset)).content.items():
        assert isinstance(content, Images | Texts)
        count = given.images * (10 if modality == "text" else 1)
        entries: list[Any] = list(dict.fromkeys(filter(None, content.entries)))[:count]
        # The plain loops come first, as ours changes the allocator's settings for the whole process.
        for name in MODELS[modality]:
            plain_loop(name, entries[:2])  # so that neither pays for the first import
            started = time.perf_counter()
            theirs = plain_loop(name, entries)
            sample = replace(content, entries=[content.entries[0], *entries])  # type: ignore[arg-type]
            jobs.append((modality, name, sample, theirs, len(entries) / (time.perf_counter() - started)))
    for modality, name, sample, theirs, plain in jobs:
        with tempfile.TemporaryDirectory() as cache:
            options = {f"{modality}_encoder": name, "cache_dir": cache, "show_progress": False}
            config, started = Settings("VBPR", given.dataset, options=options), time.perf_counter()
            ours = frozen.features(modality, sample, config).values[1:]
            fast = len(ours) / (time.perf_counter() - started)
        cosine = torch.cosine_similarity(ours, theirs).min()
        row(name, f"{fast:.1f}", f"{plain:.1f}", f"{fast / plain:.1f}", f"{cosine:.4f}")


if __name__ == "__main__":
    main()
