"""What checking resumed trials adds to a sweep that pauses: python -m benchmarks.resuming [ROUNDS]"""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness import TASKS, offline
from benchmarks.speed import spread
from benchmarks.workloads import WORKLOADS, run_ours

# With no witness, nothing is rehearsed or compared. With no digests, the task's state is not looked at.
_WITHOUT_THE_CHECK = """
from sweeps.worker.runners.loop import training
from trainables.state.task_state import TaskState
training._add_witness = lambda *given: None
TaskState._digests = lambda self: ({}, {})
TaskState.is_partly_opaque = False
"""


def seconds(name: str, checked: bool) -> tuple[float, list[int]]:
    """With each trial's number of epochs. One trial runs at a time, so that both sweeps decide alike."""
    with tempfile.TemporaryDirectory() as folder:
        code = f"import sys\nsys.path.append({str(TASKS)!r})\nfrom {name} import *\n"
        (task := Path(folder, "task.py")).write_text(code + _WITHOUT_THE_CHECK * (not checked))
        keys = {"task": str(task), "training": {"epochs": 9}, "resources": {"max_concurrent": 1}}
        took, record = run_ours(WORKLOADS[name] | keys | {"early_terminate": True})
    assert any(trial.pauses for trial in record.members.values())
    return took, [round(trial.epochs_spent) for trial in record.members.values()]


if __name__ == "__main__":
    with offline():
        for work in ("mlp", "strided"):
            orders = [(True, False), (False, True)] * int(sys.argv[1] if sys.argv[1:] else 3)
            rounds = [{checked: seconds(work, checked) for checked in order} for order in orders[: len(orders) // 2]]
            assert all(each[True][1] == each[False][1] for each in rounds), "a trial started over"
            ratios = [each[True][0] / each[False][0] for each in rounds]
            plain, epochs = rounds[0][False]
            print(
                f"{work}: {spread(ratios, 3)} of {plain:.1f} s, {len(epochs)} trials, {sum(epochs)} epochs", flush=True
            )
