"""`method: optuna`, with real samplers."""

import os
import signal
from pathlib import Path

import optuna
import pytest

from benchmarks.harness import Launch
from sweeps import SweepError, load_results, run_sweep
from sweeps.controller.display import Display
from sweeps.errors import Interrupted
from tests.helpers import BOWL, LOCAL_SWEEP, events, run, wait_until, write

pytestmark = pytest.mark.usefixtures("without_ray")
OUT = Path("results/sweep")
SPACE = {"x": {"distribution": "log_uniform_values", "min": 0.01, "max": 100}, "y": {"min": -1.0, "max": 2.0}}
SAMPLERS = {
    "TPESampler": {"n_startup_trials": 4},
    "CmaEsSampler": {"popsize": 4},
    "GPSampler": {"n_startup_trials": 8},
    "NSGAIISampler": {"population_size": 4},
}


def sweep_with(name, trials=12):
    sampler = {"name": f"optuna.samplers.{name}", "arguments": SAMPLERS[name]}
    return {"task": BOWL, "parameters": SPACE, "sampler": sampler, "run_cap": trials, "seed": 3}


def points(results):
    return results.trials.sort_values("trial_id")[["x", "y"]].to_numpy().tolist()


def plain_study(name, scores):
    """What Optuna's own loop draws, if it is given these scores."""
    study = optuna.create_study(sampler=getattr(optuna.samplers, name)(seed=3, **SAMPLERS[name]))
    for score in scores:
        asked = study.ask()
        yield [asked.suggest_float("x", 0.01, 100, log=True), asked.suggest_float("y", -1, 2)]
        study.tell(asked, score)


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.slow
def test_an_interrupted_sweep_draws_what_an_unbroken_one_and_optuna_itself_do(name, monkeypatch):
    unbroken = run_sweep(sweep := sweep_with(name), output="unbroken")
    if name != "NSGAIISampler":  # which repeats settings, and we never do
        assert points(unbroken) == list(plain_study(name, unbroken.trials.sort_values("trial_id").score))
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(
            Display,
            "on_report",
            lambda _, work, report: work.trial.id == "t0010" and os.kill(os.getpid(), signal.SIGINT),
        )
        run_sweep(sweep)
    assert points(run_sweep(sweep)) == points(unbroken) and len({*map(tuple, points(unbroken))}) == 12


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLERS)
def test_a_killed_sweep_goes_on_with_all_that_it_had_seen(name):
    hold = "import os, time\nwhile os.path.exists('hold') and os.environ.get('SWEEPS_TRIAL') == 't0010': time.sleep(1)"
    write("task.py", f"def train(x, y):\n    exec({hold!r})\n    return {{'val_loss': x + y * y}}"), write("hold", "")
    sweep = sweep_with(name, 11) | {"task": "task.py", "resources": {"max_concurrent": 1}}
    with Launch([*LOCAL_SWEEP, write("sweep.yaml", sweep)]) as launch:
        wait_until(lambda: len(events(OUT, "start")) == 10, launch)
    Path("hold").unlink()
    assert "9 of them done earlier" in run("sweep.yaml").stderr
    assert points(load_results(OUT)) == points(run_sweep(sweep, output="unbroken"))


SPY = """
    import optuna

    class Spy(optuna.samplers.CmaEsSampler):
        def sample_relative(self, study, trial, space):
            done = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
            generations = [each.system_attrs.get("cma:generation", 0) for each in done]
            print(len(done), max(generations, default=0), file=open("seen.log", "w"))
            return super().sample_relative(study, trial, space)

    def make():
        return Spy(popsize=4)
"""


def test_a_sampler_without_a_seed_is_told_every_trial_in_its_generation():
    write("samplers.py", SPY)
    sweep = {"task": BOWL, "parameters": SPACE, "sampler": "samplers.py:make", "run_cap": 11}
    run_sweep(sweep), run_sweep(sweep | {"run_cap": 12})
    assert Path("seen.log").read_text().split() == ["11", "2"]


def test_an_object_gets_real_names_and_values_with_conditions_and_ends_when_it_is_exhausted():
    space = {"turn": [1, 2], "y": {"min": 0, "max": 2, "when": {"turn": 2}}, "spare": [[1], [2]]}
    results = run_sweep({"task": BOWL, "parameters": space}, sampler=optuna.samplers.BruteForceSampler())
    assert len(results.trials) == 8 and results.trials.y.isna().sum() == 2
    grid = optuna.samplers.GridSampler({"x": [1.0, 2.0], "y": [0.5]})
    assert sorted(points(run_sweep({"task": BOWL, "parameters": SPACE}, sampler=grid, fresh=True))) == [
        [1, 0.5],
        [2, 0.5],
    ]


def test_a_grid_sampler_tries_every_value_of_a_list_that_was_widened():
    for values in ([1, 2, 3, 4], list(range(1, 9))):
        results = run_sweep({"task": BOWL, "sampler": "optuna.samplers.BruteForceSampler", "parameters": {"x": values}})
        assert sorted(results.trials.x) == values


def test_trials_of_another_method_use_up_none_of_a_samplers_draws():
    run_sweep(sweep := {"task": BOWL, "parameters": SPACE, "run_cap": 3})
    results = run_sweep(sweep | {"run_cap": 9}, sampler=optuna.samplers.GridSampler({"x": [1.0, 2.0], "y": [0.5]}))
    assert sorted(points(results)[3:]) == [[1, 0.5], [2, 0.5]]


def test_paused_trials_and_divergence():
    sweep = sweep_with("TPESampler", 20) | {
        "parameters": SPACE | {"cliff": 20, "epochs": 9},
        "early_terminate": {"pause": True},
    }
    results = run_sweep(sweep)
    assert {"completed", "stopped"} <= set(results.trials.status) and results.best.score < 10.3
    assert len(run_sweep(sweep | {"run_cap": 22}).trials) == 22


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("1 / 0", r"raised ZeroDivisionError at .*samplers.py:5"),
        ("500.0", "gave x the value 500.0, outside 0.01 to 100"),
    ],
)
def test_a_faulty_sampler_ends_the_launch_ready_to_resume(fault, said):
    code = f"""
        import optuna
        class Own(optuna.samplers.RandomSampler):
            def sample_independent(self, study, trial, name, law):
                return {fault} if trial.number == 3 else super().sample_independent(study, trial, name, law)
    """
    write("samplers.py", code)
    sweep = {"task": BOWL, "parameters": SPACE, "sampler": "samplers.py:Own", "run_cap": 5}
    with pytest.raises(SweepError, match=f"sampler: it {said}"):
        run_sweep(sweep)
    before = points(load_results(OUT))
    write("samplers.py", code.replace("== 3", "< 0"))
    assert len(before) == 3 and points(run_sweep(sweep))[:3] == before and len(events(OUT, "start")) == 5


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"sampler": "optuna.samplers.Nope"}, "optuna.samplers.Nope gave AttributeError"),
        ({"sampler": "nowhere.py:make"}, "FileNotFoundError"),
        ({"sampler": {"arguments": {"sed": 1}}}, "unexpected keyword argument 'sed'"),
        ({"sampler": "optuna.pruners.MedianPruner"}, "this gives a MedianPruner"),
        ({"sampler": "optuna.samplers.TPESampler", "method": "grid"}, "this is for method: optuna"),
    ],
)
def test_refusals_come_before_anything_is_written(keys, said):
    with pytest.raises(SweepError, match=said) as caught:
        run_sweep({"task": BOWL, "parameters": SPACE} | keys)
    assert caught.value.exit_status == 2 and not OUT.exists()
