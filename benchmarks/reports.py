"""`sweeps.report` on large made-up records, and its page in Chromium: python -m benchmarks.reports"""

import itertools
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import chromium
from sweeps.record.journal import open_journal
from sweeps.record.storage import Folder
from sweeps.spec.checking import complete, read_draft
from trainables.parallel.performance import WorkerMetrics
from trainables.task.loading import load_task

EPOCHS = 50
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"
PARAMETERS = {
    "learning_rate": {"distribution": "log_uniform_values", "min": 1e-4, "max": 1e-1},
    "warmup_epochs": [0, 1, 5],
    "batch_size": [32, 64, 128],
    "dropout": {"min": 0.0, "max": 0.5},
    "optimizer": ["adamw", "sgd"],
}


def write_record(folder: Path, trials: int) -> None:
    draft = read_draft({"task": "digits", "parameters": PARAMETERS, "run_cap": trials, "training": {"epochs": EPOCHS}})
    sweep, numbers = complete(draft, load_task("digits", folder).signatures), itertools.count(1)
    journal, generator = open_journal(Folder(folder), 1), random.Random(0)

    def write(event: str, at: float, **fields: object) -> None:
        journal.append({"seq": next(numbers), "event": event, "time": at, "clock": at, **fields})

    write("launch", 1, launch=1, began=1, sweep=sweep.to_mapping(), members={}, reopened=[])
    for number in range(trials):
        spec, name, began = sweep.maker.spec(sweep.space.draw(generator)), f"t{number + 1:04d}", 9 + number // 8 * 51
        about = {"parameters": spec.point, "settings": spec.settings.to_json(), "resources": spec.resources}
        write("trial", began, trial=name, confirms=None, **about)
        write("start", began, trial=name)
        worker = asdict(WorkerMetrics(0, f"node{number % 8 // 4}", "cpu", 0.8, 0.1, 0, 0.05, 1000, 300))
        for epoch in range(1, EPOCHS + 1):
            loss = (math.log10(spec.point["learning_rate"]) + 2.5) ** 2 + 1 / epoch + generator.random() / 20
            metrics = {
                f"{part}_{kind}": loss + generator.random() / 50
                for part in ("train", "val")
                for kind in ("loss", "error")
            } | {"val_latency_ms": 1 + generator.random()}
            fields = {
                "lr": generator.random(),
                "seconds": 1,
                "workers": [worker],
                "processes": [number % 8],
                "checkpoint": None,
            }
            end = {"end": {"status": "completed"}} if epoch == EPOCHS else {}
            write("epoch", began + epoch, trial=name, step=epoch, epoch=epoch, metrics=metrics, **fields, **end)
    write("close", began + EPOCHS, outcome="finished")
    journal.close()


def in_browser(folder: str) -> None:
    """Each until the browser has painted. A filter is timed at each place on the page, with its plots."""
    with chromium() as browser, browser.new_context(offline=True, viewport={"width": 1300, "height": 900}) as context:
        page, began = context.new_page(), time.perf_counter()
        page.goto(Path(folder, "report.html").as_uri())
        page.evaluate(PAINTED)
        opening, filters = time.perf_counter() - began, []
        for place in ("#ranking", "#curves", "#parallel", "#by-parameter", "#trade-offs"):
            page.locator(place).evaluate("each => each.closest('section, div').scrollIntoView()")
            page.wait_for_timeout(1500)
            box = page.get_by_role("group", name="optimizer").get_by_label("sgd").element_handle()
            for _ in range(2):  # on, and then off, which has more to draw
                began = time.perf_counter()
                box.evaluate("box => box.click()")
                page.evaluate(PAINTED)
                filters.append(time.perf_counter() - began)
    print(f"  it opens in {opening:.2f} s; a filter takes {' '.join(f'{each:.2f}' for each in filters)} s")


if __name__ == "__main__":
    for count in (200, 2000):
        with tempfile.TemporaryDirectory() as scratch:
            write_record(Path(scratch), count)
            start = time.perf_counter()
            process = subprocess.Popen([sys.executable, "-m", "sweeps.report", scratch], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            if status:
                sys.exit("sweeps.report failed")
            page = Path(scratch, "report.html").stat().st_size
            print(f"{count} trials: {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MB, a page of {page / 1e6:.1f} MB")
            in_browser(scratch)
