"""One trial in its own process: it waits for its job, and hands that to the runner for its kind of task."""

import contextlib
import importlib
import os
import sys
import traceback
from multiprocessing.connection import Connection

from sweeps.errors import SweepError
from sweeps.messages import Ended, Failed, Message, Report
from sweeps.runners import runner_for
from sweeps.worker import hooks
from sweeps.worker.assignment import Assignment, Call, Send
from sweeps.worker.gpus import claim_gpu, earlier_error
from sweeps.worker.preparation import Preparation
from trainables.config.training import TrainingConfig
from trainables.failures import Failure, TrialEnded, describe, text_of


def run_trial(channel: Connection, preparation: Preparation) -> int:
    """Waits for a job or a call, carries it out, and gives the process's exit status."""
    failure = None
    try:
        import_ahead(preparation)  # a process that is started ahead of time does this while it waits
    except BaseException as error:
        failure = failure_of(error)
    try:
        given: Assignment | Call = channel.recv()
    except EOFError:
        return 0

    def send(message: Message) -> bool:
        if isinstance(message, Report) and message.step == 1:
            hooks.note_imports()
        channel.send(message)
        return bool(channel.recv()) if isinstance(message, Report) and not message.last else True

    if isinstance(given, Assignment):
        os.environ.update(
            given.placement.rank_variables | given.placement.environment | {hooks.TRIAL: given.job.trial_id}
        )
    had_compiler, pid = _has_compiler(), os.getpid()
    try:
        if failure:
            raise TrialEnded(failure)
        if given.folders:
            preparation.enter(given.folders)
        if isinstance(given, Assignment):
            if not preparation.code.command:
                _ = preparation.task  # first, since it may choose which GPUs torch sees
            claim_gpu(given.job.gpus or 0, given.placement.gpu_index)
        if isinstance(given, Call):
            channel.send(given.function(preparation, *given.arguments))
        elif preparation.code.command:
            from sweeps.worker.runners.command import run_command

            return run_command(given, preparation.code, channel)
        else:
            run_job(given, preparation, send)
    except BaseException as error:
        if os.getpid() != pid:  # a fork of the task's own, on its way out
            raise
        channel.send(Failed(failure_of(earlier_error(error))))
    finally:
        if _has_compiler() and not had_compiler:
            hooks.note("compiler")
    channel.send(Ended())
    return 0


def import_ahead(preparation: Preparation) -> None:
    """All that can be imported before a job is known."""
    preparation.import_shared()
    if not preparation.code.command:
        TrainingConfig.model_rebuild()  # or each trial would build its validator
    is_command = preparation.code.command is not None
    functions = ["train"] if is_command or preparation.code.in_tree else preparation.task.signatures
    importlib.import_module(f"sweeps.worker.runners.{runner_for(functions, is_command).name}")


def run_job(given: Assignment, preparation: Preparation, send: Send) -> None:
    """Runners are imported by name, so that a task that needs no torch does not wait for it."""
    importlib.import_module(f"sweeps.worker.runners.{given.job.runner}").run(given, preparation, send)


def _has_compiler() -> bool:
    """If torch renames this module, templates no longer import the compiler ahead, and each trial does so itself."""
    return "torch._dynamo" in sys.modules


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, SweepError):  # trouble with the results folder is not the trial's fault
        return Failure("storage", str(error))
    if isinstance(error, SystemExit):
        failure = Failure("error", f"the task called sys.exit({error.code!r})", origin="exit")
    else:
        failure = describe(error)
    with contextlib.suppress(Exception):
        if failure.kind in ("error", "out_of_memory") and not isinstance(error, TrialEnded | SystemExit):
            traceback.print_exception(error)
        else:
            print(failure.traceback or failure.message or text_of(error), file=sys.stderr)
    return failure
