"""The controller, with a back end whose machine misbehaves on cue."""

import time
from pathlib import Path

import pytest

from benchmarks.inline import InlineBackend
from sweeps import SweepError, run_sweep
from sweeps.launch import Options, _write_reports, launch_on
from sweeps.messages import Failed, Report
from sweeps.record import folder
from sweeps.reporting.summary import summary
from sweeps.spec.checking import read_draft
from tests.helpers import BLOBS, BOWL, read_sweep, write
from trainables.failures import Failure

OUT = Path("results/sweep")


def sweep_on(behaviour, slots=1, retry_failed=False, **keys):
    """`behaviour` gives a job's failure, if it has one, and else its score."""

    def run(job, point, send):
        for step in (1, 2):
            outcome = behaviour(job, point["x"], backend)
            if isinstance(outcome, str):
                send(Failed(Failure(outcome, outcome, origin=job.trial_id)))
                return
            send(Report(step, {"val_loss": outcome}, last=step == 2))

    sweep = {"task": BOWL, "parameters": {"x": list(range(1, 13))}} | keys
    backend = InlineBackend(lambda: read_sweep(sweep).maker.router.signatures, run, slots)
    return launch_on(
        lambda *_: backend, read_draft(sweep), Options(retry_failed=retry_failed), time.time(), _write_reports
    )


def test_only_a_trial_that_does_not_fit_alone_is_out_of_memory():
    def behaviour(job, x, backend):
        return "out_of_memory" if x == 5 or len(backend._turns) >= 2 else x

    trials = sweep_on(behaviour, slots=4).evidence.results.trials
    assert trials.status.tolist() == ["completed"] * 11 + ["out_of_memory"]
    assert trials.x.iloc[-1] == 5


def test_one_large_trial_does_not_slow_the_rest_for_good():
    neighbours = []

    def behaviour(job, x, backend):
        neighbours.append(len(backend._turns))
        return "out_of_memory" if job.trial_id == "t0002" else x

    sweep_on(behaviour, slots=3)
    assert max(neighbours[-8:]) == 2


@pytest.mark.parametrize("kind", ["unstarted", "disk_full"])
def test_a_fault_of_the_machine_costs_no_retry(kind):
    faults = iter([kind] * 2)
    trials = sweep_on(lambda job, x, _: next(faults, x), retries=0).evidence.results.trials
    assert set(trials.status) == {"completed"}


def test_a_disk_that_stays_full_ends_the_sweep_and_costs_no_trial(monkeypatch):
    monkeypatch.setattr("sweeps.record.storage.PATIENCE_SECONDS", 0.1)
    with pytest.raises(SweepError, match="the disk stays full"):
        sweep_on(lambda *_: "disk_full")
    assert set(sweep_on(lambda job, x, _: x).evidence.results.trials.status) == {"completed"}


def test_retry_failed():
    sweep_on(lambda job, x, _: {3: "error", 4: "out_of_memory"}.get(x, x))
    assert sweep_on(lambda job, x, _: x).evidence.results.trials.status.eq("completed").sum() == 10
    assert sweep_on(lambda job, x, _: x, retry_failed=True).evidence.results.trials.status.eq("completed").sum() == 12


def noisy(job, x):
    return x + job.settings["seed"] % 7 / 100


@pytest.mark.parametrize(
    ("behaviour", "seeds", "winner", "said", "clear"),
    [
        (noisy, 3, 1, "95% interval", True),
        (lambda job, x: x, 3, 1, "The seed had no effect", False),
        (noisy, 1, 1, "Too few seeds", False),
        (
            lambda job, x: (
                "lost" if x == 1 and job.trial_id.endswith("01") and job.purpose == "confirm" else noisy(job, x)
            ),
            3,
            1,
            "Reruns are missing (1 of",
            True,
        ),
        (
            lambda job, x: "lost" if x == 1 and job.purpose == "confirm" else noisy(job, x),
            3,
            1,
            "no score on any fresh seed",
            False,
        ),
        (
            lambda job, x: "diverged" if x == 1 and job.settings["seed"] == 1_000_001 else noisy(job, x),
            3,
            2,
            "diverged or failed on more seeds",
            False,
        ),
    ],
)
def test_the_verdict_claims_only_what_the_reruns_show(behaviour, seeds, winner, said, clear):
    reports = sweep_on(lambda job, x, _: behaviour(job, x), parameters={"x": [1, 2]}, confirm={"seeds": seeds})
    assert reports.evidence.results.best.x == winner
    assert said in summary(reports)
    assert ("clearly better" in summary(reports)) == clear


@pytest.mark.parametrize("lost", [1, 2])
def test_a_finalist_without_reruns_does_not_hide_the_order_of_the_others(lost):
    def behaviour(job, x, _):
        return x if job.purpose != "confirm" else "lost" if x == lost else -x

    reports = sweep_on(behaviour, parameters={"x": [1, 2, 3]}, confirm={"top": 3, "seeds": 2})
    order = [finalist.trial.parameters["x"] for finalist in reports.evidence.standings.finalists]
    assert order == {1: [1, 3, 2], 2: [3, 2, 1]}[lost]


def test_sleep_spends_no_time_budget(monkeypatch):
    slept, monotonic = [0], time.monotonic
    monkeypatch.setattr(
        folder,
        "time",
        type("Sleepy", (), {"time": lambda: time.time() + slept[0], "monotonic": lambda: monotonic() + slept[0]}),
    )

    def behaviour(job, x, _):
        slept[0] = 3600 * (job.trial_id > "t0003")
        return x

    assert len(sweep_on(behaviour, time_budget="1m").evidence.results.epochs) == 24


def test_reports_are_written_whatever_the_task_gives(without_ray):
    task = """
        import os

        def train(report, seed, x):
            if x == 3:
                raise OSError(os.fsdecode(b"no file caf\\xe9"))
            for epoch in range(5):
                loss = (-1) ** x * 1.7e308 * (1 - (seed + epoch) % 5 / 9) / (1 + (x > 9))
                report({"val_loss": loss, os.fsdecode(b"\\xff"): 1, "<b>": float("inf"), "": 0, "epoch": 1e308})
    """
    write("task.py", task)
    results = run_sweep({"task": "task.py", "parameters": {"x": list(range(14)), "seed": [0, 1]}, "confirm": True})
    assert results.best.score < -1e308
    assert "no file caf\\udce9" in (OUT / "trials.csv").read_text()
    assert "Winner" in (OUT / "report.html").read_text()


def test_a_share_of_a_gpu_grows_until_the_trial_fits_or_has_it_all():
    shares = {}

    def run(job, point, send):
        shares.setdefault(point["x"], []).append(job.gpus)
        fits = job.gpus >= point["x"]
        send(Report(1, {"val_loss": 0}, last=True) if fits else Failed(Failure("out_of_memory", "CUDA out of memory")))

    sweep = {"task": BOWL, "parameters": {"x": [0.1, 0.3, 2]}, "resources": {"gpus_per_worker": 0.15}}
    backend = InlineBackend(lambda: read_sweep(sweep).maker.router.signatures, run, 6)
    reports = launch_on(lambda *_: backend, read_draft(sweep), Options(), time.time(), _write_reports)
    assert shares == {0.1: [0.15], 0.3: [0.15, 0.3333], 2: [0.15, 0.3333, 1]}
    assert reports.evidence.results.trials.status.tolist() == ["completed", "completed", "out_of_memory"]


def test_with_no_budget_left_a_failed_trial_keeps_its_error(without_ray):
    def train(report, x):
        for epoch in range(9):
            assert x > 1 or epoch < 2
            report({"val_loss": x})

    sweep = {"task": train, "parameters": {"x": [1, 2]}, "enqueue": [{"x": 1}], "epoch_budget": 6}
    run_sweep(sweep)
    assert run_sweep(sweep, retry_failed=True).trials.status.tolist() == ["stopped", "failed"]


def test_confirmation_spends_no_time_budget(monkeypatch):
    passed, clock = [0], folder.Clock.__call__
    monkeypatch.setattr(folder.Clock, "__call__", lambda own: clock(own) + passed[0])

    def behaviour(job, x, _):
        passed[0] += 3600 * (job.purpose == "confirm")
        return x

    keys = {"time_budget": "1h", "confirm": True}
    assert len(sweep_on(behaviour, epoch_budget=4, **keys).evidence.results.trials) < 12
    assert len(sweep_on(behaviour, epoch_budget=99, **keys).evidence.results.trials) == 12


def test_trials_that_an_edit_reopens_end_as_stopped_once_the_budget_is_spent(without_ray):
    sweep = {"task": BLOBS, "parameters": {"lr": [0.003, 0.01, 0.03, 0.1, 0.3]}, "training": {"epochs": 9}}
    spent = len(run_sweep(sweep | {"early_terminate": True}).epochs)
    trials = run_sweep(sweep | {"early_terminate": {"min_iter": 4}, "epoch_budget": spent + 1}).trials
    assert set(trials.status) == {"completed", "stopped"}
