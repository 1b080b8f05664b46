"""The sweeps that are timed."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.harness import SWEEP, TASKS, timed

Sweep = dict[str, Any]


def _grid(task: str, rates: list[float], warmups: list[int], batch_sizes: list[int], epochs: int) -> Sweep:
    parameters = {"learning_rate": rates, "warmup_epochs": warmups, "batch_size": batch_sizes}
    return {"task": str(TASKS / f"{task}.py"), "parameters": parameters, "training": {"epochs": epochs}}


def tiny(trials: int) -> Sweep:
    return _grid("tiny", [round(0.5 * (index + 1) / trials, 6) for index in range(trials)], [0], [32], 1)


WORKLOADS = {
    "mlp": _grid("mlp", [3e-4, 1e-3, 3e-3, 1e-2], [0, 1], [32, 64, 128], 5),
    "strided": _grid("strided", [1e-3, 3e-3, 1e-2], [0, 1], [32, 128], 3),
    "augmented": _grid("augmented", [3e-4, 1e-3, 3e-3, 1e-2], [0, 1], [32, 128], 3),
    "text": _grid("text", [1e-3, 3e-3, 1e-2], [0, 1], [32, 128], 3),
    "tiny": tiny(100),
    "instant": tiny(1),
}


@contextmanager
def as_file(sweep: Sweep) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "sweep.yaml")).write_text(json.dumps(sweep))
        yield file


def run_ours(sweep: Sweep, **options: Any) -> tuple[float, Any]:
    """The whole command's seconds, and its record."""
    from sweeps.record.state import Record
    from sweeps.record.storage import Folder

    with as_file(sweep) as file:
        seconds, _ = timed([*SWEEP, file, "--output", file.parent / "out"], **options)
        return seconds, Record.read(Folder(file.parent / "out"))
