"""How soon a lender trains, and how the rate of trials grows with lenders: python -m benchmarks.lenders"""

import contextlib
import sys
import time
from pathlib import Path

from benchmarks.harness import SWEEP, TASKS, Launch, offline
from benchmarks.workloads import as_file
from sweeps.record.state import Record
from sweeps.record.storage import Folder

SECONDS, TRIALS_EACH = 6, 4


def measure(lenders: int) -> tuple[float, float]:
    """The seconds from the lenders' start to the first training, and the trials a second once all have had one."""
    parameters = {"index": list(range(1, 1000)), "pause": SECONDS / 3}
    sweep = {"task": str(TASKS / "sleeping.py"), "parameters": parameters, "resources": {"gpus_per_worker": 0}}
    with as_file(sweep) as file, contextlib.ExitStack() as stack:
        output = file.parent / "out"
        stack.enter_context(Launch([*SWEEP, file, "--output", output, "--listen", "127.0.0.1", "--head-only"]))
        while not Path(output, ".locks/invitation").exists():
            time.sleep(0.1)
        time.sleep(5)  # for the driver's own Ray
        began = time.time()
        for _ in range(lenders):
            stack.enter_context(Launch([sys.executable, "-m", "sweeps", "join", output, "--cpus=1"]))
        while True:
            time.sleep(2)
            trials = [each for each in Record.read(Folder(output)).trials.values() if each.finished]
            if len(trials) >= lenders * (TRIALS_EACH + 3):
                break
    starts = sorted(trial.attempts[0].began or 0 for trial in trials)
    steady = starts[-lenders * TRIALS_EACH - 1 :]
    return starts[0] - began, (len(steady) - 1) / (steady[-1] - steady[0])


if __name__ == "__main__":
    with offline():
        (start, one), (_, eight) = measure(1), measure(8)
    print(
        f"a lender trains after {start:.1f} s; eight give {eight / one:.2f} times the rate of one ({one:.3f} a second)"
    )
