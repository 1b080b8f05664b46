"""Each control of the page, against the CSV files."""

import contextlib
import itertools
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from sweeps import SweepError, run_sweep
from sweeps.reporting.one_trial import replay_draft
from tests.helpers import BLOBS, write
from tests.inline import backend_here
from tests.reporting.browser import card, chromium, column, opened, point_at, traces

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]
MARKUP = [
    "</script><script>window.hacked=1</script>",
    "<img src=x onerror='window.hacked=1'>",
    "<b>{{ 7*7 }}&amp;</b>",
    "<a href='x'>y</a>",
]
RICH = {
    "task": BLOBS,
    "metric": {"name": "val_accuracy", "goal": "maximize"},
    "parameters": {
        "learning_rate": [0.001, 0.01, 0.1],
        "batch_size": [8, 16, 128],
        "optimizer": ["adamw", "sgd"],
        "fault": ["none", "nan", "raise"],
    },
    "constraints": ["fault == 'none' or (batch_size == 8 and optimizer == 'sgd' and learning_rate < 0.05)"],
    "training": {"epochs": 6},
    "baseline": {"learning_rate": 0.003},
    "require": ["val_loss <= 1.0"],
    "early_terminate": True,
    "confirm": True,
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rich")
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(folder):
        patch.setattr("sweeps.launch.RayBackend", backend_here)
        run_sweep(RICH, output="out")
    return folder / "out"


@pytest.fixture
def page(browser, rich):
    with opened(browser, rich) as page:
        yield page


@pytest.fixture
def trials(rich):
    return pd.read_csv(rich / "trials.csv")


@pytest.fixture
def page_of(browser):
    def open_page(sweep):
        with contextlib.suppress(SweepError):
            run_sweep({"task": BLOBS, "training": {"epochs": 3}} | sweep, output="out")
        page = stack.enter_context(opened(browser, "out"))
        page.evaluate("drawStale([...stale.keys()])")
        return page

    with contextlib.ExitStack() as stack:
        yield open_page


def drawn_ids(page, heading):
    return {each for trace in traces(page, heading) for each in trace["customdata"]}


def test_the_ranking_is_the_csv_files_and_sorts(page, trials):
    assert set(trials.status) == {"completed", "stopped", "diverged", "failed"}
    assert (column(page, "trial_id"), column(page, "status")) == (trials.trial_id.tolist(), trials.status.tolist())
    for name in ("val_accuracy", "train_loss", "learning_rate"):
        shown = [float(each or "nan") for each in column(page, name)]
        assert shown == pytest.approx(trials[name].tolist(), rel=1e-3, nan_ok=True)
    assert page.locator("#verdict h2").inner_text().startswith(f"Winner: {trials.trial_id[0]}")
    assert page.locator("#finalists td:last-child").all_inner_texts().count("winner") == 1
    for ascending in (True, False):
        page.locator("#ranking").get_by_role("button", name="val_loss").click()
        assert (
            column(page, "trial_id")
            == trials.sort_values("val_loss", ascending=ascending, kind="stable").trial_id.tolist()
        )
    reruns = 6 * pd.read_csv(page.url[7:].partition("report")[0] + "confirmation.csv").seeds.sum()
    assert f"{trials.epochs_run.sum()} epochs and {reruns} more in reruns" in page.locator("header").inner_text()


def test_filters_narrow_the_table_and_the_plots_and_outlast_a_reload(page, trials):
    page.get_by_role("group", name="optimizer").get_by_label("adamw").check()
    for status in ("completed", "stopped"):
        page.get_by_role("group", name="status").get_by_label(status).check()
    page.get_by_label("lowest val_accuracy").fill("0.35")
    expected = trials.query("optimizer == 'adamw' and val_accuracy >= 0.35").trial_id.tolist()
    assert 1 < len(expected) < 9
    page.reload()
    assert column(page, "trial_id") == expected
    assert drawn_ids(page, "Learning curves") == drawn_ids(page, "Trade-offs") == set(expected)
    assert drawn_ids(page, "Score against learning_rate") <= set(expected)
    assert page.locator("#count").inner_text().startswith(f"{len(expected)} of {len(trials)} trials")
    page.get_by_role("button", name="Clear filters").click()
    page.get_by_role("searchbox").fill("PLANTED")
    assert column(page, "trial_id") == trials.trial_id[trials.status == "failed"].tolist()
    assert "No trial shown" in card(page, "Learning curves").inner_text()


def test_brushing_an_axis_filters_and_a_click_undoes_it(page, trials):
    def drag(axis, start, end):
        box = card(page, "Parallel coordinates").locator(".grip").nth(axis).bounding_box()
        page.mouse.move(box["x"] + 16, box["y"] + start * box["height"])
        page.mouse.down()
        page.mouse.move(box["x"] + 16, box["y"] + end * box["height"], steps=3)
        page.mouse.up()

    drag(0, 0.01, 0.45)
    drag(4, 0.01, 0.5)
    middle = (trials.score.min() + trials.score.max()) / 2
    expected = trials[
        (trials.learning_rate >= 0.01) & (trials.score >= float(page.get_by_label("lowest val_accuracy").input_value()))
    ]
    assert float(page.get_by_label("lowest val_accuracy").input_value()) == pytest.approx(middle, abs=0.01)
    assert column(page, "trial_id") == expected.trial_id.tolist()
    lines = card(page, "Parallel coordinates").locator("path.others, path.leaders")
    assert sum(lines.evaluate_all("paths => paths.map(each => +each.dataset.count)")) == len(expected)
    drag(0, 0.5, 0.5), drag(4, 0.5, 0.5)
    assert len(column(page, "trial_id")) == len(trials)


def test_picked_trials_are_compared_on_any_metric_with_training_beside_it(page, trials, rich):
    pair = trials.query("batch_size == 16 and learning_rate == 0.1")
    for name in pair.trial_id:
        page.get_by_label(f"compare {name}").check()
    assert page.locator("#compared .differs > *").all_inner_texts() == ["optimizer", *pair.optimizer]
    page.locator("#curve-metric").select_option("val_loss")
    epochs = pd.read_csv(rich / "epochs.csv")
    for name in pair.trial_id:
        dotted, solid = (each["y"][:-1] for each in traces(page, "Learning curves") if each["name"] == name)
        assert dotted == pytest.approx(epochs.train_loss[epochs.trial_id == name].tolist(), rel=1e-5)
        assert solid == pytest.approx(epochs.val_loss[epochs.trial_id == name].tolist(), rel=1e-5)
    page.get_by_label("with training").uncheck()
    assert [each["name"] for each in traces(page, "Learning curves")].count(name) == 1
    grey = epochs[~epochs.trial_id.isin(pair.trial_id)].sort_values("val_loss").iloc[0]
    assert point_at(page, "Learning curves", int(grey.epoch), grey.val_loss).startswith(grey.trial_id)
    page.mouse.down(), page.mouse.up()
    assert page.locator("#trial-title").inner_text().startswith(grey.trial_id)


def test_a_trial_opens_from_the_keyboard_with_its_error_and_its_replay(page, trials, rich):
    failed = trials[trials.status == "failed"].iloc[0]
    page.get_by_label(f"compare {failed.trial_id}").focus()
    page.keyboard.press("Space"), page.keyboard.press("Tab"), page.keyboard.press("Enter")
    shown = page.get_by_role("dialog").inner_text()
    assert "ValueError: planted error" in shown and f"learning_rate\n{failed.learning_rate}" in shown
    *_, folder, flag, name = shlex.split(page.get_by_role("dialog").locator("pre").last.inner_text())
    assert (Path(folder), flag) == (rich, "--replay")
    assert replay_draft(folder, name, []).file.parameters["fault"] == {"value": "raise"}
    page.keyboard.press("Escape")
    page.get_by_role("dialog").wait_for(state="hidden")
    page.wait_for_function("() => !state.open")
    assert page.evaluate("document.activeElement.textContent") == failed.trial_id


def test_trade_offs_mark_the_front_the_limit_and_the_baseline(page, trials):
    done = trials[trials.status == "completed"].round(6)
    for goal, sign in (("low", 1), ("high", -1)):
        page.locator("#trade-x-goal").select_option(goal)
        front = [
            each.trial_id
            for each in done.itertuples()
            if not ((sign * done.val_loss < sign * each.val_loss) & (done.score >= each.score)).any()
        ]
        drawn = {each["name"]: each["customdata"] for each in traces(page, "Trade-offs")}
        assert sorted(drawn["best trade-offs"]) == sorted(front)
    assert drawn["baseline"] == trials.trial_id[trials.baseline].tolist()
    assert set(drawn["breaks require"]) == set(trials.trial_id[trials.meets_require.eq(False) & ~trials.baseline])
    assert card(page, "Trade-offs").locator(".plot").evaluate("plot => plot.layout.shapes.map(each => each.x0)") == [1]
    page.locator("#trade-y").select_option("train_loss")
    assert traces(page, "Trade-offs")[-1]["y"] == pytest.approx([trials.train_loss[0]], rel=1e-5)


def test_a_dot_over_two_parameters_is_the_best_trial_in_its_place(page, trials):
    for (size, rate), group in trials.dropna(subset="score").groupby(["batch_size", "learning_rate"]):
        page.mouse.move(0, 0)
        page.wait_for_timeout(120)
        named = point_at(page, "Score over two parameters", int(size), rate)[:5]
        assert group.set_index("trial_id").score[named] == group.score.max()
    page.locator("#pair-x").select_option("optimizer")
    assert set(traces(page, "Score over two parameters")[0]["x"]) == {0, 1}


def test_on_a_dark_phone_a_swipe_scrolls_and_a_trials_name_stays(browser, rich):
    with opened(
        browser, rich, viewport={"width": 380, "height": 800}, is_mobile=True, has_touch=True, color_scheme="dark"
    ) as page:
        plot = card(page, "Learning curves").locator(".plot")
        assert plot.evaluate("plot => plot._fullLayout.paper_bgcolor") == "#1b212a"
        before, box = page.evaluate("scrollY"), plot.bounding_box()
        touch = page.context.new_cdp_session(page)
        for kind, points in [
            ("touchStart", [250]),
            *(("touchMove", [y]) for y in range(240, 90, -15)),
            ("touchEnd", []),
        ]:
            touch.send(
                "Input.dispatchTouchEvent",
                {"type": kind, "touchPoints": [{"x": 200, "y": box["y"] + y} for y in points]},
            )
        page.wait_for_function(f"() => scrollY > {before} + 50")
        page.evaluate("drawStale([...stale.keys()])")
        page.locator(".scroll:has(#ranking)").evaluate("each => each.scrollLeft = 500")
        assert 0 < page.locator("#ranking tbody th").first.bounding_box()["x"] < 50
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_printing_has_every_row_and_every_plot(page_of):
    write("task.py", "def train(x): return {'val_loss': x}")
    page = page_of(
        {
            "task": "task.py",
            "parameters": {"x": {"distribution": "log_uniform_values", "min": 1e-7, "max": 1}},
            "run_cap": 110,
        }
    )
    ticks = (
        card(page, "Score against x")
        .locator(".xtick text")
        .evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")
    )
    assert len(ticks) > 2 and all(one["right"] < other["left"] for one, other in itertools.pairwise(ticks))
    page.reload()
    assert len(column(page, "trial_id")) == 50
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(column(page, "trial_id")) == 110
    assert page.locator(".scroll").evaluate_all("all => all.every(each => each.scrollHeight <= each.clientHeight + 1)")
    assert page.locator("[aria-busy]").count() == 0
    page.emulate_media(media="screen")
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    page.get_by_role("button", name="Show all 110 rows").click()
    assert len(column(page, "trial_id")) == 110


def test_a_trial_shows_its_folds_and_its_pauses(page_of):
    sweep = {
        "parameters": {"lr": [0.3, 0.1, 0.03, 0.01, 0.003, 0.001]},
        "average_over": {"hidden": [4, 8]},
        "method": "bayes",
    }
    page = page_of(sweep | {"early_terminate": True, "training": {"epochs": 9}})
    trials, runs = pd.read_csv("out/trials.csv"), pd.read_csv("out/runs.csv")
    page.locator("#ranking").get_by_role("button", name=trials.trial_id[0]).click()
    scores = [float(each) for each in page.locator("#runs td:last-child").all_inner_texts()]
    assert scores == pytest.approx(runs.score[runs.trial_id == trials.trial_id[0]].tolist(), rel=1e-3)
    page.get_by_role("button", name="Close").click()
    starts = re.findall(r'"event":"start".*?"trial":"(t\d+)"', Path("out/record/launch-0001.jsonl").read_text())
    resumed = max(starts, key=starts.count)
    page.locator("#ranking").get_by_role("button", name=resumed).click()
    marks = page.get_by_role("dialog").locator(".plot").evaluate("plot => plot.data.at(-1).marker.symbol")
    assert marks.count("square-open") == starts.count(resumed) - 1 > 0


def test_one_trial(page_of):
    page = page_of({})
    assert column(page, "trial_id") == ["t0001"]
    assert "can't tell what matters" in card(page, "Parameter importance").inner_text()


def test_only_failures(page_of):
    verdict = page_of({"parameters": {"lr": [0.1, 0.2], "fault": "raise"}}).locator("#verdict").inner_text()
    assert "No winner" in verdict
    assert "ValueError: planted error" in verdict


def test_markup_stays_text(page_of):
    task = Path(BLOBS).read_text().replace("offset=0.0", "offset=0.0, **rest").replace('"accuracy"', '"<u>a"')
    write("task.py", task.replace('"planted error"', repr(MARKUP[1])))
    parameters = {"label": MARKUP, "<s>": [1, 2], "__proto__": [0], "fault": ["none", "raise"]}
    sweep = {"task": "task.py", "name": "<i>&", "parameters": parameters, "metric": {"name": "val_<u>a", "goal": "max"}}
    run_sweep({"training": {"epochs": 3}} | sweep, output="out")
    write("out/logs/trials/t0001.log", "\n".join(MARKUP))
    page = page_of(sweep)
    assert {"<s>", "val_<u>a", MARKUP[3]} <= set(page.locator(".plot text").all_text_contents())
    assert set(MARKUP) == set(column(page, "label"))
    assert f"ValueError: {MARKUP[1]}" in column(page, "error")
    page.get_by_label("compare t0001").check()
    page.locator("#ranking").get_by_role("button", name="t0001").click()
    assert "\n".join(MARKUP) in page.get_by_role("dialog").inner_text()
    assert page.evaluate("window.hacked") is None
    assert page.locator("img, a, b, i, s, u").count() == 0
    assert page.locator("h1").inner_text() == "<i>&"
