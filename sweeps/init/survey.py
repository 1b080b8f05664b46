"""Running a command once, and seeing which options it has, which metrics it gives and which files it writes."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from sweeps.errors import InputError
from sweeps.init.metric_names import likelihood
from sweeps.python_path import with_our_root
from sweeps.spec.checking import read_draft
from sweeps.worker import hooks
from sweeps.worker.endings import last_lines
from sweeps.worker.forking.server import kill_group
from sweeps.worker.forking.templates import Templates
from sweeps.worker.hooks.options import SURVEY
from sweeps.worker.hooks.wandb_calls import WANDB_DIR
from sweeps.worker.metrics.files import MetricFiles
from sweeps.worker.metrics.rows import Origin, Row
from sweeps.worker.metrics.sources import Sources
from sweeps.worker.metrics.tables import TableFile
from sweeps.worker.provenance.code import Code
from sweeps.worker.provenance.notes import Tail
from sweeps.worker.stopping import Termination

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson")
_SECONDS_TO_TIDY, _SECONDS_FOR_OTHER_SOURCES, _MOST_OUTPUT = 10, 3, 2**16


@dataclass
class Survey:
    command: list[str]
    task: str | None = None
    style: str = "flags"
    options: dict[str, Any] = field(default_factory=dict)
    aliases: dict[str, list[str]] = field(default_factory=dict)
    """All the flags that mean an option."""
    metrics: dict[tuple[Origin, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    written: list[str] = field(default_factory=list)
    """The files that it wrote, by their path from the present folder."""
    output: bytes = b""
    """The end of what it printed."""
    timed_out: bool = False

    def add(self, row: Row) -> None:
        for name, value in row.values.items():
            self.metrics[row.origin, name].append(value)

    def add_options(self, style: str, options: dict[str, Any], aliases: dict[str, list[str]]) -> None:
        """wandb's config counts only for a script that has no other way to take them."""
        if style == "wandb" and self.options:
            return
        if style != self.style:
            self.style, self.options, self.aliases = style, {}, {}
        self.options |= options
        self.aliases |= aliases

    @property
    def has_validated(self) -> bool:
        return any(likelihood(name).is_validation and values[1:] for (_, name), values in self.metrics.items())


def survey_task(task: str, seconds: float) -> Survey:
    read_draft({"task": task})  # for its errors
    return _run(Survey([sys.executable, "-m", "sweeps.init.task", task], task), seconds, f"the task {task}")


def survey_command(command: list[str], seconds: float) -> Survey:
    program = next((word for word in command if not re.match(r"\w+=", word)), "")
    if not shutil.which(program) and program not in ("python", "python3"):
        remedy = "Put python before it" if program.endswith(".py") else "Type it as you would in a shell"
        raise InputError(f"there is no command {shlex.quote(program)} to run. {remedy}.")
    return _run(Survey(command), seconds, shlex.join(command))


def is_this_python(word: str) -> bool:
    """A bare `python` means the interpreter that runs this, also where its environment is not activated."""
    return word in ("python", "python3", sys.executable)


def _run(survey: Survey, seconds: float, shown: str) -> Survey:
    print(f"Running {shown}, for at most {seconds:g} s.", file=sys.stderr, flush=True)
    with contextlib.ExitStack() as stack:
        templates = Templates(Code.of(read_draft({"command": ["true"]})))
        stack.callback(templates.remove)
        notes, streams = f"{templates.scratch}/notes", [f"{templates.scratch}/{name}" for name in ("out", "err")]
        environment = templates.environment() | {hooks.NOTES: notes, SURVEY: "1", WANDB_DIR: templates.scratch}
        environment["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", str(os.cpu_count()))
        if survey.task:
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment["PYTHONPATH"], with_our_root(None)]))
        sources = Sources(None, MetricFiles(None, os.getcwd(), f"{templates.scratch}/none", None))
        out, err = (stack.enter_context(open(path, "wb")) for path in streams)
        line = [sys.executable if is_this_python(word) else word for word in survey.command[:1]] + survey.command[1:]
        process = subprocess.Popen(
            ["env", *line], env=environment, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
        )
        stack.callback(kill_group, process.pid, signal.SIGKILL)
        stopped = _follow(survey, process, sources, [Tail(path) for path in (*streams, notes)], seconds)
    if process.returncode and not stopped:
        raise InputError(
            f"{shown} exited with status {process.returncode}. Make it run first.\n{last_lines(survey.output)}"
        )
    return survey


def _follow(
    survey: Survey, process: subprocess.Popen[bytes], sources: Sources, tails: list[Tail], seconds: float
) -> bool:
    """Says whether the command had to be stopped."""
    limit = deadline = time.monotonic() + seconds
    termination, ended, tables = None, False, dict[str, TableFile]()
    while not ended:
        time.sleep(0.1)
        ended = process.poll() is not None
        out, err, notes = tails[0].read(), tails[1].read(), tails[2].entries()
        survey.output = (survey.output + out + err)[-_MOST_OUTPUT:]
        for kind, *details in notes:
            if kind == "options":
                survey.add_options(*details)
            elif kind == "written":
                survey.written.append(os.path.relpath(details[0]))
            elif kind == "metrics_file" and details[0].endswith(_TABLES) and details[1]:
                tables.setdefault(details[0], TableFile(details[0], Origin("file", os.path.relpath(details[0])), False))
        for row in [
            *sources.rows((out, err), notes, ended),
            *(row for table in tables.values() for _, row in table.rows(ended)),
        ]:
            survey.add(row)
        if survey.has_validated:
            deadline = min(deadline, time.monotonic() + _SECONDS_FOR_OTHER_SOURCES)
        if termination:
            termination.tick()
            if time.monotonic() > deadline + _SECONDS_TO_TIDY:
                kill_group(process.pid)
        elif time.monotonic() > deadline and not ended:
            termination, survey.timed_out = Termination(process.pid), deadline == limit
    return termination is not None
