"""A dataset ten times the bound of the store of examples, with sharing on and off: python -m benchmarks.sharing"""

import contextlib
import time
from pathlib import Path

import psutil

from benchmarks.harness import SWEEP, Launch, offline
from benchmarks.speed import spread
from benchmarks.workloads import WORKLOADS, as_file
from sweeps import load_results
from sweeps.worker.forking.scratch import short_temporary_folder

EXAMPLES, ROUNDS = 40_000, 3
BOUND_MB = EXAMPLES * 28 * 28 * 4 / 1e6 / 10


def watched(share: object) -> tuple[float, float, float, list[float]]:
    """Seconds, the peak MB of the store and of all processes, and the scores."""
    parameters = {"learning_rate": [1e-3, 3e-3], "batch_size": [64, 128], "train_size": EXAMPLES}
    sweep = WORKLOADS["augmented"] | {"parameters": parameters, "training": {"epochs": 1, "share_data": share}}
    store = memory = 0
    with as_file(sweep | {"resources": {"shared_data_mb": BOUND_MB}}) as file:
        began = time.perf_counter()
        with Launch([*SWEEP, file, "--output", file.parent / "out"]) as launch:
            while launch.poll() is None:
                with contextlib.suppress(OSError, psutil.Error):
                    files = Path(short_temporary_folder()).glob("sweeps-*/examples/*")
                    store = max(store, sum(each.stat().st_size for each in files))
                    if int(10 * (time.perf_counter() - began)) % 20 == 0:
                        memory = max(memory, sum(each.memory_full_info().pss for each in launch.processes()))
                time.sleep(0.1)
            seconds = time.perf_counter() - began
        return seconds, store / 1e6, memory / 1e6, load_results(file.parent / "out").trials.score.tolist()


if __name__ == "__main__":
    with offline():
        pairs = [(watched("auto"), watched(False)) for _ in range(ROUNDS)]
    print(f"on over off: {spread([on[0] / off[0] for on, off in pairs], 2)}, off {pairs[0][1][0]:.0f} s")
    print(f"the store's peak: {max(on[1] for on, _ in pairs):.2f} MB of {BOUND_MB:.2f}")
    print(f"all processes: {max(on[2] for on, _ in pairs):.0f} MB on, {max(off[2] for _, off in pairs):.0f} MB off")
    print(f"the scores are {'' if all(on[3] == off[3] for on, off in pairs) else 'NOT '}the same")
