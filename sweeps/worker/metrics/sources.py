"""All the ways in which a running script gives metrics, as one stream of rows."""

from collections.abc import Iterator, Sequence
from typing import Any

from sweeps.spec.metric import Metric
from sweeps.worker.metrics.files import MetricFiles
from sweeps.worker.metrics.printed import PrintedLines
from sweeps.worker.metrics.rows import Origin, Precedence, Row
from sweeps.worker.metrics.wandb_runs import WandbRun


class Sources:
    def __init__(self, metric: Metric | None, files: MetricFiles, further: Sequence[str] = ()) -> None:
        """With no `metric`, printed lines give all their pairs."""
        self._name, self._maximize = metric.name if metric else None, bool(metric and metric.goal == "maximize")
        pattern = metric.pattern if metric else None
        self.printed = [PrintedLines(stream, self._name, pattern, further) for stream in ("stdout", "stderr")]
        self.files, self._calls = files, 0
        self._runs: dict[str, WandbRun] = {}
        self._started = 0

    @property
    def uses_wandb(self) -> bool:
        return bool(self._started)

    def rows(self, streams: tuple[bytes, bytes], notes: list[Any], ended: bool) -> Iterator[Row]:
        """`streams` are what it has newly printed to standard output and to standard error."""
        for kind, *details in notes:
            if kind == "metrics":
                self._calls += 1
                yield Row(Origin("log"), details[0], f"call {self._calls}")
            elif kind == "metrics_file":
                self.files.note(*details)
            elif kind == "wandb":
                yield from self._on_wandb(*details)
        for run_id in list(self._runs) if ended else ():
            yield from self._on_wandb("finish", run_id)
        yield from self.files.rows(ended)
        for lines, output in zip(self.printed, streams, strict=True):
            yield from lines.rows(output, ended)

    def _on_wandb(self, call: str, run_id: str, *details: Any) -> Iterator[Row]:
        run = self._runs.get(run_id)
        if run and call in ("init", "finish"):
            earlier = list(self._runs.values())[: list(self._runs).index(run_id)]
            yield from run.finish(follows_another=any(other.gave_metric for other in earlier))
        if call == "init":
            self._started, is_disabled = self._started + 1, details[0]
            if run:
                self._runs[f"{run_id} {self._started}"] = self._runs.pop(run_id)
            number = 1 + sum(bool(other.origin.precedence) == is_disabled for other in self._runs.values())
            precedence = Precedence.DISABLED_RUN if is_disabled else Precedence.LOGGED
            origin = Origin("wandb", f"{'disabled ' * is_disabled}run {number}", precedence)
            self._runs[run_id] = WandbRun(origin, self._name, self._maximize)
        elif run and call == "log":
            yield from run.log(*details)
        elif run and call == "summary":
            run.summary |= details[0]
        elif run and call == "define":
            run.defined[details[0]] = details[1]
