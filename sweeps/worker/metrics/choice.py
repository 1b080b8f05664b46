"""Which of all the values that a script gives make up its curve."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sweeps.spec.metric import Metric
from sweeps.worker.metrics import series as splitting
from sweeps.worker.metrics.questions import Ambiguous, Reading, among_series, selected
from sweeps.worker.metrics.rows import Origin, Precedence, Row, counters_in
from sweeps.worker.metrics.series import Series

_MOST_NAMES = 500
_SCALES = (1, 100, 0.01)  # a percentage ranks trials as its fraction does


class Curve(NamedTuple):
    rows: Series
    left_out: Series = []  # noqa: RUF012
    """Values at the last step again. They count after all if a later step follows."""


class Choice:
    def __init__(self, metric: Metric, proved: str | None, known: Sequence[float] = ()) -> None:
        """`proved` is the key of the origin that earlier trials were read from. A resumed trial has `known` values."""
        self._metric, self._proved, self._known = metric, proved, known
        self._source = "stdout" if metric.pattern else "file" if metric.file else metric.source
        self.all: dict[Origin, Series] = {}
        self.waiting: dict[Origin, dict[str, float]] = {}
        """The values of rows without the metric, which join the origin's next that has it."""
        self.seen: dict[str, Origin] = {}
        """The origin of each name that it has given."""
        self.others: dict[str, float] = {}
        """The last value of everything else that it has logged."""
        self.strays: set[str] = set()
        """The names that came in a row without the metric."""
        self.count = 0
        """How many values of the metric it has given in all."""

    def add(self, row: Row) -> None:
        """What other logged sources give beside the metric joins a series' next row too. Printed lines are
        left alone, since their order among logged values is unknown."""
        name, row, origin = self._metric.name, self._qualified(row), row.origin
        if len(self.seen) < _MOST_NAMES:
            self.seen = dict.fromkeys(row.values, origin) | self.seen if row.values.keys() - self.seen else self.seen
        if row.replaces_from is not None and origin in self.all:
            self.all[origin] = [earlier for earlier in self.all[origin] if earlier.counters["step"] < row.replaces_from]
        is_logged = origin.source != "stdout"
        self.strays.update(() if name in row.values else row.values)
        waiting = self.waiting.setdefault(origin, dict(self.others) if is_logged else {})
        if name in row.values and self._source in ("auto", origin.source):
            joined = replace(row, values=waiting | row.values, counters=counters_in(row.values) | row.counters)
            self.all.setdefault(origin, []).append(joined)
            self.waiting[origin], self.count = {}, self.count + 1
        else:
            waiting |= row.values
        if is_logged:
            self.others |= (others := {key: value for key, value in row.values.items() if key != name})
            for other in self.waiting.keys() - {origin}:
                self.waiting[other] |= others if other.source != "stdout" else {}

    def forget(self) -> None:
        """The values so far are no part of the curve."""
        self.all = {}

    def _qualified(self, row: Row) -> Row:
        """`val/loss` also means the tag `loss` of the writer in the folder `val`."""
        folder, name = f"/{row.origin.run}", self._metric.name
        for at, character in enumerate(name if row.origin.source in ("tensorboard", "file") else ""):
            if character == "/" and folder.endswith(f"/{name[:at]}") and (tag := name[at + 1 :]) in row.values:
                return replace(row, values={name if key == tag else key: value for key, value in row.values.items()})
        return row

    def curve(self, ended: bool, lines_after: Sequence[str] = ()) -> Curve | None:
        """None while it is open which values count. It raises Ambiguous once that will stay open."""
        if (origin := self._origin(ended)) is None:
            return None
        rows, name, answer = self.all[origin], self._metric.name, self._metric.series
        if answer == "all":
            return Curve(list(rows))
        if not (chosen := selected(rows, answer) if answer and answer != "last" else rows):
            return None
        found = splitting.split(chosen, name, ended, self._known)
        if answer == "last":  # any series may yet be followed by another
            return Curve(found[-1]) if ended else None
        curves = [series for series in found if series[1:]]
        if curves and found[0] is not curves[0] and curves[0][0].context.words != found[0][0].context.words:
            found = found[found.index(curves[0]) :]  # a lone value before the curve is from before training
        if found[1:]:
            places = {id(row): at for at, row in enumerate(rows)}
            if ended or (
                curves[1:] and places[id(curves[0][1])] < places[id(curves[1][1])] < places[id(curves[0][-1])]
            ):
                raise among_series(self._metric, found, chosen, rows)
            return None
        (own,) = found
        if ended and self._first_is_best(own) and splitting.has_odd_first(own, lines_after):
            raise among_series(self._metric, [own[:1], own[1:]], chosen, rows)
        if ended and splitting.has_odd_last(own, lines_after):
            raise among_series(self._metric, [own[:-1], own[-1:]], chosen, rows)
        kept = len(own) - splitting.closing_values(own)
        return Curve(splitting.in_order(own[:kept]) if ended else own[:kept], own[kept:])

    def _first_is_best(self, rows: Series) -> bool:
        best = max if self._metric.goal == "maximize" else min
        return best(rows, key=lambda row: row.values[self._metric.name]) is rows[0]

    def _origin(self, ended: bool) -> Origin | None:
        giving = [origin for origin, rows in self.all.items() if rows]
        proved = [origin for origin in giving if origin.key == self._proved]
        if not giving or (self._proved and not proved and not ended):
            return None
        precedence = min(origin.precedence for origin in proved or giving)
        rivals = [origin for origin in giving if origin.precedence == precedence]
        runs = sorted((each for each in rivals if each.source == "wandb"), key=lambda run: int(run.run.split()[-1]))
        best, *others = sorted((each for each in rivals if each not in runs[:-1]), key=lambda each: each not in proved)
        for other in others if precedence <= Precedence.LOGGED else ():
            if self._differ(self.all[best], self.all[other]):
                raise Ambiguous(self._metric, [self._reading(best, other), self._reading(other, best)])
        return best

    def _differ(self, first: Series, second: Series) -> bool:
        """Compares the values that both have. TensorBoard keeps only 32 bits."""
        name = self._metric.name
        pairs = [(own.values[name], theirs.values[name]) for own, theirs in zip(first, second, strict=False)]
        return not any(
            all(math.isclose(a * scale, b, rel_tol=1e-3, abs_tol=1e-4) or repr(a) == repr(b) for a, b in pairs)
            for scale in _SCALES
        )

    def _reading(self, origin: Origin, other: Origin) -> Reading:
        keys = {"source": origin.source} if origin.source != other.source else {"file": "${trial_dir}/*tfevents*"}
        if origin.source == other.source and origin.run:
            parts = origin.run.split("/")
            ends = ("/".join(parts[-count:]) for count in range(1, len(parts) + 1))
            own = next((end for end in ends if not f"/{other.run}".endswith(f"/{end}")), origin.run)
            keys = {"name": f"{own}/{self._metric.name}"}
        return str(origin), self.all[origin], keys
