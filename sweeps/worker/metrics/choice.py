"""Which of a script's series gives the metric."""

import re
import time
from dataclasses import replace

from sweeps.spec.metric import Metric
from sweeps.wording import number
from sweeps.worker.metrics.rows import Origin, Precedence, Row
from sweeps.worker.metrics.series import Series

_SECONDS_FOR_A_LOG_CALL = 0.4  # that may follow the first printed value, and is then the better source
_MOST_NAMES = 500

Reading = tuple[str, list[float], dict[str, str]]
"""One way to read the metric: where its values are, the values, and the keys of `metric` that choose it."""


class Ambiguous(Exception):
    """Two series give different values, and nothing says which is meant."""


class Choice:
    def __init__(self, metric: Metric, proved: str | None) -> None:
        """`proved` is the key of the origin that gave an earlier trial its score."""
        self._metric, self._proved = metric, proved
        self._source = "stdout" if metric.pattern else "file" if metric.file else metric.source
        self.all: dict[Origin, Series] = {}
        self.chosen: Series | None = None
        self.seen: dict[str, Origin] = {}
        """The origin of each name that it has given."""
        self._first_at, self._compared = dict[Origin, float](), dict[Origin, int]()
        self._printed_first: dict[str, float] = {}
        self.others: dict[str, float] = {}
        """The last value of everything else that it has logged."""

    def add(self, row: Row) -> None:
        """What other logged sources give beside the metric joins a series' next row too. Printed lines are
        left alone, since their order among logged values is unknown."""
        name, row = self._metric.name, self._qualified(row)
        for given in list(row.values)[: max(_MOST_NAMES - len(self.seen), 0)]:
            self.seen.setdefault(given, row.origin)
        is_wanted = self._source in ("auto", row.origin.source)
        if is_wanted and name in row.values and row.origin not in self.all:
            self.all[row.origin], self._first_at[row.origin] = Series(row.origin, name), time.monotonic()
            self.all[row.origin].waiting |= self.others if row.origin.source != "stdout" else self._printed_first
        if row.origin in self.all:
            self.all[row.origin].add(row)
        elif row.origin.source == "stdout" and name not in row.values:
            self._printed_first |= row.values
        if row.origin.source != "stdout":
            others = {key: value for key, value in row.values.items() if key != name}
            self.others |= others
            for series in self.all.values():
                if series.origin != row.origin and series.origin.source != "stdout":
                    series.waiting |= others

    def _qualified(self, row: Row) -> Row:
        """`val/loss` also means the tag `loss` of the writer in the folder `val`."""
        folder, name = f"/{row.origin.run}", self._metric.name
        for at, character in enumerate(name if row.origin.source in ("tensorboard", "file") else ""):
            if character == "/" and folder.endswith(f"/{name[:at]}") and (tag := name[at + 1 :]) in row.values:
                return replace(row, values={name if key == tag else key: value for key, value in row.values.items()})
        return row

    def decide(self, ended: bool, logs_too: bool) -> Series | None:
        """None while a better series may yet come. `logs_too` says that the script uses wandb or TensorBoard."""
        if not (giving := [series for series in self.all.values() if series.rows]):
            return None
        precedence = min(series.origin.precedence for series in giving)
        rivals = [series for series in giving if series.origin.precedence == precedence]
        runs = sorted((series for series in rivals if series.origin.source == "wandb"), key=_run_number)
        rivals = [series for series in rivals if series not in runs[:-1]]  # of several runs, the last one counts
        best = self.chosen if self.chosen in rivals else rivals[0]
        for other in rivals if precedence == Precedence.LOGGED else ():
            if other is not best and best.differs_from(other, self._compared.get(other.origin, 0)):
                pairs = (best, other), (other, best)
                raise self._question([(str(own.origin), own.values, self._settling(own, rest)) for own, rest in pairs])
            self._compared[other.origin] = min(len(best.rows), len(other.rows))
        if best is self.chosen or ended or self._is_sure(best, logs_too):
            self.chosen = best
            if splits := best.by_split():
                raise self._question([self._reading_of(word, splits) for word in splits])
        return self.chosen

    def _is_sure(self, series: Series, logs_too: bool) -> bool:
        origin = series.origin
        if self._proved:
            waits_for_a_later_run = origin.source == "wandb" and self._proved.startswith("wandb (run")
            return origin.key == self._proved or (origin.precedence == Precedence.LOGGED and not waits_for_a_later_run)
        if origin.precedence not in (Precedence.STDOUT, Precedence.STDERR):
            return origin.precedence == Precedence.LOGGED
        waited = len(series.rows) > 1 or time.monotonic() - self._first_at[origin] > _SECONDS_FOR_A_LOG_CALL
        return self._source == "stdout" or (waited and not logs_too)

    def _question(self, readings: list[Reading]) -> Ambiguous:
        ways = "two" if len(readings) == 2 else "several"
        lines = [f"the program gives `{self._metric.name}` in {ways} ways, which may rank the trials differently:"]
        for where, values, keys in readings:
            shown = ", ".join(map(number, values[:5])) + ", ..." * bool(values[5:])
            lines += [f"  {where}: {shown}", f"    For this one, write: {self._metric_line(keys)}"]
        return Ambiguous("\n".join([*lines, "Put one of these lines in place of the present `metric`"]))

    def _reading_of(self, word: str, splits: dict[str, list[float]]) -> Reading:
        """That of the printed lines with this word, or with an empty one, of those with no other split's."""
        others = "|".join(other for other in splits if other)
        opening = rf"\b{word}\b.*?" if word else rf"^(?!.*\b(?:{others})\b).*?"
        pattern = rf"{opening}\b{re.escape(self._metric.name)}\W*?([-+]?[0-9.][0-9.e+-]*|nan)"
        return f"printed after `{word}`" if word else "the other lines", splits[word], {"pattern": pattern}

    def _settling(self, series: Series, other: Series) -> dict[str, str]:
        origin = series.origin
        if origin.source != other.origin.source:
            return {"source": origin.source}
        if not origin.run:
            return {"file": "${trial_dir}/*tfevents*"}
        parts = origin.run.split("/")
        ends = ("/".join(parts[-count:]) for count in range(1, len(parts) + 1))
        own = next((end for end in ends if not f"/{other.origin.run}".endswith(f"/{end}")), origin.run)
        return {"name": f"{own}/{self._metric.name}"}

    def _metric_line(self, changes: dict[str, str]) -> str:
        metric = self._metric
        keys = {"name": metric.name, "goal": metric.goal} | metric.model_dump(exclude_defaults=True) | changes
        texts = (f"{key}: {_as_yaml(value)}" for key, value in keys.items())
        return f"metric: {{{', '.join(texts)}}}"


def _as_yaml(value: object) -> str:
    if str(value).replace("/", "_").isidentifier() or not isinstance(value, str):
        return str(value)
    return "'{}'".format(value.replace("'", "''"))


def _run_number(series: Series) -> int:
    return int(series.origin.run.rpartition(" ")[2])
