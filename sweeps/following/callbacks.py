"""The user's callbacks. Each is called in a thread of its own, in order, so that none can hold up a trial."""

import copy
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from sweeps.controller.listener import Listener
from sweeps.controller.stages import Work
from sweeps.errors import InputError
from sweeps.messages import Report
from trainables.failures import text_of, users_frames

METHODS = ("on_trial_start", "on_report", "on_trial_end", "on_sweep_end")


@dataclass(frozen=True)
class TrialView:
    """A trial as it was at the event."""

    id: str
    parameters: dict[str, Any]
    status: str


def checked(callbacks: Any) -> list[Any]:
    given = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for each in given:
        if isinstance(each, type) or not any(callable(getattr(each, name, None)) for name in METHODS):
            raise InputError(f"callbacks: {each!r} is not an object with any of the methods {', '.join(METHODS)}.")
    return given


class Callback(Listener):
    def __init__(self, callback: Any, say: Callable[[str], None]) -> None:
        self._callback, self._say, self._complained = callback, say, False
        self._thread, self._running = ThreadPoolExecutor(1), set[str]()

    def _call(self, name: str, *arguments: Any) -> None:
        try:
            getattr(self._callback, name, lambda *_: None)(*arguments)
        except BaseException as error:
            if not self._complained:
                self._complained = True
                place = "".join(f" at {each.filename}:{each.lineno}" for each in users_frames(error)[-1:])
                self._say(
                    f"The callback {type(self._callback).__name__}.{name} raised {type(error).__name__}: "
                    f"{text_of(error)}{place}. The sweep goes on, and its further errors are not shown."
                )

    def _tell(self, name: str, work: Work, status: str, *more: Any) -> None:
        if work.purpose == "search":
            view = TrialView(work.trial.id, copy.deepcopy(work.trial.parameters), status)
            self._thread.submit(self._call, name, view, *more)

    def on_trial_start(self, work: Work) -> None:
        if work.trial.id not in self._running:  # else it only goes on after a lost worker
            self._running.add(work.trial.id)
            self._tell("on_trial_start", work, "running")

    def on_report(self, work: Work, report: Report) -> None:
        self._tell("on_report", work, "running", {"epoch": report.epoch} | report.metrics)

    def on_trial_end(self, work: Work) -> None:
        self._running.discard(work.trial.id)
        self._tell("on_trial_end", work, work.trial.status)

    def finish(self, results: Any) -> None:
        """Waits for what it has yet to hear."""
        self._thread.submit(self._call, "on_sweep_end", results).result()

    def close(self) -> None:
        self._thread.shutdown(wait=False)
