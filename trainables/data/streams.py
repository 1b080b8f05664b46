"""Reading an IterableDataset, or a sampler, so that each pass gives each item once and is the same on every worker."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from trainables.parallel.process_group import alone
from trainables.runtime.open_files import unshare_positions
from trainables.runtime.randomness import OwnRandomness

_COMPARED = 8


class Pass:
    """One pass, whatever else draws random numbers."""

    def __init__(self, items: Iterable[Any], seed: int, processes: int = 0) -> None:
        self._randomness = OwnRandomness(seed)
        with self._randomness.active(), alone():
            if processes:
                options: dict[str, Any] = {"collate_fn": list, "worker_init_fn": unshare_positions}
                loader: Any = DataLoader(items, 64, num_workers=processes, **options)  # type: ignore[arg-type]
                items = itertools.chain.from_iterable(iter(loader))
            self._items = iter(items)

    def take(self, count: int) -> list[Any]:
        with self._randomness.active(), alone():
            return list(itertools.islice(self._items, count))


class _Opening(IterableDataset[tuple[bool, str]]):
    """What each loader process sees of a stream: whether it asks which process it is in, and its first examples."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[tuple[bool, str]]:
        called = set()
        sys.setprofile(lambda frame, event, _: called.add(frame.f_code))
        try:
            first = list(itertools.islice(self._stream, _COMPARED))
        finally:
            sys.setprofile(None)
        yield get_worker_info.__code__ in called, repr(first)


class Streams:
    """Each loader process runs the stream's whole __iter__, so a stream that does not split itself gets only one."""

    def __init__(self, notices: list[str]) -> None:
        self._notices = notices
        self._splits: dict[int, bool] = {}

    def open(self, stream: Any, processes: int, seed: int) -> Pass:
        if processes > 1 and id(stream) not in self._splits:
            with OwnRandomness(seed).active(), alone():
                (asks, one), (_, other) = DataLoader(
                    _Opening(stream), None, num_workers=2, worker_init_fn=unshare_positions
                )
            self._splits[id(stream)] = asks and one != other
            if not self._splits[id(stream)]:
                self._notices.append(
                    f"load_data returned a {type(stream).__name__} that does not split itself between loader "
                    "processes, so one process reads it. To use more, split it by get_worker_info()."
                )
        return Pass(stream, seed, processes if self._splits.get(id(stream)) else min(processes, 1))
