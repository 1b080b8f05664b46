"""What it means when a trial's process ends without a word."""

import contextlib
import re
import signal
from pathlib import Path

from trainables.failures import OUR_FOLDERS, Failure, machines_fault, port_is_taken

_LINES_SHOWN = 25
_OURS = "|".join(map(re.escape, OUR_FOLDERS))
_OUR_FRAME = re.compile(rf' *File "(<string>|{_OURS}).* line \d+ in|Extension modules')
_ERROR = re.compile(r"^(?:\[rank\d+\]: *)?((?:[\w.]*(?:Error|Exception)\b|\S+: error:).*)", re.MULTILINE)
_OF_LAUNCHER = re.compile(r"ChildFailedError|CalledProcessError|Connection (closed|reset) by peer")
_DEVICE_SIDE_ASSERT = re.compile(r"thread: \[[\d,]+\] (Assertion .*)")
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)


def oom_kills() -> int:
    """How many processes the kernel has killed for want of memory."""
    with contextlib.suppress(OSError, TypeError):
        return int(re.search(r"oom_kill (\d+)", Path("/proc/vmstat").read_text())[1])  # type: ignore[index]
    return 0


def last_lines(output: bytes) -> str:
    """The output's last lines as a terminal would show them: a progress bar counts once."""
    lines = (line.rstrip().rpartition("\r")[2] for line in output.decode(errors="replace").split("\n"))
    plain = [re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", line) for line in lines if line]
    return "\n".join([line for line in plain if not _OUR_FRAME.match(line)][-_LINES_SHOWN:])


def unexpected_end(status: int | None, memory_ran_out: bool, output: bytes, is_script: bool) -> Failure:
    if status is None:
        return Failure("lost", "the trial's template was lost", origin="lost")
    number = (
        -status if status < 0 else status - 128 if is_script else 0
    )  # a shell passes a signal on as 128 + its number
    if number == signal.SIGKILL and memory_ran_out:
        return Failure("out_of_memory", "the kernel killed the trial, because memory ran out")
    if number in _FROM_OUTSIDE:
        return Failure("lost", f"the trial's process was killed by {signal.Signals(number).name}", origin="lost")
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    how = f"crashed with {name}" if status < 0 else f"exited with status {status}"
    message, shown = f"the {'program' if is_script else 'trial'} {how}", last_lines(output)
    if not is_script:
        return Failure("error", message, f"{shown}\n{message}".strip(), how)
    cause = _cause(shown, output.decode(errors="replace"))[:300]
    kind = "out_of_memory" if cause.startswith("MemoryError") else machines_fault(cause) or "error"
    kind = "port_taken" if port_is_taken(output.decode(errors="replace")) else kind
    origin = f"{how} {re.sub(r'[-+.e0-9]*[0-9]', 'N', cause)}"
    return Failure(kind, f"{message}: {cause}" if cause else message, f"{shown}\n({message})".strip(), origin)


def _cause(shown: str, output: str) -> str:
    """A launcher's own error hides that of its rank, and a device-side assert shows later as another error."""
    if assertion := _DEVICE_SIDE_ASSERT.search(output):
        return f"a device-side assert: {assertion[1]}"
    errors = _ERROR.findall(shown)
    if not errors or _OF_LAUNCHER.search(errors[-1]):
        of_ranks = [error for error in _ERROR.findall(output) if not _OF_LAUNCHER.search(error)]
        errors = (of_ranks if _OF_LAUNCHER.search(output) else None) or errors
    return str((errors or shown.split("\n"))[-1])


def loss_of_worker(error: str) -> Failure:
    """What it means when Ray says that a host is gone."""
    if any(sign in error for sign in ("low on memory", "OutOfMemoryError", "memory usage threshold")):
        return Failure("out_of_memory", "Ray's memory monitor ended the worker, because its node ran low on memory")
    return Failure("lost", "a worker or its node was lost", traceback=error[-2000:], origin="lost")
