"""One launch of a sweep: from the file to the reports."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sweeps.errors import Interrupted, StorageError, SweepError
from sweeps.record.checkpoints import CheckpointKeeper
from sweeps.record.folder import SET_ASIDE, Recorder, recording
from sweeps.record.journal import FORMAT_FILE
from sweeps.record.storage import Folder, open_folder
from sweeps.runtime.conductor import Conductor, all_failed
from sweeps.runtime.display import Display
from sweeps.runtime.local import local_site, needs_private_ray
from sweeps.runtime.signals import Interrupts
from sweeps.runtime.sizing import Sizing
from sweeps.search.adoption import Adoption, adopt
from sweeps.search.standings import Standings
from sweeps.spec.schema import SweepFile
from sweeps.spec.sweep import Sweep, SweepSource, read_sweep
from sweeps.wording import counted

if TYPE_CHECKING:
    from sweeps.collectors.results import Results
    from sweeps.findings.reports import Reports


@dataclass(frozen=True)
class Options:
    output: str | os.PathLike[str] | None = None
    address: str | None = None
    fresh: bool = False
    keep_trials: bool = False


def run_sweep(
    sweep: SweepSource,
    *,
    output: str | os.PathLike[str] | None = None,
    address: str | None = None,
    overrides: Mapping[str, Any] | Iterable[str] = (),
    fresh: bool = False,
    keep_trials: bool = False,
) -> "Results":
    """Runs or resumes a sweep file, or a dict of the same shape, as `python -m sweeps.run` does.

    `overrides` is what `--set` takes: `{"training.epochs": 3}`. Raises SweepError where the command would exit with 1
    or 2; what was recorded until then opens with `load_results`. A Ray that is already initialised is used as it is.
    """
    began = time.time()
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={json.dumps(value, default=os.fspath)}" for key, value in overrides.items()]
    reports = launch(read_sweep(sweep, overrides), Options(output, address, fresh, keep_trials), began)
    if reports.evidence.standings.winner is None:
        raise no_winner(reports)
    return reports.evidence.results


def no_winner(reports: "Reports") -> SweepError:
    return all_failed(reports.evidence.standings.ranked, "No trial gave a score")


def output_folder(sweep: Sweep, output: str | os.PathLike[str] | None) -> Folder:
    file = sweep.document.file
    if output is None and file and file.name == "next.yaml" and (file.parent / FORMAT_FILE).exists():
        output = os.path.dirname(sweep.document.origin) or "."  # it goes on in the folder that suggested it
    return open_folder(os.path.join("results", sweep.name) if output is None else output)


def launch(sweep: Sweep, options: Options, began: float) -> "Reports":
    display = Display(sweep.verbose)
    for notice in sweep.notices:
        display.say(notice)
    with (
        Interrupts() as interrupts,
        recording(output_folder(sweep, options.output), options.fresh, display.say) as recorder,
    ):
        ending: BaseException | None = None
        with contextlib.closing(CheckpointKeeper(recorder.folder)) as keeper:
            conductor = _open(sweep, recorder, keeper, options, display, began)
            try:
                _train(conductor, recorder, options, display, interrupts)
            except (SweepError, Interrupted) as error:
                ending = error
            except SystemExit:  # Ray's own handler for SIGTERM, while it starts
                ending = Interrupted(signal.SIGTERM)
            except Exception:
                if not interrupts.received:  # else the signal reached Ray's processes too
                    raise
            interrupts.defer()
            ending = Interrupted(interrupts.received) if interrupts.received else ending
            try:
                recorder.write(
                    "close",
                    outcome="interrupted" if isinstance(ending, Interrupted) else "gave_up" if ending else "finished",
                )
                conductor.tidy(finished=ending is None)
                from sweeps.findings.reports import write_reports

                reports = write_reports(recorder.record, recorder.folder, recorder.folder)
            except StorageError as error:
                ending = ending or error
        if ending:
            raise ending
        return reports


def _open(
    sweep: Sweep, recorder: Recorder, keeper: CheckpointKeeper, options: Options, display: Display, began: float
) -> Conductor:
    adoption = adopt(recorder.record, sweep, options.keep_trials)
    way_back = _keep_way_back(recorder, adoption)
    recorder.write(
        "launch",
        launch=recorder.launch,
        began=began,
        sweep=sweep.to_mapping(),
        code=sweep.code.fingerprint,
        members={name: plan.point for name, plan in adoption.plans.items()},
        reopened=adoption.reopened,
    )
    if notice := adoption.notice():
        display.say(notice + way_back)
    conductor = Conductor(sweep, recorder, adoption, keeper, display.say)
    conductor.tidy(finished=False)
    done, planned = len(conductor.ranked), conductor.agenda.planned
    earlier = f", {done} of them done earlier" if done else ""
    display.say(
        f"{sweep.name}: {counted(planned, 'trial')} ({sweep.method}){earlier}. Results go to {recorder.folder.shown}."
    )
    if capped := capped_notice(sweep, done):
        display.say(capped)
    return conductor


def capped_notice(sweep: Sweep, done: int) -> str | None:
    more_to_try = len(sweep.survey.plans) > done if sweep.survey.exact else sweep.method != "grid" or sweep.file.run_cap
    if done >= sweep.run_cap and more_to_try:
        return f"run_cap ({sweep.run_cap}) is reached, so no new settings are tried. Raise it above {done} to go on."
    return None


def _keep_way_back(recorder: Recorder, adoption: Adoption) -> str:
    """If the winner so far is set aside, saves the file that found it: that may be a next.yaml, which is rewritten."""
    record = recorder.record
    if not adoption.set_aside:
        return ""
    last = record.launches[-1]
    winner = Standings.of(record, SweepFile.model_validate(last.sweep)).winner
    if winner is None or winner.id in adoption.plans:
        return ""
    from sweeps.findings.sweep_files import dump_sweep

    name = f"{SET_ASIDE}/launch-{last.number:04d}.yaml"
    recorder.folder.write(name, dump_sweep(last.sweep, [f"It found {winner.id}. Run it with this folder as --output."]))
    return f" The last winner, {winner.id}, is among them; {recorder.folder.show(name)} is the file that found it."


def _train(
    conductor: Conductor, recorder: Recorder, options: Options, display: Display, interrupts: Interrupts
) -> None:
    agenda, sweep = conductor.agenda, conductor.sweep
    if agenda.has_work():
        private = needs_private_ray(options.address)
        with local_site(Sizing.of(sweep, [])) if private else contextlib.nullcontext(options.address) as where:
            from sweeps.runtime.session import run_on_ray

            run_on_ray(conductor, recorder, where, display, interrupts)
    if agenda.out_of_time:
        display.say("The time budget is spent. Raise time_budget and run again to go on.")
    elif agenda.planned < sweep.run_cap and (sweep.method != "grid" or sweep.file.run_cap):
        size = counted(agenda.planned, "trial")
        display.say(f"The search space holds only {size}, so the sweep ended before run_cap ({sweep.run_cap}).")
