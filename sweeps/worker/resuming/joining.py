"""Where the reports of a task that has resumed belong in its recorded curve."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from sweeps.messages import BEGAN_AGAIN, DONE, TOTAL, Job
from sweeps.runners import RUNNERS
from trainables.failures import Failure, TrialEnded

_REGULAR_SLACK, _IRREGULAR_SLACK = 1.5, 10  # times the widest gap between two recorded reports


def first_number(job: Job, counters: dict[str, float]) -> int:
    """The number of the job's first report, which is 1 for a trial that has started over. `counters` are its epoch
    and its step. Raises a `not_resumed` failure if it does not follow on from the job's checkpoint."""
    names = sorted(
        (name for name in counters.keys() - {DONE, TOTAL} if all(name in known for known in job.own.counters)),
        key=_coarsest_first,
    )
    if not (names and job.own.counters):
        if (
            job.checkpoint and RUNNERS[job.runner].is_overheard
        ):  # only a function says which report a checkpoint follows
            raise TrialEnded(Failure("not_resumed", "its first report after resuming has no epoch or step"))
        return job.checkpoint.step + 1 if job.checkpoint else 1
    recorded, now = [[known[name] for name in names] for known in job.own.counters], [counters[name] for name in names]
    number = 1 + next((index for index, then in enumerate(recorded) if then >= now), len(recorded))
    column = next((index for index in range(len(names))[::-1] if _rises([then[index] for then in recorded])), 0)
    counter = _Counter(names[column], [then[column] for then in recorded], now[column])
    if job.checkpoint is None and (number == 1 or not counter.can_show_a_resume):
        return 1  # its folder was emptied, and nothing shows that it has resumed from somewhere else
    if job.checkpoint and job.checkpoint.step and number == 1:
        message = f"it began again at {counter.name} {counter.now:g}"
        raise TrialEnded(Failure("not_resumed", message, origin=BEGAN_AGAIN))
    if counter.has_skipped:
        gap = f"{counter.name} {counter.now:g} came after {counter.recorded[-1]:g}"
        if job.checkpoint:
            raise TrialEnded(Failure("not_resumed", f"its curve does not follow on: {gap}"))
        raise TrialEnded(
            Failure("contract", f"it resumed from outside its own folder ({gap}). Have it save in ${{trial_dir}}.")
        )
    return number


def check_counters(job: Job, before: int, repeated: Iterable[dict[str, float]]) -> None:
    """The reports that a resumed script gives again must have the epochs and the steps that they had."""
    for now, then in zip(repeated, job.own.counters[before:], strict=False):
        for name in now.keys() & then.keys():
            recorded = [known.get(name, then[name]) for known in job.own.counters]
            if (
                now[name] != then[name]
                and _rises(recorded)
                and (_counts_epochs(name) or _Counter(name, recorded, 0).can_show_a_resume)
            ):
                message = f"it went on at {name} {now[name]:g}, and not at {then[name]:g}"
                raise TrialEnded(Failure("not_resumed", message, origin=BEGAN_AGAIN))


def check_next(job: Job, now: dict[str, float]) -> None:
    """The first new report of a resumed script must be one step on from the last recorded one."""
    for name in (name for name in now.keys() - {TOTAL} if all(name in known for known in job.own.counters)):
        counter = _Counter(name, [known[name] for known in job.own.counters], now[name])
        if (
            job.own.counters
            and _rises(counter.recorded)
            and counter.can_show_a_resume
            and counter.moves
            and counter.has_skipped
        ):
            gap = f"{name.lstrip('/')} {counter.now:g} came after {counter.recorded[-1]:g}"
            raise TrialEnded(Failure("not_resumed", f"its curve does not follow on: {gap}"))


@dataclass(frozen=True)
class _Counter:
    """The finest counter that never falls: at each recorded report, and at the job's first."""

    name: str
    recorded: list[float]
    now: float

    @property
    def _gaps(self) -> list[float]:
        return [later - earlier for earlier, later in itertools.pairwise(self.recorded)]

    @property
    def moves(self) -> bool:
        return all(self._gaps)

    @property
    def _is_regular(self) -> bool:
        return min(self._gaps, default=0) >= 0.9 * max(self._gaps, default=0)

    @property
    def can_show_a_resume(self) -> bool:
        """Steps that come at chance intervals, as episodes do, differ from run to run anyway."""
        return self._is_regular and (bool(self._gaps) or _counts_epochs(self.name))

    @property
    def has_skipped(self) -> bool:
        """Whether reports are missing between the last recorded one and the job's first."""
        widest = max(self._gaps, default=self.recorded[0] or (1 if _counts_epochs(self.name) else self.now))
        return self.now - self.recorded[-1] > (_REGULAR_SLACK if self._is_regular else _IRREGULAR_SLACK) * widest


def _counts_epochs(name: str) -> bool:
    return "epoch" in name.lower()


def _coarsest_first(name: str) -> tuple[bool, str]:
    return not _counts_epochs(name), name


def _rises(values: list[float]) -> bool:
    return values == sorted(values)
