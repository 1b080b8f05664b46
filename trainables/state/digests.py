"""Digests of values that hold no other objects. Large ones are sampled."""

import itertools
import math
import pickle
import zlib
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

_MOST_PLAIN_ITEMS, _MOST_BYTES = 200_000, 16 * 2**20


def sample(items: Any, most: int) -> list[Any]:
    return list(itertools.islice(items, 0, None, 1 + len(items) // most))


def spaced(array: Any, most: int) -> Any:
    """At most about `most` of the array's elements, in whole rows where it can."""
    for axis in range(array.ndim):
        step = slice(None, None, 1 + math.prod(array.shape) // most)
        array = array[(*[slice(None)] * axis, step) if axis else step]
    return array


def array_digest(array: Any, most: int) -> str:
    """`array` is a tensor, or a NumPy array of numbers."""
    if isinstance(array, torch.Tensor):
        rows = spaced(array.detach(), most).cpu().flatten().contiguous().view(torch.uint8).numpy()
    else:
        rows = spaced(np.atleast_1d(array), most).tobytes()
    return f"{array.dtype} {tuple(array.shape)} {zlib.crc32(rows)}"


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, PurePath | np.generic):
            return str, (str(value),)
        if value is not str:
            raise pickle.PicklingError("it may be of any size")
        return NotImplemented


def plain_digest(items: Any) -> str | None:
    """The digest of a collection of numbers, text and collections of those. None if it holds anything else."""
    try:
        item_size = _checksum(sample(items, 8))[1] / 8 + 1
        most = int(min(_MOST_PLAIN_ITEMS, _MOST_BYTES / item_size + 1))
        return f"{len(items)} {_checksum(sample(items, most))[0]}"
    except (pickle.PicklingError, ValueError, RecursionError):  # the last two if it holds itself
        return None


def _checksum(items: list[Any]) -> tuple[int, int]:
    """The CRC and the size of the pickled items, of which no copy is made."""
    crc = size = 0

    def write(data: bytes) -> None:
        nonlocal crc, size
        crc, size = zlib.crc32(data, crc), size + len(data)

    pickler = _PlainPickler(SimpleNamespace(write=write), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # equal values then give equal bytes, whichever of them are the same object
    pickler.dump(items)
    return crc, size
