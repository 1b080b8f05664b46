"""The start of a launch: which earlier trials count, and telling the user."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweeps.controller.budget import Budget
from sweeps.masking import Mask
from sweeps.record.environment import environment_of
from sweeps.record.folder import SET_ASIDE, Recorder
from sweeps.record.inputs import Inputs
from sweeps.record.journal import FORMAT_VERSION
from sweeps.record.storage import Folder
from sweeps.record.trial import BUDGETS, UNSCORED
from sweeps.scheduling.adoption import Adoption
from sweeps.scheduling.standings import Standings
from sweeps.spec.sweep import Sweep


def record_launch(
    sweep: Sweep, recorder: Recorder, inputs: Inputs, adoption: Adoption, began: float, say: Callable[[str], None]
) -> None:
    record, way_back = recorder.record, _keep_way_back(recorder, adoption)
    members = [record.trials[name] for name in adoption.specs]
    baseline = (name for name, spec in adoption.specs.items() if spec is sweep.baseline)
    spent = Budget(sweep, record, recorder.clock, adoption.specs).spent_earlier
    uncounted = inputs.uncounted_changes() if members else []
    cut_short = [trial.id for trial in members if not spent and trial.ending.get("reason") in BUDGETS]
    # With no budget to try them again, they would only lose their errors.
    left_failed = {
        trial.id
        for trial in members
        if spent and trial.status in UNSCORED and adoption.specs[trial.id] is not sweep.baseline
    }
    recorder.write(
        "launch",
        launch=recorder.launch,
        format=FORMAT_VERSION,
        began=began,
        sweep=sweep.to_mapping(),
        in_tree=inputs.in_tree,
        environment=environment_of(sweep.workdir),
        **_about_script(sweep),
        keeps_trials=adoption.keeps_trials,
        declared=inputs.declared,
        members={name: spec.point for name, spec in adoption.specs.items()},
        baseline=next(baseline, None),
        reopened=[name for name in adoption.reopened if name not in left_failed] + cut_short,
        dropped=adoption.dropped,
        kept=adoption.kept,
        edited=[trial.id for trial in members if inputs.predates_edit(trial)],
        workdir=_workdir_from(recorder.folder, sweep),
        files=inputs.versions_for(record.trials[name] for name in adoption.kept),
    )
    if notice := adoption.notice():
        say(notice + way_back)
    if uncounted:
        named = ", ".join(uncounted[:3]) + (f" and {len(uncounted) - 3} more" if uncounted[3:] else "")
        say(
            f"Changed since the last launch: {named}. No trial was seen to read that, so the earlier trials still "
            "count. If they do depend on it, name it in depends_on, and give --fresh once."
        )


def _about_script(sweep: Sweep) -> dict[str, Any]:
    """What the reports need in order to write a trial's command and config."""
    if not (command := sweep.code.command):
        return {}
    mask = Mask(dict(command.variables), os.environ)
    return {"spellings": command.spellings, "config": command.config and mask(command.config.text)}


def _workdir_from(folder: Folder, sweep: Sweep) -> str | None:
    """The way from a results folder inside `workdir` back to it, which still holds in a copy of the project."""
    root = os.path.realpath(folder.root)
    return (
        None if folder.remote or not Path(root).is_relative_to(sweep.workdir) else os.path.relpath(sweep.workdir, root)
    )


def capped_notice(sweep: Sweep, done: int) -> str | None:
    more_to_try = (
        len(sweep.survey.specs) > done if sweep.survey.exact else not sweep.offers.enumerates or sweep.file.run_cap
    )
    if done >= sweep.run_cap and more_to_try:
        return f"run_cap ({sweep.run_cap}) is reached, so no new settings are tried. Raise it above {done} to go on."
    return None


def _keep_way_back(recorder: Recorder, adoption: Adoption) -> str:
    """If the winner so far is set aside, saves the file that found it: that may be a next.yaml, which is rewritten."""
    record = recorder.record
    if not adoption.set_aside:
        return ""
    last = record.launches[-1]
    winner = Standings.of(record, last.file).winner
    if winner is None or winner.id in adoption.specs:
        return ""
    from sweeps.reporting.sweep_files import as_typed, dump_sweep

    name = f"{SET_ASIDE}/launch-{last.number:04d}.yaml"
    recorder.folder.write(
        name,
        dump_sweep(
            as_typed(last.sweep, last.spellings), [f"It found {winner.id}. Run it with this folder as --output."]
        ),
    )
    return f" The last winner, {winner.id}, is among them; {recorder.folder.show(name)} is the file that found it."
