"""The scalars of a TensorBoard event file, read as it grows."""

import struct
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from sweeps.worker.metrics.rows import SECONDS_TO_GATHER, Origin, Precedence, Row

_HEAD, _TAIL = 12, 4  # around each record: its length and two checksums
_LARGEST_PARSED = 2**20  # a larger record holds an image, a video or a graph


class _WithoutTorch:
    """A finder that hides torch from one thread. Others, such as one in scipy, may look for it meanwhile."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "torch" and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(name, name=name)


@cache
def import_tensorboardx() -> Any:
    """It imports torch if it can, which takes seconds, and needs it only to write tensors."""
    finder: Any = _WithoutTorch()
    sys.meta_path = [finder, *sys.meta_path]  # a new list, since another thread may be going through the old one
    try:
        import tensorboardX.proto.event_pb2
    finally:
        sys.meta_path = [each for each in sys.meta_path if each is not finder]
    return tensorboardX


def _numbers_in(tensor: Any) -> list[float]:
    """TensorFlow 2 writes a scalar as its bytes. Its types 1 and 2 are float and double."""
    layout = {(1, 4): "<f", (2, 8): "<d"}.get((tensor.dtype, len(tensor.tensor_content)))
    return [*struct.unpack(layout, tensor.tensor_content)] if layout else [*tensor.float_val, *tensor.double_val]


class EventFile:
    def __init__(self, path: str, origin: Origin) -> None:
        self._path, self._origin, self._offset = path, origin, 0
        self._step, self._gathered, self._grew = 0, dict[str, float](), time.monotonic()
        self._has_scalars = False

    def rows(self, ended: bool, is_waiting: bool = False) -> Iterator[tuple[float, Row]]:
        """A row for each step, with the time at which it was written."""
        for event in self._events():
            self._grew = time.monotonic()
            if event.HasField("session_log") and event.session_log.status == event.session_log.START:
                yield from self._flush()
                yield event.wall_time, Row(self._origin, {}, "", replaces_from=event.step)  # as `purge_step` asks
            for value in event.summary.value:
                numbers = _numbers_in(value.tensor)
                if value.metadata.plugin_data.plugin_name == "hparams":
                    self._on_hparams()
                elif value.HasField("simple_value") or len(numbers) == 1:
                    if event.step != self._step or value.tag in self._gathered:
                        yield from self._flush()
                    self._step, self._time, self._has_scalars = event.step, event.wall_time, True
                    self._gathered[value.tag] = numbers[0] if numbers else value.simple_value
        if ended or is_waiting or time.monotonic() - self._grew > SECONDS_TO_GATHER:
            yield from self._flush()

    def _on_hparams(self) -> None:
        """`add_hparams` opens a writer of its own for a final result. Lightning writes placeholders just before."""
        if not self._has_scalars:
            self._origin = replace(self._origin, precedence=Precedence.FINAL_RESULT)
        elif self._step == 0:
            self._gathered = {}

    def _flush(self) -> Iterator[tuple[float, Row]]:
        values, self._gathered = self._gathered, {}
        if self._step == 0 and values.get("hp_metric") == -1:
            del values["hp_metric"]
        if values:
            yield self._time, Row(self._origin, values, f"step {self._step}", {"step": self._step})

    def _events(self) -> Iterator[Any]:
        try:
            with open(self._path, "rb") as file:
                size = file.seek(0, 2)
                while file.seek(self._offset) + _HEAD <= size:
                    (length,) = struct.unpack_from("<Q", file.read(_HEAD))
                    if (end := self._offset + _HEAD + length + _TAIL) > size:
                        return
                    self._offset = end
                    if length <= _LARGEST_PARSED:
                        yield import_tensorboardx().proto.event_pb2.Event.FromString(file.read(length))
        except Exception:  # the script has deleted the file, or this record is damaged and the next is read later
            return
