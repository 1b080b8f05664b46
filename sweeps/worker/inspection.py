"""Asking a process that has imported the task about it, so that nothing is guessed from its source."""

import ast
import contextlib
import os
import secrets
import signal
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from sweeps.messages import Failed
from sweeps.spec.sweep import Draft
from sweeps.worker.assignment import Call
from sweeps.worker.endings import last_lines, oom_kills, unexpected_end
from sweeps.worker.folder.tree import Tree
from sweeps.worker.forking.server import STACKS_SIGNAL, kill_group, receive_number
from sweeps.worker.forking.templates import Process, Templates, is_readable
from sweeps.worker.host import LEAST_PREPARATION_SECONDS
from sweeps.worker.preparation import Preparation
from sweeps.worker.tail import Tail
from trainables.failures import Failure, TaskError
from trainables.task.signatures import Signatures, inspect_module


def inspect_task(draft: Draft, templates: Templates, on_cluster: bool) -> Signatures:
    if draft.code.signatures:
        return draft.code.signatures
    timeout = draft.file.trial_timeout and max(draft.file.trial_timeout, LEAST_PREPARATION_SECONDS)
    with temporary_tree(templates) as tree:
        folders = templates.code.folders_of(tree) if tree else {}
        found = wait_for_import(templates, timeout) or result_of(
            start_call(templates, {}, signatures_of, folders=folders), timeout
        )
    if not isinstance(found, Failure):
        return dict(found)
    if on_cluster and found.kind == "import" and draft.code.file:
        with contextlib.suppress(TaskError):
            return outline(draft.code.file.read_bytes(), str(draft.code.file))
    text = found.traceback or found.message
    raise draft.document.error(("task",), templates.code.mask(text.replace(tree.root, "") if tree else text))


@contextlib.contextmanager
def temporary_tree(templates: Templates) -> Iterator[Tree | None]:
    if (snapshot := templates.code.snapshot) is None:
        yield None
        return
    tree = Tree(f"{templates.scratch}/{secrets.token_hex(4)}")
    try:
        tree.build(snapshot)
        yield tree
    finally:
        tree.remove()


def signatures_of(preparation: Preparation) -> Signatures:
    return preparation.task.signatures


def wait_for_import(templates: Templates, seconds: float | None) -> Failure | None:
    deadline = time.monotonic() + (seconds or float("inf"))
    for template in templates.prepare({}, None):
        if not is_readable(template.sock, 0.2) and time.monotonic() > deadline:
            template.signal(STACKS_SIGNAL)
            time.sleep(0.3)
            template.signal(signal.SIGKILL)
            return _too_slow(Tail(f"{template.address}.output").read())
    return None


def _too_slow(stacks: bytes) -> Failure:
    return Failure("timeout", f"importing the task took longer than trial_timeout. It stood at:\n{last_lines(stacks)}")


def start_call(
    templates: Templates,
    devices: dict[str, str],
    function: Callable[..., Any],
    *arguments: Any,
    folders: dict[str, Any] | None = None,
) -> Process:
    process = templates.start(devices)
    with contextlib.suppress(OSError):
        process.channel.send(Call(function, arguments, folders or {}))
    return process


def result_of(process: Process, seconds: float | None = None) -> Any:
    """What the function returned, or a Failure."""
    kills, output, deadline = oom_kills(), b"", time.monotonic() + (seconds or float("inf"))
    with contextlib.closing(process):
        while True:
            if is_late := time.monotonic() > deadline:
                kill_group(process.pid, STACKS_SIGNAL)
            answered = is_readable(process.channel, 0.3 if is_late else 0.02)
            with contextlib.suppress(BlockingIOError):
                output = (output + os.read(process.outputs[-1], 2**20))[-8192:]
            if is_late and not answered:
                return _too_slow(output)
            if answered:
                try:
                    result = process.channel.recv()
                    return result.failure if isinstance(result, Failed) else result
                except (EOFError, OSError):
                    return unexpected_end(receive_number(process.sock), oom_kills() > kills, output, False)


def outline(source: bytes, place: str) -> Signatures:
    """Reads the signatures of a task that only other nodes can import. Only literal defaults are known."""
    module = ModuleType("task")
    functions = [each for each in ast.parse(source).body if isinstance(each, ast.FunctionDef)]
    for each in functions:
        each.body, each.decorator_list = [ast.Pass()], []
        each.args.defaults = [_literal(default) for default in each.args.defaults]
        each.args.kw_defaults = [default and _literal(default) for default in each.args.kw_defaults]
    tree = ast.fix_missing_locations(
        ast.Module([*ast.parse("from __future__ import annotations").body, *functions], [])
    )
    exec(compile(tree, place, "exec"), vars(module))
    return inspect_module(module, place)


def _literal(default: ast.expr) -> ast.expr:
    return default if isinstance(default, ast.Constant) else ast.Constant(...)
