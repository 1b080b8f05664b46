"""A back end only runs jobs. It decides nothing and records nothing."""

from typing import NamedTuple, Protocol

from sweeps.messages import Job, Message
from sweeps.record.storage import Folder
from sweeps.spec.space.search_space import Point
from sweeps.spec.sweep import Sweep
from sweeps.worker.code import Code
from trainables.task.signatures import Signatures


class Delivery(NamedTuple):
    """What one job has to say. Only the last message can be a report that awaits an answer."""

    trial_id: str
    messages: list[Message]


class Backend(Protocol):
    slots: int
    """How many jobs it has room for now."""

    @property
    def lenders(self) -> list[str]:
        """The machines that have joined it, in words."""

    def inspect(self) -> Signatures:
        """Imports the task."""

    def open(self, sweep: Sweep, folder: Folder, launch: int, code: Code) -> None:
        """`code` is the one that it was made with, now that the record has settled where trials run."""

    def start(self, job: Job, point: Point) -> None: ...

    def receive(self, seconds: float, backlog: int) -> Delivery | None:
        """Each delivery must be answered before the next. `backlog` jobs are waiting for room."""

    def answer(self, goes_on: bool) -> None: ...

    def finish(self) -> None:
        """Begins to end all jobs, and does not wait."""

    def close(self) -> None: ...
