"""What a launch does next: resume, search, confirm, and last see to the winner."""

import time
from collections import deque
from dataclasses import dataclass
from typing import Literal

from sweeps.record.checkpoints import CheckpointKeeper
from sweeps.record.folder import Recorder
from sweeps.record.state import Trial
from sweeps.search.adoption import Adoption
from sweeps.search.samplers import GridSampler, make_sampler
from sweeps.search.standings import Standings, finalists, fresh_seeds, rank_key, rerun_id
from sweeps.spec.plan import Plan
from sweeps.spec.sweep import Sweep

Purpose = Literal["search", "confirm", "retrain", "test"]


@dataclass(frozen=True)
class Assignment:
    trial: Trial
    plan: Plan
    purpose: Purpose


class Agenda:
    def __init__(self, sweep: Sweep, recorder: Recorder, adoption: Adoption, keeper: CheckpointKeeper) -> None:
        self._sweep, self._recorder, self._record, self._keeper = sweep, recorder, recorder.record, keeper
        self._plans = dict(adoption.plans)
        self.sampler = make_sampler(sweep)
        self.waiting: deque[Assignment] = deque()
        self.stage: Purpose = "search"
        self.ran_dry = False
        self._numbered = sum(trial.confirms is None for trial in self._record.trials.values())
        self._asked: set[tuple[str, Purpose]] = set()
        members = self._record.members.values()
        launches = {attempt.launch for trial in members for attempt in trial.attempts}
        self._spent = sum(launch.search_seconds for launch in self._record.launches if launch.number in launches)
        self.planned = max(sweep.run_cap, len(members))
        if isinstance(self.sampler, GridSampler):
            identities = {plan.identity for plan in (*self.sampler.plans, *self._plans.values())}
            self.planned = min(self.planned, len(identities))
        elif sweep.survey.exact:
            self.planned = min(self.planned, len(sweep.survey.plans))
        for trial in members:
            self.sampler.began(trial, self._plans[trial.id])
            if self.out_of_time and not trial.finished and trial.score is not None:
                recorder.write("end", trial=trial.id, end={"status": "stopped", "reason": "time_budget"})
            if trial.finished and (trial.ending.get("reason") != "time_budget" or self.out_of_time):
                self.sampler.ended(trial)
            elif not self.out_of_time:
                self.waiting.append(Assignment(trial, self._plans[trial.id], "search"))

    @property
    def seconds_left(self) -> float | None:
        """Of `time_budget`, which runs from a launch's first training step and is summed over launches."""
        budget, began = self._sweep.file.time_budget, self._record.launches[-1].search_began
        return None if budget is None else budget - self._spent - (time.time() - began if began else 0)

    @property
    def out_of_time(self) -> bool:
        return self.seconds_left is not None and self.seconds_left <= 0

    @property
    def backlog(self) -> int:
        """How many trials could start now if there were room."""
        searching = self.stage == "search" and not (self.ran_dry or self.out_of_time)
        return len(self.waiting) + (self.planned - len(self._record.members) if searching else 0)

    def has_work(self) -> bool:
        return self.backlog > 0 or self._fill(others_running=False)

    def next(self, others_running: bool) -> Assignment | None:
        """None if nothing can start now. With no others running, that means that the launch is done."""
        return self.waiting.popleft() if self._fill(others_running) else None

    def _fill(self, others_running: bool) -> bool:
        if not self.waiting and self.stage == "search":
            self._propose()
        if not self.waiting and not others_running:
            self._plan_confirmation()
            if not self.waiting:
                self._plan_for_winner()
        return bool(self.waiting)

    def _propose(self) -> None:
        if not self.backlog:
            return
        plan = self.sampler.propose()
        if plan is None:
            self.ran_dry, self.planned = True, len(self._record.members)
            return
        self._numbered += 1
        trial = self._enter(f"t{self._numbered:04d}", plan)
        self.sampler.began(trial, plan)
        self.waiting.append(Assignment(trial, plan, "search"))

    def _enter(self, trial_id: str, plan: Plan, confirms: str | None = None) -> Trial:
        self._plans[trial_id] = plan
        self._recorder.write(
            "trial",
            trial=trial_id,
            confirms=confirms,
            parameters=plan.point,
            settings=plan.settings.to_json(),
            shape=list(plan.shape),
            code=self._sweep.code.fingerprint,
            metric=self._sweep.file.metric.model_dump(),
        )
        return self._record.trials[trial_id]

    def _plan_confirmation(self) -> None:
        confirm, ranked = self._sweep.file.confirm, sorted(self._record.members.values(), key=rank_key)
        if self.stage != "search" or confirm is None:
            return
        self.stage = "confirm"
        for seed in fresh_seeds(ranked, confirm.seeds):
            for finalist in finalists(ranked, confirm):
                name, plan = (
                    rerun_id(finalist, seed),
                    self._plans[finalist.id].with_seed(seed, self._sweep.planner.router),
                )
                rerun = self._record.trials.get(name) or self._enter(name, plan, confirms=finalist.id)
                if not rerun.finished:
                    self.waiting.append(Assignment(rerun, plan, "confirm"))

    def _plan_for_winner(self) -> None:
        winner = Standings.of(self._record, self._sweep.file).winner
        if winner is None or self._sweep.has_own_loop:
            return
        purpose: Purpose = "test" if self._keeper.has_weights(winner) else "retrain"
        needed = purpose == "retrain" or (winner.facts.get("has_test") and winner.test is None)
        if needed and (winner.id, purpose) not in self._asked:  # once: if it fails, the ranking still stands
            self.stage = purpose
            self._asked.add((winner.id, purpose))
            self.waiting.append(Assignment(winner, self._plans[winner.id], purpose))
