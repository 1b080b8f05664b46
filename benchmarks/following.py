"""What it costs a script to be followed: the tap on its optimizer, and many reports. python -m benchmarks.following"""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from benchmarks.harness import SWEEP, chromium, offline, timed
from benchmarks.reports import PAINTED
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.worker.hooks import gate, tap

_STEPS = 20_000
_SCRIPT = """import sys
for step in range(1, int(sys.argv[1].partition("=")[2]) + 1):
    print(f"step {step} val_loss={1 / step}")
"""


def tap_microseconds() -> float:
    """For an ordinary step, by turns with and without the hook."""
    optimizer, extra = torch.optim.SGD([torch.zeros(1)], 0.1), []
    os.environ[gate.GATE] = "/nowhere"
    tap.begin(lambda *_: None)
    for _ in range(5):
        seconds = []
        for is_tapped in (False, True):
            hook = register_optimizer_step_pre_hook(tap._on_step) if is_tapped else None
            began = time.perf_counter()
            for _ in range(_STEPS):
                optimizer.step()
            seconds.append(time.perf_counter() - began)
            if hook:
                hook.remove()
        extra.append((seconds[1] - seconds[0]) / _STEPS * 1e6)
    del os.environ[gate.GATE]
    return median(extra)


def sweep_seconds(reports: int, folder: Path) -> tuple[float, float]:
    """The trial's, from its start to its recorded end, and the whole command's."""
    (folder / "train.py").write_text(_SCRIPT)
    (folder / "sweep.yaml").write_text(f"program: train.py\nparameters: {{reports: {reports}}}\nearly_terminate: true")
    whole, _ = timed([*SWEEP, folder / "sweep.yaml", "--output", output := folder / f"results/{reports}"])
    (trial,) = Record.read(Folder(output)).members.values()
    assert len(trial.epochs) == reports and trial.attempts[0].ended
    return trial.attempts[0].ended - trial.attempts[0].requested, whole


if __name__ == "__main__":
    print(f"the tap adds {(cost := tap_microseconds()):.1f} µs to a step, {cost / 1e4:.2%} of 10 ms")
    with offline(), tempfile.TemporaryDirectory() as scratch:
        few = sweep_seconds(10, Path(scratch))
        for count in (10_000, 100_000):
            trial, whole = sweep_seconds(count, Path(scratch))
            print(
                f"{count:,} reports add {trial - few[0]:.1f} s to the trial, and {whole - few[1]:.1f} s to the command"
            )
        with chromium() as browser, browser.new_context(offline=True) as context:
            page, began = context.new_page(), time.perf_counter()
            page.goto(Path(scratch, "results/100000/report.html").as_uri())
            page.evaluate(PAINTED)
            print(f"the page of the last opens in {time.perf_counter() - began:.1f} s")
