"""A script that resumes. It saves two files a moment apart, and notes each epoch and save that it begins."""

import argparse
import json
import os
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float)
parser.add_argument("--out", type=Path)
parser.add_argument("--resume", type=Path)
parser.add_argument("--epochs", type=int, default=6)
parser.add_argument("--overwrite", action="store_true", help="save over the last checkpoint")
parser.add_argument("--save-first", action="store_true", help="save before printing the metric")
given = parser.parse_args()


def note(what: str, epoch: int) -> None:
    with open("canary.log" if os.environ.get("SWEEPS_TRIAL", "").endswith("canary") else "begun.log", "a") as file:
        print(what, given.rate, epoch, os.getpid(), file=file)


def save(epoch: int) -> None:
    (folder := given.out / ("checkpoint" if given.overwrite else f"checkpoint-{epoch}")).mkdir(exist_ok=True)
    (folder / "weight.json").write_text(json.dumps(weight))
    note("save", epoch)
    time.sleep(0.25)
    (folder / "progress.json").write_text(json.dumps(epoch))


weight, done = 5.0, 0
if given.resume:
    weight, done = (json.loads((given.resume / f"{name}.json").read_text()) for name in ("weight", "progress"))
for epoch in range(done + 1, given.epochs + 1):
    note("epoch", epoch)
    time.sleep(0.6)
    weight -= given.rate * weight
    if given.save_first:
        save(epoch)
    print(f"epoch={epoch} val_loss={weight!r}")
    if not given.save_first:
        save(epoch)
