"""The sampler of `method: grid`."""

from sweeps.scheduling.samplers.base import MOST_GRID_MISSES, Sampler
from sweeps.spec.distributions import same
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep

_STEP_OVERHEAD = 32  # what an update costs beyond its examples, in examples; only the order matters
VARIED_AT_FIRST = 3


class GridSampler(Sampler):
    """Every combination, the longest first so that short ones fill the end. A capped grid is a fair sample."""

    def __init__(self, sweep: Sweep) -> None:
        super().__init__(sweep)
        # Under early stopping the order stays random: small batches first would set a bar that no large one passes.
        order = _by_resources if sweep.file.early_terminate else _longest_first
        self.specs = _varied_first(sorted(self._chosen(), key=order))
        self._waiting = iter(self.specs)

    def _chosen(self) -> list[TrialSpec]:
        chosen: list[TrialSpec] = []
        while len(chosen) < self._sweep.run_cap and (spec := self._first_new(self._rest, MOST_GRID_MISSES)):
            chosen.append(spec)
            self._tried.add(spec.identity)
        self._tried.clear()
        return chosen

    def propose(self) -> TrialSpec | None:
        return next((spec for spec in self._waiting if spec.identity not in self._tried), None)


def _by_resources(spec: TrialSpec) -> tuple[float, ...]:
    """Trials that ask for the same resources stay together, so that warm workers serve them all."""
    return -spec.resources.workers, -spec.resources.cpus, -(spec.resources.gpus or 0)


def _longest_first(spec: TrialSpec) -> tuple[float, ...]:
    training = spec.settings.training
    batch_cost = training.batch_size + _STEP_OVERHEAD
    updates = training.steps_per_epoch
    epoch_cost = (
        updates * training.gradient_accumulation.accumulation_steps * batch_cost
        if updates
        else batch_cost / training.batch_size
    )
    return *_by_resources(spec), -training.epochs * epoch_cost


def _varied_first(specs: list[TrialSpec]) -> list[TrialSpec]:
    """The sweep gives up if its first trials fail alike, so they must not all share the one value that fails."""
    first: list[TrialSpec] = []
    rest = specs.copy()

    def shared(index: int) -> int:
        return sum(same(value, other.point.get(name)) for other in first for name, value in rest[index].point.items())

    while rest and len(first) < VARIED_AT_FIRST:
        alike = [index for index, spec in enumerate(rest) if spec.resources == specs[0].resources] or [0]
        first.append(rest.pop(min(alike, key=shared)))
    return first + rest
