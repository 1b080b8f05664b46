"""How a trial can go wrong, and how that is told to the user."""

import re
import reprlib
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trainables.remedies import SHARED_MEMORY_FULL, remedy_for

# Each where it was imported from, since on a cluster's node they are not side by side.
OUR_FOLDERS = tuple(
    f"{folder}/" for name in ("trainables", "sweeps") for folder in getattr(sys.modules.get(name), "__path__", ())
)
_BUILT_IN_TASKS = str(Path(__file__).parent / "tasks")
_OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOfMemoryError|can't allocate memory|_STATUS_(\w+_)?ALLOC(ATION)?_FAILED|CUFFT_ALLOC_FAILED",
    re.IGNORECASE,
)
_DISK_FULL = re.compile(
    r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing|unexpected pos \d"
)
_LOADER_KILLED = re.compile(
    r"DataLoader worker .*(is killed by signal: (Killed|Terminated)|exited unexpectedly$)", re.M
)
_LONGEST_MESSAGE = 2000

FailureKind = Literal[
    "error",
    "contract",
    "import",
    "diverged",
    "timeout",
    "out_of_memory",
    "disk_full",
    "lost",
    "unstarted",
    "storage",
    "no_gpu",
    "gpu_full",
    "gpu_crowded",
    "moved",
    "own_examples",
    "not_resumed",
    "misread",
    "ambiguous",
    "collided",
    "shared_file",
    "port_taken",
]


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    message: str
    traceback: str = ""
    """The user's own frames."""
    origin: str = ""
    """The exception's type and place: equal for failures that are alike."""
    gpu: str = ""
    """The back end's name for the GPU that is at fault."""


class TaskError(ValueError):
    """The task breaks the contract, or cannot be trained with its settings."""


class TaskImportError(TaskError):
    """The task cannot be found or imported."""


class TrialEnded(Exception):
    """A failure that every worker of the trial raises at the same point."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Diverged(TrialEnded):
    def __init__(self, message: str) -> None:
        super().__init__(Failure("diverged", message))


class WorkerLost(Exception):
    """A collective operation failed, because another worker is gone."""


def show(value: object) -> str:
    """A short description of what a task's function returned."""
    if value is None:
        return "None"
    if hasattr(value, "shape"):
        return f"a {type(value).__name__} of shape {tuple(value.shape)}"
    if isinstance(value, dict):
        return f"a dict with the keys {reprlib.repr(list(value))}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)} items"
    return f"{reprlib.repr(value)} ({type(value).__name__})"


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename.startswith(_BUILT_IN_TASKS) or not frame.filename.startswith((*OUR_FOLDERS, "<frozen"))
    ]


def text_of(error: BaseException) -> str:
    try:
        return str(error)[:_LONGEST_MESSAGE]
    except BaseException:
        return "(its message cannot be shown)"


def machines_fault(text: str) -> FailureKind | None:
    """The kind of a failure whose message blames the machine."""
    if _OUT_OF_MEMORY.search(text):
        return "out_of_memory"
    if re.search(SHARED_MEMORY_FULL, text):  # it reads like a full disk, but deleting checkpoints would not help
        return None
    return "disk_full" if _DISK_FULL.search(text) else "lost" if _LOADER_KILLED.search(text) else None


def port_is_taken(text: str) -> bool:
    return bool(re.search("address already in use|EADDRINUSE", text, re.IGNORECASE))


def describe(error: BaseException) -> Failure:
    if isinstance(error, TrialEnded):
        return error.failure
    text = text_of(error)
    if isinstance(error, TaskError):
        kind: FailureKind = "import" if isinstance(error, TaskImportError) else "contract"
        return Failure(kind, text, origin=re.sub(r"\d+", "N", text))
    if isinstance(error, WorkerLost):
        return Failure("lost", text)
    name = type(error).__name__
    message = f"{name}: {text}" if text else name
    if isinstance(error, MemoryError) or name == "OutOfMemoryError":
        return Failure("out_of_memory", message)
    frames, remedy = users_frames(error), remedy_for(error, text)
    message += f"\n{remedy}" if remedy else ""
    lines = ["Traceback (most recent call last):\n", *traceback.format_list(frames), message]
    place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    blamed = machines_fault(text) if isinstance(error, RuntimeError | OSError) else None
    blamed = "port_taken" if port_is_taken(text) else blamed
    return Failure(blamed or "error", message, "".join(lines), f"{name} {place}")
