"""Hyperparameter sweeps for PyTorch on Ray Tune."""

# Optuna imports it. In a conda environment it needs conda's libstdc++, so it goes before pyarrow loads the system's.
import sqlite3  # noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sweeps.errors import SweepError, check_system

if TYPE_CHECKING:
    from sweeps.collectors.results import Results, load_results
    from sweeps.comparing import compare
    from sweeps.launch import run_sweep
    from sweeps.worker.hooks import log, resume_from

__all__ = ["Results", "SweepError", "compare", "load_results", "log", "resume_from", "run_sweep"]

# Imported on first use, so that `--help` and a refusal of a bad file are quick.
_HOMES = {
    "Results": "collectors.results",
    "compare": "comparing",
    "load_results": "collectors.results",
    "log": "worker.hooks",
    "resume_from": "worker.hooks",
    "run_sweep": "launch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sweeps' has no attribute {name!r}")
    if name == "run_sweep":
        check_system()
    return getattr(import_module(f"sweeps.{_HOMES[name]}"), name)
