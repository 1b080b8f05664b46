"""The scalars of the TensorBoard files that a script writes."""

import struct
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweeps.worker.provenance.notes import Tail

_SECONDS_BETWEEN_LOOKS = 0.5
_HEAD, _TAIL = 12, 4  # around each record: its length and two checksums
_importing = threading.Lock()  # the local back end has several hosts in one process


def import_tensorboardx() -> Any:
    """It imports torch if it can, which takes seconds, and needs it only to write tensors."""
    with _importing:
        hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
        try:
            import tensorboardX.proto.event_pb2
        finally:
            if hidden:
                del sys.modules["torch"]
    return tensorboardX


class EventFiles:
    def __init__(self, folder: str) -> None:
        self._folder, self._looked = Path(folder), time.monotonic()
        self._earlier = set(self._paths())  # of an attempt that was cut short
        self._files: dict[Path, tuple[Tail, bytearray]] = {}
        self._step, self._gathered = 0, dict[str, float]()

    def _paths(self) -> list[Path]:
        try:
            return sorted(self._folder.rglob("*tfevents*"))
        except OSError:  # the script has just deleted a folder
            return []

    def exist(self) -> bool:
        return bool(self._files or set(self._paths()) - self._earlier)

    def take(self, ended: bool) -> Iterator[dict[str, float]]:
        """The scalars of one step come together."""
        if not ended and time.monotonic() - self._looked < _SECONDS_BETWEEN_LOOKS:
            return
        self._looked = time.monotonic()
        for step, tag, value in self._scalars():
            if self._gathered and (step != self._step or tag in self._gathered):
                yield self._gathered
                self._gathered = {}
            self._step, self._gathered[tag] = step, value
        if self._gathered:
            yield self._gathered
            self._gathered = {}

    def _scalars(self) -> Iterator[tuple[int, str, float]]:
        for path in (each for each in self._paths() if each not in self._earlier):
            tail, data = self._files.setdefault(path, (Tail(str(path)), bytearray()))
            data += tail.read()
            while len(data) >= _HEAD and len(data) >= (end := _HEAD + struct.unpack_from("<Q", data)[0]) + _TAIL:
                event = import_tensorboardx().proto.event_pb2.Event.FromString(bytes(data[_HEAD:end]))
                del data[: end + _TAIL]
                for value in event.summary.value:
                    numbers = [*value.tensor.float_val, *value.tensor.double_val]
                    if value.HasField("simple_value") or len(numbers) == 1:
                        yield event.step, value.tag, numbers[0] if numbers else value.simple_value
