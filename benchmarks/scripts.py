"""24 short trials of a Lightning script, beside a new process for each, two at a time: python -m benchmarks.scripts"""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import TASKS, offline, timed
from benchmarks.workloads import run_ours

SCRIPT, RATES = str(TASKS / "lightning_script.py"), [round(0.001 * (index + 1), 3) for index in range(24)]


def alone(rate: float) -> float:
    output = timed([sys.executable, SCRIPT, f"--lr={rate}"], env={"OMP_NUM_THREADS": "1"})[1]
    return min(map(float, re.findall(r"val_loss=(.*)", output)))


if __name__ == "__main__":
    with offline():
        ours, record = run_ours({"program": SCRIPT, "parameters": {"lr": RATES}, "resources": {"max_concurrent": 2}})
        began = time.perf_counter()
        with ThreadPoolExecutor(2) as pool:
            scores = dict(zip(RATES, pool.map(alone, RATES), strict=True))
        theirs = time.perf_counter() - began
    same = scores == {trial.parameters["lr"]: trial.score for trial in record.members.values()}
    print(f"ours {ours:.1f} s, a process each {theirs:.1f} s: {ours / theirs:.2f}")
    print(f"the scores are {'' if same else 'NOT '}the same")
