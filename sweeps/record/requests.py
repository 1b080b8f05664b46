"""Steering requests, and their answers, as files of the results folder. So they need no port, on any storage.

A request stays until the driver has recorded what it did, and the record keeps its id. So it takes effect once,
whenever the driver is killed.
"""

import contextlib
import time
import uuid
from typing import Literal

from pydantic import BaseModel, ValidationError

from sweeps.record.storage import Folder

REQUESTS = "requests"
_ASKED, _ANSWERED = ".request", ".answer"


class Request(BaseModel):
    action: Literal["add", "stop", "finish"]
    words: list[str] = []
    """As they were typed: NAME=VALUE for each value, or the trial's id."""


class Answer(BaseModel):
    accepted: bool
    text: str


def ask(folder: Folder, request: Request) -> str:
    """Gives the request's id. Ids sort by time."""
    name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
    folder.write(f"{REQUESTS}/{name}{_ASKED}", request.model_dump_json().encode(), durable=True)
    return name


def waiting(folder: Folder) -> dict[str, Request | None]:
    """By id, the oldest first. None stands for one that this release cannot read."""
    found: dict[str, Request | None] = {}
    for file in sorted(folder.list(REQUESTS)):
        if file.endswith(_ASKED) and (data := folder.read(f"{REQUESTS}/{file}")) is not None:
            found[name := file.removesuffix(_ASKED)] = None
            with contextlib.suppress(ValidationError):
                found[name] = Request.model_validate_json(data)
    return found


def answer(folder: Folder, name: str, given: Answer) -> None:
    folder.write(f"{REQUESTS}/{name}{_ANSWERED}", given.model_dump_json().encode())
    withdraw(folder, name)


def withdraw(folder: Folder, name: str) -> None:
    folder.delete(f"{REQUESTS}/{name}{_ASKED}")


def take_answer(folder: Folder, name: str) -> Answer | None:
    if (data := folder.read(path := f"{REQUESTS}/{name}{_ANSWERED}")) is None:
        return None
    folder.delete(path)
    return Answer.model_validate_json(data)
