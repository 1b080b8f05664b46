import numpy as np
import pytest
import torch

from tests.trainables.ranks import on_two_ranks
from tests.trainables.recipes import RECIPES, Recipe, our_curve, plain_curve
from trainables.parallel.process_group import ProcessGroup


def alone():
    return ProcessGroup(torch.device("cpu"))


def assert_close(ours, plain, name=""):
    np.testing.assert_allclose(ours, plain, atol=2e-4, rtol=2e-4, err_msg=name)


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.slow
def test_the_curve_is_a_plain_loops_and_resumes_bit_for_bit(name, accumulation):
    ours = our_curve(RECIPES[name], alone(), accumulation=accumulation)
    assert_close(ours, plain_curve(RECIPES[name], accumulation))
    assert our_curve(RECIPES[name], alone(), resumed=True, accumulation=accumulation) == ours


def test_the_recipes_that_wait_for_a_metric_do_act():
    assert len(plain_curve(RECIPES["patience"])) < 12
    assert len(plain_curve(RECIPES["patience_maximized"])) < 15
    curves = [plain_curve(RECIPES[name]) for name in ("plateau", "plateau_maximized", "evaluations_per_epoch")]
    assert curves[2] not in curves[:2]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", [name for name in RECIPES if "closure" not in name])
@pytest.mark.slow
def test_mixed_precision_stays_near_and_resumes_bit_for_bit(name, dtype):
    precision = {"mixed_precision": {"dtype": dtype, "initial_loss_scale": 256}}
    ours = our_curve(RECIPES[name], alone(), **precision)
    assert ours[0] == pytest.approx(plain_curve(RECIPES[name])[0], abs=0.03)
    assert our_curve(RECIPES[name], alone(), resumed=True, **precision) == ours


def test_an_overflow_does_not_step_the_tasks_scheduler():
    made = []

    def build_scheduler(optimizer):
        made.append(torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99))
        return made[0]

    precision = {"dtype": "float16", "initial_loss_scale": 2**24}
    our_curve(Recipe(functions={"build_scheduler": build_scheduler}), alone(), mixed_precision=precision)
    assert 30 < made[0].last_epoch < 45


def every_recipe(process_group):
    return {
        name: [our_curve(recipe, process_group, resumed, accumulation=2) for resumed in (False, True)]
        for name, recipe in RECIPES.items()
    }


@pytest.mark.slow
def test_on_two_workers(monkeypatch):
    first, second = on_two_ranks(every_recipe, monkeypatch)
    assert first == second
    for name, (unbroken, resumed) in first.items():
        assert_close(unbroken, plain_curve(RECIPES[name], 2), name)
        assert resumed == unbroken, name
