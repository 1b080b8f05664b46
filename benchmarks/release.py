"""This code beside an earlier commit's, in alternation: python -m benchmarks.release [COMMIT] [--rounds 5]"""

import argparse
import contextlib
import subprocess
import tempfile
import time
from statistics import median

import psutil

from benchmarks.harness import ROOT, SWEEP, TASKS, Launch, offline
from benchmarks.speed import spread
from benchmarks.workloads import WORKLOADS, as_file, run_ours

LARGE = {
    "task": str(TASKS / "large.py"),
    "parameters": {"learning_rate": [0.001 * 2**power for power in range(8)]},
    "training": {"epochs": 3, "steps_per_epoch": 150},
    "resources": {"cpus_per_worker": 0.25, "max_concurrent": 4},
}


def peak_memory(**options: object) -> float:
    """Of all the sweep's processes in MB, with each shared page counted once."""
    peak = 0
    with as_file(LARGE) as file, Launch([*SWEEP, file, "--output", file.parent / "out"], **options) as launch:
        while launch.poll() is None:
            total = 0
            for process in launch.processes():
                with contextlib.suppress(psutil.Error):
                    total += process.memory_full_info().pss
            peak = max(peak, total)
            time.sleep(0.3)
        if launch.returncode:
            raise SystemExit(launch.communicate()[1])
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="b53ea90")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as earlier, offline():
        archive = subprocess.check_output(["git", "archive", arguments.commit, "sweeps", "trainables"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        subprocess.run([SWEEP[0], "-m", "compileall", "-q", earlier], check=True)
        sides = {
            name: {"cwd": root, "env": {"PYTHONPATH": str(root)}} for name, root in (("now", ROOT), ("then", earlier))
        }
        seconds, curves = {name: [] for name in sides}, set()
        for number in range(arguments.rounds):
            for name in sorted(sides, reverse=number % 2 == 1):
                taken, record = run_ours(WORKLOADS["mlp"], **sides[name])
                seconds[name].append(taken)
                curves.add(str([[epoch.metrics for epoch in trial.epochs] for trial in record.trials.values()]))
        ratios = [now / then for now, then in zip(*seconds.values(), strict=True)]
        now, then = map(median, seconds.values())
        print(f"the MLP sweep: {now:.1f} s against {then:.1f} s: {spread(ratios, 2)}")
        print(f"its curves are {'the same, bit for bit' if len(curves) == 1 else 'NOT the same'}", flush=True)
        now, then = (peak_memory(**options) for options in sides.values())
        print(f"four slots on 700 MB of data: {now:.0f} MB against {then:.0f} MB")


if __name__ == "__main__":
    main()
