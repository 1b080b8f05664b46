import math

import numpy as np
import pytest
from scipy import stats

from tests.helpers import sweep_of

POSITIONS = np.linspace(0.01, 0.99, 41)


def distribution(block):
    return sweep_of(f"method: random\nparameters: {{offset: {{{block}}}}}").space.parameters["offset"].distribution


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ("min: 1.0, max: 3", stats.uniform(1, 2)),
        ("min: 1, max: 4", stats.randint(1, 5)),
        ("distribution: log_uniform_values, min: 0.01, max: 10", stats.loguniform(0.01, 10)),
        ("distribution: log_uniform, min: -4, max: 2", stats.loguniform(math.exp(-4), math.exp(2))),
        ("distribution: inv_log_uniform, min: -4, max: 2", stats.loguniform(math.exp(-2), math.exp(4))),
        ("distribution: inv_log_uniform_values, min: 0.01, max: 10", stats.loguniform(0.01, 10)),
        ("distribution: normal, mu: 2, sigma: 3", stats.norm(2, 3)),
        ("distribution: log_normal, mu: 1, sigma: 0.5", stats.lognorm(0.5, scale=math.e)),
        ("distribution: beta, a: 2, b: 5", stats.beta(2, 5)),
        ("values: [1, 2, 3], probabilities: [0.2, 0.1, 0.7]", stats.rv_discrete(values=([1, 2, 3], [0.2, 0.1, 0.7]))),
    ],
)
def test_quantiles_are_scipys(block, expected):
    ours = distribution(block)
    assert [ours.at(at + 1e-7) for at in POSITIONS] == pytest.approx(expected.ppf(POSITIONS + 1e-7))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("uniform", "min: 0, max: 2"),
        ("log_uniform_values", "min: 0.25, max: 8"),
        ("log_uniform", "min: 0, max: 1.8"),
        ("normal", "mu: 1"),
        ("log_normal", "mu: 0"),
        ("beta", "a: 2, b: 2"),
    ],
)
def test_q_forms_round_to_multiples(name, keys):
    plain, rounded = (
        distribution(f"distribution: {name}, {keys}"),
        distribution(f"distribution: q_{name}, {keys}, q: 0.25"),
    )
    assert [rounded.at(at) for at in POSITIONS] == pytest.approx(
        [round(plain.at(at) / 0.25) * 0.25 for at in POSITIONS]
    )
