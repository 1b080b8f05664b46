"""Keeps a trial on its own GPUs. Code that sets CUDA_VISIBLE_DEVICES=0 means the first GPU that it was given."""

from __future__ import annotations

import os
import sys
from typing import Any

OWN_GPUS = "SWEEPS_GPUS"
VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_set = type(os.environ).__setitem__
_wanted: str | None = None


def among_own(wanted: str, own: str) -> str:
    """A number is a position among the trial's GPUs, unless it is too large for that and names one of them."""
    ids, chosen = own.split(","), []
    if wanted == own or not own:
        return own
    for name in (name.strip() for name in wanted.split(",")):
        if name in ("", "-1", "NoDevFiles"):
            break
        position = int(name) if name.isdigit() else len(ids)
        chosen.append(name if position >= len(ids) and name in ids else ids[position % len(ids)])
    return ",".join(dict.fromkeys(chosen))


def apply_wish() -> None:
    """Also in a fork, whose GPUs are not its template's."""
    if (own := os.environ.get(OWN_GPUS)) is not None:
        for name in VARIABLES:
            _set(os.environ, name, own if _wanted is None else among_own(_wanted, own))


def _set_variable(environment: Any, name: Any, value: Any) -> None:
    global _wanted
    _set(environment, name, value)
    if name in VARIABLES and OWN_GPUS in os.environ:
        _wanted = None if value == os.environ[OWN_GPUS] else value
        apply_wish()


def install() -> None:
    own = {"", *os.environ.get(OWN_GPUS, "").split(",")}
    for name in VARIABLES:  # a shell may have set one
        if not own.issuperset(os.environ.get(name, "").split(",")):
            _set_variable(os.environ, name, os.environ[name])
    type(os.environ).__setitem__ = _set_variable  # type: ignore[method-assign]


def hide_mps(mps: Any) -> None:
    """No variable hides a Mac's GPU from a trial that was given none."""
    if sys.platform == "darwin":
        is_available = mps.is_available
        mps.is_available = lambda: os.environ.get(OWN_GPUS) != "" and is_available()
