"""The canary: an earlier trial is trained again to its first report, to see whether it still gives the same.

No hook sees all that a result depends on, such as a package, a variable or a file that C code reads. The same test,
with some files hidden, shows whether a trial went on from the checkpoint of a run that was made by hand.
"""

import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from sweeps.errors import InputError
from sweeps.messages import Failed, Job, Message, Report
from sweeps.record.folder import Recorder
from sweeps.record.keeper import CheckpointKeeper
from sweeps.record.ownership import TREES, TRIAL_DIRS
from sweeps.record.trial import UNSCORED, Trial
from sweeps.wording import number

_ROUNDING, _MOST_REPEATS, _ENOUGH_IF_EQUAL, _SPREADS = 1e-5, 5, 3, 3


class StaleTrials(Exception):
    """Earlier trials no longer count, so the launch has to plan its search anew."""


@dataclass
class _Check:
    trial: Trial
    hidden: list[str] = field(default_factory=list)
    repeats: list[dict[str, float]] = field(default_factory=list)
    failure: str | None = None

    @property
    def recorded(self) -> dict[str, float]:
        """Other metrics than these may be timings."""
        given = self.trial.epochs[0].given.items()
        return {name: value for name, value in given if name == self.trial.metric.name or name.endswith("loss")}

    @property
    def differing(self) -> str | None:
        """A metric whose recorded value is further from the repeats than they are from each other."""
        for name, then in self.recorded.items():
            now = [each[name] for each in self.repeats if math.isfinite(each.get(name, math.nan))]
            if now and math.isfinite(then):
                allowed = max(_SPREADS * (max(now) - min(now)), _ROUNDING * abs(then))
                if abs(then - statistics.fmean(now)) > allowed:
                    return name
        return None

    @property
    def is_settled(self) -> bool:
        if not (name := self.differing):
            return True
        is_exact = len({each.get(name) for each in self.repeats}) == 1
        return len(self.repeats) >= (_ENOUGH_IF_EQUAL if is_exact else _MOST_REPEATS)

    def __str__(self) -> str:
        name = self.differing or self.trial.metric.name
        now, then = (number(each.get(name, math.nan)) for each in (self.repeats[-1], self.recorded))
        return f"{self.trial.id} begins with {name} {now}, not {then}"


class Canary:
    """It runs one job at a time, beside the launch's other work."""

    def __init__(self, recorder: Recorder, keeper: CheckpointKeeper, say: Callable[[str], None]) -> None:
        self._recorder, self._record, self._keeper, self._say = recorder, recorder.record, keeper, say
        self._checks: deque[_Check] = deque()
        self.job: Job | None = None
        self.has_answer = False
        for trial in self._record.members.values():
            self.check_leftovers(trial)

    @property
    def is_busy(self) -> bool:
        return bool(self._checks)

    @property
    def next_trial(self) -> Trial | None:
        return self._checks[0].trial if self._checks and not self.job else None

    def check_earlier(self, ranked: Iterable[Trial]) -> None:
        """Checks the best trial of each launch whose trials have not been compared with a later one's."""
        leaders: dict[int, Trial] = {}
        for trial in [*(self._record.trials[each.id] for each in ranked), *self._record.members.values()]:
            if trial.epochs and trial.status not in UNSCORED and trial.checked_in != self._recorder.launch:
                leaders.setdefault(trial.checked_in, trial)
        self._checks += map(_Check, leaders.values())

    def check_leftovers(self, trial: Trial) -> None:
        asked = {name for check in self._checks for name in check.hidden}
        if trial.epochs and trial.id in self._record.members and set(self._record.leftovers_of(trial)) - asked:
            self._checks.append(_Check(trial, self._record.leftovers_of(trial)))

    def start(self, first_job: Job) -> Job:
        """`first_job` would train `next_trial` from its start."""
        check = self._checks[0]
        check.failure, self.has_answer = "it gave no report", False
        self.job = replace(
            first_job,
            trial_id=f"{check.trial.id}-canary",
            purpose="canary",
            checkpoint=None,
            rungs=[],
            last_step=1,
            own=replace(first_job.own, counters=[], may_resume=False, wandb={}),
            files=replace(first_job.files, hidden=check.hidden),
        )
        return self.job

    def on_message(self, message: Message) -> None:
        check = self._checks[0]
        if isinstance(message, Report) and not self.has_answer:
            check.repeats.append(message.metrics)
            check.failure, self.has_answer = None, True
        elif isinstance(message, Failed) and not self.has_answer:
            check.failure, self.has_answer = message.failure.message.partition("\n")[0], True

    def on_end(self) -> None:
        assert self.job
        check, name, self.job = self._checks[0], self.job.trial_id, None
        self._keeper.delete([f"{TRIAL_DIRS}/{name}", f"{TREES}/{name}.json"])
        self._keeper.delete_unrecorded(name)
        if not check.failure and not check.is_settled:
            return
        self._checks.popleft()
        (self._judge_leftovers if check.hidden else self._judge_earlier)(check)

    def _judge_earlier(self, check: _Check) -> None:
        if check.failure:
            self._say(
                f"{check.trial.id} failed when it was trained again to check the earlier trials ({check.failure}). "
                "They still count. If the data or a package has changed since, give --fresh."
            )
            return
        self._recorder.write("canary", trial=check.trial.id, differs=bool(check.differing))
        if check.differing:
            self._say(f"Trained again, {check}. Something that it depends on has changed, such as data or a package.")
            raise StaleTrials

    def _judge_leftovers(self, check: _Check) -> None:
        """A trial that cannot run without the files takes them as data."""
        if check.differing and not check.failure:
            named = ", ".join(check.hidden[:3]) + ", ..." * bool(check.hidden[3:])
            raise InputError(
                f"trials go on from {named}, which an earlier run left in the project: without that, {check}. Move it "
                "out of workdir, and run the same command. If trials are meant to start from it, name it in depends_on."
            )
        self._recorder.write("cleared", files=check.hidden)
