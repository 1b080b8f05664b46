"""The channel between a Tune actor and its Ray Train workers.

`ray.train.report` is not used for this: it is a barrier, polled every two seconds, and carries no answer back.
"""

import asyncio
from typing import Any

from sweeps.messages import Heartbeat, Job, Message, Report, Saved


class Mailbox:
    """A Ray actor. A job begins only when every rank has ended the last."""

    def __init__(self, workers: int) -> None:
        self._jobs = [asyncio.Queue[Job]() for _ in range(workers)]
        self._batches = asyncio.Queue[tuple[int, list[Message]]]()
        self._answers = asyncio.Queue[bool]()
        self._placement_group: Any = None
        self._gpus: dict[str, set[str]] = {}
        self._all_introduced = asyncio.Barrier(workers)

    async def begin(self, job: Job) -> None:
        self._collective, self._aborted = asyncio.get_running_loop().create_future(), asyncio.Event()
        for jobs in self._jobs:
            jobs.put_nowait(job)

    async def next_job(self, rank: int, placement_group: Any) -> Job:
        self._placement_group = placement_group
        return await self._jobs[rank].get()

    async def gpus_on(self, node: str, own: list[str]) -> list[str]:
        """Those of all the workers on a node. Every worker asks once."""
        self._gpus.setdefault(node, set()).update(own)
        await self._all_introduced.wait()
        return sorted(self._gpus[node])

    async def meet(self, place: Any) -> Any:
        """The first rank names the place where this job's processes meet."""
        if place:
            self._collective.set_result(place)
        return await self._collective

    async def deliver(self, rank: int, batch: list[Message]) -> bool:
        self._batches.put_nowait((rank, batch))
        return await self._answers.get() if isinstance(batch[-1], Report | Saved | Heartbeat) else True

    async def next_batch(self, answer: bool | None) -> tuple[int, list[Message]]:
        if answer is not None:
            self._answers.put_nowait(answer)
        return await self._batches.get()

    async def abort(self, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self._aborted.set)

    async def aborted(self) -> None:
        await self._aborted.wait()

    async def placement_group(self) -> Any:
        """The workers' own, once they have started."""
        return self._placement_group
