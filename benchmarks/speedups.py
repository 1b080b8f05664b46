"""The dry run's advice beside what following it gives: python -m benchmarks.speedups [ROUNDS]"""

import re
import sys

from benchmarks.harness import SWEEP, TASKS, offline, timed
from benchmarks.speed import spread
from benchmarks.workloads import Sweep, as_file, run_ours

CNN: Sweep = {
    "task": str(TASKS / "cnn.py"),
    "parameters": {"lr": [1e-3, 1e-2]},
    "training": {"epochs": 4, "batch_size": 64},
}


def training_seconds(sweep: Sweep) -> float:
    return sum(trial.seconds for trial in run_ours(sweep)[1].members.values())


if __name__ == "__main__":
    with offline(), as_file(CNN) as file:
        seconds, plan = timed([*SWEEP, file, "--dry-run"])
        print(f"The dry run took {seconds:.0f} s. {plan[plan.index('Speed:') :]}", flush=True)
        for key, value, advised in re.findall(r"training\.(\w+): (\w+) +([\d.]+) of the time", plan):
            changed = CNN | {"training": CNN["training"] | {key: value}}
            rounds = range(int(sys.argv[1] if sys.argv[1:] else 3))
            ratios = [training_seconds(changed) / training_seconds(CNN) for _ in rounds]
            print(f"{key}: advised {advised}, and gave {spread(ratios, 2)}", flush=True)
