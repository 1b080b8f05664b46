"""The model against plain formulas."""

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.gaussian_process.kernels import Matern

from sweeps.scheduling.samplers.acquisition import Acquisition, Seen, normal_scores
from sweeps.scheduling.samplers.gaussian_process import Kernel, KernelInputs, Posterior

OWNERS = np.array([0, 1, 1])
GENERATOR = np.random.default_rng(0)
TRIALS = np.array([0, 0, 0, *range(1, 9), 1, 2])
SEEN = KernelInputs(GENERATOR.random((9, 3))[TRIALS], np.log([1 / 9, 1 / 3, 1, *[1 / 9] * 8, 1 / 3, 1 / 3]), TRIALS)
ASKED = KernelInputs(np.vstack([SEEN.settings[4], GENERATOR.random(3)]), np.zeros(2), np.array([2, -1]))
TARGETS = np.sin(4 * SEEN.settings[:, 0]) - SEEN.times / 2
KERNEL = Kernel(OWNERS, np.log([1.2, 0.2, 6, 2, 0.4, 1.5]))


def covariance(logarithms, first, second):
    shared, own, shared_time, own_time, *scales = np.exp(logarithms)
    gap = np.abs(first.times[:, None] - second.times)
    smooth = Matern(np.array(scales)[OWNERS], nu=2.5)(first.settings, second.settings)
    same = first.trials[:, None] == second.trials
    return shared * smooth * np.exp(-gap / shared_time) + own * same * np.exp(-gap / own_time) + 1.5 * np.exp(-gap / 3)


def predicted(targets):
    across = covariance(KERNEL.logarithms, ASKED, SEEN)
    weights = across @ np.linalg.inv(covariance(KERNEL.logarithms, SEEN, SEEN) + 0.01 * np.eye(13))
    return weights @ targets, np.sqrt(np.diag(covariance(KERNEL.logarithms, ASKED, ASKED) - weights @ across.T))


def test_predictions():
    np.testing.assert_allclose(Posterior(KERNEL, SEEN, TARGETS)(ASKED), predicted(TARGETS), atol=1e-6)
    mean, deviation = Posterior(KERNEL, SEEN + ASKED, TARGETS)(ASKED)
    np.testing.assert_allclose(mean, predicted(TARGETS)[0], atol=1e-6)
    assert deviation.max() < 0.1


def test_predictions_in_several_blocks():
    many = np.arange(151) % 2
    np.testing.assert_allclose(
        Posterior(KERNEL, SEEN, TARGETS)(ASKED[many]), np.array(predicted(TARGETS))[:, many], atol=1e-6
    )


def test_the_fit_follows_the_posteriors_gradient(monkeypatch):
    prior, minimize = Kernel.prior(OWNERS), optimize.minimize

    def plain_cost(logarithms):
        likelihood = stats.multivariate_normal(cov=covariance(logarithms, SEEN, SEEN) + 0.01 * np.eye(13))
        return -likelihood.logpdf(TARGETS) - stats.norm(prior.logarithms).logpdf(logarithms).sum()

    def checked(cost, *given, **options):
        gradient = optimize.approx_fprime(KERNEL.logarithms, plain_cost, 1e-6)
        np.testing.assert_allclose(cost(KERNEL.logarithms)[1], gradient, atol=1e-3)
        return minimize(cost, *given, **options)

    monkeypatch.setattr(optimize, "minimize", checked)
    best = minimize(plain_cost, prior.logarithms).fun
    assert plain_cost(prior.fitted(SEEN, TARGETS).logarithms) == pytest.approx(best, abs=0.05)


def test_merit_is_the_expected_improvement_over_the_best_completed_trial():
    values = np.array([3, 2, 1, 5, 5, np.inf, 4, 6, 7, 8, 9, 1.5, 0.5])
    scores = stats.norm.ppf((stats.rankdata(values) - 0.5) / 13)
    np.testing.assert_allclose(normal_scores(values, values), scores)
    earlier = values.copy()
    earlier[12] = values[1]  # still improving
    scores[12] -= (scores[1] - scores[12]) / 2
    scores[scores > 0] *= 1.5
    bar = scores[2] - 0.2
    expected = [stats.norm(*each).expect(lambda z: bar - z, ub=bar) for each in np.transpose(predicted(scores))]
    acquisition = Acquisition(Seen(SEEN, values[:, None], earlier, SEEN.times == 0), [KERNEL], [])
    np.testing.assert_allclose(np.exp(acquisition(ASKED.settings, ASKED.trials)), expected, rtol=1e-4)
