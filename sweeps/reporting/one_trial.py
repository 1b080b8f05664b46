"""One trial in full: for `sweeps.report --trial`, and for the page."""

import contextlib
import shlex
import tempfile
from pathlib import Path

from sweeps.collectors.results import read_record
from sweeps.errors import InputError, StorageError
from sweeps.record.storage import Folder
from sweeps.record.trial import Trial
from sweeps.reporting.evidence import Evidence
from sweeps.reporting.fate import fate
from sweeps.reporting.sweep_files import replay_file
from sweeps.spec.checking import read_draft
from sweeps.spec.reading.document import FUNCTIONS
from sweeps.spec.sweep import Draft
from sweeps.wording import aligned, duration, exact_text, number, printable
from sweeps.worker.endings import last_lines
from sweeps.worker.log import log_name
from trainables.config.fields import suggestion

_LOG_BYTES = 8192


def find_trial(evidence: Evidence, trial_id: str) -> Trial:
    """A setting under `average_over`, and else any run that the folder holds."""
    known = evidence.record.trials | {trial.id: trial for trial in evidence.standings.ranked}
    if trial_id not in known:
        hint = suggestion(trial_id, known)
        remedy = hint if hint.endswith("?") else "trials.csv lists them."
        raise InputError(f"{evidence.folder.shown} has no trial {trial_id!r}. {remedy}")
    return known[trial_id]


def end_of_log(evidence: Evidence, trial: Trial) -> str:
    with contextlib.suppress(StorageError):
        return last_lines(evidence.folder.read_end(log_name(trial.id), _LOG_BYTES))
    return ""


def replay_command(evidence: Evidence, trial: Trial) -> str | None:
    """None where the task was given as functions, which no command can reach."""
    if evidence.file.task == FUNCTIONS or trial.id not in evidence.record.members:
        return None
    return shlex.join(["python", "-m", "sweeps.run", evidence.folder.absolute, "--replay", trial.id])


def replay_draft(location: str, trial_id: str, overrides: list[str]) -> Draft:
    folder = Folder(location)
    evidence = Evidence(read_record(folder), folder)
    if not replay_command(evidence, trial := find_trial(evidence, trial_id)):
        raise InputError(f"{trial_id} cannot be replayed: that takes a row of trials.csv, and a task in a file.")
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, f"{trial.id}.yaml")).write_bytes(replay_file(evidence, trial, trial.id))
        draft = read_draft(file, overrides)
    draft.notices.append(f"This replays {trial.id}, which scored {number(trial.score)}. In its new folder it is t0001.")
    return draft


def origin_text(trial: Trial) -> str:
    """Where a script's values came from. Empty for a task."""
    if "origin" not in trial.facts:
        return ""
    window = f" Each is shown as the mean of the last {trial.metric.window}." * bool(trial.metric.window)
    return f"The values of {trial.metric.name} are from {trial.facts['origin']}, on rank 0.{window}"


def trial_text(evidence: Evidence, trial: Trial) -> str:
    scored = trial.scoring_epoch if trial.score is not None else None
    score = f", {trial.metric.name} {number(trial.score)} at {trial.moment_of(scored)}" if scored else ""
    settings = trial.parameters | {"seed": trial.settings["seed"]}
    names = list(dict.fromkeys(name for epoch in trial.epochs for name in epoch.metrics if name not in ("lr", "epoch")))
    origin = origin_text(trial)
    curve = [
        [
            f"{each.metrics.get('epoch', trial.epoch_at(each.number)):g}",
            number(each.lr),
            *(number(each.metrics.get(name)) for name in names),
        ]
        + [each.place] * bool(origin)
        for each in trial.epochs
    ]
    error, log = trial.ending.get("traceback") or trial.ending.get("error"), end_of_log(evidence, trial)
    runs = [
        [each.id, evidence.status(each), number(each.score)]
        for each in evidence.record.trials.values()
        if each.confirms == trial.id
    ]
    sections = [
        [printable(f"{trial.id}{' (baseline)' * trial.is_baseline}: {evidence.status(trial)}{score}")]
        + [printable(fate(evidence, trial))]
        + [f"It trained for {duration(trial.seconds)}."] * bool(trial.epochs),
        [printable(f"{name} = {exact_text(value)}") for name, value in settings.items()],
        [printable(origin)] * bool(origin) + aligned([["epoch", "lr", *names, *["from"] * bool(origin)], *curve])
        if curve
        else [],
        aligned([["other runs", "status", trial.metric.name], *runs]) if runs else [],
        ["Error:", error] if error else [],
        [f"The end of {evidence.folder.show(log_name(trial.id))}:", log] if log else [],
        [f"Replay: {command}"] if (command := replay_command(evidence, trial)) else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)
