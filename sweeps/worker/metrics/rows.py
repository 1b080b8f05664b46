"""What every source of a script's metrics gives: rows of numbers, each with its origin."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?![\d,])|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf(?:inity)?)"
# Not just any name with such an ending: `acc_epoch`, `loss/step` and `sec_per_step` count nothing.
_COUNTER = re.compile(
    r"n_iter|_?((train(er|ing)?|val(id(ation)?)?|eval|dev|test|global|cur(r|rent)?|total|env|update|opt(im(izer)?)?"
    r"|progress|charts|general|info|metrics|stats)[/._])*"
    r"(epoch|step|iter|iteration)",
    re.IGNORECASE,
)
WANDB_STEP = "_calls"
"""The counter for a step that wandb chose itself. It moves on with every call, and begins again with every run."""
SECONDS_TO_GATHER = 0.5
"""How long a step in a file waits for more values, unless a later step comes first."""


_NAMES = {"log": "sweeps.log", "trainer": "the Trainer", "tensorboard": "TensorBoard", "stdout": "printed lines"}


class Precedence(IntEnum):
    """A series gives the metric only if none of an earlier kind does."""

    TOLD = 0
    LOGGED = 1
    DISABLED_RUN = 2
    FINAL_RESULT = 3
    PRINTED = 4
    CLOSING_LIST = 5


@dataclass(frozen=True)
class Origin:
    source: str
    """A value of `metric.source`."""
    run: str = ""
    """wandb's run, TensorBoard's writer or the file."""
    precedence: Precedence = Precedence.LOGGED

    def __str__(self) -> str:
        return _NAMES.get(self.source, self.source) + (f" ({self.run})" if self.run else "")

    @property
    def key(self) -> str:
        """The same in every trial, whereas the name of a file or a folder often holds the time."""
        return self.source if self.source in ("tensorboard", "file") else str(self)


class Context(NamedTuple):
    """What surrounds a printed value. A line's shape is its text with the numbers masked."""

    stream: str = ""
    order: int = 0
    """Its place among the values of its stream."""
    words: tuple[str, ...] = ()
    """Those before it on its line."""
    ending: str = ""
    """The words after it, and any total, such as the number of examples."""
    above: tuple[str, ...] = ()
    """The shapes of the lines since the last value."""
    integers: Mapping[str, float] = {}
    """Those on its line and above it, any of which may be a counter."""
    decimals: int = 17


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    origin: Origin
    values: dict[str, float]
    place: str
    """Where a reader can look it up, such as `line 12`."""
    counters: dict[str, float] = field(default_factory=dict)
    """How far training is, by the source itself: TensorBoard's step, or the 3 of `Epoch 3/10`."""
    context: Context = Context()  # noqa: RUF009
    share: float | None = None
    """The fraction of training that is done, where the source knows it."""
    replaces_from: float | None = None
    """In place of values: the source has taken back all that it gave from this step on."""


class Unreadable(Exception):
    """Its text goes on from "the program"."""


_is_counter = functools.lru_cache(4096)(_COUNTER.fullmatch)


def counters_in(values: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in values.items() if _is_counter(name)}


def to_number(text: str) -> float:
    return float(text.replace(",", ""))
