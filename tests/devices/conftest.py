"""A stand-in for a GPU: real CPU values under the `meta` device's name.

As on a GPU, an operation that mixes devices raises, and so does `.numpy()` without `.cpu()`.
"""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from fedbold_common.encoders import devices

META = torch.device("meta")
aten = torch.ops.aten
MAY_MIX = {aten.copy_, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=META
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("a tensor outlived its device")


class Placement(TorchDispatchMode):
    operations = transfers = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        on_device = any(isinstance(each, OnDevice) for each in tensors)
        on_host = any(not isinstance(each, OnDevice) and each.dim() for each in tensors)
        if on_device and on_host and function.overloadpacket not in MAY_MIX:
            raise RuntimeError(f"{function} mixes devices")
        plain_args, plain_kwargs = tree_map_only(OnDevice, lambda each: each.held, (args, kwargs))
        if kwargs.get("device") is not None:
            was_there, on_device = on_device, torch.device(kwargs["device"]) == META
            self.transfers += bool(tensors) and was_there != on_device
            plain_kwargs["device"] = torch.device("cpu")
        self.transfers += function is aten._local_scalar_dense.default and on_device
        result = function(*plain_args, **plain_kwargs)
        if not on_device:
            return result
        self.operations += 1
        result = tree_map_only(torch.Tensor, OnDevice, result)
        if function._schema.is_mutable:
            return args[0] if function._schema.returns else None
        return return_and_correct_aliasing(function, args, kwargs, result)


class Creation(TorchFunctionMode):
    """These two would drop the values of a tensor made for `meta`, before any dispatch."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device"):
            device = kwargs.pop("device")
            return function(*args, **kwargs).to(device)
        return function(*args, **kwargs)


@pytest.fixture
def gpu(monkeypatch):
    """Makes the device "meta" usable, and counts the operations on it and the transfers."""
    monkeypatch.setattr(devices, "_why_unusable", lambda name: None)
    with Creation(), Placement() as placement:
        yield placement
