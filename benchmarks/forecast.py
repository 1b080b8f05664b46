"""The dry run's forecast beside the real time: python -m benchmarks.forecast [FOLDER for the results]"""

import re
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, SWEEP, offline, timed
from benchmarks.workloads import WORKLOADS, as_file
from sweeps import load_results

_SECONDS = {"s": 1, "min": 60, "h": 3600}


def compare(name: str, file: Path, output: Path) -> None:
    spec = timed([*SWEEP, file, "--output", output, "--dry-run"])[1]
    amount, unit, epochs, memory = re.findall(
        r"about ([\d.]+) (\w+) for ([\d,]+) epochs\n +memory +about (.+?B)", spec
    )[0]
    expected, real = float(amount) * _SECONDS[unit], timed([*SWEEP, file, "--output", output])[0]
    results = load_results(output)
    print(
        f"{name}: forecast {expected:.0f} s, real {real:.0f} s ({expected / real - 1:+.0%}); "
        f"epochs {epochs} and {len(results.epochs)}; "
        f"memory {memory} and {results.workers.memory_usage_mb.max():.0f} MB",
        flush=True,
    )


if __name__ == "__main__":
    with offline(), tempfile.TemporaryDirectory() as scratch, as_file(WORKLOADS["mlp"]) as mlp:
        for name, file in (("mlp", mlp), ("fashion_cnn", ROOT / "examples/fashion_cnn/sweep.yaml")):
            compare(name, file, Path(sys.argv[1] if sys.argv[1:] else scratch, name))
