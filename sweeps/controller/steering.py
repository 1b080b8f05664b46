"""Acting on the requests of `python -m sweeps.steer`."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from functools import partial

from sweeps.controller.loop import Controller
from sweeps.errors import InputError, StorageError
from sweeps.record import requests
from sweeps.record.folder import Recorder
from sweeps.record.requests import Answer, Request
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.record.trial import STEERED
from sweeps.scheduling.average_over import averaged, other_runs
from sweeps.scheduling.scheduler import Start
from sweeps.spec.reading.document import Document
from sweeps.spec.space.hand_picked import read_setting
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep
from sweeps.wording import settings_text

_SECONDS_BETWEEN_LOOKS = 1.0


def added_earlier(sweep: Sweep, record: Record) -> Iterator[Start]:
    """The trials that requests have added, as far as they fit the present space."""
    for point in (event["parameters"] for event in record.requests.values() if event["action"] == "add"):
        spec = sweep.maker.spec(point) if sweep.space.holds(point) else None
        if isinstance(spec, TrialSpec):
            yield Start(spec, STEERED)


class Steering:
    """A thread looks for requests, so that a slow store does not hold up the controller."""

    def __init__(self, controller: Controller, recorder: Recorder, say: Callable[[str], None]) -> None:
        self._controller, self._recorder, self._record, self._say = controller, recorder, recorder.record, say
        self._found, self._closed = queue.SimpleQueue[tuple[str, Request | None]](), threading.Event()
        threading.Thread(target=self._look, args=(Folder(recorder.folder.location),), daemon=True).start()

    def _look(self, folder: Folder) -> None:
        seen = set[str]()
        while not self._closed.is_set():
            with contextlib.suppress(StorageError):
                for name, request in requests.waiting(folder).items():
                    if name not in seen:
                        seen.add(name)
                        self._found.put((name, request))
            self._closed.wait(_SECONDS_BETWEEN_LOOKS)

    def act(self) -> None:
        while not self._found.empty():
            name, request = self._found.get()
            try:
                if name not in self._record.requests:
                    self._carry_out(name, request)
                    self._say(self._record.requests[name]["text"])
                self._recorder.wait_until_stored(self._record.events)
                answer = Answer(accepted=True, text=self._record.requests[name]["text"])
            except InputError as error:
                answer = Answer(accepted=False, text=str(error))
            requests.answer(self._recorder.folder, name, answer)

    def _carry_out(self, name: str, request: Request | None) -> None:
        if request is None:
            raise InputError("the running sweep cannot read this request. Send it with the same release of ray-sweeps.")
        controller = self._controller
        record_it = partial(self._recorder.write, "steer", request=name, action=request.action)
        if request.action == "stop":
            self._stop(" ".join(request.words), record_it)
        elif controller.stages.stage != "search" or controller.scheduler.is_finishing:
            raise InputError("the search is over already. Once the sweep has ended, use `enqueue` and run it again.")
        elif request.action == "add":
            self._add(request.words, record_it)
        else:
            record_it(text="As requested, the search starts no more trials, and ends once the running ones have.")
            controller.scheduler.is_finishing = True

    def _add(self, words: list[str], record_it: Callable[..., None]) -> None:
        controller, document = self._controller, Document.of_assignments(words, "--add")
        sweep, scheduler, stages = controller.sweep, controller.scheduler, controller.stages
        taken = scheduler.taken
        spec = read_setting(document, document.data, (), sweep.space, sweep.maker, avoided=taken)
        if spec.identity in taken:
            raise InputError(f"--add: {taken[spec.identity]} has these settings already. Give other values.")
        if stages.budget.spent() or not scheduler.can_afford(spec, stages.epochs_left(controller.training)):
            raise InputError(f"--add: {stages.budget.tightest} has no room for a trial. Raise it, and use `enqueue`.")
        settings = settings_text(spec.point, [each.name for each in sweep.space.swept])
        record_it(parameters=spec.point, text=f"As requested, the next free worker trains {settings}.")
        scheduler.add(spec)

    def _stop(self, trial_id: str, record_it: Callable[..., None]) -> None:
        if (run := self._record.trials.get(trial_id)) and run.confirms and run.counts:
            trial_id = run.confirms  # without one of its runs, the setting has no mean
        if (trial := self._record.members.get(trial_id)) is None:
            raise InputError(f"--stop: the search has no trial {trial_id!r}. sweeps.report lists its trials.")
        if trial.finished and not averaged(trial, self._record, self._controller.sweep.file).finished:
            runs = (self._record.trials[name] for name in other_runs(trial, self._controller.sweep.file))
            left, text = (
                [run for run in runs if not run.finished],
                f"As requested, {trial.id} is stopped, with all its runs.",
            )
            self._controller.stop_other_runs(trial, left, partial(record_it, trial=left[0].id, text=text))
            return
        if trial.finished and trial.id not in self._controller.scheduler.paused:
            raise InputError(f"--stop: {trial.id} has ended already, as {trial.status}.")
        self._controller.stop(trial, partial(record_it, trial=trial.id, text=f"As requested, {trial.id} is stopped."))

    def close(self) -> None:
        self._closed.set()
