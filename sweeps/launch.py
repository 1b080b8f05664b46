"""One launch of a sweep: from the file to the reports."""

import contextlib
import importlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from sweeps.backends import Backend
from sweeps.backends.ray.backend import RayBackend
from sweeps.backends.ray.protocol import Listen
from sweeps.controller.canary import StaleTrials
from sweeps.controller.display import Display
from sweeps.controller.giving_up import all_failed, check_given_earlier
from sweeps.controller.listener import Listener
from sweeps.controller.loop import Controller
from sweeps.controller.opening import capped_notice, record_launch
from sweeps.controller.signals import Interrupts
from sweeps.controller.steering import Steering, added_earlier
from sweeps.errors import InputError, Interrupted, StorageError, SweepError
from sweeps.following.callbacks import Callback, checked
from sweeps.following.live_page import LivePage
from sweeps.following.runs import Parent
from sweeps.following.trackers import Tracker, check_installed
from sweeps.lending.addresses import listening_address
from sweeps.lending.invitation import check_token
from sweeps.record import storage
from sweeps.record.folder import Recorder, recording
from sweeps.record.inputs import Inputs, runs_in_trees
from sweeps.record.journal import FORMAT_FILE
from sweeps.record.keeper import CheckpointKeeper
from sweeps.record.storage import Folder
from sweeps.scheduling.adoption import adopt
from sweeps.scheduling.average_over import averaged
from sweeps.scheduling.samplers.base import Sampler
from sweeps.scheduling.scheduler import Scheduler, Start
from sweeps.scheduling.warm_start import search_of
from sweeps.spec.checking import SweepSource, complete, read_draft
from sweeps.spec.reading.document import as_overrides
from sweeps.spec.sweep import Draft, Sweep
from sweeps.wording import counted, duration
from sweeps.worker.code import Code
from sweeps.worker.folder.snapshot import MOST_AT_TOP
from sweeps.worker.folder.trial_dir import keep_all_written
from sweeps.worker.forking.scratch import long_tmpdir_notice

if TYPE_CHECKING:
    from sweeps.collectors.results import Results
    from sweeps.reporting.reports import Reports

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    output: str | os.PathLike[str] | None = None
    address: str | None = None
    fresh: bool = False
    keep_trials: bool = False
    retry_failed: bool = False
    salvage: bool = False
    listen: str | None = None
    """This machine's address for lenders. Empty to have it found."""
    head_only: bool = False

    def __post_init__(self) -> None:
        if self.head_only and self.listen is None:
            raise InputError(
                "--head-only leaves no machine to train on. Add --listen, and run `sweeps join` on others."
            )
        if self.address and self.listen is not None:
            raise InputError("--listen opens the sweep's own Ray, and --address uses another. Give one.")


def run_sweep(
    sweep: SweepSource,
    *,
    output: str | os.PathLike[str] | None = None,
    address: str | None = None,
    overrides: Mapping[str, Any] | Iterable[str] = (),
    fresh: bool = False,
    keep_trials: bool = False,
    retry_failed: bool = False,
    salvage: bool = False,
    listen: str | bool = False,
    head_only: bool = False,
    callbacks: Iterable[Any] = (),
    sampler: Any = None,
) -> "Results":
    """Runs or resumes a sweep file, or a dict of the same shape, as `python -m sweeps.run` does.

    In a dict, `task` may also be a function `train`, or a dict of the task's functions. `overrides` is what `--set`
    takes: `{"training.epochs": 3}`. Raises SweepError where the command would exit with 1 or 2; what was recorded
    until then opens with `load_results`. A Ray that is already initialised is joined. `sampler` is an Optuna sampler,
    which replaces the file's method.
    """
    name = {"name": f"{type(sampler).__module__}.{type(sampler).__qualname__}"}
    chosen = {} if sampler is None else {"method": "optuna", "sampler": name}
    began, draft = time.time(), read_draft(sweep, [*as_overrides(overrides), *as_overrides(chosen)])
    draft.document.sampler = sampler
    at = "" if listen is True else listen or None
    options = Options(output, address, fresh, keep_trials, retry_failed, salvage, at, head_only)
    reports = launch(draft, options, began, callbacks)
    if reports.evidence.standings.winner is None:
        raise no_winner(reports)
    return reports.evidence.results


def no_winner(reports: "Reports") -> SweepError:
    from sweeps.reporting.verdict import nearest_miss

    if nearest := nearest_miss(reports.evidence):
        return SweepError(nearest)
    return all_failed(reports.evidence.standings.ranked, "No trial gave a score")


def output_folder(sweep: Draft, output: str | os.PathLike[str] | None) -> Folder:
    file = sweep.document.file
    if output is None and file and file.name == "next.yaml" and (file.parent / FORMAT_FILE).exists():
        output = os.path.dirname(sweep.document.origin) or "."  # it goes on in the folder that suggested it
    return Folder(os.path.join("results", sweep.name) if output is None else output)


def _write_reports(recorder: Recorder) -> "Reports":
    from sweeps.reporting.reports import write_reports

    return write_reports(recorder.record, recorder.folder, recorder.folder)


def _listening(draft: Draft, options: Options) -> Callable[..., Backend]:
    check_token(output_folder(draft, options.output))
    return partial(RayBackend, listen=Listen(listening_address(options.listen or ""), options.head_only))


def launch(draft: Draft, options: Options, began: float, callbacks: Iterable[Any] = ()) -> "Reports":
    with contextlib.ExitStack() as stack:
        told = [stack.enter_context(contextlib.closing(Callback(each, Display().say))) for each in checked(callbacks)]
        make_backend = RayBackend if options.listen is None else _listening(draft, options)
        reports = launch_on(make_backend, draft, options, began, _write_reports, told)
        reports.evidence.results._functions = draft.document.functions
        for each in told:
            each.finish(reports.evidence.results)
        return reports


def launch_on(
    make_backend: Callable[[Draft, Code, str | None, Callable[[str], None]], Backend],
    draft: Draft,
    options: Options,
    began: float,
    conclude: Callable[[Recorder], T],
    callbacks: Sequence[Listener] = (),
) -> T:
    """`conclude` is called however the sweep ended, while the folder is still locked."""
    check_installed(draft)
    display = Display()
    while True:
        try:
            return _launch_once(make_backend, draft, options, began, conclude, callbacks, display)
        except StaleTrials:
            options, began = replace(options, fresh=False), time.time()


def _launch_once(
    make_backend: Callable[[Draft, Code, str | None, Callable[[str], None]], Backend],
    draft: Draft,
    options: Options,
    began: float,
    conclude: Callable[[Recorder], T],
    callbacks: Sequence[Listener],
    display: Display,
) -> T:
    code = Code.of(draft, folder := output_folder(draft, options.output))
    with Interrupts() as interrupts, contextlib.ExitStack() as stack:
        backend = stack.enter_context(contextlib.closing(make_backend(draft, code, options.address, display.say)))
        sweep = complete(draft, backend.inspect())
        display.verbose = sweep.verbose
        for notice in filter(None, [*sweep.notices, long_tmpdir_notice()]):
            display.say(notice)
        sampler, picked = search_of(sweep, display.say)
        recorder = stack.enter_context(recording(folder, options.fresh, options.salvage, display.say))
        keeper = stack.enter_context(
            contextlib.closing(CheckpointKeeper(folder, recorder.record, recorder.wait_until_stored))
        )
        keep_all_written(folder)
        stack.callback(keep_all_written, folder)
        stack.callback(backend.close)  # no trial may outlive the lock
        code = _placed(code, runs_in_trees(sweep, recorder.record), folder, display.say)
        page = stack.enter_context(contextlib.closing(LivePage(recorder)))
        listeners: list[Listener] = [display, page, *callbacks]
        controller = _open(
            sweep, sampler, picked, code, recorder, keeper, options, display, listeners, interrupts, began
        )
        parent = Parent.of(recorder.record, folder.location)
        trackers = [
            stack.enter_context(contextlib.closing(Tracker(name, parent, recorder.record, sweep.file, display.say)))
            for name in dict.fromkeys(sweep.file.loggers)
        ]
        listeners += trackers
        ending: BaseException | None = None
        try:
            _train(controller, backend, code, recorder, display, interrupts)
        except (SweepError, Interrupted) as error:
            ending = error
        interrupts.defer()
        backend.finish()
        page.close()
        ending = Interrupted(interrupts.received) if interrupts.received else ending
        if ending:
            folder.patience = 0
            backend.close()
        if ending and options.fresh:
            display.say("When you give the command again, leave out --fresh, or it sets these trials aside too.")
        try:
            recorder.write(
                "close",
                outcome="interrupted" if isinstance(ending, Interrupted) else "gave_up" if ending else "finished",
                search_seconds=controller.stages.budget.seconds_used_up if controller.scheduler.backlog else 0,
                notices=display.notices,
                places=controller.scheduler.places_at_rungs(),
            )
            controller.retention.tidy(finished=ending is None)
            conclusion = conclude(recorder)
        except StorageError as error:
            ending = ending or error
        for tracker in trackers:
            backend.close()  # so that no cluster is held for a tracker
            tracker.finish(finished=ending is None, interrupted=lambda: interrupts.received is not None and not ending)
        if ending:
            raise ending
        return conclusion


def _placed(code: Code, in_tree: bool, folder: Folder, say: Callable[[str], None]) -> Code:
    code = code.with_trees(in_tree, folder)
    if in_tree and not code.in_tree:
        say(
            f"{code.workdir} holds over {MOST_AT_TOP:,} entries, so trials run there, and not in folders of their own. "
            "Move the data into a subfolder to change that."
        )
    elif notice := code.snapshot and code.snapshot.notice():
        say(notice)
    return code


def _open(
    sweep: Sweep,
    sampler: Sampler,
    picked: list[Start],
    code: Code,
    recorder: Recorder,
    keeper: CheckpointKeeper,
    options: Options,
    display: Display,
    listeners: Sequence[Listener],
    interrupts: Interrupts,
    began: float,
) -> Controller:
    record, inputs = recorder.record, Inputs(recorder.record, sweep, code.pinned, code.in_tree)
    ended_earlier = {trial.id for trial in record.trials.values() if trial.finished}
    adoption = adopt(record, sweep, inputs, options.keep_trials, options.retry_failed)
    check_given_earlier(sweep, [record.trials[name] for name in adoption.specs])
    record_launch(sweep, recorder, inputs, adoption, began, display.say)
    recorder.folder.patience = storage.PATIENCE_SECONDS
    members = (averaged(trial, record, sweep.file) for trial in record.members.values())
    scheduler = Scheduler(sweep, sampler, members, adoption.specs, [*picked, *added_earlier(sweep, record)])
    scheduler.is_finishing = record.is_finishing
    wandb_variables = Parent.of(record, recorder.folder.location).script_environment
    controller = Controller(sweep, recorder, scheduler, keeper, inputs, listeners, wandb_variables)
    _be_patient(recorder.folder, display, interrupts, controller.make_room)
    for notice in keeper.incomplete(ended_earlier):
        display.say(notice)
    controller.retention.tidy(finished=False)
    done = len(scheduler.ranked)
    earlier = f", {done} of them done earlier" if done else ""
    planned = f"{counted(scheduler.planned, 'trial')} ({sweep.method})"
    display.show(f"{sweep.name}: {planned}{earlier}. Results go to {recorder.folder.shown}.")
    capped = capped_notice(sweep, done - any(trial.is_baseline for trial in scheduler.ranked))
    if capped and not scheduler.backlog:
        display.say(capped)
    return controller


def _be_patient(folder: Folder, display: Display, interrupts: Interrupts, make_room: Callable[[], None]) -> None:
    """A folder that has worked once is waited for. Before that, an error is more likely a wrong address."""
    said_at = float("-inf")

    def keep_waiting(error: StorageError) -> bool:
        nonlocal said_at
        if error.is_disk_full:
            make_room()
        if time.monotonic() - said_at > storage.PATIENCE_SECONDS:
            said_at = time.monotonic()
            display.say(f"Trying for up to {duration(folder.patience)}: {str(error).rpartition('. ')[0]}.")
        return interrupts.received is None

    folder.keep_waiting = keep_waiting


def _import_reporting(trials: int) -> None:
    importlib.import_module("sweeps.reporting.reports")
    importlib.import_module("sweeps.worker.metrics.tensorboard").import_tensorboardx()
    if trials >= importlib.import_module("sweeps.reporting.importance").FEWEST_TRIALS:
        importlib.import_module("scipy.stats")


def _train(
    controller: Controller, backend: Backend, code: Code, recorder: Recorder, display: Display, interrupts: Interrupts
) -> None:
    stages, scheduler, sweep = controller.stages, controller.scheduler, controller.sweep
    if stages.has_work(controller.canary.is_busy):
        if stages.adds_scores:
            controller.canary.check_earlier(scheduler.ranked)
        backend.open(sweep, recorder.folder, recorder.launch, code)
        interrupts.defer()
        with display.following(controller), contextlib.closing(Steering(controller, recorder, display.say)) as steering:
            importing = threading.Thread(target=_import_reporting, args=(scheduler.planned,), daemon=True)

            def on_tick() -> None:
                steering.act()
                if backend.lenders != recorder.record.launches[-1].lenders:
                    recorder.write("lenders", lenders=backend.lenders)
                    display.on_lenders(backend.lenders)
                if not (scheduler.backlog or importing.ident):  # from now on, cores fall idle
                    importing.start()

            controller.run(backend, lambda: interrupts.received is not None, on_tick)
    if interrupts.received:
        return
    budget, file = stages.budget, sweep.file
    if scheduler.is_finishing:
        display.say("The search was finished on request. Run the same command to search on.")
    elif spent := budget.spent() or (scheduler.backlog and budget.tightest):
        display.say(f"The {spent.replace('_', ' ')} is spent. Raise {spent} and run again to go on.")
    elif (file.epoch_budget or file.time_budget) and scheduler.planned >= sweep.run_cap and not sweep.offers.enumerates:
        display.say(f"run_cap ({sweep.run_cap}) ended the search before {budget.tightest} did. Raise it to go on.")
    elif scheduler.planned < sweep.run_cap and (not sweep.offers.enumerates or sweep.file.run_cap):
        size = counted(scheduler.planned, "trial")
        display.say(f"The search space holds only {size}, so the sweep ended before run_cap ({sweep.run_cap}).")
