"""Kills a sweep at seeded random moments, runs it again, and compares it with an unbroken one.

python -m benchmarks.kills [--count 100] [--at-once 1]
"""

import argparse
import contextlib
import functools
import json
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.harness import SWEEP, TASKS, Launch, offline, timed
from sweeps import load_results

EPOCHS = 6
VICTIMS = ("driver", "worker", "everything")
MOMENTS = ("search", "confirm", "search", "reports", "--fresh")
RESULTS = ("epochs.csv", "confirmation.csv", "best.pt")
_SCRATCH = tempfile.TemporaryDirectory()


@dataclass(frozen=True)
class Outcome:
    what: str
    same_results: bool
    most_epochs_repeated: int
    processes_left: int
    repeats_allowed: int = 2

    @property
    def passed(self) -> bool:
        return self.same_results and self.most_epochs_repeated <= self.repeats_allowed and not self.processes_left


def command(folder: Path, workers: int) -> list[object]:
    sweep = {
        "task": str(TASKS / "logged.py"),
        "parameters": {"learning_rate": [0.001 * 2**power for power in range(4 // workers)]},
        "resources": {"workers": workers},
        "confirm": {"top": 2 // workers, "seeds": 2},
    }
    (folder / "sweep.yaml").write_text(json.dumps(sweep | {"training": {"epochs": EPOCHS, "batch_size": 16}}))
    (folder / "epochs.log").touch()
    return [*SWEEP, folder / "sweep.yaml", "--output", folder / "out"]


def begun(folder: Path) -> list[list[str]]:
    """The trial, rank and process of each epoch that was begun."""
    return [line.split() for line in (folder / "epochs.log").read_text().split("\n")[:-1]]


def results(out: Path) -> list[bytes]:
    return [(out / name).read_bytes() for name in RESULTS]


@functools.cache
def unbroken(workers: int) -> tuple[float, list[bytes], int, Path]:
    folder = Path(_SCRATCH.name, str(workers))
    folder.mkdir()
    seconds, _ = timed(command(folder, workers))
    return seconds, results(folder / "out"), len(begun(folder)), folder / "out"


def _cue(
    moment: str, victim: str, folder: Path, workers: int, generator: random.Random
) -> tuple[Callable[[], bool], float]:
    """What the kill waits for, and how long after. So it lands in its stage on a machine of any speed."""
    seconds, _, lines, _ = unbroken(workers)
    search_lines = lines // 2
    if moment == "reports":
        return (folder / "out" / generator.choice(["trials.csv", "best.yaml", "next.yaml"])).exists, 0
    if moment == "--fresh":
        return (folder / "out/set-aside" / generator.choice([".moving", "1", "1/best.pt", "1/checkpoints"])).exists, 0
    if moment == "search" and victim != "worker" and generator.random() < 0.2:
        return lambda: True, generator.uniform(0, seconds / 2)
    after = generator.randint(1, search_lines) if moment == "search" else generator.randint(search_lines + 1, lines - 2)
    return lambda: len(begun(folder)) >= after, generator.uniform(0, 0.2)


def kill_and_rerun(seed: int, env: dict[str, str] | None = None) -> Outcome:
    generator, moment, workers = random.Random(seed), MOMENTS[seed % 5], 1 + seed % 2
    victim = VICTIMS[seed % 3] if moment in ("search", "confirm") or seed % 3 != 1 else "driver"
    _, expected, _, earlier = unbroken(workers)
    with tempfile.TemporaryDirectory() as scratch:
        folder, flags = Path(scratch), ["--fresh"] * (moment == "--fresh")
        if flags:
            shutil.copytree(earlier, folder / "out")
        with Launch([*command(folder, workers), *flags], env) as launch:
            cue, delay = _cue(moment, victim, folder, workers, generator)
            while not cue() and launch.poll() is None:
                time.sleep(0.01 if moment in ("search", "confirm") else 0.0002)
            time.sleep(delay)
            if victim == "worker":
                with contextlib.suppress(psutil.NoSuchProcess):
                    psutil.Process(int(begun(folder)[-1][2])).kill()
            else:
                launch.kill()
                if victim == "everything":
                    launch.kill_all()
            at = len(begun(folder)) // workers
            errors = launch.communicate(timeout=300)[1]
            if victim == "worker" and launch.returncode:
                raise SystemExit(f"the sweep did not survive the loss of a worker:\n{errors}")
            left, midway = len(launch.survivors()), (folder / "out/set-aside/.moving").exists()
        timed(command(folder, workers), env=env)
        repeated = max(Counter(trial for trial, rank, _ in begun(folder) if rank == "0").values(), default=0) - EPOCHS
        same = results(folder / "out") == expected and (folder / "out/report.html").exists()
        if flags:
            aside = folder / "out/set-aside/1"
            same = (
                same and results(aside) == expected and load_results(aside).epochs.equals(load_results(earlier).epochs)
            )
        what = f"seed {seed}: {victim} in {moment}{', in mid-move' * midway}, {workers} worker(s), {at} epochs begun"
        return Outcome(what, same, repeated, left)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--at-once", type=int, default=1)
    arguments, passed = parser.parse_args(), 0
    with offline(), ThreadPoolExecutor(arguments.at_once) as pool:
        unbroken(1), unbroken(2)
        for outcome in pool.map(kill_and_rerun, range(arguments.count)):
            print(outcome, flush=True)
            passed += outcome.passed
    print(f"{passed} of {arguments.count} passed")
    sys.exit(passed < arguments.count)


if __name__ == "__main__":
    main()
