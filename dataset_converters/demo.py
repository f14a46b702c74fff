"""A small synthetic shop. Colour shows only in the picture, material only in the text, shape in both."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from dataset_converters.folder import RawDataset, write_folder

COLOURS = {
    "red": (215, 45, 45),
    "green": (45, 160, 70),
    "blue": (45, 80, 210),
    "yellow": (235, 205, 40),
    "purple": (150, 60, 185),
    "black": (35, 35, 35),
}
MATERIALS = ("wool", "leather", "linen", "silk", "denim", "cotton")
# Outlines on a square from -1 to 1.
SHAPES = {
    "shirt": [(-1, -0.5), (-0.4, -0.9), (0.4, -0.9), (1, -0.5), (0.8, 0), (0.5, -0.2),
              (0.5, 0.9), (-0.5, 0.9), (-0.5, -0.2), (-0.8, 0)],
    "skirt": [(-0.4, -0.7), (0.4, -0.7), (1, 0.8), (-1, 0.8)],
    "boot": [(-0.7, -1), (0.1, -1), (0.1, 0.2), (1, 0.5), (1, 0.9), (-0.7, 0.9)],
    "hat": [(-1, 0.6), (-1, 0.3), (-0.6, 0.3), (-0.5, -0.7), (0.5, -0.7), (0.6, 0.3), (1, 0.3), (1, 0.6)],
}  # fmt: skip
OPENINGS = ("Classic", "Everyday", "Light", "Sturdy", "Soft", "Plain", "Modern", "Simple")
ENDINGS = ("Easy to care for.", "Made to last.", "Fits true to size.", "New this season.")
PICTURE_SIZE = 64


def generate_demo(out: Path | str, *, n_users: int = 600, n_items: int = 900, seed: int = 0) -> dict[str, int]:
    """Write a synthetic dataset of drawn clothes, whose colour shows only in the picture and material only in the text.

    Args:
        out: The dataset folder to write. If it is named `demo`, it gets the demo's settings, which need no download.
        n_users: The number of users. Each interacts with 4 to 7 items, mostly of one colour and one material.
        n_items: The number of items.
        seed: The seed of the random generator.

    Returns:
        The counts of users, items, interactions and content.
    """
    random = np.random.default_rng(seed)
    colour, material, shape = (random.choice(list(values), n_items) for values in (COLOURS, MATERIALS, SHAPES))
    item_ids = pd.Index([f"p{number:04}" for number in range(n_items)])
    descriptions = [
        f"{random.choice(OPENINGS)} {kind} in {fabric}. {random.choice(ENDINGS)}"
        for kind, fabric in zip(shape, material, strict=True)
    ]
    appeal = random.lognormal(sigma=0.5, size=n_items)
    purchases = []
    for user in range(n_users):
        favourite = random.integers(n_items)
        matches = [trait == trait[favourite] for trait in (colour, material, shape)]
        weights = appeal * np.exp(3.0 * matches[0] + 3.0 * matches[1] + 0.5 * matches[2])
        bought = random.choice(item_ids, random.integers(4, 8), replace=False, p=weights / weights.sum())
        purchases += [(f"u{user:04}", item_id) for item_id in bought]
    with tempfile.TemporaryDirectory() as studio:
        pictures = {item_id: Path(studio, f"{item_id}.png") for item_id in item_ids}
        for path, kind, paint in zip(pictures.values(), shape, colour, strict=True):
            _draw(kind, paint, random).save(path)
        raw = RawDataset(
            "synthetic: drawn and written by recbole-mm",
            pd.DataFrame(purchases, columns=["user_id", "item_id"]),
            items=pd.DataFrame(index=item_ids),
            texts=pd.DataFrame({"description": descriptions}, index=item_ids),
            images=pictures,
        )
        return write_folder(raw, Path(out))


def _draw(shape: str, colour: str, random: np.random.Generator) -> Image.Image:
    picture = Image.new("RGB", (PICTURE_SIZE, PICTURE_SIZE), (int(random.integers(235, 256)),) * 3)
    outline = np.array(SHAPES[shape]) * random.uniform(0.36, 0.45) + random.uniform(0.46, 0.54, size=2)
    paint = np.clip(COLOURS[colour] + random.integers(-20, 21, size=3), 0, 255)
    ImageDraw.Draw(picture).polygon((outline * PICTURE_SIZE).ravel().tolist(), fill=tuple(paint.tolist()))
    return picture
