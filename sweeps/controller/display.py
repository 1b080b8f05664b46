"""Progress: a live view in a terminal or a notebook, and plain lines on standard error anywhere else."""

import contextlib
import io
import os
import sys
import time
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sweeps.controller.listener import Listener
from sweeps.controller.stages import Work
from sweeps.messages import Report
from sweeps.record.trial import Trial
from sweeps.wording import duration, number, printable, settings_text

if TYPE_CHECKING:
    from sweeps.controller.loop import Controller

_REFRESH_SECONDS = 0.25
_MOST_RUNNING_SHOWN = 8
_LEADERS_SHOWN = 3
_MOST_NOTICES = 200
_STAGES = {
    "search": "trials",
    "confirm": "reruns",
    "retrain": "retraining the winner",
    "refit": "refitting the winner",
    "export": "saving the weights",
    "test": "testing the winner",
}
_HTML = '<pre style="line-height: 1.3">{code}</pre>'


class _NotebookView:
    """One output of the cell, updated in place."""

    def __init__(self) -> None:
        from IPython.display import display

        warnings.filterwarnings("ignore", "IProgress not found")  # from Optuna's import of tqdm, which is not used
        self._handle = display({"text/plain": "starting"}, raw=True, display_id=True)

    def update(self, view: Group, refresh: bool) -> None:
        console = Console(file=io.StringIO(), record=True, width=110, force_jupyter=False, force_terminal=True)
        console.print(view)
        html = console.export_html(inline_styles=True, code_format=_HTML, clear=False)
        self._handle.update({"text/html": html, "text/plain": console.export_text()}, raw=True)


class Display(Listener):
    def __init__(self, verbose: int = 1) -> None:
        self.verbose, self.notices = verbose, list[str]()
        self._console = Console(
            file=sys.stderr, highlight=False, markup=False, emoji=False, no_color=bool(os.environ.get("NO_COLOR"))
        )
        self._live: Any = None
        self._refreshed, self._lending = 0.0, ""

    def say(self, text: str) -> None:
        """Shows a notice, and keeps it."""
        if len(self.notices) < _MOST_NOTICES:
            self.notices.append(text)
        self.show(text)

    def show(self, text: str) -> None:
        text = "\n".join(map(printable, text.split("\n")))
        with _terminal_may_close():
            if self.verbose and isinstance(self._live, Live):
                self._console.print(text, soft_wrap=True)
            elif self.verbose:  # a notebook paints standard error red
                print(text, file=sys.stdout if self._console.is_jupyter else self._console.file, flush=True)

    on_notice = say

    @contextlib.contextmanager
    def following(self, controller: "Controller") -> Iterator[None]:
        self._controller, self._done_before = controller, len(controller.scheduler.ranked)
        self._counted = {trial.id for trial in controller.scheduler.ranked}  # a paused one stays when it goes on
        self._swept = [parameter.name for parameter in controller.sweep.space.swept]
        self._first_step: float | None = None
        self._reruns_ended = 0
        if self.verbose and self._console.is_jupyter:
            self._live = _NotebookView()
        elif self.verbose and self._console.file.isatty() and not self._console.is_dumb_terminal:
            self._live = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            with _terminal_may_close():
                self._live.start()
        try:
            yield
        finally:
            self._refreshed = 0
            self.on_tick()
            live, self._live = self._live, None
            with _terminal_may_close():
                if isinstance(live, Live):
                    live.stop()

    def on_report(self, work: Work, report: Report) -> None:
        self._first_step = self._first_step or time.monotonic() - report.seconds
        if self.verbose == 2:
            metrics = "  ".join(f"{name} {number(value)}" for name, value in report.metrics.items())
            self.show(f"{work.trial.id} epoch {report.epoch:g}  {metrics}")

    def on_trial_end(self, work: Work) -> None:
        trial = work.trial
        if work.purpose == "confirm":
            self._reruns_ended += 1
        else:
            self._counted.add(trial.id)
        if self._live is None or trial.score is None:
            error = trial.ending.get("error", "").partition("\n")[0]
            done, total = self._counts()
            line = f"[{'rerun ' * (work.purpose == 'confirm')}{done}/{total}] {trial.id}"
            line += f"{' (the baseline)' * trial.is_baseline} {'paused' if trial.paused else trial.status}: "
            line += (
                error
                or f"{trial.metric.name} {number(trial.score)}{', outside require' * (trial.meets_limits is False)}"
            )
            line += f" ({settings})" if (settings := self._settings(trial)) else ""
            self.show(line + self._outlook(" | "))

    def on_lenders(self, lenders: list[str]) -> None:
        self._lending = f"Lending: {'; '.join(lenders) or 'nobody'}."
        if not self._live:
            self.show(self._lending)

    def on_tick(self) -> None:
        if self._live and time.monotonic() - self._refreshed > _REFRESH_SECONDS:
            self._refreshed = time.monotonic()
            with _terminal_may_close():
                self._live.update(self._view(), refresh=True)

    def _settings(self, trial: Trial) -> str:
        return settings_text(trial.parameters, self._swept)

    def _counts(self) -> tuple[int, int]:
        stages, scheduler = self._controller.stages, self._controller.scheduler
        return (
            (self._reruns_ended, stages.reruns)
            if stages.stage == "confirm"
            else (len(self._counted), scheduler.planned)
        )

    def _seconds_left(self) -> float | None:
        controller, stages = self._controller, self._controller.stages
        confirm, scheduler = controller.sweep.file.confirm, controller.scheduler
        under_way = sum(
            min(work.trial.epochs_run / work.spec.settings.training.epochs, 0.99) for work in controller.training
        )
        worked = len(scheduler.ranked) - self._done_before + self._reruns_ended + under_way
        if self._first_step is None or worked <= 0 or stages.stage not in ("search", "confirm"):
            return None
        pace = (time.monotonic() - self._first_step) / worked
        if stages.stage == "confirm":
            return (stages.reruns - self._reruns_ended - under_way) * pace
        left = (scheduler.planned - len(scheduler.ranked) - under_way) * pace
        return min(left, max(stages.budget.seconds_left, 0)) + (confirm.top * confirm.seeds * pace if confirm else 0)

    def _outlook(self, separator: str) -> str:
        ranked, left = self._controller.scheduler.ranked, self._seconds_left()
        scored = ranked and ranked[0].score is not None and not ranked[0].breach
        best = f"{separator}best {ranked[0].metric.name} {number(ranked[0].score)}" if scored else ""
        return best + (f"{separator}{duration(left)} left" if left else "")

    def _view(self) -> Group:
        controller, (done, total) = self._controller, self._counts()
        sweep, stage, running = controller.sweep, controller.stages.stage, controller.training
        header = Table.grid(padding=(0, 1))
        counted = f"{done}/{total} {_STAGES[stage]}" if stage in ("search", "confirm") else _STAGES[stage]
        header.add_row(
            Text(printable(sweep.name), "bold"),
            ProgressBar(total, done, width=20),
            Text(printable(counted + self._outlook("  "))),
        )
        table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
        for title in ("", "trial", "epoch", printable(sweep.file.metric.name)):
            table.add_column(Text(title), no_wrap=True)
        table.add_column("settings", no_wrap=True, ratio=1)
        for each in running[:_MOST_RUNNING_SHOWN]:
            of = f"/{each.spec.settings.training.epochs}" if sweep.runner.follows_training else ""
            self._add_row(table, Text("running", "cyan"), each.trial, f"{each.trial.epochs_run:g}{of}")
        if len(running) > _MOST_RUNNING_SHOWN:
            table.add_row("", f"and {len(running) - _MOST_RUNNING_SHOWN} more")
        leaders = (each for each in controller.scheduler.ranked[:_LEADERS_SHOWN] if each.score is not None)
        for place, trial in enumerate(leaders, 1):
            self._add_row(table, Text(f"#{place}", "green"), trial, f"{trial.epochs_run:g}")
        lending = [Text(printable(self._lending), "dim")] * bool(self._lending)
        return Group(header, *lending, table if table.row_count else Text("starting", "dim"))

    def _add_row(self, table: Table, label: Text, trial: Trial, epoch: str) -> None:
        table.add_row(label, Text(trial.id), epoch, number(trial.score), Text(printable(self._settings(trial))))


def _terminal_may_close() -> contextlib.suppress:
    """A closed terminal must not end the sweep, but rich exits where a pipe has closed."""
    return contextlib.suppress(OSError, SystemExit)
