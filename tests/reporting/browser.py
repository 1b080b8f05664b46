"""The page in a real browser, with no network."""

import contextlib
import shutil
from pathlib import Path

import pytest

from benchmarks import harness


def chromium():
    return harness.chromium() if shutil.which("chromium") else pytest.skip("needs chromium on the PATH")


@contextlib.contextmanager
def opened(browser, folder, **options):
    """Any message on the console, error or request fails the test."""
    problems = []
    with browser.new_context(offline=True, **options) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
        page.goto(Path(folder, "report.html").absolute().as_uri())
        yield page
    assert problems == []


def column(page, name):
    index = page.locator("#ranking thead th").all_text_contents().index(name) + 1
    cells = page.locator(f"#ranking tbody tr > :nth-child({index})")
    return cells.evaluate_all(
        "cells => cells.map(cell => (cell.querySelector('button') ?? cell.firstChild)?.textContent ?? '')"
    )


def card(page, heading):
    """Once it is on the screen and drawn."""
    found = page.locator("section.card").filter(has=page.get_by_role("heading", name=heading, exact=True))
    found.evaluate("card => card.scrollIntoView({block: 'center'})")
    found.and_(page.locator(":not([aria-busy])")).wait_for()
    return found


def traces(page, heading):
    return card(page, heading).locator(".plot").evaluate("plot => plot.data")


def point_at(page, heading, x, y):
    """Moves the mouse to a place in the data's own units, and gives what the plot then says."""
    plot = card(page, heading).locator(".plot")
    place = "(plot, at) => ['xaxis', 'yaxis'].map((name, index) => (axis => axis._offset + axis.d2p(at[index]))(plot._fullLayout[name]))"
    for _ in range(50):  # a plot above this one may yet be drawn, and move it
        card(page, heading)
        (across, down), box = plot.evaluate(place, [x, y]), plot.bounding_box()
        page.mouse.move(box["x"] + across, box["y"] + down)
        page.wait_for_timeout(100)
        if plot.bounding_box() == box and plot.locator(".hovertext").count():
            return plot.locator(".hovertext").text_content()
        page.mouse.move(0, 0)
    raise AssertionError("the plot says nothing there")
