"""What a sweep costs beside its training: python -m benchmarks.overhead [start] [scale] [reports] [group]"""

import sys
import time
from statistics import median

from benchmarks.harness import SWEEP, offline, timed
from benchmarks.workloads import WORKLOADS, as_file, run_ours, tiny

_BARE_INIT = "import time, ray; began = time.time(); ray.init('local'); print(time.time() - began)"
_IMPORTS = "import time; began = time.time(); import torch, ray.tune; print(time.time() - began)"


def start() -> None:
    rows = []
    for _ in range(3):
        imports, init = (float(timed([sys.executable, "-c", script])[1]) for script in (_IMPORTS, _BARE_INIT))
        began = time.time()
        _, record = run_ours(WORKLOADS["mlp"] | {"run_cap": 2})
        first = min(trial.attempts[0].began + trial.epochs[0].seconds for trial in record.trials.values()) - began
        with as_file({"task": "digits", "run_cap": 0}) as file:
            refusal = timed(["sh", "-c", '! "$@"', "sh", *SWEEP, file])[0]
        rows.append((imports, init, first, first / (imports + init), timed([*SWEEP, "--help"])[0], refusal))
    names = (
        "import torch, ray.tune",
        "ray.init()",
        "first result",
        "its ratio to their sum",
        "--help",
        "refusing a file",
    )
    print(
        "; ".join(f"{name} {median(values):.2f}" for name, values in zip(names, zip(*rows, strict=True), strict=True))
    )


def scale() -> None:
    for count in (200, 2000):
        seconds, record = run_ours(tiny(count))
        attempts = [trial.attempts[0] for trial in record.trials.values()]
        each = (max(each.ended for each in attempts) - min(each.began for each in attempts)) / count
        early, late = (
            max(each.workers[0].memory_usage_mb for each in part) for part in (attempts[20:40], attempts[-20:])
        )
        print(
            f"{count} tiny trials: {each:.4f} s each, {seconds / count:.4f} with start-up and reports; "
            f"a worker holds {early:.0f} MB at first and {late:.0f} MB at the end"
        )


def reports() -> None:
    """With next to no training, the driver is the limit."""
    _, record = run_ours(tiny(2) | {"training": {"epochs": 2000}})
    attempts = [trial.attempts[0] for trial in record.trials.values()]
    seconds = max(each.ended for each in attempts) - min(each.began for each in attempts)
    print(f"one report, with its checkpoint and on shared cores: {seconds / 4000 * 1000:.1f} ms")


def group() -> None:
    _, record = run_ours(tiny(21) | {"resources": {"workers": 2}})
    first, *rest = record.trials.values()
    gaps = [
        trial.attempts[0].ended - before.attempts[0].ended - trial.seconds
        for before, trial in zip([first, *rest], rest, strict=False)
    ]
    later = f"each later trial adds {median(gaps):.3f} s (at most {max(gaps):.3f})"
    opening = first.attempts[0].began - record.launches[0].began
    print(f"a two-worker group starts in {opening:.1f} s; {later}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, scale, reports, group)}
    with offline():
        for name in sys.argv[1:] or parts:
            parts[name]()
