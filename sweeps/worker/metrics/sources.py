"""All the ways in which a running script gives metrics, as one stream of rows."""

from collections.abc import Iterator, Sequence
from typing import Any

from sweeps.spec.metric import Metric
from sweeps.worker.metrics.files import MetricFiles
from sweeps.worker.metrics.printed import PrintedLines
from sweeps.worker.metrics.rows import Origin, Precedence, Row
from sweeps.worker.metrics.wandb_runs import WandbRun

_TRAINER = Origin("trainer", "", Precedence.TOLD)


class Sources:
    def __init__(self, metric: Metric | None, files: MetricFiles, further: Sequence[str] = ()) -> None:
        """With no `metric`, printed lines give all their pairs."""
        self._name, self._maximize = metric.name if metric else None, bool(metric and metric.goal == "maximize")
        pattern = metric.pattern if metric else None
        self.printed = [PrintedLines(stream, self._name, pattern, further) for stream in ("stdout", "stderr")]
        self.files, self._calls = files, 0
        self._runs: dict[str, WandbRun] = {}
        self._started, self.uses_trainer = 0, False

    @property
    def uses_wandb(self) -> bool:
        return bool(self._started)

    def rows(
        self, streams: tuple[bytes, bytes], notes: list[Any], ended: bool, is_waiting: bool = False
    ) -> Iterator[Row]:
        """`streams` are what it has newly printed to standard output and to standard error."""
        for kind, *details in notes:
            if kind == "metrics":
                self._calls += 1
                counters = {} if details[1] is None else {"step": details[1]}
                yield Row(Origin("log", "", Precedence.TOLD), details[0], f"call {self._calls}", counters)
            elif kind == "trainer":
                yield self._of_trainer(*details)
            elif kind == "training":
                self.uses_trainer = True
            elif kind == "metrics_file":
                self.files.note(*details)
            elif kind == "wandb":
                yield from self._on_wandb(*details)
        for run_id in list(self._runs) if ended else ():
            yield from self._on_wandb("finish", run_id)
        yield from self.files.rows(ended, is_waiting)
        for lines, output in zip(self.printed, streams, strict=True):
            yield from lines.rows(output, ended)

    def _of_trainer(
        self, values: dict[str, float], counters: dict[str, float], share: float | None, is_over: bool
    ) -> Row:
        """Hugging Face's loggers write `eval_loss` as `eval/loss`, and `loss` as `train/loss`."""
        name = self._name or ""
        if (own := name.removeprefix("train/").replace("/", "_", 1)) in values and name not in values:
            values = {name if key == own else key: value for key, value in values.items()}
        origin = Origin("trainer", "after training", Precedence.FINAL_RESULT) if is_over else _TRAINER
        return Row(origin, values, f"step {counters['step']:g}", counters, share=share)

    def _on_wandb(self, call: str, run_id: str, *details: Any) -> Iterator[Row]:
        run = self._runs.get(run_id)
        if run and call in ("init", "finish"):
            earlier = list(self._runs.values())[: list(self._runs).index(run_id)]
            yield from run.finish(follows_another=any(other.gave_metric for other in earlier))
        if call == "init":
            self._started, is_disabled = self._started + 1, details[0]
            if run:
                self._runs[f"{run_id} {self._started}"] = self._runs.pop(run_id)
            precedence = Precedence.DISABLED_RUN if is_disabled else Precedence.LOGGED
            number = 1 + sum(other.origin.precedence == precedence for other in self._runs.values())
            origin = Origin("wandb", f"{'disabled ' * is_disabled}run {number}", precedence)
            self._runs[run_id] = WandbRun(origin, self._name, self._maximize)
        elif run and call == "log":
            yield from run.log(*details)
        elif run and call == "summary":
            run.summary |= details[0]
        elif run and call == "define":
            run.defined[details[0]] = details[1]
