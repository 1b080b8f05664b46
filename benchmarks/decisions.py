"""How long `method: bayes` takes to decide, and to resume: python -m benchmarks.decisions"""

import argparse
import math
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.harness import TASKS
from benchmarks.inline import InlineBackend
from sweeps.command import run_command
from sweeps.errors import SweepError
from sweeps.launch import Options, launch_on
from sweeps.messages import Job, Message, Report
from sweeps.scheduling.scheduler import Scheduler
from sweeps.spec.checking import read_draft
from sweeps.spec.space.search_space import Point
from trainables.task.loading import load_task

EPOCHS, TIMED_TRIALS = 9, 100


class _Bowl(InlineBackend):
    def __init__(self) -> None:
        super().__init__(lambda: load_task(str(TASKS / "replayed.py"), TASKS).signatures, self._train)
        self.first_start = math.inf

    def start(self, job: Job, point: Point) -> None:
        self.first_start = min(self.first_start, time.perf_counter())
        if job.purpose not in ("search", "canary"):
            raise SweepError("the search is over")
        super().start(job, point)

    def _train(self, job: Job, point: Point, send: Callable[[Message], bool]) -> None:
        loss = sum((value - 0.3) ** 2 / rank for rank, value in enumerate(point.values(), 1))
        for step in range(1, EPOCHS + 1):
            if not send(Report(step, {"val_loss": loss + 1 / step}, last=step == EPOCHS)):
                return


def _launch(file: dict[str, Any]) -> tuple[float, list[float]]:
    """The seconds to its first job, and those of each decision."""
    seconds, backend, began = list[float](), _Bowl(), time.perf_counter()

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start, result = time.perf_counter(), method(*arguments)
            seconds.append(time.perf_counter() - start)
            return result

        return call

    methods = {name: timed(getattr(Scheduler, name)) for name in ("suggest", "on_report", "least_promising")}
    with mock.patch.multiple(Scheduler, **methods):
        try:
            launch_on(lambda *_: backend, read_draft(file), Options(f"{file['workdir']}/out"), time.time(), id)
        except SweepError as error:
            if "the search is over" not in str(error):
                raise
    return backend.first_start - began, seconds


def measure(trials: int, parameters: int) -> None:
    """Sobol draws fill the record. The model then takes it over for the last trials."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as scratch:
        file = {"task": TASKS / "replayed.py", "workdir": scratch, "early_terminate": True}
        file |= {"parameters": {f"x{index}": {"min": 0.0, "max": 1.0} for index in range(parameters)}}
        file |= {"training": {"epochs": EPOCHS, "verbose": 0}}
        _launch(file | {"method": "sobol", "run_cap": trials - TIMED_TRIALS})
        resuming, seconds = _launch(file | {"method": "bayes", "run_cap": trials})
    slowest = np.sort(seconds)[::-1] * 1000
    print(
        f"{trials} trials of {parameters} parameters: resuming {resuming:.2f} s; "
        f"the slowest decision {slowest[0]:.0f} ms, the next {slowest[1]:.0f} ms, the 50th {slowest[49]:.0f} ms",
        flush=True,
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    measure(200, 8)
    measure(3000, 50)


if __name__ == "__main__":
    run_command(main)  # garbage is then collected as seldom as in a sweep
