"""Scripts that save in random ways and forget random parts of their state, killed or paused at random.

Every curve must be the unbroken one, and the winner's files must load.

python -m benchmarks.saves [--draws 100] [--first 0]
"""

import argparse
import contextlib
import io
import json
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.harness import TASKS, offline
from benchmarks.local import LocalBackend
from benchmarks.tasks.drawn_saves import Training, load
from sweeps.launch import Options, launch_on
from sweeps.spec.checking import read_draft

_EPOCHS, _RATES = 6, [0.01, 0.02, 0.04]
_NAMES = ("last.pt", "best.bin", "zustand", "state-*.dat", "*th", "checkpoint-*")
_PARTS = ("weights", "average", "epoch", "optimizer", "scheduler")


def draw_habits(seed: int) -> dict[str, Any]:
    draw = random.Random(seed)
    chances = {"uses_optimizer": 0.7, "counts": 0.8, "pauses": 0.5, "in_background": 0.25, "renames": 0.25}
    chances |= dict.fromkeys(("is_slow", "in_shards", "saves_first"), 0.4)
    habits: dict[str, Any] = {name: draw.random() < chance for name, chance in chances.items()}
    dies = not habits["pauses"] or draw.random() < 0.3
    return habits | {
        "name": draw.choice(_NAMES),
        "forgets": [part for part in _PARTS if draw.random() < 0.12],
        "dies_after": [draw.randint(1, _EPOCHS - 1) * dies, draw.uniform(0, 0.3)],
    }


def judge(seed: int, scratch: Path) -> str:
    """`resumed` or `started over` if all is right, and else what is wrong."""
    habits, said = draw_habits(seed), io.StringIO()
    for name in ("project", "marks"):
        (scratch / name).mkdir(parents=True)
    shutil.copy(TASKS / "drawn_saves.py", scratch / "project/train.py")
    sweep = {
        "program": "train.py",
        "workdir": str(scratch / "project"),
        "parameters": {"rate": _RATES if habits["pauses"] else _RATES[0], "epochs": _EPOCHS},
        "resume": {"checkpoint": habits["name"], "args": ["--resume=${checkpoint}"]},
        "early_terminate": habits["pauses"],
    }
    with (
        mock.patch.dict(os.environ, HABITS=json.dumps(habits), MARKS=str(scratch / "marks")),
        contextlib.redirect_stderr(said),
        contextlib.redirect_stdout(said),
    ):
        record = launch_on(LocalBackend, read_draft(sweep), Options(scratch / "results"), 0, lambda it: it.record)
    for trial in record.members.values():
        unbroken, curve = Training(trial.parameters["rate"], habits["uses_optimizer"]), trial.epochs
        length = _EPOCHS if trial.status == "completed" else len(curve)
        if [epoch.metrics["val_loss"] for epoch in curve] != [unbroken.train_epoch(0) for _ in range(length)]:
            return f"changed the curve of {trial.id}"
        if trial.score is None:
            return f"left {trial.id} {trial.status}: {trial.ending}"
        for path in (scratch / "results/trials" / trial.id).glob(habits["name"]):
            try:
                load(path)
            except Exception as error:
                return f"left {path.name} of {trial.id} torn ({error!r})"
    return "started over" if "starts over" in said.getvalue() else "resumed"


def _judge_alone(seed: int) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        return judge(seed, Path(scratch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    given, counts = parser.parse_args(), Counter[tuple[bool, str]]()
    seeds = range(given.first, given.first + given.draws)
    with offline(), ProcessPoolExecutor(3, get_context("spawn")) as pool:
        for seed, outcome in zip(seeds, pool.map(_judge_alone, seeds), strict=True):
            habits, is_right = draw_habits(seed), outcome in ("resumed", "started over")
            counts[bool(habits["forgets"]), outcome if is_right else "wrong"] += 1
            if not is_right:
                print(f"draw {seed} {outcome}: {habits}", flush=True)
    for forgets in (False, True):
        outcomes = ", ".join(f"{count} {name}" for (kind, name), count in sorted(counts.items()) if kind == forgets)
        print(f"scripts that forget {'something' if forgets else 'nothing'}: {outcomes}")
    sys.exit(counts[True, "wrong"] + counts[False, "wrong"] > 0)


if __name__ == "__main__":
    main()
