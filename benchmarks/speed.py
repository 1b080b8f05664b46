"""The same trials through us and through the peers, as whole processes and in alternation.

python -m benchmarks.speed [--work mlp strided augmented text tiny] [--peers optuna ...] [--rounds 3] [--checkouts DIR]
"""

import argparse
import os
import sys
from statistics import median

from benchmarks.harness import offline, timed
from benchmarks.peers import PEERS
from benchmarks.workloads import WORKLOADS, Sweep, as_file, run_ours

_ONCE = ("tune", "tune-reuse", "tune-train")  # slow, and far from us


def contend(name: str, sweep: Sweep) -> tuple[float, float | None]:
    """Seconds, and the best validation loss."""
    if name not in PEERS:
        seconds, record = run_ours(sweep, **{} if name == "ours" else {"cwd": name, "env": {"PYTHONPATH": name}})
        return seconds, min(trial.score for trial in record.members.values())
    with as_file(sweep) as file:
        seconds, output = timed([sys.executable, "-m", "benchmarks.peers", name, file])
    printed = float(output.split()[-1])
    return (printed, None) if name == "floor" else (seconds, printed)


def spread(values: list[float], digits: int) -> str:
    ends = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" if values[1:] else ""
    return f"{median(values):.{digits}f}{ends}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3, help=f"{', '.join(_ONCE)} run in the first only")
    parser.add_argument("--checkouts", nargs="*", default=[], type=os.path.abspath, help="other versions of ours")
    arguments = parser.parse_args()
    for work in arguments.work:
        runs: dict[str, list[tuple[float, float | None]]] = {
            name: [] for name in ("ours", *arguments.checkouts, *arguments.peers)
        }
        with offline():
            for number in range(arguments.rounds):
                for name in reversed(runs) if number % 2 == 0 else runs:
                    if number == 0 or name not in _ONCE:
                        runs[name].append(contend(name, WORKLOADS[work]))
        print(f"{work}: median seconds (range); ours over theirs, round by round; best val_loss")
        for name, results in runs.items():
            ratios = [ours[0] / theirs[0] for ours, theirs in zip(runs["ours"], results, strict=False)]
            best = "" if results[0][1] is None else f"{results[0][1]:.4g}"
            print(f"  {name:17}{spread([each[0] for each in results], 1):24}{spread(ratios, 3):28}{best}", flush=True)


if __name__ == "__main__":
    main()
