"""Progress on standard error: a live view in a terminal, plain lines anywhere else."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sweeps.record.state import Trial
from sweeps.search.agenda import Assignment
from sweeps.wording import duration, number, printable, settings_text

if TYPE_CHECKING:
    from sweeps.runtime.conductor import Conductor
    from sweeps.runtime.job import Report

_REFRESH_SECONDS = 0.25
_MOST_RUNNING_SHOWN = 8
_LEADERS_SHOWN = 3
_STAGES = {"search": "trials", "confirm": "reruns", "retrain": "retraining the winner", "test": "testing the winner"}


class Display:
    def __init__(self, verbose: int) -> None:
        self._verbose = verbose
        self._console = Console(
            file=sys.stderr, highlight=False, markup=False, emoji=False, no_color=bool(os.environ.get("NO_COLOR"))
        )
        self._live: Live | None = None
        self._refreshed = 0.0

    def say(self, message: str) -> None:
        if self._verbose:
            with contextlib.suppress(OSError):  # a closed pipe must not end the sweep
                self._print("\n".join(map(printable, message.split("\n"))))

    def _print(self, text: str) -> None:
        if self._live:
            self._console.print(text, soft_wrap=True)
        else:
            print(text, file=self._console.file, flush=True)

    @contextlib.contextmanager
    def following(self, conductor: "Conductor") -> Iterator[None]:
        self._conductor, self._done_before = conductor, len(conductor.ranked)
        self._swept = [each.name for each in conductor.sweep.space.swept]
        self._first_step: float | None = None
        if not (self._verbose and self._console.file.isatty() and not self._console.is_dumb_terminal):
            yield
            return
        live = Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        try:
            with live as self._live:
                self.refresh()
                yield
        finally:
            self._live = None

    def reported(self, assignment: Assignment, report: "Report") -> None:
        trial = assignment.trial
        if "epoch" in report:
            self._first_step = self._first_step or time.monotonic() - report["epoch"]["seconds"]
        if assignment.purpose not in ("search", "confirm"):
            return
        if self._verbose == 2 and "epoch" in report:
            figures = "  ".join(f"{name} {number(value)}" for name, value in trial.epochs[-1].figures.items())
            self.say(f"{trial.id} epoch {len(trial.epochs)}  {figures}")
        if trial.finished and (self._live is None or trial.score is None):
            outcome = (
                trial.ending["error"].partition("\n")[0]
                if trial.ending.get("error")
                else f"{trial.metric.name} {number(trial.score)}"
            )
            done, total = self._counts()
            stage = "rerun " if assignment.purpose == "confirm" else ""
            line = f"[{stage}{done}/{total}] {trial.id} {trial.status}: {outcome}"
            line += f" ({settings})" if (settings := self._settings(trial)) else ""
            self.say(line + self._outlook(" | "))

    def refresh(self) -> None:
        if self._live and time.monotonic() - self._refreshed > _REFRESH_SECONDS:
            self._refreshed = time.monotonic()
            self._live.update(self._view(), refresh=True)

    def _settings(self, trial: Trial) -> str:
        return settings_text(trial.parameters, self._swept)

    def _counts(self) -> tuple[int, int]:
        conductor = self._conductor
        if conductor.agenda.stage == "confirm":
            return conductor.reruns_ended, conductor.reruns_ended + len(conductor.running) + len(
                conductor.agenda.waiting
            )
        return len(conductor.ranked), conductor.agenda.planned

    def _seconds_left(self) -> float | None:
        conductor, agenda = self._conductor, self._conductor.agenda
        confirm, (done, total) = conductor.sweep.file.confirm, self._counts()
        under_way = sum(
            min(len(each.trial.epochs) / each.plan.settings.training.epochs, 0.99)
            for each in conductor.running.values()
        )
        worked = len(conductor.ranked) - self._done_before + conductor.reruns_ended + under_way
        if self._first_step is None or worked <= 0 or agenda.stage in ("retrain", "test"):
            return None
        pace = (time.monotonic() - self._first_step) / worked
        left = (total - done - under_way) * pace
        if agenda.stage == "confirm":
            return left
        left = left if agenda.seconds_left is None else min(left, max(agenda.seconds_left, 0))
        return left + (confirm.top * confirm.seeds * pace if confirm else 0)

    def _outlook(self, separator: str) -> str:
        ranked, left = self._conductor.ranked, self._seconds_left()
        best = (
            f"{separator}best {ranked[0].metric.name} {number(ranked[0].score)}"
            if ranked and ranked[0].score is not None
            else ""
        )
        return best + (f"{separator}{duration(left)} left" if left else "")

    def _view(self) -> Group:
        conductor, (done, total) = self._conductor, self._counts()
        stage = conductor.agenda.stage
        header = Table.grid(padding=(0, 1))
        counted = f"{done}/{total} {_STAGES[stage]}" if stage in ("search", "confirm") else _STAGES[stage]
        header.add_row(
            Text(printable(conductor.sweep.name), "bold"),
            ProgressBar(total, done, width=20),
            Text(printable(counted + self._outlook("  "))),
        )
        table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
        for title in ("", "trial", "epoch", printable(conductor.sweep.file.metric.name)):
            table.add_column(Text(title), no_wrap=True)
        table.add_column("settings", no_wrap=True, ratio=1)
        running = list(conductor.running.values())
        for each in running[:_MOST_RUNNING_SHOWN]:
            of = "" if conductor.sweep.has_own_loop else f"/{each.plan.settings.training.epochs}"
            self._add_row(table, Text("running", "cyan"), each.trial, f"{len(each.trial.epochs)}{of}")
        if len(running) > _MOST_RUNNING_SHOWN:
            table.add_row("", f"and {len(running) - _MOST_RUNNING_SHOWN} more")
        for place, trial in enumerate(
            (each for each in conductor.ranked[:_LEADERS_SHOWN] if each.score is not None), 1
        ):
            self._add_row(table, Text(f"#{place}", "green"), trial, str(len(trial.epochs)))
        return Group(header, table if table.row_count else Text("starting", "dim"))

    def _add_row(self, table: Table, label: Text, trial: Trial, epoch: str) -> None:
        table.add_row(label, Text(trial.id), epoch, number(trial.score), Text(printable(self._settings(trial))))
