"""`--json`: standard output is one object, whatever happens."""

import json
import sys
from pathlib import Path

import pytest

from benchmarks.harness import SWEEP, Launch
from sweeps import load_results
from tests.helpers import finish, report, run, write

TASK = "print('importing')\ndef train(x):\n    assert x < 3\n    return {'val_loss': x, 'odd': float('inf')}"


def test_a_run_and_its_report_give_the_same_object():
    write("task.py", TASK), write("noisy.py", "import optuna\nprint('noise')\nmake = optuna.samplers.RandomSampler")
    sweep = {"task": "task.py", "parameters": {"x": [1, 2, 3]}, "project": "ours", "sampler": "noisy.py:make"}
    answer = json.loads(run(write("sweep.yaml", sweep), "--json").stdout)
    best = load_results(answer["output"]).best
    metrics = {"val_loss": 1, "odd": None}
    assert answer["winner"] == {
        "trial_id": best.trial_id,
        "status": "completed",
        "fate": "It trained to its end, and is number 1 of 3 in the ranking.",
        "score": 1,
        "parameters": {"x": 1},
        "metrics": metrics,
    }
    assert answer["counts"] == {"completed": 2, "failed": 1} and "project" in answer["notices"][0]
    assert json.loads(report("results/sweep", "--json").stdout) == answer
    assert json.loads(report("results/sweep", "--json", "--trial", best.trial_id).stdout) == {"trial": answer["winner"]}
    plan = json.loads(finish(Launch([*SWEEP, "sweep.yaml", "--dry-run", "--json"])).stdout)
    assert (plan["winner"], plan["counts"], plan["output"]) == (None, answer["counts"], answer["output"])
    documented = (Path(__file__).parents[2] / "docs/reference/results.md").read_text().partition("## JSON")[2]
    assert all(f"`{name}`" in documented for name in [*answer, *plan, *answer["winner"]])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["run", "nowhere.yaml"], "nowhere.yaml"),
        (["run", "--frsh"], "required"),
        (["report", "."], "no sweep's results"),
    ],
)
def test_bad_input(words, said):
    done = finish(Launch([sys.executable, "-m", f"sweeps.{words[0]}", *words[1:], "--json"]), 2)
    assert said in json.loads(done.stdout)["error"] and said in done.stderr


@pytest.mark.parametrize(("result", "status"), [("1 / 0", 1), ("{'val_loss': 1}", 0)])
def test_where_the_verdict_names_no_winner_neither_does_the_object(result, status):
    write("task.py", f"def train(x): return {result}")
    answer = json.loads(
        run(write("sweep.yaml", {"task": "task.py", "parameters": {"x": [1, 2]}}), "--json", status=status).stdout
    )
    assert answer["winner"] is None and ("ZeroDivisionError" in answer.get("error", "")) == bool(status)
