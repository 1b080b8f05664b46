"""What every source of a script's metrics gives: rows of numbers, each with its origin."""

import re
from dataclasses import dataclass, field
from enum import IntEnum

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


class Precedence(IntEnum):
    """A series gives the metric only if none of an earlier kind does."""

    LOGGED = 0
    DISABLED_RUN = 1
    FINAL_RESULT = 2
    STDOUT = 3
    STDERR = 4
    CLOSING_LIST = 5
    BEST_SO_FAR = 6


@dataclass(frozen=True)
class Origin:
    source: str
    """A value of `metric.source`."""
    run: str = ""
    """wandb's run, TensorBoard's writer or the file. For printed lines, what sets them apart from standard output."""
    precedence: Precedence = Precedence.LOGGED

    def __str__(self) -> str:
        name = {"log": "sweeps.log", "tensorboard": "TensorBoard", "stdout": "printed lines"}.get(self.source)
        return (name or self.source) + (f" ({self.run})" if self.run else "")

    @property
    def key(self) -> str:
        """The same in every trial, whereas the name of a file or a folder often holds the time."""
        return self.source if self.source in ("tensorboard", "file") else str(self)


@dataclass(frozen=True)
class Row:
    origin: Origin
    values: dict[str, float]
    place: str
    """Where a reader can look it up, such as `line 12`."""
    counters: dict[str, float] = field(default_factory=dict)
    """How far training is, by the source itself: TensorBoard's step, or the 3 of `Epoch 3/10`."""
    wording: str = ""
    """For a printed line, its words before the metric."""
    replaces_from: float | None = None
    """In place of values: the source has taken back all that it gave from this step on."""


def counters_in(values: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in values.items() if _COUNTER.fullmatch(name)}


def to_number(text: str) -> float:
    return float(text.replace(",", ""))
