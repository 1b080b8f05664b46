"""The random streams of a trial, each of which depends on nothing that ran before it."""

import contextlib
import random
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np
import torch


class Stream(IntEnum):
    DATA = 1
    ORDER = 2
    TRAINING = 3
    SCORING = 4
    SAMPLER = 5


def derive(stream: Stream, *keys: int) -> int:
    return int(np.random.SeedSequence([stream, *keys]).generate_state(1)[0])


def seed_globals(seed: int, accelerators: bool) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    # torch.manual_seed also visits every kind of device, which costs more than a small update does.
    (torch.manual_seed if accelerators else torch.default_generator.manual_seed)(seed)


class OwnRandomness:
    """Global generators of its own, for code that draws from the global ones."""

    def __init__(self, seed: int) -> None:
        outer = self._states()
        seed_globals(seed, accelerators=False)
        self._inner = self._states()
        self._restore(outer)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        outer = self._states()
        self._restore(self._inner)
        try:
            yield
        finally:
            self._inner = self._states()
            self._restore(outer)

    @staticmethod
    def _states() -> tuple[Any, Any, torch.Tensor]:
        return random.getstate(), np.random.get_state(), torch.get_rng_state()

    @staticmethod
    def _restore(states: tuple[Any, Any, torch.Tensor]) -> None:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
