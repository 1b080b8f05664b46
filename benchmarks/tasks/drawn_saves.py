"""A script whose way of saving, and what it forgets when it resumes, are in the variable HABITS."""

import argparse
import json
import os
import pickle
import signal
import threading
import time
from pathlib import Path
from typing import Any

import torch


class Training:
    """With no torch optimizer, it does the same by hand."""

    def __init__(self, rate: float, uses_optimizer: bool) -> None:
        self.weight, self.average, self.epoch = torch.nn.Parameter(torch.tensor([5.0, -3.0])), torch.zeros(2), 0
        self.optimizer, self.rate, self.velocity = None, rate, torch.zeros(2)
        if uses_optimizer:
            self.optimizer = torch.optim.SGD([self.weight], rate, momentum=0.5)
            self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 3, 0.5)

    def train_epoch(self, pause: float) -> float:
        for _ in range(3):
            time.sleep(pause)
            self.weight.grad = 2 * self.weight.detach()
            if self.optimizer:
                self.optimizer.step()
            else:
                self.velocity = 0.5 * self.velocity + self.weight.grad
                self.weight.data -= self.rate * self.velocity
            self.average = 0.5 * (self.average + self.weight.detach())
        self.epoch, self.rate = self.epoch + 1, self.rate * 0.9
        if self.optimizer:
            self.scheduler.step()
        return float((self.average**2).sum() + (self.weight.detach() ** 2).sum())

    def parts(self) -> dict[str, bytes]:
        state: dict[str, Any] = {"weights": self.weight.data, "average": self.average, "epoch": self.epoch}
        state["optimizer"] = self.optimizer.state_dict() if self.optimizer else self.velocity
        state["scheduler"] = self.scheduler.state_dict() if self.optimizer else self.rate
        return {name: pickle.dumps(value) for name, value in state.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self.weight.data = state.get("weights", self.weight.data)
        self.average, self.epoch = state.get("average", self.average), state.get("epoch", 0)
        if not self.optimizer:
            self.velocity, self.rate = state.get("optimizer", self.velocity), state.get("scheduler", self.rate)
            return
        for name, owner in (("optimizer", self.optimizer), ("scheduler", self.scheduler)):
            if name in state:
                owner.load_state_dict(state[name])


def write(path: Path, data: bytes, habits: dict[str, Any]) -> None:
    with open(partial := f"{path}~" if habits["renames"] else path, "wb") as file:
        file.write(data[:20])
        file.flush()
        time.sleep(0.05 * habits["is_slow"])
        file.write(data[20:])
    if habits["renames"]:
        os.replace(partial, path)


def save(path: Path, parts: dict[str, bytes], habits: dict[str, Any]) -> None:
    time.sleep(0.05 * habits["in_background"])
    if habits["in_shards"]:
        path.mkdir(exist_ok=True)
        for name, data in parts.items():
            write(path / name, data, habits)
    else:
        write(path, pickle.dumps(parts), habits)


def load(path: Path) -> dict[str, Any]:
    is_whole = path.is_file()
    parts = pickle.loads(path.read_bytes()) if is_whole else {each.name: each.read_bytes() for each in path.iterdir()}
    return {name: pickle.loads(parts[name]) for name in ("weights", "average", "epoch", "optimizer", "scheduler")}


def die_once(rate: float, seconds: float) -> None:
    if not (mark := Path(os.environ["MARKS"], str(rate))).exists():
        mark.mkdir()
        (timer := threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL))).daemon = True
        timer.start()


def main() -> None:
    parser, habits = argparse.ArgumentParser(), json.loads(os.environ["HABITS"])
    for name, kind in (("rate", float), ("epochs", int), ("resume", Path)):
        parser.add_argument(f"--{name}", type=kind)
    given, saver = parser.parse_args(), None
    training = Training(given.rate, habits["uses_optimizer"])
    if given.resume:
        training.restore({name: part for name, part in load(given.resume).items() if name not in habits["forgets"]})
    while training.epoch < given.epochs:
        loss = training.train_epoch(0.06)
        if training.epoch == habits["dies_after"][0]:
            die_once(given.rate, habits["dies_after"][1])
        line = f"epoch {training.epoch} " * habits["counts"] + f"val_loss={loss!r}"
        print(line * (not habits["saves_first"]))
        path = Path(habits["name"].replace("*", str(training.epoch)))
        if saver:
            saver.join()
        if habits["in_background"]:
            (saver := threading.Thread(target=save, args=(path, training.parts(), habits))).start()
        else:
            save(path, training.parts(), habits)
        print(line * habits["saves_first"])


if __name__ == "__main__":
    main()
