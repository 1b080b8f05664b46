"""`enqueue` and `warm_start`."""

import shutil
from pathlib import Path

import pytest

from sweeps import SweepError, load_results, run_sweep
from tests.helpers import BOWL, events, refusal, started_in_last_launch, write

pytestmark = pytest.mark.usefixtures("without_ray")
OUT, KEPT = Path("results/sweep"), Path(__file__).parents[1] / "record/kept"
SPACE = {"x": {"distribution": "log_uniform_values", "min": 0.01, "max": 100}, "y": [0, 1, 2]}


def in_order(results, name):
    return results.trials.sort_values("trial_id")[name].tolist()


@pytest.mark.parametrize("method", ["random", "sobol", "bayes", "tpe", "optuna"])
def test_enqueued_settings_come_first_count_towards_the_cap_and_run_once(method):
    sweep = {"task": BOWL, "parameters": SPACE, "method": method, "run_cap": 7, "baseline": {"x": 1000}}
    sweep["enqueue"] = [{"x": "3e-1", "y": 2}, {"x": 5}, {"x": 5}, {"x": 0.3, "y": 2}]
    first = run_sweep(sweep)
    assert in_order(first, "x")[:4] == [1000, 0.3, 5, 5] and len(first.trials) == 8
    assert len(set(in_order(first, "y")[2:4])) == 2
    run_sweep(sweep)
    assert not started_in_last_launch(OUT)
    later = run_sweep(sweep | {"enqueue": [*sweep["enqueue"], {"x": 1, "y": 0}]})
    assert started_in_last_launch(OUT) == ["t0009"] * (len(later.trials) - 8) and later.best_params == {"x": 1, "y": 0}


def test_what_is_drawn_meets_the_conditions_and_the_constraints():
    space = {"turn": [1, 2, 3, 4], "y": {"values": [0, 1], "when": {"turn": [3, 4]}}, "x": [1, 2, 3]}
    sweep = {"task": BOWL, "parameters": space, "constraints": "turn + x > 6", "enqueue": {"y": 1}, "run_cap": 1}
    assert run_sweep(sweep).best_params == {"turn": 4, "y": 1, "x": 3}


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("{hiden: 4}", "enqueue.hiden: the sweep has no such parameter. Did you mean `hidden`"),
        ("{hidden: 5}", "5 is not among 4, 8"),
        ("{learning_rate: 2}", "2 is not a number from 0.001 to 1"),
        ("{hidden: [4, 8]}", "one setting"),
        ("{lr: 0.1, learning_rate: 0.2}", "set already"),
        ("{lr: 0.9, hidden: 8}", "does not hold"),
    ],
)
def test_refusals(entry, said):
    text = f"parameters: {{hidden: [4, 8], lr: {{min: 0.001, max: 1.0}}}}\nconstraints: lr * hidden < 7\nenqueue: [{entry}]"
    assert said in (message := refusal(text)) and "sweep.yaml:3" in message


def test_a_warm_start_takes_the_best_three_and_none_of_their_scores():
    write("old.py", "def train(x, z=0): return {'val_loss': abs(x - 200) - 1000}")
    run_sweep({"task": "old.py", "parameters": {"x": [1, 2, 30, 40, 50, 200], "z": 1}}, output="old")
    sweep = {"task": BOWL, "parameters": SPACE, "method": "bayes", "run_cap": 5}
    results = run_sweep(sweep | {"warm_start": [Path("old").absolute().as_uri()]})
    assert in_order(results, "x")[:3] == [100, 50, 40] and results.trials.score.min() >= 10
    assert [event.get("picked_by") for event in events(OUT, "trial")] == ["warm_start"] * 3 + [None] * 2
    shutil.rmtree("old")
    with pytest.raises(SweepError, match="warm_start: .*old holds no sweep's results"):
        run_sweep(sweep | {"warm_start": "old"})
    assert len(run_sweep(sweep).trials) == 5 and not started_in_last_launch(OUT)


@pytest.mark.parametrize(
    ("space", "said"),
    [({"z": [1, 2]}, "shares no swept parameter"), ({"x": [True, False]}, "no setting that this sweep can")],
)
def test_a_warm_start_that_gives_nothing_gets_a_notice(space, said, capsys):
    write("old.py", "def train(x=0, z=0): return {'val_loss': x + z}")
    run_sweep({"task": "old.py", "parameters": space}, output="old")
    assert len(run_sweep({"task": BOWL, "parameters": SPACE, "run_cap": 2, "warm_start": "old"}).trials) == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize("version", [1, 2])
def test_a_warm_start_from_each_released_format(version):
    old = shutil.copytree(KEPT / f"format-{version}", "old")
    name = next(name for name in load_results(old).best_params if name in ("lr", "learning_rate"))
    write("task.py", "def train(lr): return {'val_loss': lr}")
    sweep = {"task": "task.py", "parameters": {"lr": {"min": 0.0, "max": 9.0}}, "warm_start": "old", "run_cap": 1}
    assert in_order(run_sweep(sweep), "lr")[0] == load_results(old).best[name]
