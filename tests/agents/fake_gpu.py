"""A GPU for machines with none. Unlike torch's own fake tensors, these keep their values, so whole runs go through.

A tensor on it is an ordinary one whose storage is marked. It says that it is on `cuda:0`, refuses what a GPU's
tensor refuses, and every call that would make the host wait for the device is counted.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA = torch.device("cuda", 0)
_READS = {"item", "tolist", "__float__", "__int__", "__bool__", "__index__", "nonzero", "unique", "bincount", "equal"}
_INDEXING = {"__getitem__", "__setitem__"}


def _is_marked(tensor):
    return getattr(tensor.untyped_storage(), "on_fake_gpu", False)


def _mark(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().on_fake_gpu = True
    return result


def _device_in(values):
    return next(
        (
            torch.device(each)
            for each in values
            if isinstance(each, torch.device | str) and str(each)[:3] in ("cpu", "cud")
        ),
        None,
    )


class FakeGpu(TorchFunctionMode):
    waits = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name in ("__get__", "__set__"):
            return self._attribute(function, args)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        on_gpu, on_host = ([each for each in tensors if _is_marked(each) == side] for side in (True, False))
        device = (
            torch.device("cpu")
            if name == "cpu"
            else _device_in([kwargs.get("device"), *(args if name == "to" else ())])
        )
        if name in ("to", "cpu") or (name == "as_tensor" and tensors):
            return self._move(args, kwargs, device)
        if device and tensors == [] and name != "_parse_to":
            made = function(*args, **kwargs | {"device": "cpu"})
            self.waits += device.type == "cuda" and name in ("tensor", "as_tensor")
            return _mark(made) if device.type == "cuda" else made
        if not on_gpu:
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("a GPU's tensor cannot become an array")
        if name in ("copy_", "_has_compatible_shallow_copy_type", "backward"):
            self.waits += name == "copy_" and bool(on_host)
            return function(*args, **kwargs)
        indices = [each for each in tree_leaves(args[1]) if isinstance(each, Tensor)] if name in _INDEXING else []
        self.waits += name in _READS or any(each.dtype == torch.bool or not _is_marked(each) for each in indices)
        if any(each.ndim and all(each is not index for index in indices) for each in on_host):
            raise RuntimeError(f"{name} got tensors on the GPU and on the CPU")
        return _mark(function(*args, **kwargs))

    def _attribute(self, function, args):
        value, name = function(*args), getattr(function.__self__, "__name__", "")
        if function.__name__ == "__get__" and name in ("device", "is_cpu", "is_cuda") and _is_marked(args[0]):
            return {"device": CUDA, "is_cpu": False, "is_cuda": True}[name]
        return value

    def _move(self, args, kwargs, device):
        tensor, like = args[0], next((each for each in args[1:] if isinstance(each, Tensor)), None)
        was_there = _is_marked(tensor)
        goes_there = _is_marked(like) if like is not None else device.type == "cuda" if device else was_there
        rest, kwargs = tree_map(lambda each: "cpu" if _device_in([each]) else each, (args[1:], kwargs))
        moved = tensor.to(*rest, **kwargs)
        if goes_there != was_there:
            moved = moved.clone()
            self.waits += was_there or not kwargs.get("non_blocking")
        return _mark(moved) if goes_there else moved
