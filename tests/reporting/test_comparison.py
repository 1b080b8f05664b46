"""Several sweeps side by side, each trial's fate, what to avoid, and one winner everywhere."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sweeps
from benchmarks.harness import ROOT
from sweeps import SweepError, load_results, run_sweep
from sweeps.collectors.results import read_record
from sweeps.comparing import read_sweeps
from sweeps.comparing.reports import report_comparison
from sweeps.record.storage import Folder
from sweeps.reporting.as_json import as_json
from sweeps.reporting.reports import write_reports
from tests.helpers import report, write
from tests.reporting.browser import card, chromium, opened

pytestmark = pytest.mark.usefixtures("without_ray")
TASK = """
    import random

    def train(report, x, seed, shift=0.0, size=1, epochs=9):
        assert size < 512, "too large"
        extra = float(open("data.txt").read()) + shift + random.Random(f"{seed} {shift}").gauss(0, 0.01)
        for epoch in range(1, epochs + 1):
            report({"val_loss": (x - 2) ** 2 + 1 / epoch + extra, "val_gain": x, "epoch": epoch})
"""


def sweep(output, parameters=None, **keys):
    write("task.py", TASK)
    if not Path("data.txt").exists():
        write("data.txt", "0")
    return run_sweep({"task": "task.py", "parameters": {"x": [1, 2, 3]} | (parameters or {})} | keys, output=output)


def compared(*folders):
    return report_comparison(read_sweeps(folders), None)


def test_the_best_sweep_how_sure_that_is_and_what_differed():
    confirm = {"top": 1, "seeds": 4}
    for name, shift in (("a", 0.0), ("b", 0.001), ("c", -1.0)):
        sweep(f"results/{name}", {"shift": shift}, confirm=confirm)
    text, answer = compared("results/a", "results/b", "results/c")
    assert answer["best"] == "c" and "clearly better than each" in text and "data differ" not in text
    assert answer["differences"] == {"parameter shift": {"a": "0.0", "b": "0.001", "c": "-1.0"}}
    assert "cannot be told apart" in compared("results/a", "results/b")[0]
    table = sweeps.compare("results/a", Path("results/c"))
    assert table.sweep.tolist() == ["a"] * 3 + ["c"] * 3 and table.score.min() == load_results("results/c").best.score


def test_other_data_and_another_metric_are_said():
    sweep("first/out"), write("data.txt", "0.5"), sweep("second/out")
    sweep("gain", metric={"name": "val_gain", "goal": "maximize"})
    text, answer = compared("first/out", "second/out")
    assert answer["best"] == "first/out" and "data differ (data data.txt)" in text and "may be chance" in text
    text, answer = compared("first/out", "gain")
    assert answer["best"] is None and "their metrics differ" in text


def test_the_command_names_a_folder_with_no_sweep_and_keeps_the_users_files():
    sweep("=a"), sweep("b"), write("mine/comparison.csv", "mine")
    assert "mine holds no sweep's results" in report("=a", "mine", status=2).stderr
    assert "no report wrote" in report("=a", "b", "--output", "mine", status=2).stderr
    assert json.loads(report("=a", "b", "--output", "both", "--json").stdout)["best"] is None
    assert pd.read_csv("both/comparison.csv").sweep.unique().tolist() == ["'=a", "b"]
    with pytest.raises(SweepError, match="named twice"):
        sweeps.compare("b", "./b")


def test_every_released_format_can_be_compared():
    folders = [path.parents[1] for path in (ROOT / "tests/record/kept").rglob("format.json")]
    answer = report_comparison(read_sweeps(folders), Folder("all"))[1]
    assert len(answer["winners"]) == len(folders) >= 3 and Path("all/comparison.html").exists()


def test_a_stopped_trial_says_at_which_rung_and_against_whom():
    keys = {"enqueue": [{"x": 2}, {"x": 3}], "early_terminate": {"min_iter": 3}}
    sweep("out", {"x": [2, 3, 9], "epochs": 9}, **keys)
    said = report("out", "--trial", "t0003").stdout
    assert re.search(
        r"stopped at rung 1, after epoch 3.* val_loss 49.3\d it was number 3 of 3 .* t0001 led with 0.3", said
    )
    assert re.search(r"(?m)^epoch +lr +val_gain +val_loss$", said.replace("val_loss  val_gain", "val_gain  val_loss"))


@pytest.mark.parametrize(
    ("size", "keys", "said"),
    [
        ([8, 64, 512], {}, "Avoid size=512: all 3 such trials failed"),
        ({"min": 1, "max": 800}, {"method": "sobol", "run_cap": 12}, "or more: all"),
    ],
)
def test_values_at_which_trials_always_fail_are_named_and_left_out(size, keys, said):
    sweep("out", {"size": size}, **keys)
    assert said in Path("out/next.yaml").read_text()
    first_failure = load_results("out").trials.query("status == 'failed'")["size"].min()
    assert run_sweep("out/next.yaml").trials["size"].max() < first_failure


CURVE = st.lists(st.sampled_from([0.0, 1.0, 2.0]), min_size=2, max_size=2)


@settings(max_examples=15)
@given(st.lists(st.one_of(st.none(), CURVE), min_size=1, max_size=4), st.booleans(), st.booleans())
def test_all_name_the_same_winner_or_none(curves, are_alike, confirm):
    curves = [[0.0, 1.0], *([[0.0, 1.0]] * len(curves) if are_alike else curves)]
    shutil.rmtree("out", ignore_errors=True)
    write("random_task.py", f"def train(report, x):\n    for value in {curves}[x]: report({{'val_loss': value}})")
    file = {"task": "random_task.py", "parameters": {"x": list(range(len(curves)))}, "enqueue": {"x": 0}}
    results = run_sweep(file | ({"confirm": {"top": 2, "seeds": 2}} if confirm else {}), output="out")
    answer = as_json(write_reports(read_record(folder := Folder("out")), folder, folder))
    page, best = Path("out/report.html").read_text(), Path("out/best.yaml")
    data = json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page)[1])
    named = [
        re.findall(r"Winner: (t\d+)", answer["verdict"][0]),
        [answer["winner"]["trial_id"]] if answer["winner"] else [],
        re.findall(r"<h2>[^<]*Winner: (t\d+)", page),
        [trial["id"] for trial in data["trials"] if trial["winner"]],
        [] if results.best is None else [results.best.trial_id],
        re.findall(r"Replays (t\d+)", best.read_text()) if best.exists() else [],
    ]
    assert named == [named[0]] * 6 and not (are_alike and named[0])
    assert named[0] in ([], [pd.read_csv("out/trials.csv").trial_id[0]])
    assert named[0] or '"name":"winner"' not in page


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 390])
def test_the_pages_in_a_browser(width):
    hostile = "<img src=x onerror=alert(1)>"
    sweep(hostile, {"shift": -1.0}), sweep("b", {"x": [2, 3, 9], "size": [8, 512]}, early_terminate={"min_iter": 3})
    report(hostile, "b", "--output", "both")
    Path("both/comparison.html").rename("both/report.html")
    view = {"viewport": {"width": width, "height": 800}, "permissions": ["clipboard-read", "clipboard-write"]}
    with chromium() as browser:
        with opened(browser, "both", **view) as page:
            assert page.locator("#verdict h2").inner_text().startswith(f"Best: {hostile}, with val_loss")
            assert "parameter shift" in card(page, "What differed").inner_text()
            for title in ("Best score against compute", "The winners' curves", "Score against x"):
                assert card(page, title).locator(".plot").evaluate("plot => plot.data.length") == 2
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        with opened(browser, "b", **view) as page:
            assert "Avoid size=512" in page.locator("#advice").inner_text()
            page.locator("#advice").get_by_role("button").first.click()
            assert "It failed before its first report: AssertionError: too large" in page.locator("#fate").inner_text()
            page.get_by_role("button", name="Copy as yaml").click()
            assert "size: 512\n" in page.evaluate("navigator.clipboard.readText()")
            assert "train_task" in page.get_by_role("dialog").inner_text()
