"""What changes in wandb inside a script's trial. `metrics/wandb_runs.py` makes rows of the calls noted here."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import sys
from typing import Any

from .noting import SCRIPT, before, is_muted, note, numbers_to_note

WANDB_MODE, WANDB_DIR, SWEEP_ID = "SWEEPS_WANDB_MODE", "SWEEPS_WANDB_DIR", "WANDB_SWEEP_ID"
_runs: list[Any] = []
_has_read_config = False


def follow(wandb: Any) -> None:
    if SCRIPT not in os.environ or not hasattr(wandb, "sdk"):
        return
    init, login, run_class = wandb.init, wandb.login, wandb.sdk.wandb_run.Run

    @functools.wraps(init)
    def as_the_file_says(*arguments: Any, **named: Any) -> Any:
        settings = named.get("settings")
        asked = settings.get("mode") if isinstance(settings, dict) else getattr(settings, "mode", None)
        is_disabled = (
            named.get("mode") or os.environ.get("WANDB_MODE") if asked != "disabled" else asked
        ) == "disabled"
        named["mode"] = "disabled" if is_disabled else os.environ.get(WANDB_MODE, "offline")
        if WANDB_DIR in os.environ:
            named["dir"] = os.environ[WANDB_DIR]
        earlier, run = wandb.run, init(*arguments, **named)
        if run is not earlier:
            _runs.append(run)
            _note(run, "init", is_disabled)
        if is_disabled and run is not earlier:  # such a run has methods of its own, which do nothing
            before(run, "log", functools.partial(_note_log, run))
            wandb.log = run.log
        _end_in_order_when_stopped()
        return run

    wandb.init = as_the_file_says
    # An offline run needs no account, and asking for one would reach their servers.
    wandb.login = lambda *given, **named: os.environ.get(WANDB_MODE) != "online" or login(*given, **named)
    before(run_class, "log", _note_log)
    before(run_class, "define_metric", _note_definition)
    before(run_class, "finish", lambda run, *_, **__: _note(run, "finish"))
    before(wandb.sdk.wandb_summary.Summary, "update", lambda summary, d: _note_summary(wandb, summary, d))
    _pretend_a_sweep(wandb.Settings, run_class)
    for reader in ("__getitem__", "__getattr__", "__iter__", "get", "items", "keys", "as_dict", "_as_dict"):
        if reader in vars(wandb.sdk.wandb_config.Config):
            before(wandb.sdk.wandb_config.Config, reader, _note_reading)
    before(wandb.sdk.wandb_config.ConfigStatic, "__init__", lambda *_: note("wandb_config"))


def _note_reading(*_: Any, **__: Any) -> None:
    """Tells the host that the script, and not just wandb itself, has looked into `wandb.config`."""
    global _has_read_config
    if not _has_read_config and sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] != "wandb":
        _has_read_config = True
        note("wandb_config")


def _note(run: Any, call: str, *details: Any) -> None:
    if not is_muted():
        note("wandb", call, run.id, *details)


def _note_log(run: Any, data: Any, step: Any = None, commit: Any = None, *_: Any, **__: Any) -> None:
    with contextlib.suppress(AttributeError):  # wandb has its own error for what is no dict
        _note(
            run,
            "log",
            numbers_to_note(data),
            None if step is None else int(step),
            None if commit is None else bool(commit),
        )


def _note_definition(run: Any, name: str, *arguments: Any, **named: Any) -> None:
    summary = named.get("summary") or (arguments[3] if arguments[3:] else None)
    if kinds := [kind for kind in str(summary).lower().split(",") if kind in ("min", "max", "mean", "first", "last")]:
        _note(run, "define", name, kinds)


def _note_summary(wandb: Any, summary: Any, values: Any) -> None:
    if run := next((run for run in _runs if run.summary is summary), wandb.run):
        _note(run, "summary", numbers_to_note(values))


def _pretend_a_sweep(settings_class: Any, run_class: Any) -> None:
    """Scripts ask for the sweep's id to learn whether `wandb.config` counts. wandb itself must not see ours, since
    its server knows no such sweep, and would refuse the run."""
    if from_variables := getattr(settings_class, "update_from_env_vars", None):
        settings_class.update_from_env_vars = lambda settings, variables: from_variables(
            settings, {name: value for name, value in variables.items() if name != SWEEP_ID}
        )
    run_class.sweep_id = property(lambda run: os.environ.get(SWEEP_ID))


def _end_in_order_when_stopped() -> None:
    """wandb writes out its run when Python exits, which a plain SIGTERM skips."""
    with contextlib.suppress(ValueError):  # only the main thread may do this
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
