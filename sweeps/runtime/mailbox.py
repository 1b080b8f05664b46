"""The line between a Tune actor and its Ray Train workers.

`ray.train.report` is not used for this: it is a barrier, polled every two seconds, and carries no answer back.
"""

import asyncio
from collections import defaultdict
from typing import Any

from sweeps.runtime.job import Job, Report


class Mailbox:
    """A Ray actor. Each job has a number, so that nothing of an ended job reaches the next."""

    def __init__(self, workers: int) -> None:
        self._jobs = [asyncio.Queue[tuple[int, Job]]() for _ in range(workers)]
        self._reports: dict[int, asyncio.Queue[tuple[Report, asyncio.Future[bool]]]] = defaultdict(asyncio.Queue)
        self._unanswered: list[asyncio.Future[bool]] = []
        self._taken: asyncio.Future[bool] | None = None
        self._ended = 0
        self._placement_group: Any = None

    async def next_job(self, rank: int, placement_group: Any) -> tuple[int, Job]:
        self._placement_group = placement_group
        return await self._jobs[rank].get()

    async def deliver(self, number: int, report: Report) -> bool:
        if number <= self._ended:
            return False
        verdict = asyncio.get_running_loop().create_future()
        self._unanswered.append(verdict)
        self._reports[number].put_nowait((report, verdict))
        return bool(await verdict)

    async def begin(self, number: int, job: Job) -> None:
        for jobs in self._jobs:
            jobs.put_nowait((number, job))

    async def next_report(self, number: int) -> Report:
        if self._taken:
            self._unanswered.remove(self._taken)
            self._taken.set_result(True)
        self._taken = None
        report, self._taken = await self._reports[number].get()
        return report

    async def end(self, number: int) -> None:
        self._ended = number
        self._reports.pop(number, None)
        for verdict in self._unanswered:
            verdict.set_result(False)
        self._unanswered, self._taken = [], None

    async def placement_group(self) -> Any:
        """The workers' own, once they have started."""
        return self._placement_group
