"""What a launch does next: search, confirm, and last see to the winner."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from sweeps.messages import Purpose
from sweeps.record.checkpoints import CheckpointKeeper, needs_export, read_export
from sweeps.record.folder import Recorder
from sweeps.record.state import Record, Trial
from sweeps.scheduling.scheduler import Resume, Scheduler
from sweeps.scheduling.standings import Standings, finalists, fresh_seeds, rerun_id
from sweeps.spec.sweep import Sweep
from sweeps.spec.trial_spec import TrialSpec


@dataclass(frozen=True)
class Work:
    trial: Trial
    spec: TrialSpec
    purpose: Purpose


def budget_left(sweep: Sweep, record: Record, trials: list[Trial]) -> float:
    """What earlier launches have left of `time_budget`."""
    launches = {attempt.launch for trial in trials for attempt in trial.attempts}
    spent = sum(launch.search_seconds for launch in record.launches if launch.number in launches)
    return (sweep.file.time_budget or math.inf) - spent


class Stages:
    def __init__(
        self,
        sweep: Sweep,
        recorder: Recorder,
        scheduler: Scheduler,
        keeper: CheckpointKeeper,
        say: Callable[[str], None],
    ) -> None:
        self._sweep, self._recorder, self._record = sweep, recorder, recorder.record
        self._scheduler, self._keeper, self._say = scheduler, keeper, say
        self._waiting: deque[Work] = deque()
        self.stage: Purpose = "search"
        self.reruns = 0
        self._numbered = sum(trial.confirms is None for trial in self._record.trials.values())
        self._asked: set[tuple[str, Purpose]] = set()
        self._budget = budget_left(sweep, self._record, list(self._record.members.values()))

    @property
    def seconds_left(self) -> float:
        """The budget runs from a launch's first training step."""
        began = self._record.launches[-1].search_began
        return self._budget - (0 if began is None else self._recorder.clock() - began)

    @property
    def out_of_time(self) -> bool:
        return self.seconds_left <= 0

    def ends_budget(self, seconds: float) -> bool:
        """For an epoch that took so long, and is not recorded yet."""
        return self.seconds_left <= (seconds if self._record.launches[-1].search_began is None else 0)

    @property
    def backlog(self) -> int:
        """How many jobs could start now if there were room."""
        return len(self._waiting) + (self._scheduler.backlog if self.stage == "search" and not self.out_of_time else 0)

    def has_work(self) -> bool:
        return self.backlog > 0 or self._fill(others_running=False)

    def next(self, others_running: bool) -> Work | None:
        """None if nothing can start now. With no others running, that means that the launch is done."""
        return self._waiting.popleft() if self._fill(others_running) else None

    def _fill(self, others_running: bool) -> bool:
        if not self._waiting and self.stage == "search" and not self.out_of_time:
            self._search()
        if not self._waiting and not others_running:
            self._confirm()
            if not self._waiting:
                self._see_to_winner()
        return bool(self._waiting)

    def _search(self) -> None:
        if (suggestion := self._scheduler.suggest()) is None:
            return
        if isinstance(suggestion, Resume):
            trial = suggestion.trial
        else:
            self._numbered += 1
            trial = self._enter(f"t{self._numbered:04d}", suggestion.spec)
            self._scheduler.on_start(trial, suggestion.spec)
        self._waiting.append(Work(trial, self._scheduler.specs[trial.id], "search"))

    def _enter(self, trial_id: str, spec: TrialSpec, confirms: str | None = None) -> Trial:
        about = {"settings": spec.settings.to_json(), "defaults": spec.defaults, "resources": list(spec.resources)}
        self._recorder.write("trial", trial=trial_id, confirms=confirms, parameters=spec.point, **about)
        return self._record.trials[trial_id]

    def _confirm(self) -> None:
        if self.stage != "search" or (confirm := self._sweep.file.confirm) is None:
            return
        self.stage = "confirm"
        for seed in fresh_seeds(self._record.members.values(), confirm.seeds):
            for finalist in finalists(self._scheduler.ranked, confirm):
                name, spec = (
                    rerun_id(finalist, seed),
                    self._scheduler.specs[finalist.id].with_seed(seed, self._sweep.maker.router),
                )
                rerun = self._record.trials.get(name) or self._enter(name, spec, confirms=finalist.id)
                if not rerun.finished:
                    self._waiting.append(Work(rerun, spec, "confirm"))
        self.reruns = len(self._waiting)

    def _see_to_winner(self) -> None:
        winner = Standings.of(self._record, self._sweep.file).winner
        if winner is None or self._sweep.has_own_loop or (winner.id, "test") in self._asked:
            return
        damaged, folder = self._keeper.drop_if_damaged(winner), self._recorder.folder
        if not self._keeper.weights_of(winner):
            self._retrain(winner, f"are damaged ({folder.show(damaged)})" if damaged else "were pruned earlier")
        elif needs_export(winner) and read_export(folder, winner) is None:
            if not self._ask(winner, "export"):
                self._retrain(winner, "could not be put together")
        elif winner.facts.get("has_test") and winner.test is None:
            self._ask(winner, "test")

    def _retrain(self, winner: Trial, fate: str) -> None:
        if self._ask(winner, "retrain"):
            self._asked.discard((winner.id, "export"))
            self._say(f"The weights of the winner, {winner.id}, {fate}. Retraining it for best.pt.")

    def _ask(self, winner: Trial, purpose: Purpose) -> bool:
        """Once: if it fails, the ranking still stands."""
        if (winner.id, purpose) in self._asked:
            return False
        self.stage = purpose
        self._asked.add((winner.id, purpose))
        self._waiting.append(Work(winner, self._scheduler.specs[winner.id], purpose))
        return True
