import math

import numpy as np
import pytest

from tests.trainables.support import curve, train
from trainables import get_warmup_cosine_annealing_lr
from trainables.failures import TaskError


def test_published_values():
    rates = get_warmup_cosine_annealing_lr(0.001, 3, 5, warmup_epochs=1)
    decay = np.repeat([9.0460398e-04, 6.5485400e-04, 3.4614600e-04, 9.6396012e-05], 3)
    assert rates.dtype == np.float32
    np.testing.assert_allclose(rates, [3.3333333e-04, 6.6666666e-04, 1.0e-03, *decay], rtol=1e-7)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((1, 3, 5), TypeError),
        ((0.1, 3.0, 5), TypeError),
        ((0.0, 3, 5), ValueError),
        ((0.1, 0, 5), ValueError),
        ((0.1, 3, 5, 6), ValueError),
    ],
)
def test_bad_arguments(arguments, error):
    with pytest.raises(error):
        get_warmup_cosine_annealing_lr(*arguments)


@pytest.mark.parametrize(
    ("name", "remaining"),
    [
        ("constant", lambda step: 1),
        ("linear", lambda step: 1 - (step - 5) / 15),
        ("smooth_cosine", lambda step: (1 + math.cos(math.pi * (step - 5) / 15)) / 2),
        ("warmup_cosine", lambda step: (1 + math.cos(math.pi * (step // 5) / 4)) / 2),
    ],
)
@pytest.mark.parametrize("warmup", [{"warmup_epochs": 1}, {"warmup_steps": 5}, {"warmup_ratio": 0.25}])
def test_rate_at_each_epochs_last_update(name, remaining, warmup):
    result = train(epochs=4, steps_per_epoch=5, learning_rate=0.1, schedule={"name": name, "eta_min": 0.01, **warmup})
    assert curve(result, "lr") == pytest.approx([0.1, *(0.01 + 0.09 * remaining(step) for step in (9, 14, 19))])


def test_a_warmup_longer_than_the_training_is_never_clamped():
    with pytest.raises(TaskError, match=r"warmup_steps \(19\) is longer than the training \(18 updates\)"):
        train(schedule={"warmup_steps": 19})


@pytest.mark.parametrize("name", ["warmup_cosine", "smooth_cosine", "linear"])
def test_a_rate_below_eta_min_never_rises(name):
    assert set(curve(train(epochs=3, learning_rate=1e-7, schedule=name), "lr")) == {1e-7}
