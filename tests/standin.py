"""A second device for a machine without a GPU. Its tensors compute on the CPU, and are as strict as a GPU's.

They do not mix with the CPU's, and cannot become NumPy arrays. This shows misplaced tensors, and nothing of CUDA's
kernels, memory or speed. Importing it changes torch for the whole process, through an experimental hook.
"""

import contextlib
from unittest import mock

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
DEVICE = torch.device("standin", 0)
_COPYING = ("copy_", "_to_copy")
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")  # their indices may be on the CPU


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, local):
        layout = (local.stride(), local.storage_offset()) if local.layout == torch.strided else ()
        remote = cls._make_wrapper_subclass(cls, local.shape, *layout, dtype=local.dtype, device=DEVICE)
        remote.local = local
        return remote

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def __repr__(self):
        return f"Remote({self.local})"

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        return torch.nn.Parameter(twin, self.requires_grad) if isinstance(self, torch.nn.Parameter) else twin

    def tolist(self):
        return self.local.tolist()


def _tensors(*values):
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _check_devices(operation, args, kwargs):
    name = operation.overloadpacket.__name__
    if name in _COPYING:
        return
    if name in _INDEXING and isinstance(args[0], Remote):
        args = args[:1] + args[2:]
    if any(tensor.dim() and not isinstance(tensor, Remote) for tensor in _tensors(args, kwargs)):
        raise RuntimeError(f"{operation} got tensors on two devices")


def _run(operation, args, kwargs):
    remotes = {id(tensor.local): tensor for tensor in _tensors(args, kwargs) if isinstance(tensor, Remote)}
    asked = kwargs.get("device")
    is_remote = torch.device(asked).type == DEVICE.type if asked else bool(remotes)
    if remotes:
        _check_devices(operation, args, kwargs)
    elif not is_remote:
        return operation(*args, **kwargs)
    on_cpu = kwargs | {"device": torch.device("cpu")} if asked else kwargs
    local_args, local_kwargs = pytree.tree_map_only(Remote, lambda remote: remote.local, (args, on_cpu))
    result = operation(*local_args, **local_kwargs)
    if operation._schema.is_mutable:  # it returns the tensors that it has changed
        given = {id(tensor): tensor for tensor in _tensors(args, kwargs)} | remotes
        result = pytree.tree_map_only(
            torch.Tensor, lambda out: given[id(out)] if id(out) in given else Remote(out), result
        )
    elif is_remote:
        result = pytree.tree_map_only(torch.Tensor, Remote, result)
    changes_shape = torch.Tag.inplace_view in operation.tags
    return return_and_correct_aliasing(operation, args, kwargs, result) if changes_shape else result


class _Factories(TorchDispatchMode):
    """Sees the operations that name the device, but take no tensor of it."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


# `torch.tensor` allocates before any mode is asked.
_kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
_kernels.impl("empty.memory_format", lambda size, dtype=None, **_: Remote(torch.empty(size, dtype=dtype)))
_kernels.impl("empty_strided", lambda *layout, dtype=None, **_: Remote(torch.empty_strided(*layout, dtype=dtype)))


def _lstm(*args):
    """On any other device than the CPU, torch's asks for a fused cell."""
    outputs = torch.lstm(*pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, args))
    return [output.to(args[0].device) for output in outputs]


@contextlib.contextmanager
def as_the_gpu():
    """Runs that ask for a GPU get the stand-in. It has no autocast."""
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    with (
        mock.patch("recbole_mm.settings._gpu", lambda gpu_id: DEVICE),
        mock.patch("torch.autocast", lambda *_, **__: contextlib.nullcontext()),
        mock.patch("torch.nn.modules.rnn._VF", mock.Mock(lstm=_lstm)),
        torch.autograd.set_multithreading_enabled(False),
        _Factories(),
    ):
        yield
