"""Reading examples so that their random numbers follow from which example it is, and not from what was read before."""

import ctypes
import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Subset


class _Generator(NamedTuple):
    seed: Callable[[int], Any]
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    comparable: Callable[[Any], Any]


class _NumpyState:
    """`np.random.get_state` takes as long as reading several small examples, so this repeats its last answer for as
    long as the generator's memory is unchanged."""

    _BYTES = 624 * 4 + 4  # MT19937's key and its position

    def __init__(self) -> None:
        self._memory, self._state = b"", b""

    def get(self) -> bytes:
        generator = np.random.get_bit_generator()  # type: ignore[attr-defined]
        if type(generator) is not np.random.MT19937:
            return pickle.dumps(np.random.get_state(legacy=False))
        memory = ctypes.string_at(generator.ctypes.state_address, self._BYTES)
        if memory != self._memory:
            state = np.random.get_state(legacy=False)
            # A spare normal number is kept outside that memory, and a draw could take it unseen.
            self._memory, self._state = b"" if state["has_gauss"] else memory, pickle.dumps(state)
        return self._state

    def set(self, state: bytes) -> None:
        self._memory = b""
        np.random.set_state(pickle.loads(state))


_numpy_state = _NumpyState()
_GENERATORS = (
    _Generator(random.seed, random.getstate, random.setstate, lambda state: state),
    _Generator(np.random.seed, _numpy_state.get, _numpy_state.set, lambda state: state),
    _Generator(
        torch.default_generator.manual_seed,
        torch.default_generator.get_state,
        torch.default_generator.set_state,
        lambda state: state.numpy().tobytes(),
    ),
)
_WATCHED_FIRST = 32
_ODD = np.uint64(0x9E3779B97F4A7C15)


def mixed(values: Any, key: int) -> Any:
    """SplitMix64's hash of each value."""
    bits = (np.asarray(values).astype(np.uint64) + np.uint64(key)) * _ODD
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def reads_whole_batches(dataset: Any) -> bool:
    """Then an example may depend on the others in its batch, as when they are padded together."""
    while isinstance(dataset, Subset) and type(dataset).__getitems__.__module__ in (
        Subset.__module__,
        "trainables.data.datasets",
    ):
        dataset = dataset.dataset
    return callable(getattr(dataset, "__getitems__", None))


@dataclass
class Examples:
    """The generators of Python, NumPy and torch are left as they were, so the model draws the same whatever is read."""

    dataset: Any

    def __post_init__(self) -> None:
        self.at_once = reads_whole_batches(self.dataset)
        self.drawn_from: set[int] = set()
        """Seeding costs more than many an example does, so after the first few only these generators are seeded."""
        self._read = 0

    def read(self, indices: list[int], draws: Callable[[], Any]) -> Any:
        """`draws` gives a number for each example, from which its random numbers follow."""
        outer = [generator.get() for generator in _GENERATORS]
        if self._read < _WATCHED_FIRST:
            self._read += len(indices)
            try:
                return self._watched(indices, draws)
            finally:
                for generator, state in zip(_GENERATORS, outer, strict=True):
                    generator.set(state)
        try:
            while True:
                examples = self._seeded(indices, draws)
                unseeded = [(at, each) for at, each in enumerate(_GENERATORS) if at not in self.drawn_from]
                used = {at for at, each in unseeded if each.comparable(each.get()) != each.comparable(outer[at])}
                if not used:
                    return examples
                self.drawn_from |= used
        finally:
            for at in self.drawn_from:
                _GENERATORS[at].set(outer[at])

    def _watched(self, indices: list[int], draws: Callable[[], Any]) -> Any:
        """Seeds every generator, and sees which are used. Learning that by reading twice would harm a dataset that
        works in place."""
        seeds = [(mixed(draws(), at) >> np.uint64(32)).tolist() for at in range(len(_GENERATORS))]
        examples = []
        for position, index in enumerate(indices[:1] if self.at_once else indices):
            for generator, own in zip(_GENERATORS, seeds, strict=True):
                generator.seed(own[position])
            before = self._unused_states()
            examples.append(self.dataset.__getitems__(indices) if self.at_once else self.dataset[index])
            self.drawn_from |= {at for at, state in self._unused_states().items() if state != before[at]}
        return examples[0] if self.at_once else examples

    def _unused_states(self) -> dict[int, Any]:
        unused = (at for at in range(len(_GENERATORS)) if at not in self.drawn_from)
        return {at: _GENERATORS[at].comparable(_GENERATORS[at].get()) for at in unused}

    def _seeded(self, indices: list[int], draws: Callable[[], Any]) -> Any:
        dataset = self.dataset
        seeders = [(_GENERATORS[at].seed, (mixed(draws(), at) >> np.uint64(32)).tolist()) for at in self.drawn_from]
        if self.at_once or not seeders:
            for seed, seeds in seeders:
                seed(seeds[0])
            whole = getattr(dataset, "__getitems__", None)
            return whole(indices) if whole else [dataset[index] for index in indices]
        examples = []
        for position, index in enumerate(indices):
            for seed, seeds in seeders:
                seed(seeds[position])
            examples.append(dataset[index])
        return examples
