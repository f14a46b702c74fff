"""An equal budget of tuning for every model: its space, the points that are tried, and when a trial is cut."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from recbole.utils import ModelType

from recbole_mm.experiments.spaces import Space, read_space
from recbole_mm.registry import PROPERTIES, is_outside
from recbole_mm.settings import Settings

Grid = Mapping[str, Sequence[Any]]

_RATES, _WIDTHS = [0.001, 0.003, 0.01], [64, 128, 256]
_WIDTH_OPTIONS = ("embedding_size", "hidden_size", "latent_dimension", "mf_embedding_size", "user_embedding_size")
# For RecBole's models that have no file of their own.
_USUAL = {"reg_weight": [1e-5, 1e-4, 1e-3], "dropout_prob": [0.1, 0.3, 0.5], "hidden_dropout_prob": [0.1, 0.3, 0.5]}
_GRACE_EPOCHS, _PACE, _NEAR = 10, 2, 0.95


def own_space(config: Settings) -> Space:
    """That of the model or its nearest base class, with the learning rate and the width, less what the user has set."""
    space = next(filter(None, map(_declared, config.model_class.__mro__)), None)
    learns = config.model_class.type != ModelType.TRADITIONAL and config["epochs"] > 1
    usual: dict[str, list[Any]] = {}
    if learns and space is None:
        usual = {name: values for name, values in _USUAL.items() if isinstance(config[name], float)}
    if learns:
        widths = [name for name in _WIDTH_OPTIONS if config.knows(name)]
        usual |= {"learning_rate": _RATES} | dict.fromkeys(widths[:1], _WIDTHS)
    space = {"choice": {}} | (space or {})
    space["choice"] |= {name: own for name, own in usual.items() if not any(name in kind for kind in space.values())}
    return {
        kind: {name: values for name, values in options.items() if name not in config.given}
        for kind, options in space.items()
    }


def _declared(model: type) -> Space | None:
    if given := vars(model).get("search_space"):
        return read_space(given)
    path = PROPERTIES / "hyper" / f"{model.__name__}.hyper"
    return read_space(path) if not is_outside(model) and path.exists() else None


def balanced_points(grid: Grid, first: Mapping[str, Any], seed: int) -> Iterator[dict[str, Any]]:
    """Distinct points, `first` and then others in which each option's values take turns.

    When the grid is used up, its numbers are refined. So a longer search begins with the points of a shorter one.
    """
    seen, random = {repr(dict(first))}, np.random.default_rng(seed)
    yield dict(first)
    while grid:
        unseen = math.prod(map(len, grid.values()))
        turns = [_turns(values, random) for values in grid.values()]
        drawn: set[str] = set()
        while len(drawn) < unseen:
            drawn.add(key := repr(point := dict(zip(grid, map(next, turns), strict=True))))
            if key not in seen:
                seen.add(key)
                yield point
        finer = {name: _refined(values) for name, values in grid.items()}
        grid = finer if any(len(finer[name]) > len(grid[name]) for name in grid) else {}


def _turns(values: Sequence[Any], random: np.random.Generator) -> Iterator[Any]:
    while True:
        yield from (values[place] for place in random.permutation(len(values)))


def _refined(values: Sequence[Any]) -> Sequence[Any]:
    """Real numbers get the geometric means between them. Whole ones may be bound to each other, as widths to heads."""
    if not all(isinstance(value, float) for value in values):
        return values
    between = (float(f"{math.sqrt(low * high):.3g}") for low, high in pairwise(sorted(values)) if low > 0)
    return sorted({*values, *between})


def is_hopeless(epoch: int, share: float, leader_epoch: int) -> bool:
    """`share` is a trial's best score so far over the leading trial's, which that reached in `leader_epoch`."""
    return epoch >= _GRACE_EPOCHS and share < _NEAR * min(epoch / (_PACE * max(leader_epoch, 1)), 1)
