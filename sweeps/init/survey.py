"""Running a command once, and seeing which options it has, which metrics it gives and which files it writes."""

import contextlib
import json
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
from functools import cached_property
from typing import Any

from sweeps.errors import InputError
from sweeps.init.metric_names import likelihood
from sweeps.masking import SECRET_NAME, Mask, may_be_secret
from sweeps.python_path import with_our_root
from sweeps.spec.checking import read_draft
from sweeps.worker import hooks
from sweeps.worker.code import Code
from sweeps.worker.endings import last_lines
from sweeps.worker.folder.tree import Tree
from sweeps.worker.forking.server import kill_group
from sweeps.worker.forking.templates import Templates
from sweeps.worker.hooks.surveying import SURVEY
from sweeps.worker.hooks.wandb_calls import WANDB_DIR
from sweeps.worker.inspection import temporary_tree
from sweeps.worker.metrics.files import MetricFiles
from sweeps.worker.metrics.rows import Origin, Row
from sweeps.worker.metrics.sources import Sources
from sweeps.worker.metrics.tables import TableFile
from sweeps.worker.stopping import Termination
from sweeps.worker.tail import Tail

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson")
_SECONDS_TO_TIDY, _SECONDS_FOR_OTHER_SOURCES, _MOST_OUTPUT = 10, 3, 2**16
MANY_REPORTS = 30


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
    read: list[str] = field(default_factory=list)
    """The config files that it read, by their path from the present folder."""
    installed_configs: list[str] = field(default_factory=list)
    saved: list[str] = field(default_factory=list)
    """What it gave to `torch.save`."""
    optimizer: str = ""
    rates: list[float] = field(default_factory=list)
    """Those that its optimizers were made with."""
    script_globals: dict[str, Any] = field(default_factory=dict)
    uses_trainer: bool = False
    steps: int = 0
    arrivals: dict[tuple[Origin, str], set[int]] = field(default_factory=lambda: defaultdict(set))
    """The optimizer steps after which each metric came."""

    @cached_property
    def secrets(self) -> dict[str, str]:
        """The tokens in the command, each under the name of a variable that holds it, or should."""
        pairs = re.findall(r"(?=(?:^|\0)-*\+*([\w.-]+)[=\0]([^\0-][^\0]*))", "\0".join(self.command))
        found = {name: value for name, value in pairs if SECRET_NAME.search(name) and may_be_secret(value)}
        exported = {value: name for name, value in os.environ.items()}
        return {exported.get(value) or re.sub(r"\W", "_", name).upper(): value for name, value in found.items()}

    @cached_property
    def mask(self) -> Mask:
        return Mask(self.secrets, os.environ)

    @property
    def last_lines(self) -> str:
        return self.mask(last_lines(self.output))

    def add(self, row: Row) -> None:
        for name, value in row.values.items():
            self.metrics[row.origin, name].append(value)
            self.arrivals[row.origin, name].add(self.steps)

    def add_options(self, style: str, options: dict[str, Any], aliases: dict[str, list[str]]) -> None:
        """wandb's config counts only for a script that has no other way to take them."""
        if style == "globals":
            self.script_globals = self.script_globals or options
        if style == "globals" or (style == "wandb" and self.options) or not options:
            return
        if style != self.style:
            self.style, self.options, self.aliases = style, {}, {}
        self.options |= options
        self.aliases |= aliases

    @property
    def has_validated(self) -> bool:
        """Twice, with training between. Whether an episode's return is noisy shows only after many."""
        return any(
            values[MANY_REPORTS if likelihood(found[1]).is_return else 1 :]
            for found, values in self.metrics.items()
            if likelihood(found[1]).is_validation
            and (max(at := self.arrivals[found]) > 1.5 * min(at) or not self.steps)
        )

    def take(self, kind: str, details: list[Any], tree: Tree) -> None:
        """A note of the hooks."""
        if kind == "options":
            self.add_options(*details)
        elif kind == "optimizer":
            self.optimizer, self.rates = self.optimizer or details[0], [*self.rates, *details[1]]
        elif kind == "saved" and tree.holds(details[0]):
            self.saved.append(os.path.relpath(details[0], tree.cwd))
        elif kind == "config":
            is_own = tree.holds(details[0])
            if not (is_own and tree.was_written(details[0]) and not os.path.exists(tree.origin(details[0]))):
                path = os.path.relpath(details[0], tree.cwd) if is_own else details[0]
                (self.read if is_own else self.installed_configs).append(path)
        self.steps += kind == "step"
        self.uses_trainer |= kind == "trainer_script"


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
    shown = survey.mask(shown)
    print(f"Running {shown}, for at most {seconds:g} s.", file=sys.stderr, flush=True)
    with contextlib.ExitStack() as stack:
        templates = Templates(code := Code.of(read_draft({"command": ["true"]})))
        stack.callback(templates.remove)
        if (tree := stack.enter_context(temporary_tree(templates))) is None:
            raise InputError(f"{code.workdir} holds too many entries to copy. Move the data into a subfolder.")
        notes, streams = f"{templates.scratch}/notes", [f"{templates.scratch}/{name}" for name in ("out", "err")]
        environment = templates.environment() | {hooks.NOTES: notes, SURVEY: "1", WANDB_DIR: templates.scratch}
        environment["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", str(os.cpu_count()))
        environment |= {hooks.FOLDERS: json.dumps(code.folders_of(tree) | {"protected": "/"}), "PWD": tree.cwd}
        if survey.task:
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment["PYTHONPATH"], with_our_root(None)]))
        sources = Sources(None, MetricFiles(None, tree.cwd, f"{templates.scratch}/none", None))
        out, err = (stack.enter_context(open(path, "wb")) for path in streams)
        first = next(at for at, word in enumerate(survey.command) if not re.match(r"\w+=", word))
        line = [word if at == first else _pointed_into(tree, word) for at, word in enumerate(survey.command)]
        line[first] = sys.executable if is_this_python(line[first]) else line[first]
        process = subprocess.Popen(
            ["env", *line],
            cwd=tree.cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
        stack.callback(kill_group, process.pid, signal.SIGKILL)
        stopped = _follow(survey, process, sources, [Tail(path) for path in (*streams, notes)], seconds, tree)
        survey.written = [os.path.relpath(path, tree.cwd) for path in tree.written()]
        survey.options = {
            name: each.replace(tree.root, "") if isinstance(each, str) else each
            for name, each in survey.options.items()
        }
        survey.output = survey.output.replace(os.fsencode(tree.root), b"")
    if process.returncode and not stopped:
        raise InputError(f"{shown} exited with status {process.returncode}. Make it run first.\n{survey.last_lines}")
    return survey


def _pointed_into(tree: Tree, word: str) -> str:
    """An absolute path may be an output. The tree stands for `/`, so there it reads the same and writes its own."""
    path = word.rpartition("=")[2]
    is_in_tree = os.path.isabs(path) and os.path.lexists(tree.root + "/".join(path.split("/")[:2]))
    if not is_in_tree or path.startswith("/dev/") or (os.access(path, os.X_OK) and os.path.isfile(path)):
        return word
    if os.path.exists(path) != os.path.exists(tree.root + path):
        return word
    return word.removesuffix(path) + tree.root + path


def _follow(
    survey: Survey, process: subprocess.Popen[bytes], sources: Sources, tails: list[Tail], seconds: float, tree: Tree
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
            survey.take(kind, details, tree)
            if kind == "refused":
                raise InputError(
                    f"the command tried to change {details[0]}, which is left as it is. Give the script a relative "
                    "path for its outputs, or name that path in the command."
                )
            elif kind == "metrics_file" and details[0].endswith(_TABLES) and details[1]:
                tables.setdefault(
                    details[0], TableFile(details[0], Origin("file", os.path.relpath(details[0], tree.cwd)), False)
                )
        for row in [
            *sources.rows((out, err), notes, ended),
            *(row for table in tables.values() for _, row in table.rows(ended)),
        ]:
            if not (termination and row.origin.source == "stdout"):  # what it prints as it is ended is no metric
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
