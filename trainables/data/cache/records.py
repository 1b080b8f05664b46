"""Prepared examples as bytes, a record each, and back."""

import functools
import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

_ROW, _PICKLE = b"R", b"P"


class _Irregular(Exception):
    """These examples are not all alike."""


def encode(examples: list[Any], collated: Any = None) -> list[bytes]:
    """With `collated`, torch's default batch of them, they may be kept as its rows, which need no collating again."""
    if collated is not None:
        try:
            if len({_kind(example) for example in examples}) == 1:
                return _rows(collated, len(examples))
        except _Irregular:
            pass
    return [_PICKLE + _pickled(example) for example in examples]


def decode(records: list[bytes], collate: Callable[[list[Any]], Any]) -> Any:
    """The batch, or None if these records cannot make one together."""
    if all(each.startswith(_PICKLE) for each in records):
        return collate([pickle.loads(memoryview(each)[1:]) for each in records])
    start = 5 + int.from_bytes(records[0][1:5], "little")
    header = records[0][:start]
    if not (header.startswith(_ROW) and all(each.startswith(header) for each in records)):
        return None
    table = np.frombuffer(b"".join(records), np.uint8).reshape(len(records), -1)

    def column(leaf: "_Column") -> torch.Tensor:
        nonlocal start
        tensor = torch.empty(len(records), *leaf.shape, dtype=leaf.dtype)
        target = _bytes_of(tensor).reshape(len(records), -1)
        target[:], start = table[:, start : start + target.shape[1]], start + target.shape[1]
        return tensor

    return _mapped(column, _layout(header))


def are_equal(own: list[bytes] | None, stored: list[bytes] | None) -> bool:
    """Pickles of equal examples can differ, in which of their texts are the same object."""

    def by_value(record: bytes) -> bytes:
        return _pickled(pickle.loads(record[1:]), by_value=True) if record.startswith(_PICKLE) else record

    return own == stored or bool(own and stored and list(map(by_value, own)) == list(map(by_value, stored)))


class _Column:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.dtype, self.shape = tensor.dtype, tuple(tensor.shape[1:])


@functools.lru_cache(16)
def _layout(header: bytes) -> Any:
    return pickle.loads(header[5:])


def _kind(example: Any) -> Any:
    """Equal for examples that are stacked alike in any company. Images with their channels last are not."""
    if type(example) is torch.Tensor:
        if not _is_storable(example) or (example.ndim > 2 and example.stride(0) <= example.stride(-1)):
            raise _Irregular
        return example.dtype
    if type(example) in (tuple, list):
        return type(example), *map(_kind, example)
    if type(example) is dict:
        return tuple((key, _kind(value)) for key, value in example.items())
    if type(example) is np.ndarray and example.flags.c_contiguous:
        return example.dtype
    if type(example) in (int, float, bool) or isinstance(example, np.number | np.bool_):
        return type(example)
    raise _Irregular


def _is_storable(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout == torch.strided and not (tensor.requires_grad or tensor.is_quantized)


def _mapped(function: Callable[[Any], Any], batch: Any) -> Any:
    if type(batch) is dict:
        return {key: _mapped(function, value) for key, value in batch.items()}
    return [_mapped(function, each) for each in batch] if type(batch) is list else function(batch)


def _bytes_of(tensor: torch.Tensor) -> Any:
    return tensor.reshape(-1).view(torch.uint8).numpy()


def _rows(batch: Any, count: int) -> list[bytes]:
    columns = []

    def note(tensor: Any) -> _Column:
        if type(tensor) is not torch.Tensor or not tensor.is_contiguous() or not tensor.numel():
            raise _Irregular
        columns.append(_bytes_of(tensor).reshape(count, -1))
        return _Column(tensor)

    layout = _pickled(_mapped(note, batch), by_value=True)
    header = _ROW + len(layout).to_bytes(4, "little") + layout
    return [header + row.tobytes() for row in np.concatenate(columns, axis=1)]


def _tensor(data: bytes, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=dtype).as_strided(shape, strides)


class _Pickler(pickle.Pickler):
    """torch's own way would write the whole tensor that an example is a view of, and takes ten times as long."""

    memories: set[int]

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (np.ndarray, torch.Tensor) and not self.fast and 0 not in value.shape:
            self._refuse_second_view(value)
        if type(value) is np.ndarray and not value.flags.c_contiguous:  # the order of its axes carries into a batch
            axes = np.argsort([-abs(each) for each in value.strides], kind="stable")
            return np.transpose, (np.ascontiguousarray(value.transpose(axes)), np.argsort(axes).tolist())
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        if type(value) is not torch.Tensor or not _is_storable(value):
            raise pickle.PicklingError("only plain tensors on the CPU are kept")
        if not value.numel():
            return functools.partial(torch.empty, dtype=value.dtype), (tuple(value.shape),)
        dense = value.clone()
        return _tensor, (
            _bytes_of(dense.as_strided((dense.numel(),), (1,))).tobytes(),
            dense.dtype,
            tuple(dense.shape),
            dense.stride(),
        )

    def _refuse_second_view(self, array: Any) -> None:
        """Two views of one array would come back as copies, and a collate may change one of them in place."""
        if isinstance(array, torch.Tensor):
            memory = array.untyped_storage().data_ptr()
        else:
            memory = id(array if array.base is None else array.base)
        if memory in self.memories:
            raise pickle.PicklingError("two parts of an example share their memory")
        self.memories.add(memory)


def _pickled(value: Any, by_value: bool = False) -> bytes:
    """With `by_value`, equal values give equal bytes, and one list under two keys would come back as two."""
    pickler = _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.fast, pickler.memories = by_value, set()
    pickler.dump(value)
    return buffer.getvalue()
