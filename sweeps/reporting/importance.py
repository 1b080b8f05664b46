"""Which parameters decide the score, and which of their values are good, by a model of the trials.

The model is the search's own Gaussian process. It is asked about evenly spread settings, so the answer does not depend
on where an adaptive search crowded its trials.
"""

import contextlib
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import scipy  # which imports each of its parts on first use

from sweeps.record.trial import Trial
from sweeps.reporting.evidence import Evidence, is_numeric
from sweeps.scheduling.samplers.acquisition import standardised
from sweeps.scheduling.samplers.encoding import Encoding
from sweeps.scheduling.samplers.gaussian_process import Floats, Kernel, KernelInputs, Posterior
from sweeps.spec.distributions import Range
from sweeps.spec.space.search_space import Parameter
from sweeps.wording import value_text

FEWEST_TRIALS, _MOST_TRIALS, _MOST_FITTED, _MOST_STOPS = 10, 200, 160, 2
_NARROWEST = 0.25  # of its range, which the trials must span in some parameter
_LEAST_ODDS, _SMOOTHNESS, _NOISES = 5, 0.35, (0.1, 0.3, 0.6)
_WORTH_KEEPING = 20  # times as likely
_DRAWS, _STEPS, _ANCHORS = 256, 41, 6
_FEWEST_ALIKE = 3  # trials with one value of a list, for it to get a range of its own
_FAILED = ("failed", "out_of_memory")
_GOOD = 0.1  # of the way from the best score to a typical one


class CannotTell(Exception):
    """Its text says why."""


@dataclass(frozen=True)
class Effect:
    parameter: Parameter
    share: float
    """Its total Sobol index, as a share of the sum of all."""
    good: list[Any]
    """The good values of a list of names, and otherwise the lowest and the highest good one."""
    by_choice: dict[str, list[Any]]
    """Where the good range depends on another parameter's value: a range for each, under words such as `solver sgd`."""

    @property
    def is_seen(self) -> bool:
        """An effect that the trials do not show may still be there."""
        return self.share >= 0.005

    @property
    def good_text(self) -> str:
        if self.by_choice:
            return "; ".join(f"{self._listed(good)} with {choice}" for choice, good in self.by_choice.items())
        condition = " and ".join(
            f"{name} {' or '.join(map(value_text, of))}" for name, of in self.parameter.when.items()
        )
        return self._listed(self.good) + f" (with {condition})" * bool(condition)

    def _listed(self, values: list[Any]) -> str:
        return (" to " if is_numeric(self.parameter) else ", ").join(dict.fromkeys(map(value_text, values)))


def is_unseen(evidence: Evidence, parameter: Parameter) -> bool:
    """Whether the page says that it shows no effect."""
    with contextlib.suppress(CannotTell):
        return any(each.parameter.name == parameter.name and not each.is_seen for each in effects(evidence))
    return False


@lru_cache(1)
def effects(evidence: Evidence) -> list[Effect]:
    """The most important first. Raises CannotTell."""
    if not evidence.space.swept:
        raise CannotTell("no parameter is swept")
    model = _Model(evidence)
    indices = model.total_indices()
    found = [
        Effect(parameter, float(indices[column] / indices.sum()), model.good_values(column), model.by_choice(column))
        for column, parameter in enumerate(evidence.space.swept)
        if np.ptp(model.draws[:, column])
    ]
    return sorted(found, key=lambda effect: -effect.share)


def _sparse_kernel(prior: Kernel, inputs: KernelInputs, targets: Floats) -> Kernel:
    """It ignores each parameter that fits the trials hardly better than noise would, the least telling first."""
    kernel = prior.fitted(inputs, targets).fitted(inputs, targets)  # the second fit lets length scales leave the prior
    for owner in np.argsort(-kernel.log_scales)[:-1]:
        without = kernel.ignoring(owner).fitted(inputs, targets)
        fits = [Posterior(each, inputs, targets).log_likelihood for each in (kernel, without)]
        kernel = without if fits[0] - fits[1] < math.log(_WORTH_KEEPING) else kernel
    return kernel


class _Model:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._encoding = evidence, Encoding(evidence.space)
        ended = [each for each in evidence.standings.ranked if each.score is not None or each.status == "diverged"]
        ended = [each for each in ended[:: math.ceil(len(ended) / _MOST_TRIALS) or 1] if each.finished]
        placed = {trial: place for trial in ended if (place := self._encoding.place(trial.parameters))}
        if sum(trial.score is not None for trial in placed) < FEWEST_TRIALS:
            raise CannotTell(f"that takes {FEWEST_TRIALS} trials with a score")
        self._trials = list(placed)
        self.draws, rows = (np.array(part) for part in zip(*placed.values(), strict=True))
        if np.ptp(self.draws, axis=0).max() < _NARROWEST:
            raise CannotTell("the trials' settings are too alike")
        numbers, times, values = map(np.array, zip(*self._observations(), strict=True))
        self._inputs, self._targets = KernelInputs(rows[numbers], times, numbers), standardised(values)
        if self._odds_against_noise() < math.log(_LEAST_ODDS):
            raise CannotTell("the settings do not predict the scores better than chance. More trials may help")
        some = np.random.default_rng(0).permutation(len(values))[:_MOST_FITTED]
        kernel = _sparse_kernel(Kernel.prior(self._encoding.owners), self._inputs[some], self._targets[some])
        self._posterior = Posterior(kernel, self._inputs, self._targets)

    def _observations(self) -> list[tuple[int, float, float]]:
        """Each trial's number, with the logarithm of the share of its training and its badness by then. Beside its
        score, a trial gives its value where others were stopped, so that the model can tell early from bad."""
        objectives, longest = self._evidence.objectives, max(len(trial.epochs) for trial in self._trials)
        stopped = Counter(len(trial.epochs) for trial in self._trials if trial.status == "stopped")
        stops, found = [step for step, _ in stopped.most_common(_MOST_STOPS)], []
        for number, trial in enumerate(self._trials):
            end = len(trial.epochs) if trial.status == "stopped" else longest
            for step in (each for each in stops if each < min(end, len(trial.epochs))):
                so_far = objectives.scoring(epoch.metrics for epoch in trial.epochs[:step])
                found.append((number, math.log(step / longest), objectives.costs(so_far or {})[0]))
            found.append((number, math.log(end / longest), trial.costs[0]))
        return found

    def _odds_against_noise(self) -> float:
        """The logarithm of a Bayes factor: that scores follow one parameter or all, against that they follow none.
        It looks at the time that most trials reached, since a stopped trial's time gives its rank away."""
        rows = self._inputs.times == Counter(self._inputs.times).most_common(1)[0][0]
        settings, owners = self._inputs.settings[rows], self._encoding.owners
        scores, unit = standardised(self._targets[rows]), np.eye(rows.sum())
        if not np.ptp(scores):
            return -math.inf
        parts = [settings[:, owners == owner] for owner in np.unique(owners)]
        likelihoods = []
        for part in [*parts, settings / math.sqrt(len(parts))]:
            likeness = np.exp(-scipy.spatial.distance.cdist(part, part, "sqeuclidean") / (2 * _SMOOTHNESS**2))
            likelihoods += [
                scipy.stats.multivariate_normal.logpdf(scores, cov=2 * likeness + noise * unit) for noise in _NOISES
            ]
        return float(
            scipy.special.logsumexp(likelihoods, b=1 / len(likelihoods))
            - scipy.stats.multivariate_normal.logpdf(scores, cov=unit)
        )

    def _predicted(self, draws: Floats) -> tuple[Floats, Floats]:
        """The mean and the deviation at the end of training."""
        return self._posterior(KernelInputs(self._encoding.rows(draws), np.zeros(len(draws)), np.full(len(draws), -1)))

    @cached_property
    def _spread_out(self) -> Floats:
        """Two independent sets of draws, within what the trials span."""
        width = self.draws.shape[1]
        unit = scipy.stats.qmc.Sobol(2 * width, seed=np.random.default_rng(0)).random(_DRAWS)
        low, high = np.transpose([self._encoding.span(column, draws) for column, draws in enumerate(self.draws.T)])
        return np.stack([low + half * (high - low) for half in (unit[:, :width], unit[:, width:])])

    def total_indices(self) -> Floats:
        """By Jansen's estimator: how much the score changes when one parameter alone is drawn anew."""
        first, second = self._spread_out
        before, columns = self._predicted(first)[0], np.arange(first.shape[1])
        changed = (self._predicted(np.where(columns == column, second, first))[0] for column in columns)
        return np.array([np.mean((after - before) ** 2) for after in changed]) + 1e-12

    def _applying(self, column: int) -> list[int]:
        name = self._evidence.space.swept[column].name
        return [number for number, trial in enumerate(self._trials) if name in trial.parameters]

    def by_choice(self, column: int) -> dict[str, list[Any]]:
        """By the first list of names for which two values have ranges that do not meet."""
        swept = self._evidence.space.swept
        for choice in (each for each in swept if not is_numeric(each) and is_numeric(swept[column])):
            groups = defaultdict(list)
            for number in self._applying(column):
                if choice.name in (values := self._trials[number].parameters):
                    groups[f"{choice.name} {value_text(values[choice.name])}"].append(number)
            good = {words: self.good_values(column, own) for words, own in groups.items() if len(own) >= _FEWEST_ALIKE}
            if any(first[1] < second[0] for first, second in itertools.permutations(good.values(), 2)):
                return good
        return {}

    def good_values(self, column: int, among: list[int] | None = None) -> list[Any]:
        """Those that may score about as well as the best, beside the other values of one of the best trials."""
        parameter, applying = self._evidence.space.swept[column], among or self._applying(column)
        usable = self.draws[[number for number in applying if _is_usable(self._trials[number])] or applying]
        anchors = usable[np.argsort(self._predicted(usable)[0])[:_ANCHORS]]
        steps = self._encoding.steps(column, _STEPS, self.draws[applying, column])
        is_continuous = isinstance(parameter.distribution, Range) and len(steps) == _STEPS
        if self._has_unusable:
            steps = self._spanned(column, steps, usable[:, column])
        asked = np.repeat(anchors, len(steps), axis=0)
        asked[:, column] = np.tile(steps, len(anchors))
        mean, deviation = (part.reshape(len(anchors), -1) for part in self._predicted(asked))
        typical = np.median(self._predicted(self._spread_out[0])[0])
        noise = deviation.min(1, keepdims=True)  # which no number of trials removes
        margin = max(_GOOD * (typical - mean.min()), noise.min() / 2)
        is_good = (mean - (deviation - noise)).min(0) <= mean.min() + margin
        if is_continuous:
            is_good = np.convolve(is_good, [1, 1, 1])[1:-1] > 0  # the best value may lie between two steps
        values = [self._encoding.value(column, step) for step in steps[is_good]]
        return [min(values), max(values)] if is_numeric(parameter) else values

    @cached_property
    def _has_unusable(self) -> bool:
        """Whether trials failed or broke a limit, of which the model knows nothing."""
        return any(trial.breach or trial.status in _FAILED for trial in self._evidence.standings.ranked)

    def _spanned(self, column: int, steps: Floats, draws: Floats) -> Floats:
        """The steps whose values lie among those of the draws."""
        value_of = partial(self._encoding.value, column)
        seen = [*map(value_of, draws)]
        if is_numeric(self._evidence.space.swept[column]):
            return np.array([step for step in steps if min(seen) <= value_of(step) <= max(seen)] or draws)
        return np.array([step for step in steps if value_of(step) in seen])


def _is_usable(trial: Trial) -> bool:
    return trial.score is not None and not trial.breach
