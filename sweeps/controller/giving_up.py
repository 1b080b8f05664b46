"""When a sweep is not worth going on with, and how that is said."""

from collections.abc import Callable, Iterable

from sweeps.errors import InputError, StorageError, SweepError
from sweeps.record.trial import Trial
from sweeps.scheduling.samplers.grid import VARIED_AT_FIRST
from sweeps.spec.sweep import Sweep
from trainables.config.fields import suggestion
from trainables.failures import Failure


class FirstTrials:
    """If a launch's first trials all fail alike, so would the rest."""

    def __init__(self, ranked: list[Trial], with_all_runs: Callable[[Trial], Trial]) -> None:
        self._ranked, self._with_all_runs, self._begun = ranked, with_all_runs, list[Trial]()

    @property
    def _first(self) -> list[Trial]:
        return list(map(self._with_all_runs, self._begun))

    def began(self, trial: Trial) -> None:
        if len(self._begun) < VARIED_AT_FIRST and trial not in self._begun:
            self._begun.append(trial)

    def failing(self, running: Iterable[Trial]) -> bool:
        """Whether some have ended, all with the same error, and nothing shows that any trial can work."""
        ended = [each for each in self._first if each.finished]
        if len(self._first) < VARIED_AT_FIRST or {each.status for each in ended} != {"failed"}:
            return False
        working = self._ranked[0].score is not None or any(each.epochs for each in running)
        return len({each.ending["origin"] for each in ended}) == 1 and not working

    def check(self, running: Iterable[Trial]) -> None:
        if self.failing(running) and all(each.finished for each in self._first):
            raise all_failed(self._first, f"Giving up: the first {VARIED_AT_FIRST} trials failed alike")


def end_launch_if_fatal(sweep: Sweep, failure: Failure) -> None:
    """Every other trial would fail in the same way."""
    if failure.kind == "storage":
        raise StorageError(failure.message)
    if failure.kind in ("import", "shared_file"):
        raise InputError(failure.message)
    if failure.kind == "ambiguous":
        raise sweep.document.error(("metric",), failure.message)
    if failure.kind == "misread":
        parameter = sweep.space.parameters.get(failure.origin)
        raise sweep.document.error(parameter.location if parameter else ("command",), failure.message)
    if failure.kind == "no_gpu":
        raise unusable_gpu(sweep, failure.message)


def all_failed(trials: list[Trial], opening: str) -> SweepError:
    """The error for a sweep that no trial came through, with the user's own traceback once."""
    ending = next((trial.ending for trial in trials if trial.ending.get("error")), {})
    if ending.get("reason") == "contract":
        return InputError(f"{opening}.\n{ending['error']}")
    return SweepError(f"{opening}.\n{ending.get('traceback') or ending.get('error', '')}".strip())


def unknown_metric(sweep: Sweep, metrics: list[str]) -> InputError:
    name = sweep.file.metric.name
    hint = suggestion(name, metrics)
    problem = f"the task gives no metric `{name}`. It gives {', '.join(metrics) or 'none'}."
    return sweep.document.error(("metric", "name"), f"{problem} {hint if hint.endswith('?') else 'Name one of them'}")


def unknown_step(sweep: Sweep, metrics: list[str]) -> InputError:
    step = sweep.file.metric.step
    return sweep.document.error(
        ("metric", "step"), f"a report of the task has no `{step}`. {suggestion(step, metrics)}"
    )


def unusable_gpu(sweep: Sweep, cause: str) -> InputError:
    remedy = "Install a build of torch that fits the GPU and its driver, or set this to 0"
    return sweep.document.error(("resources", "gpus_per_worker"), f"{cause}. {remedy}")


def check_limits(sweep: Sweep, metrics: list[str], remedy: str = "") -> None:
    """Refuses a limit or a further objective that is none of these metrics."""
    wanted = {("require", index): limit.name for index, limit in enumerate(sweep.file.limits)}
    wanted |= {("metrics", index): other.name for index, other in enumerate(sweep.file.objectives.others, 1)}
    for at, name in wanted.items():
        if name not in metrics:
            raise sweep.document.error(at, f"the task gives no metric `{name}`. {suggestion(name, metrics)}{remedy}")


def check_given_earlier(sweep: Sweep, trials: list[Trial]) -> None:
    """A misspelt objective would otherwise go unseen in a sweep that has nothing left to train."""
    completed = [trial for trial in trials if trial.status == "completed"]
    if completed and sweep.file.metrics:
        given = sorted({name for trial in completed for epoch in trial.epochs for name in epoch.metrics})
        check_limits(sweep, given, " If the finished trials only did not record it, --fresh trains them again.")
