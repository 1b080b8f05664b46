"""The batches of one dataset, a stretch at a time."""

import contextlib
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from trainables.data.cache.sharing import SharedStretch, Sharing
from trainables.data.loaders import BatchRequest, Loaders, Made, Maker, State, as_size
from trainables.data.reading import mixed

_MOST_AUTO_PROCESSES = 8
_SHARED_MEMORY = "/dev/shm"  # through which batches come, and of which containers have little
_BATCHES_OF_ROOM = 8  # for each process: it holds up to three, and those of other sets and trials need room too


def _identify(batches: list[Any], size: int) -> list[Any]:
    """An example's id is its index, and for each time that it came before in the stretch, `size` more."""
    flat = np.concatenate(batches)
    order = np.argsort(flat, kind="stable")
    repeats = np.empty_like(flat)
    repeats[order] = np.arange(len(flat)) - np.searchsorted(flat[order], flat[order])
    return np.split(
        (flat + size * repeats).astype(np.uint64), np.cumsum([len(batch) for batch in batches[:-1]], dtype=int)
    )


class BatchSource:
    def __init__(self, maker: Maker, sharing: Sharing | None, pin_memory: bool) -> None:
        self._maker, self._sharing, self._pin_memory = maker, sharing, pin_memory
        self._idle: Loaders | None = None
        self.is_random = False
        self._most_processes: int | None = None

    def most_processes(self, batch: Any) -> int:
        """For `num_workers: auto`: none, unless they would give what this process does. One tries a batch, which must
        not fail, as it would with CUDA, and must not change the dataset, since that change would be lost."""
        if self._most_processes is None:
            state, self._most_processes = self._maker.state(), 0
            request = BatchRequest(batch.tolist(), partial(mixed, batch.astype(np.uint64), 0))
            with contextlib.suppress(Exception):
                size, state_after = Loaders(self._maker, 1, False, state, 0, as_size).make(iter([request]))
                room = shutil.disk_usage(_SHARED_MEMORY).free if os.path.isdir(_SHARED_MEMORY) else 2**60
                if state_after == state:
                    self._most_processes = min(room // (_BATCHES_OF_ROOM * size), _MOST_AUTO_PROCESSES)
        return self._most_processes

    def stretch(
        self, batches: list[Any], own: Callable[[Any], Any], processes: int, seed: int, step: int, epoch: int | None
    ) -> Iterator[Callable[[], Any]]:
        """For each batch, what loads this worker's shard. It must be read to its end."""
        maker, size = self._maker, len(self._maker.examples.dataset)
        maker.given_epoch = epoch
        shards = [own(each) for each in _identify(batches, size)] if batches else []
        sharing = self._sharing if self._sharing and (self._sharing.takes or self._sharing.gives) else None
        state = maker.state() if processes or sharing else State()
        shared = sharing and SharedStretch(sharing, state.dataset, seed, step, None if maker.examples.at_once else size)
        asked = deque[tuple[BatchRequest, Any, list[bytes] | None]]()

        def request_for(ids: Any) -> BatchRequest:
            request, expected = BatchRequest((ids % np.uint64(size)).tolist(), partial(mixed, ids, seed << 32)), None
            if maker.examples.at_once:
                ids = mixed(ids, hash(tuple(ids.tolist())) % 2**63) >> np.uint64(1)
            if shared:
                request, expected = shared.request(request, ids)
            asked.append((request, ids, expected))
            return request

        def received(made: Made) -> Any:
            about, self.is_random = asked.popleft(), self.is_random or made.is_random
            if shared:
                shared.note(made, *about)
            return made.batch

        def make_here(ids: Any) -> Any:
            asked.clear()  # of a batch that raised
            return received(maker.make(request_for(ids)))

        with contextlib.closing(shared) if shared else contextlib.nullcontext():
            if processes:
                unchanged = yield from self._from_processes(shards, processes, state, seed, request_for, received)
            else:
                for ids in shards:
                    yield partial(make_here, ids)
                unchanged = True
            if self._most_processes and not (unchanged and self._maker.state() == state):
                self._most_processes = 0  # the trial changes it between two batches, or a later example does
            if shared:
                shared.finish(unchanged and maker.state().dataset == state.dataset)

    def _from_processes(
        self,
        shards: list[Any],
        count: int,
        state: State,
        seed: int,
        request_for: Callable[[Any], BatchRequest],
        received: Callable[..., Any],
    ) -> Any:
        """Returns whether the processes' copies of the dataset are still as they began."""
        loaders, self._idle = self._idle, None  # a second pass at the same time gets its own
        if loaders is None or (loaders.count, loaders.state) != (count, state):
            own_seed = seed + sum(int(ids.sum()) for ids in shards[:1])  # which differs between workers
            loaders = Loaders(self._maker, count, self._pin_memory, state, own_seed)
        made = loaders.make(request_for(ids) for ids in shards if len(ids))
        due = sum(len(ids) > 0 for ids in shards)
        arriving = ((position, received(next(made))) for position in range(due))

        def load(position: int) -> Any:
            return next(batch for at, batch in arriving if at == position)  # passes over those never asked for

        for position in np.cumsum([len(ids) > 0 for ids in shards]).tolist():
            yield partial(load, position - 1)
        states = list(made)[-count:]
        self._idle = loaders if set(states) == {state} else None
        return all(each.dataset == state.dataset for each in states)
