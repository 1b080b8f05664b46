"""Following a running sweep: the page, --watch, --trial, --replay and callbacks."""

import sys
import threading
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.harness import Launch
from sweeps import SweepError, load_results, run_sweep
from tests.helpers import BLOBS, BOWL, events, finish, report, run, snapshot, wait_until, write
from tests.reporting.browser import chromium, column, opened

HELD = f"""
    import os, sys, time
    sys.path.insert(0, {str(Path(BLOBS).parent)!r})
    import blobs

    load_data, build_model = blobs.load_data, blobs.build_model

    def compute_loss(model, batch, learning_rate):
        # An epoch is reported two updates into the next one.
        if model.steps == 6 * 3 + 2 and model.training and learning_rate < 0.05:
            print("<b>holding</b>")
            while os.path.exists("hold"):
                time.sleep(0.05)
        return blobs.compute_loss(model, batch)
"""


@pytest.mark.slow
def test_a_running_sweep_is_followed_on_its_page_and_from_another_process():
    write("task.py", HELD), write("hold", "")
    sweep = {"task": "task.py", "parameters": {"learning_rate": [0.1, 0.01]}, "training": {"epochs": 8}}
    script = f"import sweeps.following.live_page as page, sweeps; page.LEAST_SECONDS = 1; sweeps.run_sweep({sweep}, output='out')"
    with Launch([sys.executable, "-c", script]) as launch:
        wait_until(lambda: len(events("out", "epoch")) == 14, launch)
        held = load_results("out").trials.set_index("status").trial_id["interrupted"]
        watch = Launch([sys.executable, "-m", "sweeps.report", "out", "--watch", "--output", "elsewhere"])
        assert next(line for line in watch.stdout if line.startswith(held)).split()[1::2] == ["running", "6/8"]
        wait_until(Path("elsewhere/report.html").exists, watch)
        wait_until(
            lambda: Path("out/report.html").exists() and b"holding" in Path("out/report.html").read_bytes(), launch, 240
        )
        with chromium() as browser, opened(browser, "elsewhere") as page:
            assert (column(page, "status"), column(page, "epochs_run")) == (["completed", "running"], ["8/8", "6/8"])
            assert "The sweep is running." in page.locator("header").inner_text()
            page.clock.install()
            page.locator("#ranking").get_by_role("button", name=held).click()
            assert "<b>holding</b>" in page.get_by_role("dialog").inner_text()
            Path("hold").unlink()
            finish(launch)
            assert "Winner" in finish(watch).stdout
            page.clock.fast_forward(31_000)
            page.get_by_role("heading", name=f"{held}: completed").wait_for()
            assert column(page, "trial_id") == pd.read_csv("out/trials.csv").trial_id.tolist()
    assert b'"live":false' in Path("out/report.html").read_bytes()


@pytest.mark.slow
def test_one_trial_is_printed_and_replayed():
    write(
        "task.py",
        "def train(report, x, name):\n    print('x is', x)\n    report({'val_loss': x / 3})\n    assert x < 2, name",
    )
    run(write("sweep.yaml", {"task": "task.py", "parameters": {"x": [1, 2], "name": "$(it's)\x1b[2J"}}), "--output=a b")
    before, failed = snapshot("a b"), load_results("a b").trials.trial_id[1]
    said = report("a b", "--trial", failed).stdout
    assert all(each in said for each in (f"{failed}: failed", "x = 2", "0.6667", "AssertionError: $(it's)", "x is 2"))
    assert "\x1b" not in said and snapshot("a b") == before
    assert "has no trial 't9'" in report("a b", "--trial", "t9", status=2).stderr
    command = said.rpartition("Replay: python")[2]
    finish(Launch(["sh", "-c", sys.executable + command]), status=1)
    again = load_results(f"results/sweep-{failed}")
    assert (again.trials.x.tolist(), again.epochs.val_loss.tolist()) == ([2], [2 / 3])


class Recording:
    def __init__(self):
        self.heard = []

    def on_trial_start(self, trial):
        self.heard.append((trial.id, "start", trial.status))

    def on_report(self, trial, metrics):
        self.heard.append((trial.id, metrics["epoch"], metrics["val_loss"]))

    def on_trial_end(self, trial):
        self.heard.append((trial.id, trial.parameters.pop("lr"), trial.status))

    def on_sweep_end(self, results):
        self.results = results


@pytest.mark.usefixtures("without_ray")
def test_callbacks_hear_all_in_order_and_none_can_stop_or_slow_the_sweep(capsys):
    class Raising:
        def on_report(self, trial, metrics):
            raise ValueError("planted")

    class Stuck(Recording):
        def on_trial_start(self, trial):
            self.outlasted = ended.wait(120)

    class Releasing:
        on_sweep_end = staticmethod(lambda results: ended.set())

    ended, recording, stuck = threading.Event(), Recording(), Stuck()
    sweep = {"task": BLOBS, "parameters": {"lr": [0.1, 0.01]}, "training": {"epochs": 2}, "confirm": {"seeds": 1}}
    results = run_sweep(sweep, callbacks=[Raising(), recording, Releasing(), stuck])
    expected = []
    for trial in results.trials.sort_values("trial_id").itertuples():
        epochs = results.epochs[results.epochs.trial_id == trial.trial_id]
        reports = epochs[["trial_id", "epoch", "val_loss"]].itertuples(index=False, name=None)
        expected += [(trial.trial_id, "start", "running"), *reports, (trial.trial_id, trial.lr, "completed")]
    assert recording.heard == expected
    assert recording.results is stuck.results is results and stuck.outlasted
    assert capsys.readouterr().err.count("Raising.on_report raised ValueError: planted") == 1


@pytest.mark.parametrize("callback", [print, Recording])
def test_what_is_no_callback_is_refused(callback):
    with pytest.raises(SweepError, match="is not an object with any of the methods on_trial_start"):
        run_sweep({"task": BOWL}, callbacks=[callback])
