"""Kills a sweep at seeded random moments, runs it again, and compares it with an unbroken one.

python -m benchmarks.kills [SEED...]
"""

import contextlib
import functools
import json
import random
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.harness import SWEEP, TASKS, Launch, offline, timed

EPOCHS = 6
VICTIMS = ("driver", "worker", "everything")


@dataclass(frozen=True)
class Outcome:
    what: str
    same_curves: bool
    most_epochs_repeated: int
    processes_left: int

    @property
    def passed(self) -> bool:
        return self.same_curves and self.most_epochs_repeated <= 2 and not self.processes_left


def command(folder: Path, workers: int) -> list[object]:
    rates = [0.001 * 2**power for power in range(8 // workers)]
    sweep = {
        "task": str(TASKS / "logged.py"),
        "parameters": {"learning_rate": rates},
        "resources": {"workers": workers},
    }
    (folder / "sweep.yaml").write_text(json.dumps(sweep | {"training": {"epochs": EPOCHS, "batch_size": 16}}))
    (folder / "epochs.log").touch()
    return [*SWEEP, folder / "sweep.yaml", "--output", folder / "out"]


def begun(folder: Path) -> list[list[str]]:
    """The rate, rank and process of each epoch that was begun."""
    return [line.split() for line in (folder / "epochs.log").read_text().split("\n")[:-1]]


@functools.cache
def unbroken(workers: int) -> tuple[float, bytes, int]:
    with tempfile.TemporaryDirectory() as scratch:
        seconds, _ = timed(command(Path(scratch), workers))
        return seconds, Path(scratch, "out/epochs.csv").read_bytes(), len(begun(Path(scratch)))


def kill_and_rerun(seed: int) -> Outcome:
    generator, victim, workers = random.Random(seed), VICTIMS[seed % 3], 1 + seed % 2
    seconds, curves, lines = unbroken(workers)
    # Most moments follow a random epoch's start, which lands them in training on a machine of any speed.
    starting_up = victim != "worker" and generator.random() < 0.2
    after, delay = (
        (0, generator.uniform(0, seconds / 2))
        if starting_up
        else (generator.randint(1, lines - 2), generator.uniform(0, 0.2))
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with Launch(command(folder, workers)) as launch:
            while len(begun(folder)) < after and launch.poll() is None:
                time.sleep(0.01)
            time.sleep(delay)
            if victim == "driver":
                launch.kill()
            elif victim == "everything":
                launch.kill_all()
            else:
                with contextlib.suppress(psutil.NoSuchProcess):
                    psutil.Process(int(begun(folder)[-1][2])).kill()
            at = len(begun(folder)) // workers
            errors = launch.communicate(timeout=300)[1]
            if victim == "worker" and launch.returncode:
                raise SystemExit(f"the sweep did not survive the loss of a worker:\n{errors}")
            left = len(launch.survivors())
        timed(command(folder, workers))
        repeated = max(Counter(rate for rate, rank, _ in begun(folder) if rank == "0").values()) - EPOCHS
        what = f"seed {seed}: {victim}, {workers} worker(s), with {at} epochs begun"
        return Outcome(what, (folder / "out/epochs.csv").read_bytes() == curves, repeated, left)


def main() -> None:
    outcomes = []
    with offline():
        for seed in map(int, sys.argv[1:] or range(20)):
            outcomes.append(kill_and_rerun(seed))
            print(outcomes[-1], flush=True)
    passed = sum(each.passed for each in outcomes)
    print(f"{passed} of {len(outcomes)} passed")
    sys.exit(passed < len(outcomes))


if __name__ == "__main__":
    main()
