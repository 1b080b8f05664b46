"""Tensors on a pretended GPU are CPU tensors whose storage is marked with that GPU's index."""

import types

import pretended_driver as driver
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_WAITING = ("_local_scalar_dense", "is_nonzero", "nonzero", "equal", "masked_select", "_unique2")
switches = types.SimpleNamespace(is_moving=False, all_on_host=False)


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def gpu_of(tensor):
    return None if switches.all_on_host else getattr(_storage(tensor), "gpu", None)


def _marked(tensor, index):
    _storage(tensor).gpu = index
    return tensor


def _copy(tensor, index):
    switches.is_moving = True
    try:
        return _marked(tensor.clone(), index)
    finally:
        switches.is_moving = False


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, index):
        context.source = gpu_of(tensor)
        return _copy(tensor, index)

    @staticmethod
    def backward(context, gradient):
        return _copy(gradient, context.source), None


def _move(tensor, index, non_blocking=False):
    if gpu_of(tensor) == index or switches.all_on_host:
        return tensor
    if index is not None:
        driver.allocate(index, 1)
    if index is None or not (non_blocking and getattr(_storage(tensor), "pinned", False)):
        driver.waits.append("a blocking copy")
    return _Move.apply(tensor, index) if tensor.requires_grad and torch.is_grad_enabled() else _copy(tensor, index)


def _to(tensor, *given, copy=False, **named):
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*given, **named)
    if given and isinstance(given[0], torch.Tensor):
        tensor = _move(tensor, gpu_of(given[0]))
    elif device is not None:
        tensor = _move(tensor, driver.index_of(device) if device.type == "cuda" else None, non_blocking)
    return tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format)


def _pinned(tensor):
    driver.start()
    _storage(copy := tensor.clone()).pinned = True
    return copy


def _made_on_gpu(function, given, named):
    index, name = driver.index_of(named["device"]), function.__name__
    driver.allocate(index, given[0] if name == "empty" and given and isinstance(given[0], int) else 1)
    if name in ("tensor", "as_tensor"):
        driver.waits.append("a blocking copy")
    return _marked(function(*given, **named | {"device": "cpu"}), index)


_METHODS = {
    torch.Tensor.to: _to,
    torch.Tensor.cpu: lambda tensor: _move(tensor, None),
    torch.Tensor.cuda: lambda tensor, device=None, **_: _move(tensor, driver.index_of(device)),
    torch.Tensor.pin_memory: _pinned,
}


class _Placement(TorchFunctionMode):
    """Answers the calls that name or ask for a device."""

    def __torch_function__(self, function, _, given=(), named=None):
        named, name = named or {}, getattr(function, "__name__", "")
        if function in _METHODS:
            return _METHODS[function](*given, **named)
        if (device := named.get("device")) is not None and name != "_parse_to" and str(device).startswith("cuda"):
            return _made_on_gpu(function, given, named)
        name = getattr(function.__self__, "__name__", "") if name == "__get__" else name
        if name in ("device", "is_cuda", "is_cpu", "numpy", "tolist") and given and isinstance(given[0], torch.Tensor):
            index = gpu_of(given[0])
            if index is not None and name == "numpy":
                raise TypeError("can't convert cuda device type tensor to numpy")
            if index is not None and name != "tolist":
                return {"device": torch.device("cuda", index), "is_cuda": True, "is_cpu": False}[name]
            driver.waits.extend([name] * (index is not None))
        return function(*given, **named)


class _Kernels(TorchDispatchMode):
    """Passes the marks on, refuses tensors of two devices, and notes what makes the host wait."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # else torch imports its compiler

    def __torch_dispatch__(self, kernel, _, given=(), named=None):
        named, name = named or {}, kernel.overloadpacket.__name__
        tensors = [leaf for leaf in tree_leaves((given, named)) if isinstance(leaf, torch.Tensor)]
        marks = [] if switches.is_moving else list(map(gpu_of, tensors))
        if not (gpus := set(marks) - {None}):
            return kernel(*given, **named)
        driver.start()
        on_host = any(
            mark is None and tensor.dim() and tensor.numel() for tensor, mark in zip(tensors, marks, strict=True)
        )
        may_cross = name == "copy_" or (name in ("index", "index_put_") and marks[0] is not None)
        if name in _WAITING or (on_host and may_cross):
            driver.waits.append(name)
        elif (on_host or len(gpus) > 1) and kernel.namespace == "aten" and name != "set_":
            raise RuntimeError(f"Expected all tensors to be on the same device, but found two in {kernel}")
        result = kernel(*given, **named)
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.Tensor) and not any(leaf is tensor for tensor in tensors):
                _marked(leaf, min(gpus))
        return result


def _shard_on_the_host():
    """Sharding needs CUDA's streams. So once a process makes a mesh, its devices are no longer told apart."""
    from torch.distributed import device_mesh

    make = device_mesh.init_device_mesh

    def on_host(device_type, *given, **named):
        switches.all_on_host = True
        return make("cpu", *given, **named)

    device_mesh.init_device_mesh = on_host


def _group_by_pretended_device():
    """torch groups tensors in C++, where all are on the CPU."""
    group = torch._C._group_tensors_by_device_and_dtype
    torch._C._group_tensors_by_device_and_dtype = lambda *given: {
        (found[0][0][0].device, dtype): found for (_, dtype), found in group(*given).items()
    }


def install():
    driver.install()
    _group_by_pretended_device()
    _shard_on_the_host()
    torch._C._push_on_torch_function_stack(_Placement())
    _Kernels().__enter__()
