"""Where the reports of a task that has resumed belong in its recorded curve."""

import itertools

from sweeps.messages import Job
from sweeps.runners import COMMAND
from trainables.failures import Failure, TrialEnded

_REGULAR_SLACK, _IRREGULAR_SLACK = 1.5, 10  # times the widest gap between two recorded reports


def first_number(job: Job, counters: dict[str, float]) -> int:
    """The number of the job's first report, which is 1 for a trial that has started over. `counters` are its epoch
    and its step. Raises a `not_resumed` failure if it does not follow on from the job's checkpoint."""
    names = sorted((name for name in counters if all(name in known for known in job.counters)), key=_coarsest_first)
    if not (names and job.counters):
        if job.checkpoint and job.runner == COMMAND.name:  # only a function says which report a checkpoint follows
            raise TrialEnded(Failure("not_resumed", "its first report after resuming has no epoch or step"))
        return job.checkpoint.step + 1 if job.checkpoint else 1
    recorded, now = [[known[name] for name in names] for known in job.counters], [counters[name] for name in names]
    number = 1 + next((index for index, then in enumerate(recorded) if then >= now), len(recorded))
    column = next((index for index in range(len(names))[::-1] if _rises([then[index] for then in recorded])), 0)
    positions, position = [then[column] for then in recorded], now[column]
    gaps = [later - earlier for earlier, later in itertools.pairwise(positions)]
    is_regular = min(gaps, default=0) >= 0.9 * max(gaps, default=0)
    if job.checkpoint is None:  # its folder was emptied, so it can have resumed only from somewhere else
        if not is_regular or number == 1 or (not gaps and "epoch" not in names[column].lower()):
            return 1
    elif number == 1 and job.checkpoint.step:
        raise TrialEnded(
            Failure("not_resumed", f"it began again at {names[column]} {position:g}", origin="began again")
        )
    widest = max(gaps, default=positions[0] or (1 if "epoch" in names[column].lower() else position))
    if position - positions[-1] > (_REGULAR_SLACK if is_regular else _IRREGULAR_SLACK) * widest:
        gap = f"{names[column]} {position:g} came after {positions[-1]:g}"
        if job.checkpoint:
            raise TrialEnded(Failure("not_resumed", f"its curve does not follow on: {gap}"))
        raise TrialEnded(
            Failure("contract", f"it resumed from outside its own folder ({gap}). Have it save in ${{trial_dir}}.")
        )
    return number


def _coarsest_first(name: str) -> tuple[bool, str]:
    return "epoch" not in name.lower(), name


def _rises(values: list[float]) -> bool:
    return values == sorted(values)
