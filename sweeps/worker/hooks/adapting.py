"""What the callbacks for Hugging Face's Trainer and for Lightning share."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from typing import Any

from . import gate, tap
from .noting import note, numbers_to_note

PLAN = "SWEEPS_PLAN"
"""JSON: the `checkpoint` to go on from and its `teller`, a `folder` to save in, and the `shares` of the rungs."""
_TRAINING_PER_SAVE = 20


def plan() -> dict[str, Any]:
    return dict(json.loads(os.environ.get(PLAN, "{}")))


def is_known(name: str, version: str, oldest: tuple[int, int], beyond: int) -> bool:
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if not (known := oldest <= numbers < (beyond,)):
        span = f"{oldest[0]}.{oldest[1]} to {beyond - 1}.x"
        note("notice", f"ray-sweeps knows {name} {span}, and not {version}. It reads what the script logs or prints.")
    return known and sys.version_info[:2] != (3, 8)


class Training:
    """One call of `train` or `fit`. Only a script's first resumes, since a later one may need all before it."""

    _count = 0

    def __init__(self) -> None:
        Training._count += 1
        self.folder: str | None = plan().get("folder") if Training._count == 1 else None
        self.checkpoint = plan().get("checkpoint") if self.folder and plan().get("teller") == "trainer" else None
        self._share = self._asked = self._saved = self._cost = 0.0

    def begin(self) -> None:
        if gate.is_open():
            note("training", bool(self.folder))

    def report(self, logged: Any, counters: dict[str, float], share: float | None, is_over: bool = False) -> None:
        if numbers := numbers_to_note(logged):
            note("trainer", numbers, counters, share, is_over)

    def wants_checkpoint(self, share: float | None) -> bool:
        """At a rung, and else as often as costs a twentieth of the time. Ranks must agree on rank 0's answer."""
        before, self._share, rungs = self._share, share or 0.0, plan().get("shares", [])
        slack = (self._share - before) / 2 if before else self._share / 2
        is_rung = rungs is None or any(before < rung + slack and rung <= self._share + slack for rung in rungs)
        self._asked = time.monotonic()
        return self._share < 1 and (is_rung or self._asked - self._saved > _TRAINING_PER_SAVE * self._cost)

    def saved(self, path: str) -> None:
        self._saved = time.monotonic()
        self._cost = self._saved - self._asked
        if tap.current:
            tap.current.on_checkpoint(path, "trainer")
