"""What a sweep trains: a file or a module, functions from the caller, or a command."""

import ast
import json
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

from sweeps.digests import checksum, digest_of
from sweeps.spec.reading.document import FUNCTIONS, Document
from sweeps.spec.schema import SweepFile
from sweeps.spec.space.search_space import Space
from sweeps.spec.task.command import Command, read_command
from trainables.failures import TaskError, TaskImportError
from trainables.task.loading import find_source, is_path, split_entry
from trainables.task.signatures import Signature, Signatures


@dataclass(frozen=True)
class TaskCode:
    name: str
    """The task as workers import it: an absolute path, or a module's name."""
    file: Path | None
    digest: str
    """The same for code that differs only in comments, docstrings and layout."""
    signatures: Signatures | None = None
    """None until the task has been imported."""
    functions: bytes | None = None
    command: Command | None = None
    parts: tuple[object, ...] = ()
    """What the digest of a command is made from."""

    @property
    def digest_in_tree(self) -> str:
        """Trials that ran in trees do not compare with those that shared `workdir`."""
        return checksum(json.dumps([*(self.parts or [self.digest]), True]).encode())


def read_task_code(document: Document, file: SweepFile, workdir: Path, space: Space) -> TaskCode:
    if file.task is None:
        return _of_command(read_command(document, file, workdir, space), file, workdir)
    try:
        if document.functions is not None and file.task == FUNCTIONS:
            from sweeps.spec.task.functions import pack

            return TaskCode(FUNCTIONS, None, *pack(document.functions))
        if file.task == FUNCTIONS:
            raise TaskError("this sweep's task was given as functions. Pass them to run_sweep again, as `task`")
        source = find_source(file.task, workdir)
        if source is None:
            return TaskCode(file.task, None, file.task)
        source = source.parent.resolve() / source.name
        ending = f":{entry}" if (entry := split_entry(file.task)[1]) else ""
        name = f"{source}{ending}" if is_path(file.task) else file.task
        return TaskCode(name, source, _checked_digest(source) + ending)
    except (TaskError, OSError) as error:
        raise document.error(("task",), str(error)) from None


def _of_command(command: Command, file: SweepFile, workdir: Path) -> TaskCode:
    program = Path(os.path.abspath(workdir / command.program)) if command.program else None
    source = program if program and program.is_file() else None
    parts: list[object] = [command.words, file.metric.pattern, source and digest_of(str(source), source.read_bytes())]
    # These are left out at their defaults, so that the trials of earlier releases still count.
    later = file.metric.model_dump(include={"source", "file", "series"}, exclude_defaults=True)
    parts += filter(None, [later, file.config])
    signatures = {"train": Signature(line=1, positional=0, takes_all=True)}
    return TaskCode(
        command.program or command.words[0],
        source,
        checksum(json.dumps(parts).encode()),
        signatures,
        None,
        command,
        tuple(parts),
    )


def _checked_digest(path: Path) -> str:
    source = path.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source, str(path))
    except SyntaxError as error:
        raise TaskImportError(f"{path}:{error.lineno or 1}: {error.msg}. Correct the task's code.") from None
    except ValueError as error:
        raise TaskImportError(f"{path}: cannot read it as Python ({error}).") from None
    return digest_of(".py", source)
