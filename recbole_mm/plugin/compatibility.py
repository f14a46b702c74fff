"""Makes RecBole 1.2 run on today's numpy, scipy, torch and hyperopt. No patch changes a result."""

import copy
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

from recbole_mm.plugin.hooks import after_import, during_import, wrap


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _stand_in(name: str, **attributes: Any) -> Iterator[None]:
    """Satisfy one import of `name`, and leave no trace for later ones."""
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(attributes)
    try:
        yield
    finally:
        del sys.modules[name]


@after_import("recbole.utils")
def _restore_numpy_aliases(_: ModuleType) -> None:
    import numpy as np

    aliases = {
        "bool": np.bool_,
        "int": np.int_,
        "long": np.int_,
        "float": np.float64,
        "complex": np.complex128,
    }
    aliases |= {
        "object": np.object_,
        "str": np.str_,
        "unicode": np.str_,
        "bool8": np.bool_,
    }  # the last for Ray 2.6
    for name, kind in aliases.items():
        vars(np).setdefault(name, kind)


@after_import("recbole.config.configurator")
def _skip_numpy_1_names(module: ModuleType) -> None:
    import numpy as np

    if "float_" not in vars(np):
        module.Config.compatibility_settings = lambda self: None


@after_import("recbole.model.abstract_recommender")
def _restore_dok_update(_: ModuleType) -> None:
    from scipy.sparse import dok_matrix

    if not hasattr(dok_matrix, "_update"):
        dok_matrix._update = lambda self, entries: self._dict.update(entries)


@during_import("recbole.model.general_recommender.ldiffrec")
def _excuse_kmeans() -> AbstractContextManager[None]:
    """RecBole 1.2.0 imports this undeclared package whenever any model is looked up."""

    def kmeans(*args: Any, **kwargs: Any) -> None:
        raise ImportError("LDiffRec needs kmeans_pytorch: pip install kmeans-pytorch")

    present = "kmeans_pytorch" in sys.modules or find_spec("kmeans_pytorch")
    return nullcontext() if present else _stand_in("kmeans_pytorch", kmeans=kmeans)


@during_import("recbole.model.sequential_recommender.sine")
def _keep_anomaly_detection_off() -> AbstractContextManager[None]:
    """Looking up a sequential or unknown model imports this one, which slows all later training severalfold."""
    import torch

    return torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled())


@during_import("recbole.quick_start.quick_start")
def _excuse_ray() -> AbstractContextManager[None]:
    """Ray may be absent or unable to load, and only a Ray trial needs it."""
    return nullcontext() if "ray" in sys.modules else _stand_in("ray", tune=None)


@after_import("recbole.quick_start.quick_start")
def _report_only_inside_ray(module: Any) -> None:
    def report(**metrics: float) -> None:
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            import inspect

            from ray import tune

            if "metrics" in inspect.signature(tune.report).parameters:
                tune.report(metrics)
            else:
                tune.report(**metrics)

    module.tune = SimpleNamespace(report=report)


@after_import("recbole.evaluator.collector")
def _move_only_tensors(module: ModuleType) -> None:
    """RecBole 1.2.1 calls `.cpu()` on the counts that coverage and popularity metrics need."""

    @wrap(module.Collector, "get_data_struct")
    def get_data_struct(original: Callable[..., Any], self: Any) -> Any:
        held = self.data_struct._data_dict
        counts = {name: held.pop(name) for name in list(held) if not hasattr(held[name], "cpu")}
        struct = original(self)
        held.update(counts)
        struct._data_dict.update(copy.deepcopy(counts))
        return struct


@after_import("recbole.trainer.hyper_tuning")
def _give_hyperopt_its_generator(module: ModuleType) -> None:
    @wrap(module, "exhaustive_search")
    def exhaustive_search(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        import numpy as np
        from hyperopt.pyll.stochastic import randint

        try:
            randint(2, rng=np.random.RandomState(0))
        except AttributeError:
            with replaced(module, "np", SimpleNamespace(random=SimpleNamespace(RandomState=np.random.default_rng))):
                return original(*args, **kwargs)
        return original(*args, **kwargs)


@after_import("recbole.trainer.trainer")
def _save_what_torch_will_load(module: Any) -> None:
    """torch 2.6 and later refuse RecBole's pickled checkpoints, so stock trainers write plain data too."""
    import torch

    from recbole_mm.training import checkpoint

    class TorchWithPlainCheckpoints:
        save = staticmethod(lambda state, path, **_: checkpoint.save(state, path))
        load = staticmethod(checkpoint.load)

        def __getattr__(self, name: str) -> Any:
            return getattr(torch, name)

    probe = io.BytesIO()
    torch.save(SimpleNamespace(), probe)
    try:
        torch.load(io.BytesIO(probe.getvalue()))
    except pickle.UnpicklingError:
        module.torch = TorchWithPlainCheckpoints()
