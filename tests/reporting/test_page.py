"""The page in a real browser, with no network."""

import contextlib
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from sweeps import SweepError, run_sweep
from tests.helpers import BLOBS

pytestmark = pytest.mark.usefixtures("without_ray")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
MARKUP = [
    "</script><script>window.hacked=1</script>",
    "<img src=x onerror='window.hacked=1'>",
    "<b>{{ 7*7 }}&amp;</b>",
    "<a href='x'>y</a>",
]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page_of(browser):
    context, problems = browser.new_context(offline=True), []

    def open_page(sweep):
        with contextlib.suppress(SweepError):
            run_sweep({"task": BLOBS, "training": {"epochs": 3}} | sweep, output="out")
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
        page.goto(Path("out/report.html").absolute().as_uri())
        for plot in page.locator(".plot").all():
            plot.locator(".trace path").first.wait_for(state="attached", timeout=10_000)
        return page

    yield open_page
    context.close()
    assert problems == []


def column(page, index):
    return page.locator(f"#ranking td:nth-child({index})").all_inner_texts()


def test_every_plot_is_drawn_and_the_ranking_sorts(page_of):
    parameters = {"learning_rate": [0.001, 0.01, 0.1], "batch_size": [8, 16, 128], "fault": ["none", "nan"]}
    page = page_of({"parameters": parameters, "early_terminate": True, "confirm": True})
    assert page.locator("section:has(.plot) h3").all_inner_texts() == [
        "Learning curves",
        *(f"Score against {name}" for name in parameters),
        *("Parameter importance", "Parallel coordinates", "Best learning rate for each batch size"),
        *("Throughput for each batch size", "Best score against compute", "Timeline", "Where the time went"),
    ]
    rate = page.locator(".plot").nth(1)
    assert rate.evaluate("plot => plot.layout.xaxis.type") == "log"
    assert set(rate.locator(".legendtext").all_text_contents()) == {"winner", "completed", "stopped", "diverged"}
    assert page.locator("#verdict h2").inner_text().startswith(f"Winner: {column(page, 2)[0]}")
    index = page.locator("#ranking th").all_inner_texts().index("batch_size") + 1
    ascending = ["8"] * 6 + ["16"] * 6 + ["128"] * 6
    for expected in (ascending, ascending[::-1]):
        page.locator("#ranking th").nth(index - 1).click()
        assert column(page, index) == expected
    page.set_viewport_size({"width": 380, "height": 800})
    page.wait_for_timeout(500)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize("sweep", [{}, {"parameters": {"lr": [0.1, 0.2]}, "run_cap": 1}])
def test_one_trial(page_of, sweep):
    page = page_of(sweep)
    assert column(page, 2) == ["t0001"]
    assert "Too few trials" in page.locator("section:has(h3:text('Parameter importance'))").inner_text()


def test_only_failures(page_of):
    verdict = page_of({"parameters": {"lr": [0.1, 0.2], "fault": "raise"}}).locator("#verdict").inner_text()
    assert "No winner" in verdict
    assert "ValueError: planted error" in verdict


def test_markup_stays_text(page_of):
    Path("task.py").write_text(
        Path(BLOBS).read_text().replace("offset=0.0", "offset=0.0, **rest").replace('"accuracy"', '"<u>a"')
    )
    page = page_of(
        {
            "task": "task.py",
            "name": "<i>&",
            "parameters": {"label": MARKUP, "<s>": [1, 2]},
            "metric": {"name": "val_<u>a", "goal": "max"},
        }
    )
    assert page.evaluate("window.hacked") is None
    assert page.locator("img, a, b, i, s, u").count() == 0
    assert page.locator("h1").inner_text() == "<i>&"
    assert set(MARKUP) <= set(page.locator("#ranking td").all_inner_texts())
    assert {"<s>", "val_<u>a", MARKUP[3]} <= set(page.locator(".plot text").all_text_contents())
