"""What a launch does next: search, confirm, see to the winner, and refit it."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from sweeps.controller.budget import Budget
from sweeps.messages import Purpose
from sweeps.record.folder import Recorder
from sweeps.record.keeper import CheckpointKeeper, needs_export, read_export
from sweeps.record.trial import Trial
from sweeps.scheduling.average_over import averaged, other_runs
from sweeps.scheduling.scheduler import Resume, Scheduler
from sweeps.scheduling.standings import Standings, finalists, fresh_seeds, refit_id, rerun_id
from sweeps.spec.refit import refit_spec
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep


@dataclass(frozen=True)
class Work:
    trial: Trial
    spec: TrialSpec
    purpose: Purpose
    first: Trial | None = None
    """For another run of `average_over`, the setting's first."""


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
        self.budget = Budget(sweep, self._record, recorder.clock, self._record.members)
        for trial in list(self._record.members.values()):
            self.queue_other_runs(trial)

    @property
    def backlog(self) -> int:
        """How many jobs could start now if there were room."""
        return len(self._waiting) + (
            self._scheduler.backlog if self.stage == "search" and not self.budget.spent() else 0
        )

    def epochs_left(self, running: Iterable[Work]) -> float:
        works = [*running, *self._waiting] if self._sweep.file.epoch_budget else []
        return self.budget.epochs_left(sum(self._scheduler.lengths.owed(work.trial, work.spec) for work in works))

    def withdraw(self, trial: Trial) -> None:
        self._waiting = deque(work for work in self._waiting if work.trial is not trial)

    def has_work(self, is_in_doubt: bool = False) -> bool:
        return self._fill([], is_in_doubt) or is_in_doubt

    @property
    def adds_scores(self) -> bool:
        """Whether work is waiting whose score will be compared with the earlier trials'."""
        return any(work.purpose in ("search", "confirm", "average") for work in self._waiting)

    def next(self, running: Collection[Work], is_in_doubt: bool = False) -> Work | None:
        """The next job, or None if none can start now. While the scores are in doubt, the search is not over."""
        return self._waiting.popleft() if self._fill(running, is_in_doubt) else None

    def _fill(self, running: Collection[Work], is_in_doubt: bool = False) -> bool:
        if not self._waiting and self.stage == "search":
            self._search(running)
        if not (self._waiting or running or is_in_doubt):
            self._confirm()
            if not self._waiting and (winner := Standings.of(self._record, self._sweep.file).winner):
                self._see_to_winner(self._record.trials[winner.id])
                if not self._waiting:
                    self._refit(winner)
            if self.stage != "search":
                self.budget.end_search()
        return bool(self._waiting)

    def _search(self, running: Collection[Work]) -> None:
        if (spent := self.budget.spent()) and not self._scheduler.owes_baseline:
            for trial in self._scheduler.take_unfinished():
                self._recorder.write("end", trial=trial.id, end={"status": "stopped", "reason": spent})
                self._scheduler.on_end(trial)
            return
        left = self.epochs_left(running)
        if (suggestion := self._scheduler.suggest(left, {each.trial.id for each in running})) is None:
            return
        if isinstance(suggestion, Resume):
            trial = suggestion.trial
            self._keeper.paused.discard(trial.id)
        else:
            self._numbered += 1
            about: dict[str, Any] = {"baseline": True} if suggestion.spec is self._sweep.baseline else {}
            about |= {"picked_by": suggestion.picked_by} if suggestion.picked_by else {}
            trial = self._enter(f"t{self._numbered:04d}", suggestion.spec, None, **about)
            self._scheduler.on_start(trial, suggestion.spec)
        self._waiting.append(Work(trial, self._scheduler.specs[trial.id], "search"))

    def _enter(self, trial_id: str, spec: TrialSpec, confirms: str | None = None, **more: Any) -> Trial:
        about = {"settings": spec.settings.to_json(), "defaults": spec.defaults, "resources": list(spec.resources)}
        self._recorder.write("trial", trial=trial_id, confirms=confirms, parameters=spec.point, **about, **more)
        return self._record.trials[trial_id]

    def queue_other_runs(self, first: Trial) -> None:
        """Queues a setting's other runs of `average_over`, once its first has completed."""
        sweep, owner = self._sweep, first.confirms or first.id
        for name, values in other_runs(first, sweep.file).items() if first.status == "completed" else ():
            spec = sweep.maker.unconstrained(self._scheduler.specs[owner].point, values)
            if isinstance(spec, str):
                raise sweep.document.error(("average_over",), f"{name} cannot be trained: {spec}")
            spec = spec.with_seed(first.settings["seed"], sweep.maker.router) if first.confirms else spec
            run = self._record.trials.get(name) or self._enter(name, spec, owner, counts=first.counts)
            if not run.finished:
                self._waiting.append(Work(run, spec, "average", first))

    def _confirm(self) -> None:
        if self.stage != "search" or self._sweep.file.confirm is None:
            return
        self.stage, chosen = "confirm", finalists(self._record, self._scheduler.ranked, self._sweep.file)
        for seed in fresh_seeds(self._record.members.values(), self._sweep.file):
            for finalist in chosen:
                name = rerun_id(finalist, seed)
                spec = self._scheduler.specs[finalist.id].with_seed(seed, self._sweep.maker.router)
                rerun = self._record.trials.get(name) or self._enter(name, spec, confirms=finalist.id)
                self.reruns += not averaged(rerun, self._record, self._sweep.file).finished
                if not rerun.finished:
                    self._waiting.append(Work(rerun, spec, "confirm"))
                self.queue_other_runs(rerun)

    def _see_to_winner(self, winner: Trial) -> None:
        if not self._sweep.runner.gives_weights or (winner.id, "test") in self._asked:
            return
        damaged, folder = self._keeper.drop_if_damaged(winner), self._recorder.folder
        if not self._keeper.weights_of(winner):
            self._retrain(winner, f"are damaged ({folder.show(damaged)})" if damaged else "were pruned earlier")
        elif needs_export(winner) and read_export(folder, winner) is None:
            if not self._ask(winner, "export"):
                self._retrain(winner, "could not be put together")
        elif winner.facts.get("has_test") and winner.test is None:
            self._ask(winner, "test")

    def _refit(self, winner: Trial) -> None:
        if not (file := self._sweep.file).refit:
            return
        if isinstance(spec := refit_spec(self._sweep.maker, self._scheduler.specs[winner.id]), str):
            self._say(f"{winner.id} cannot be refitted: {spec}.")
            return
        metric = {"name": "train_loss", "summary": "last"} if file.refit.with_validation else file.metric.model_dump()
        name = refit_id(winner, file)
        refit = self._record.trials.get(name) or self._enter(name, spec, winner.id, refit=metric)
        if not refit.finished:
            self._ask(refit, "refit", spec)
        elif refit.score is None:
            return
        elif read_export(self._recorder.folder, refit) is None:
            if self._keeper.drop_if_damaged(refit) or not self._keeper.weights_of(refit):
                self._ask(refit, "refit", spec)
            else:
                self._ask(refit, "export", spec)
        elif refit.facts.get("has_test") and refit.test is None:
            self._ask(refit, "test", spec)

    def _retrain(self, winner: Trial, fate: str) -> None:
        if self._ask(winner, "retrain"):
            self._asked.discard((winner.id, "export"))
            self._say(f"The weights of the winner, {winner.id}, {fate}. Retraining it for best.pt.")

    def _ask(self, winner: Trial, purpose: Purpose, spec: TrialSpec | None = None) -> bool:
        """Queues a job for the winner, at most once: if it fails, the ranking still stands."""
        if (winner.id, purpose) in self._asked:
            return False
        self.stage = purpose
        self._asked.add((winner.id, purpose))
        self._waiting.append(Work(winner, spec or self._scheduler.specs[winner.id], purpose))
        return True
