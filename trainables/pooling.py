"""Quicker max pooling on a CPU, with the same bits.

torch's kernel for the usual layout compares one number at a time, and takes over a third of a small CNN's update. Its
kernel for channels-last images compares a vector of channels. A maximum is exact, so planes are turned for that one.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from trainables import accelerators

_PLANES = 16  # the widest vector of floats
_FEWEST, _AT_ONCE = 2**16, 2**18  # numbers: turning fewer does not pay, and turning more leaves the cache
_libraries: list[torch.library.Library] = []

Pooled = tuple[torch.Tensor, torch.Tensor]


def _plain(images: torch.Tensor, *window: Any) -> Pooled:
    """torch's own kernel, which this overload still reaches."""
    out, indices = images.new_empty(0), images.new_empty(0, dtype=torch.int64)
    return torch.ops.aten.max_pool2d_with_indices.out(images, *window, out=out, indices=indices)


def _turned(images: torch.Tensor, *window: Any) -> Pooled:
    groups = images.view(-1, _PLANES, *images.shape[2:])
    step, results = max(_AT_ONCE * torch.get_num_threads() // groups[0].numel(), 1), list[torch.Tensor]()
    for start in range(0, len(groups), step):
        parts = _plain(groups[start : start + step].contiguous(memory_format=torch.channels_last), *window)
        results = results or [part.new_empty(*images.shape[:2], *part.shape[2:]) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result.view(-1, *part.shape[1:])[start : start + step] = part
    return results[0], results[1]


def _pool(images: torch.Tensor, *window: Any) -> Pooled:
    if (
        images.dtype == torch.float32
        and images.ndim == 4
        and images.numel() >= _FEWEST
        and images.shape[:2].numel() % _PLANES == 0
        and images.is_contiguous()
        and not images.is_contiguous(memory_format=torch.channels_last)
    ):
        with contextlib.suppress(RuntimeError):  # torch's message should give the model's own shapes
            return _turned(images, *window)
    return _plain(images, *window)


def _replace_kernel() -> None:
    cycle = torch.tensor([0, -0.0, 1, math.nan, 1, -math.inf, 0], dtype=torch.float32, device="cpu")
    images = cycle.repeat(_PLANES * 16).view(1, _PLANES, 8, 14)
    for ours, theirs in zip(_turned(images, [2, 2]), _plain(images, [2, 2]), strict=True):
        if ours.numpy().tobytes() != theirs.numpy().tobytes():
            raise ValueError("torch's two kernels disagree")
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # torch warns that a kernel is overridden
        library.impl("max_pool2d_with_indices", _pool, "CPU")
    _libraries.append(library)


@contextlib.contextmanager
def quick_max_pooling() -> Iterator[None]:
    """The kernel is replaced below autograd, where neither the model nor a compiler sees it."""
    replaced = not _libraries and accelerators.works("quick max pooling", _replace_kernel)
    try:
        yield
    finally:
        if replaced:
            _libraries.clear()  # a library's kernels go with it
