"""`loggers`. A tracker's library runs in a process of its own, which may be slow, hang or fail without harm."""

import contextlib
import importlib
import importlib.util
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from sweeps.controller.listener import Listener
from sweeps.controller.stages import Work
from sweeps.following.helper import start_helper
from sweeps.following.runs import Outcome, Parent, Run
from sweeps.messages import Report
from sweeps.record.state import Record
from sweeps.scheduling.average_over import averaged
from sweeps.scheduling.standings import Standings
from sweeps.spec.schema import SweepFile
from sweeps.spec.sweep import Draft
from sweeps.wording import counted
from trainables.failures import text_of

SILENCE_SECONDS, LAST_SECONDS = 20, 30
_SECONDS_BETWEEN_TRIES, _SECONDS_BETWEEN_CURVES = 30, 2


def check_installed(draft: Draft) -> None:
    for index, name in enumerate(draft.file.loggers):
        if importlib.util.find_spec(name) is None:
            raise draft.document.error(("loggers", index), f"{name} is not installed. Run `pip install {name}`")


class Tracker(Listener):
    def __init__(self, name: str, parent: Parent, record: Record, file: SweepFile, say: Callable[[str], None]) -> None:
        self._name, self._record, self._file, self._say = name, record, file, say
        self._process, self._changed = start_helper(__name__, name), threading.Condition()
        self._unsent: dict[str, Any] = {"": parent}  # the latest state of each, so that a slow tracker skips some
        self._moved, self._told_at = set[str](), 0.0
        self._asked_at: float | None = None
        self._complained = self._closed = False
        self._failed: set[str] = set()
        for trial_id in record.members:  # an earlier launch may have died before it could
            self._tell(trial_id, running=False)
        threading.Thread(target=self._send_all, daemon=True).start()

    def _tell(self, trial_id: str, running: bool) -> None:
        self._moved.discard(trial_id)
        self._put(trial_id, Run.of(averaged(self._record.members[trial_id], self._record, self._file), running))

    def _put(self, key: str, state: Any) -> None:
        with self._changed:
            self._unsent[key] = state
            self._changed.notify_all()

    def on_trial_start(self, work: Work) -> None:
        if work.purpose == "search":
            self._tell(work.trial.id, running=True)

    def on_report(self, work: Work, report: Report) -> None:
        if work.purpose == "search":
            self._moved.add(work.trial.id)

    def on_trial_end(self, work: Work) -> None:
        if work.purpose == "search":
            self._tell(work.trial.id, running=False)

    def on_tick(self) -> None:
        if time.monotonic() - self._told_at > _SECONDS_BETWEEN_CURVES:
            self._told_at = time.monotonic()
            for trial_id in list(self._moved):
                self._tell(trial_id, running=True)
        if self._is_silent:
            self._complain(f"has not answered for {SILENCE_SECONDS} s")

    @property
    def _is_silent(self) -> bool:
        return (asked := self._asked_at) is not None and time.monotonic() - asked > SILENCE_SECONDS

    def _complain(self, problem: str) -> None:
        if not (self._complained or self._closed):
            self._complained = True
            self._say(
                f"The logger {self._name} {problem}. The sweep does not wait: a later launch sends what is missing."
            )

    def _send_all(self) -> None:
        assert self._process.stdin and self._process.stdout
        while not self._closed:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or self._closed)
                key = min(self._unsent, key=lambda name: (name != "", name in self._failed), default="")
                state = self._unsent.get(key)
            self._asked_at = time.monotonic()
            try:
                pickle.dump(state, self._process.stdin)
                self._process.stdin.flush()
                error = pickle.load(self._process.stdout)
            except (OSError, EOFError, ValueError):
                error = "its process ended"
            self._asked_at = None
            with self._changed:
                self._failed = self._failed | {key} if error else self._failed - {key}
                if error:
                    self._complain(f"failed ({error})")
                if (latest := self._unsent.pop(key, state)) is not state or error:  # to the back of the queue
                    self._unsent[key] = latest
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._closed or not self._is_stuck, _SECONDS_BETWEEN_TRIES)

    @property
    def _is_stuck(self) -> bool:
        """Whether the tracker has refused the sweep itself, or all that is left to send."""
        return "" in self._failed or (bool(self._unsent) and self._unsent.keys() <= self._failed)

    def finish(self, finished: bool, interrupted: Callable[[], bool]) -> None:
        """Sends the last states. A launch that trained nothing was run for this, and waits while there is progress."""
        trained, winner = self._trained(), Standings.of(self._record, self._file).winner
        for trial in self._record.members.values():
            if not averaged(trial, self._record, self._file).finished or (winner and trial.id == winner.id):
                self._tell(trial.id, running=False)
        self._put("outcome", Outcome(finished, winner.id if winner else None, winner.score if winner else None))
        deadline = time.monotonic() + ((LAST_SECONDS if finished else 3) if trained else float("inf"))
        with self._changed:
            while self._unsent and not (
                self._is_stuck or self._is_silent or time.monotonic() > deadline or interrupted()
            ):
                self._changed.wait(0.1)
            if self._unsent:
                self._complain(f"is behind by {counted(len(self._unsent.keys() - {'', 'outcome'}), 'trial')}")

    def _trained(self) -> bool:
        launch = self._record.launches[-1].number
        return any(trial.attempts and trial.attempts[-1].launch == launch for trial in self._record.trials.values())

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def _end_with(driver: int) -> None:
    while os.getppid() == driver:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    """The tracker's process. It answers each state with None, or with what went wrong."""
    answers, logger = os.fdopen(os.dup(1), "wb", buffering=0), None
    os.dup2(2, 1)  # the libraries print
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    while True:
        try:
            state, error = pickle.load(sys.stdin.buffer), None
        except EOFError:
            os.killpg(0, signal.SIGKILL)
        try:
            if isinstance(state, Parent):
                logger = importlib.import_module(f"sweeps.following.to_{sys.argv[1]}").Logger(state)
            elif logger and state:
                (logger.send if isinstance(state, Run) else logger.end)(state)
        except Exception as failure:
            error = f"{type(failure).__name__}: {text_of(failure).strip().partition(chr(10))[0][:300]}"
        pickle.dump(error, answers)


if __name__ == "__main__":
    main()
