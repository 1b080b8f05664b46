"""A series is the values of the metric that one origin gave: one run, writer, file or stream."""

import itertools
import math
import re
from collections import Counter
from dataclasses import replace

from sweeps.worker.metrics.printed import split_in
from sweeps.worker.metrics.rows import WANDB_STEP, Origin, Row, counters_in

_SCALES = (1, 100, 0.01)  # a percentage ranks trials as its fraction does
_MOST_CLOSING_SCORES = 2  # after training, a script may score the validation set again, and then the test set
_ROWS_COMPARED = 200
_SAVING = re.compile(r"sav(e|ing)|checkpoint|improved|best", re.IGNORECASE)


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
        if self.rows and self._is_afterthought(row) and not self._counter_is_stuck(row):
            self.left_out.append(row)
            return
        self._repeats_steps |= bool(self.left_out)
        self.rows += [*self.left_out, row]
        self.left_out = []

    def _counter_is_stuck(self, row: Row) -> bool:
        """Whether the step has never moved, and says nothing: it is 0, or it has more values than a script's end."""
        own = [at for name, at in row.counters.items() if name != WANDB_STEP]
        is_at_0 = bool(row.counters) and not any(own)
        return len(self.rows) == 1 and (is_at_0 or len(self.left_out) >= _MOST_CLOSING_SCORES)

    def _restates(self, row: Row) -> bool:
        """As `Saved the model with val_loss=0.5` does: in other words than the line that first gave the value."""
        if self.origin.source != "stdout":
            return False
        first = self._printed.setdefault(value := row.values[self._metric], row)
        last = self.rows[-1] if self.rows else row
        if any(last.counters.get(name, math.inf) < at for name, at in row.counters.items()):
            return False
        if row.wording != last.wording and _SAVING.search(row.wording) and _rounds_to(last.values[self._metric], value):
            return True
        return first.wording != row.wording and bool(last.counters or not row.counters)

    def by_split(self) -> dict[str, list[float]]:
        """For lines such as `train acc: 0.9` and `val acc: 0.8`, the values of each split, by the word that names it.

        It is empty if the rows make one curve, as they do with only a test score at their end.
        """
        rows = [*self.rows, *self.left_out][:_ROWS_COMPARED]
        splits = [split_in(row.wording)[0] for row in rows]
        if split_in(self._metric.replace("_", " "))[0]:  # as `val_acc` does, so that only a test can be another's
            splits = [split if split == "test" else "" for split in splits]
        turns = [split for split, _ in itertools.groupby(splits)]
        take_turns = sum(count > 1 for count in Counter(turns).values()) > 1 or "test" in turns[1:-1]
        if not (take_turns or ("train" in turns and {"validation", "test"} & set(turns))):
            return {}
        values: dict[str, list[float]] = {}
        for row in rows:
            values.setdefault(split_in(row.wording)[1], []).append(row.values[self._metric])
        return values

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


def _rounds_to(first: float, second: float) -> bool:
    """Whether either is the other, printed with fewer decimals."""
    return first == second or any(
        round(first, digits) == second or round(second, digits) == first for digits in range(1, 12)
    )
