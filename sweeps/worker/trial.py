"""One trial in its own process: it waits for its job, and hands that to the runner for its kind of task."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from sweeps.errors import SweepError
from sweeps.messages import Ended, Failed, Job, Message, Report
from sweeps.worker import hooks
from sweeps.worker.code import Output
from sweeps.worker.gpus import claim_gpu, earlier_error
from sweeps.worker.preparation import Preparation, use_threads
from trainables.failures import Failure, TrialEnded, describe, text_of

ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "NCCL_SOCKET_IFNAME": "lo"}

Send = Callable[[Message], bool]
"""For a report, it returns once the controller has recorded it, and says whether the trial goes on."""


@dataclass(frozen=True)
class Placement:
    """Where a job's process stands."""

    node: str
    rank: int = 0
    gpu_index: int = 0
    meeting: dict[str, Any] | None = None
    """With several workers, the arguments of `init_process_group`."""
    devices: dict[str, str] = field(default_factory=dict)
    """The variables that must be set before the task is imported."""
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Assignment:
    job: Job
    output: Output
    placement: Placement
    trial_dir: str


@dataclass(frozen=True)
class Call:
    """In place of a job: a function of the Preparation, whose result comes back."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()


def run_trial(channel: Connection, preparation: Preparation) -> int:
    """Gives the exit status."""
    failure = None
    try:
        preparation.import_task()  # a process that is started ahead of time does this while it waits
    except BaseException as error:
        failure = failure_of(error)
    try:
        given: Assignment | Call = channel.recv()
    except EOFError:
        return 0

    def send(message: Message) -> bool:
        channel.send(message)
        return bool(channel.recv()) if isinstance(message, Report) and not message.last else True

    if isinstance(given, Assignment):
        os.environ.update(given.placement.environment)
    had_compiler, pid = _has_compiler(), os.getpid()
    try:
        if failure:
            raise TrialEnded(failure)
        if isinstance(given, Assignment):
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


def run_job(given: Assignment, preparation: Preparation, send: Send) -> None:
    if preparation.task.has_own_loop:
        from sweeps.worker.runners.function import run_function

        use_threads(given.job.cpus)
        run_function(given, preparation.task, send)
    else:
        from sweeps.worker.runners.loop import run_loop

        run_loop(given, preparation, send)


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
