"""The tap on torch's optimizers. Just before a step, a script is not saving, and its state is the one that it saved.

So that is where its state is noted, its checkpoint is copied, and it is stopped. An ordinary step reads no tensor.
A script with no torch optimizer is held before its writes instead.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

from . import checksums, gate
from .noting import before, note, note_imports

_MOST_OPTIMIZERS, _MOST_TURNS, _ONE_BURST = 8, 20, 0.02
_FREE_SECONDS, _SHARE_FOR_FALSE_ALARMS = 0.5, 0.01
_schedulers: weakref.WeakSet[Any] = weakref.WeakSet()


class WarmUp:
    """The stretch in which the rate has not fallen yet, and either still rises or is below the optimizer's own."""

    def __init__(self) -> None:
        self.rate: float | None = None
        self.is_on = self._has_fallen = False

    def step(self, optimizer: Any) -> None:
        group = optimizer.param_groups[-1]
        if not isinstance(rate := group.get("lr"), float):  # a tensor, which may be on a GPU
            return
        own = group.get("initial_lr", optimizer.defaults.get("lr") if len(optimizer.param_groups) == 1 else rate)
        earlier, self.rate = rate if self.rate is None else self.rate, rate
        self._has_fallen |= rate < earlier
        self.is_on = not self._has_fallen and (rate > earlier or (isinstance(own, float) and rate < 0.99 * own))


class Tap:
    def __init__(self) -> None:
        self.steps, self.warm_up, self._rates = 0, WarmUp(), 0.0
        self.start: dict[str, Any] | None = None
        """What the first step began with."""
        self._optimizers: list[weakref.ref[Any]] = []
        self._wanted = os.environ.get(gate.GATE, "/none") + gate.WANTED
        self._has_saved = self._has_written = self._in_background = False
        self.at_next_step: list[Callable[[dict[str, Any]], None]] = []
        """Each is given the witness of that step, once."""
        self._turns, self._witness_at = 0, -1
        self._began, self._wasted, self._called = time.monotonic(), 0.0, 0.0

    def on_step(self, optimizer: Any) -> None:
        is_new = len(self._optimizers) < _MOST_OPTIMIZERS and weakref.ref(optimizer) not in self._optimizers
        if is_new:
            self._wasted *= bool(self.steps)  # preparing the data does not count against training
            self._optimizers.append(weakref.ref(optimizer))
            with contextlib.suppress(AttributeError):  # a wrapper that never called Optimizer.__init__
                optimizer.register_state_dict_pre_hook(_on_state_dict)
        while self.at_next_step and not _is_recording():
            self.at_next_step.pop(0)(self._witness(optimizer, is_new))
        was_warming = self.warm_up.is_on
        if self._optimizers[0]() is optimizer:
            self.warm_up.step(optimizer)
        has_turned = was_warming != self.warm_up.is_on and self._turns < _MOST_TURNS
        is_due = self._has_saved or self._has_written or self.steps == self._witness_at
        if (is_new or is_due or has_turned or os.access(self._wanted, os.F_OK)) and not _is_recording():
            self._turns += has_turned
            self._call(optimizer, is_new, is_due)
        self.steps, self._rates = self.steps + 1, self._rates + (self.warm_up.rate or 0.0)

    def _call(self, optimizer: Any, is_new: bool, is_due: bool) -> None:
        began, is_sure = time.monotonic(), self._has_saved
        self._has_saved = self._has_written = False
        details: dict[str, Any] = {"is_warming": self.warm_up.is_on, "rate": self.warm_up.rate, "is_new": is_new}
        details["own_rates"] = own_rates(optimizer) if is_new else []
        if not self.steps or (gate.RESUMES in os.environ and (is_due or is_new)):
            with contextlib.suppress(Exception):  # with no witness, a resumed script must repeat a report instead
                details["witness"] = self._witness(optimizer, is_new)
        self.start = self.start or details.get("witness")
        if gate.is_open():
            if not self.steps:
                note_imports()
            answer = gate.call("step", in_background=self._in_background, **details)
            self._witness_at = answer.get("witness_at", self._witness_at)
            self._wasted += 0 if is_sure or answer.get("copied") else time.monotonic() - began
        elif "witness" in details and gate.RESUMES in os.environ and (is_sure or not self.steps):
            note("witness", _rank(), details["witness"])

    def _witness(self, optimizer: Any, is_new: bool) -> dict[str, Any]:
        import torch

        others = (each() for each in self._optimizers if each() is not optimizer and each() is not None)
        states = [
            checksums.state_of(each, [own for own in _schedulers if getattr(own, "optimizer", None) is each])
            for each in (optimizer, *others)
        ]
        gradients = [checksums.local(each.grad) for each in checksums.parameters_of(optimizer) if each.grad is not None]
        repeats = bool(gradients) and all(each.device.type == "cpu" for each in gradients)
        found = {"steps": self.steps, "states": states, "rates": self._rates}
        found["gradients"] = checksums.checksum(gradients) if repeats else None
        if not self.steps:  # a closure computes the gradients only after this
            size = sum(torch.linalg.vector_norm(each).float().cpu() for each in gradients)
            found["draws"] = float(size) if gradients else str(checksums.checksum([torch.get_rng_state()]))
        return found

    def on_save(self) -> None:
        self._has_saved = gate.RESUMES in os.environ

    def on_write(self) -> None:
        """Before a file is replaced or deleted."""
        now = time.monotonic()
        self._in_background |= gate.is_in_background()
        # A script that writes thousands of files, or a status file at every step, must not wait at each.
        is_affordable = self._wasted < _FREE_SECONDS + _SHARE_FOR_FALSE_ALARMS * (now - self._began)
        if self.steps:
            self._has_written |= is_affordable and gate.RESUMES in os.environ
        elif gate.is_open() and (is_affordable or now - self._called > _ONE_BURST or os.access(self._wanted, os.F_OK)):
            has_copied = gate.call("write", in_background=self._in_background).get("copied")
            self._called = time.monotonic()
            self._wasted += 0 if has_copied else self._called - now

    def on_checkpoint(self, path: Any, teller: str) -> None:
        """The script, or its framework, says that this file or folder is whole."""
        self.on_save()
        if gate.is_open():
            note("checkpoint", os.path.abspath(path), teller)
            if not self.steps:
                gate.call("checkpoint")


def own_rates(optimizer: Any) -> list[float]:
    """Those that the optimizer was made with, and that its groups have or had before any schedule."""
    rates = [group.get("initial_lr", group.get("lr")) for group in optimizer.param_groups]
    rates.append(getattr(optimizer, "defaults", {}).get("lr"))
    return sorted({float(rate) for rate in rates if isinstance(rate, (int, float))})  # noqa: UP038, RUF100


def _rank() -> int:
    distributed = sys.modules["torch"].distributed
    is_joined = distributed.is_available() and distributed.is_initialized()
    return int(distributed.get_rank() if is_joined else os.environ.get("RANK", 0))


def _is_recording() -> bool:
    """A CUDA graph must not hold our work."""
    cuda = sys.modules["torch"].cuda
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


def _on_state_dict(_: Any) -> None:
    if current:
        current.on_save()


def _on_step(optimizer: Any, *_: Any) -> None:
    if not sys.modules["torch"].compiler.is_compiling() and current:
        current.on_step(optimizer)


@functools.cache
def _install(torch: Any) -> None:
    if not hasattr(getattr(torch, "compiler", None), "is_compiling"):  # a command may name a Python with an old torch
        return
    sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(_on_step)
    for owner in (torch.optim.lr_scheduler.LRScheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        before(owner, "__init__", lambda scheduler, *_, **__: _schedulers.add(scheduler))


def begin(after_import: Any) -> Tap:
    global current
    if current is None:
        after_import("torch", _install)
    current, gate.script_pid = Tap(), os.getpid()
    return current


current: Tap | None = None
