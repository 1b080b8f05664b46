"""A series is the values of the metric that one origin gave: one run, writer, file or stream."""

import math
import re
from dataclasses import replace

from sweeps.worker.metrics.rows import WANDB_STEP, Origin, Row, counters_in

_SCALES = (1, 100, 0.01)  # a percentage ranks trials as its fraction does
_MOST_CLOSING_SCORES = 2  # after training, a script may score the validation set again, and then the test set


class Series:
    def __init__(self, origin: Origin, metric: str) -> None:
        self.origin, self._metric = origin, metric
        self.rows: list[Row] = []
        self.version = 0
        """Changes when rows that it had are taken back or reordered."""
        self.waiting: dict[str, float] = {}
        """The values of rows without the metric, which join the next that has it."""
        self.left_out: list[Row] = []
        """Rows at the last step again. They count after all if a later step follows, or if many do."""
        self._repeats_steps = False
        self._printed: dict[float, Row] = {}

    @property
    def values(self) -> list[float]:
        return [row.values[self._metric] for row in self.rows]

    def add(self, row: Row) -> None:
        if row.replaces_from is not None:
            kept = [earlier for earlier in self.rows if earlier.counters["step"] < row.replaces_from]
            self.rows, self.version, self.left_out = kept, self.version + (len(kept) < len(self.rows)), []
            return
        if self._metric not in row.values:
            self.waiting |= row.values
            return
        if self._restates(row):
            return
        row = replace(row, values=self.waiting | row.values, counters=counters_in(row.values) | row.counters)
        self.waiting = {}
        if self.rows and self._is_afterthought(row):
            self.left_out.append(row)
            is_at_0 = not any(at for name, at in row.counters.items() if name != WANDB_STEP) and bool(row.counters)
            if len(self.rows) > 1 or not (is_at_0 or len(self.left_out) > _MOST_CLOSING_SCORES):
                return
        else:
            self.left_out.append(row)
        self._repeats_steps |= len(self.left_out) > 1
        self.rows += self.left_out
        self.left_out = []

    def _restates(self, row: Row) -> bool:
        """As `Saved the model with val_loss=0.5` does: in other words than the line that first gave the value."""
        if self.origin.source != "stdout":
            return False
        first = self._printed.setdefault(row.values[self._metric], row)
        is_new_step = (
            any(self.rows[-1].counters.get(name, -1) < at for name, at in row.counters.items()) if self.rows else True
        )
        return first.wording != row.wording and not is_new_step

    def _is_afterthought(self, row: Row) -> bool:
        last = self.rows[-1]
        if re.search(r"(?i)\btest", row.wording) and not re.search(r"(?i)\btest", last.wording):
            return True
        own = {name: at for name, at in row.counters.items() if name != WANDB_STEP}
        return bool(own) and own.items() <= last.counters.items() and not self._repeats_steps

    def put_in_order(self) -> None:
        """For printed rows that are sorted by score. Folds, which repeat their epochs, stay as they are."""
        epochs = [row.counters.get("epoch") for row in self.rows]
        if self.origin.source == "stdout" and None not in epochs and len(set(epochs)) == len(epochs):
            ordered = sorted(self.rows, key=lambda row: row.counters["epoch"])
            self.rows, self.version = ordered, self.version + (ordered != self.rows)

    def differs_from(self, other: "Series", start: int) -> bool:
        """Compares the values that both have, from the index `start` on. TensorBoard keeps only 32 bits."""
        pairs = [
            (own.values[self._metric], theirs.values[self._metric])
            for own, theirs in zip(self.rows[start:], other.rows[start:], strict=False)
        ]
        return not any(
            all(math.isclose(a * scale, b, rel_tol=1e-3, abs_tol=1e-4) or repr(a) == repr(b) for a, b in pairs)
            for scale in _SCALES
        )
