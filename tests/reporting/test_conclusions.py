"""What the page concludes, and how it behaves in a reader's hands, in a real browser."""

import json
import time
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pytest

from benchmarks import importance
from sweeps import load_results, run_sweep
from sweeps.collectors.results import read_record
from sweeps.record.storage import Folder
from sweeps.reporting.reports import write_reports
from tests.helpers import BLOBS, BOWL, run, write
from tests.reporting.browser import card, chromium, column, opened, point_at, traces

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]
OUT = "results/sweep"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def rows(page, table):
    return [row.split("\t") for row in page.locator(f"#{table} tr").all_inner_texts()]


def test_the_first_screen_has_the_winner_its_gain_and_a_picture(browser):
    sweep = {"task": BOWL, "parameters": {"x": [0.1, 1, 10], "noise": 0.01}, "baseline": {"x": 10}, "confirm": True}
    results = run_sweep(sweep | {"average_over": {"y": [0, 1]}})
    means = results.confirmation.set_index("trial_id")["mean"]
    with opened(browser, OUT, viewport={"width": 1280, "height": 720}) as page:
        table = {name: cells for name, *cells in rows(page, "winner")}
        assert table["x"] == ["1", "10"] and table["val_loss on fresh seeds"][1] == f"{means['t0001']:.4g}"
        assert table["against the baseline"][0].startswith(
            f"{means['t0001'] - means.iloc[0]:.4g} better on 3 fresh seeds (95% interval"
        )
        page.locator("#winner-curve .scatterlayer .trace").first.wait_for()
        assert all(
            (box := page.locator(name).bounding_box())["y"] + box["height"] < 720
            for name in ("#winner", "#winner-curve")
        )
        page.locator("#ranking").get_by_role("button", name="t0001").click()
        assert {"Means of 2 runs", "Time of the first run"} < set(page.locator("dialog h3").all_inner_texts())


def test_importance_names_the_optimizer_and_not_the_momentum_that_comes_with_it(browser):
    evidence = importance.sweep_of(
        importance.PLANTED["conditional"], {"method": "bayes", "run_cap": 40, "seed": 99}, str(Path("out").absolute())
    )
    write_reports(evidence.record, evidence.folder, evidence.folder)
    with opened(browser, "out") as page:
        table = {
            name: (int(share.replace("none seen", "0").strip(" %")), good)
            for name, share, good in rows(page, "importance")[1:]
        }
        assert table["solver"][0] > 70 and table["solver"][1] == "adamw" and table["inert"][0] < 10
        assert page.locator("#importance").bounding_box()["y"] < page.locator("#ranking").bounding_box()["y"]


def test_the_front_is_a_table_and_the_trade_off_that_is_drawn(browser):
    write("task.py", "def train(x): return {'val_loss': 1 / min(x, 4), 'rate': -x}")
    run_sweep(
        {"task": "task.py", "parameters": {"x": [1, 2, 4, 8]}, "metrics": ["val_loss", {"name": "rate", "goal": "max"}]}
    )
    with opened(browser, OUT) as page:
        assert [row[1:] for row in rows(page, "front")[1:]] == [
            ["0.25", "-4", "x=4"],
            ["0.5 (+0.25)", "-2 (+2)", "x=2"],
            ["1 (+0.5)", "-1 (+1)", "x=1"],
        ]
        assert set(traces(page, "Trade-offs")[0]["customdata"]) == set(load_results(OUT).pareto.trial_id)


def test_a_click_on_the_star_opens_the_winner_and_a_tiny_lead_is_a_tie(browser):
    write("task.py", "def train(x): return {'val_loss': 1 + (x > 0.6) + x * 1e-6}")
    results = run_sweep(
        {
            "task": "task.py",
            "parameters": {"x": {"min": 0.0, "max": 1.0}},
            "run_cap": 3,
            "enqueue": [{"x": x} for x in (0.5, 0.502, 1)],
        }
    )
    with opened(browser, OUT) as page:
        assert "It is tied with t0002." in page.locator("#verdict").inner_text()
        assert point_at(page, "Score against x", 0.502, results.best.score).startswith("t0002")
        page.mouse.down(), page.mouse.up()
        assert page.locator("#trial-title").inner_text().startswith("t0001")


def test_diverged_and_one_epoch_trials_are_drawn(browser):
    sweep = {"parameters": {"fault": ["none", "nan"], "fault_step": 3, "delay": 0.2}, "training": {"epochs": 1}}
    assert run_sweep({"task": BLOBS} | sweep).time["compute"] > 1.1
    with opened(browser, OUT) as page:
        assert {bar["name"]: bar["x"][0] > 0.5 for bar in traces(page, "Timeline")} == {
            "winner": True,
            "diverged": True,
        }
        assert card(page, "Learning curves").locator(".scatterlayer .point").count() == 2


def test_a_scripts_error_its_limit_and_its_advice_are_said_and_found(browser):
    script = "import sys\nx = float(sys.argv[1][4:])\nassert x < 5, 'too large'\n"
    write("train.py", script + "for epoch in range(1, 6): print(f'val_loss={1 / epoch / x} ms={x * 1.23456}')")
    run(write("sweep.yaml", {"program": "train.py", "parameters": {"x": [1, 2, 4, 44]}, "require": "ms < 3"}))
    by_x = load_results(OUT).trials.set_index("x").trial_id
    with opened(browser, OUT) as page:
        assert "AssertionError: too large" in column(page, "error")[-1]
        assert "breaks ms < 3" in page.locator("#ranking .tag").all_inner_texts()
        assert "Try training twice as long. next.yaml leaves that to you." in page.locator("#advice").inner_text()
        for words, found in [
            ("failed", [44]),
            ("x=4", [4]),
            ("x = 4.0", [4]),
            ("completed breaks", [4]),
            ("2.469", [2]),
        ]:
            page.get_by_role("searchbox").fill(words)
            assert column(page, "trial_id") == by_x[found].tolist()
        page.evaluate(f"location.hash = '{quote(json.dumps({'filters': {'p:x': {'among': [1]}}}))}'")
        page.get_by_text("1 of 4 trials: x 1").wait_for()
        assert column(page, "trial_id") == [by_x[1]]


def test_a_wide_table_prints_whole_numbers(browser):
    write("task.py", "def train(x): return {'val_loss': x} | {f'figure_{index}': x / 7e3 for index in range(25)}")
    run_sweep({"task": "task.py", "parameters": {"x": [1, 2]}})
    with opened(browser, OUT) as page:
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        lines = "cells => cells.map(cell => (range => (range.selectNode(cell.firstChild), range.getClientRects().length))(new Range()))"
        assert set(page.locator("#ranking td").evaluate_all(lines)) == {1}
        assert page.locator("#ranking").bounding_box()["width"] <= 700


def test_the_live_page_has_its_age_total_and_time_left_and_keeps_its_place(browser):
    run_sweep({"task": BOWL, "parameters": {"x": [1, 2, 3, 4]}})
    record = read_record(Folder(OUT))
    record.is_live, record.launches[-1].outcome = True, None
    record.launches[-1].planned, record.launches[-1].search_seconds = 10, 400
    write_reports(record, Folder(OUT), Folder(OUT))
    with opened(browser, OUT, has_touch=True) as page:
        page.clock.install(time=time.time() + 300)
        page.reload()
        assert (
            "4 of 10 trials have ended. The search has about 10 min left. This page was written 5 min ago."
            in page.locator("header").inner_text()
        )
        page.get_by_text("Filters", exact=True).tap()
        page.evaluate("window.isOld = true")
        page.clock.fast_forward(20_000)
        page.locator("h1").tap()
        page.clock.fast_forward(20_000)
        assert page.evaluate("scrollTo(0, 900), window.isOld")
        with page.expect_event("load"):
            page.clock.fast_forward(11_000)
        assert page.evaluate("[window.isOld, scrollY, document.getElementById('filter-panel').open]") == [
            None,
            900,
            False,
        ]
        assert column(page, "trial_id") == pd.read_csv(f"{OUT}/trials.csv").trial_id.tolist()
