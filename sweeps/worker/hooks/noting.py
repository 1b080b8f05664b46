"""Notes are JSON lines in the file that NOTES names, which the host reads."""

from __future__ import annotations

import functools
import json
import os
import runpy
from collections.abc import Callable, Mapping
from typing import Any

NOTES, SCRATCH, TRAINABLES = "SWEEPS_NOTES", "SWEEPS_SCRATCH", "SWEEPS_TRAINABLES"
SWEEPS_FOLDER = os.path.abspath(f"{__file__}/../../..")
# On a cluster's node the two are not side by side: Ray puts each package in a folder of its own.
TRAINABLES_FOLDER = os.environ.get(TRAINABLES) or os.path.abspath(f"{SWEEPS_FOLDER}/../trainables")
_open = open


def append(path: str, entry: Any) -> None:
    try:
        with _open(path, "ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")
    except FileNotFoundError:  # the launch is over
        pass


def note(*entry: Any) -> None:
    if NOTES in os.environ:
        append(os.environ[NOTES], entry)


def log(metrics: Mapping[str, Any]) -> None:
    """Gives the sweep that runs this script some metrics, as `wandb.log` would take them. Outside one, does nothing."""
    note_metrics("sweeps.log", metrics)


@functools.lru_cache(None)
def _number_reader() -> Callable[[Any], dict[str, float]]:
    return runpy.run_path(f"{TRAINABLES_FOLDER}/task/logged.py")["plain_numbers"]


def note_metrics(source: str, logged: Any) -> None:
    if NOTES in os.environ and os.environ.get("RANK", "0") == "0" and (metrics := _number_reader()(logged)):
        note("metrics", source, metrics)
