"""Making one batch, here or in loader processes that last from epoch to epoch."""

import contextlib
import hashlib
import os
import pickle
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset

from trainables.data.cache import records
from trainables.data.reading import Examples
from trainables.runtime.devices import to_device
from trainables.runtime.open_files import unshare_positions
from trainables.runtime.randomness import seed_globals
from trainables.state.walk import Walk


class State(NamedTuple):
    dataset: str = ""
    collate: str = ""


class BatchRequest(NamedTuple):
    indices: list[int]
    draws: Callable[[], Any]
    """Gives a number for each example, from which its random numbers follow."""
    stored: list[bytes] | None = None
    """Records to make the batch from, in place of the dataset."""
    wants_records: bool = False


class Made(NamedTuple):
    batch: Any
    was_stored: bool = False
    records: list[bytes] | None = None
    is_random: bool = False
    reading_seconds: float = 0
    encoding_seconds: float = 0


def state_digest(value: Any) -> str:
    """A dataset that reads its loader process's seed needs a new one in each epoch, and so is never the same."""
    digests = (walk := Walk()).digests({("dataset",): value})
    if any("initial_seed" in names or {"get_worker_info", "seed"} <= names for names in walk.names_in_functions):
        return os.urandom(8).hex()
    return hashlib.sha256(ascii(digests).encode()).hexdigest()[:24]


class Maker(Dataset[Any]):
    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any], is_default: bool) -> None:
        self.examples, self._collate, self._is_default = Examples(dataset), collate, is_default
        self.given_epoch: int | None = None

    def __getattr__(self, name: str) -> Any:
        """`get_worker_info().dataset` is this object."""
        if name.startswith("__") or name == "examples":
            raise AttributeError(name)
        return getattr(self.examples.dataset, name)

    def state(self) -> State:
        dataset = f"{state_digest(self.examples.dataset)} {self.given_epoch}"
        return State(dataset, "" if self._is_default else state_digest(self._collate))

    def make(self, request: BatchRequest) -> Made:
        if request.stored and (batch := records.decode(request.stored, self._collate)) is not None:
            return Made(batch, was_stored=True)
        began = time.perf_counter()
        examples = self.examples.read(request.indices, request.draws)
        batch = self._collate(examples) if self._is_default else None
        reading, began, encoded = time.perf_counter() - began, time.thread_time(), None
        if request.wants_records and type(examples) is list and len(examples) == len(request.indices):
            with contextlib.suppress(Exception):  # not everything can be pickled
                encoded = records.encode(examples, batch)  # before a collate of the task's own, which may change them
        seconds = reading, time.thread_time() - began
        batch = batch if self._is_default else self._collate(examples)
        return Made(batch, False, encoded, bool(self.examples.drawn_from), *seconds)

    def __getitem__(self, request: BatchRequest | None) -> Made | State:
        """In a loader process, where `collate` cannot draw from the model's random numbers."""
        if request is None:
            return self.state()
        if not self._is_default:
            seed_globals(int(request.draws()[0] >> 32), accelerators=False)
        return self.make(request)


def _as_it_is(made: Any) -> Any:
    return made


def _pinnable(made: Any) -> Any:
    return made._replace(batch=to_device(made.batch, torch.device("cpu"))) if isinstance(made, Made) else made


def as_size(made: Made | State) -> int | State:
    """In place of a batch, which would be lost on its way if it did not fit in shared memory."""
    return len(pickle.dumps(made.batch)) if isinstance(made, Made) else made


_inherited: list[Any] = []


def _release(loader: Any, owner: int) -> None:
    if os.getpid() != owner:  # a fork cannot end its parent's processes
        _inherited.append(loader)


class _Requests:
    """The loader's sampler, whose content changes with each stretch."""

    requests: Iterator[BatchRequest | None] = iter(())

    def __iter__(self) -> Iterator[BatchRequest | None]:
        return (request for request in self.requests)


class Loaders:
    """They hold copies of the dataset, and so serve only while it is as it was when they started."""

    def __init__(
        self, maker: Maker, count: int, pin_memory: bool, state: State, seed: int, send: Callable[..., Any] = _as_it_is
    ) -> None:
        self.count, self.state, self._requests = count, state, _Requests()
        self._loader = DataLoader(
            maker,
            None,
            sampler=self._requests,
            num_workers=count,
            collate_fn=_pinnable if pin_memory else send,
            pin_memory=pin_memory,
            worker_init_fn=unshare_positions,
            generator=torch.Generator().manual_seed(seed),
            persistent_workers=True,
        )
        # Held from outside too: as part of a cycle of garbage, a loader waits 5 s for each of its processes.
        weakref.finalize(self, _release, self._loader, os.getpid()).atexit = False

    def make(self, requests: Iterator[BatchRequest]) -> Iterator[Any]:
        """Yields what each request gives, and then each process's state. The processes take requests in turn."""
        self._requests.requests = (each for part in (requests, [None] * self.count) for each in part)
        return iter(self._loader)
