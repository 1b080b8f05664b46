"""The batches of one dataset, a stretch at a time."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from trainables.examples.loaders import Loaders, Made, Maker, Order, State
from trainables.examples.reading import mixed
from trainables.examples.sharing import SharedStretch, Sharing


def _identify(batches: list[Any], size: int) -> list[Any]:
    """An example's id is its index, and for each time that it came before in the stretch, `size` more."""
    flat = np.concatenate(batches)
    order = np.argsort(flat, kind="stable")
    repeats = np.empty_like(flat)
    repeats[order] = np.arange(len(flat)) - np.searchsorted(flat[order], flat[order])
    return np.split(
        (flat + size * repeats).astype(np.uint64), np.cumsum([len(each) for each in batches[:-1]], dtype=int)
    )


class Source:
    def __init__(self, maker: Maker, sharing: Sharing | None, pin_memory: bool) -> None:
        self._maker, self._sharing, self._pin_memory = maker, sharing, pin_memory
        self._idle: Loaders | None = None

    def stretch(
        self, batches: list[Any], own: Callable[[Any], Any], processes: int, seed: int, step: int
    ) -> Iterator[tuple[int, Callable[[], Any]]]:
        """For each batch, the size of this worker's share and what loads it. It must be read to its end."""
        maker, size = self._maker, len(self._maker.examples.dataset)
        shares = [own(each) for each in _identify(batches, size)] if batches else []
        sharing = self._sharing if self._sharing and (self._sharing.takes or self._sharing.gives) else None
        state = maker.state() if processes or sharing else State()
        shared = sharing and SharedStretch(sharing, state.dataset, seed, step, None if maker.examples.at_once else size)
        asked = deque[tuple[Order, Any, list[bytes] | None]]()

        def order_for(ids: Any) -> Order:
            order, expected = Order((ids % np.uint64(size)).tolist(), partial(mixed, ids, seed << 32)), None
            if maker.examples.at_once:
                ids = mixed(ids, hash(tuple(ids.tolist())) % 2**63) >> np.uint64(1)
            if shared:
                order, expected = shared.order(order, ids)
            asked.append((order, ids, expected))
            return order

        def received(made: Made) -> Any:
            about = asked.popleft()
            if shared:
                shared.note(made, *about)
            return made.batch

        def make_here(ids: Any) -> Any:
            asked.clear()  # of a batch that raised
            return received(maker.make(order_for(ids)))

        with contextlib.closing(shared) if shared else contextlib.nullcontext():
            if processes:
                unchanged = yield from self._from_processes(shares, processes, state, seed, order_for, received)
            else:
                for ids in shares:
                    yield len(ids), partial(make_here, ids)
                unchanged = True
            if shared:
                shared.finish(unchanged and maker.state().dataset == state.dataset)

    def _from_processes(
        self,
        shares: list[Any],
        count: int,
        state: State,
        seed: int,
        order_for: Callable[[Any], Order],
        received: Callable[..., Any],
    ) -> Any:
        """Returns whether the processes' copies of the dataset are still as they began."""
        loaders, self._idle = self._idle, None  # a second pass at the same time gets its own
        if loaders is None or (loaders.count, loaders.state) != (count, state):
            own_seed = seed + sum(int(ids.sum()) for ids in shares[:1])  # which differs between workers
            loaders = Loaders(self._maker, count, self._pin_memory, state, own_seed)
        made = loaders.make(order_for(ids) for ids in shares if len(ids))
        due = sum(len(ids) > 0 for ids in shares)
        arriving = ((position, received(next(made))) for position in range(due))

        def load(position: int) -> Any:
            return next(batch for at, batch in arriving if at == position)  # passes over those never asked for

        for ids, position in zip(shares, np.cumsum([len(ids) > 0 for ids in shares]).tolist(), strict=True):
            yield len(ids), partial(load, position - 1)
        states = list(made)[-count:]
        self._idle = loaders if set(states) == {state} else None
        return all(each.dataset == state.dataset for each in states)
