"""The public datasets that a name alone brings."""

from collections.abc import Callable
from functools import partial

from dataset_converters.amazon import convert_amazon
from dataset_converters.microlens import convert_microlens
from dataset_converters.movielens import convert_movielens

# Each takes the folder to write, and `web`.
NAMED: dict[str, Callable[..., dict[str, int]]] = {
    "baby": partial(convert_amazon, "Baby"),
    "sports": partial(convert_amazon, "Sports_and_Outdoors"),
    "clothing": partial(convert_amazon, "Clothing_Shoes_and_Jewelry"),
    "grocery": partial(convert_amazon, "Grocery_and_Gourmet_Food", edition=2018),
    "ml-1m": partial(convert_movielens, "ml-1m"),
    "microlens": convert_microlens,
}
