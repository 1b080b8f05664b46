"""The driver's account of its lenders, between their calls and the engine's view of their nodes."""

import math
import queue
import time

from sweeps.backends.ray.protocol import Drain, Lent
from sweeps.lending.desk import Answer, Call
from sweeps.wording import counted

_SECONDS_TO_DRAIN = 3  # an engine that is still waiting for its first nodes confirms no drain


class LenderBook:
    """`answer` is called in the desk's threads."""

    def __init__(self, grouped: bool) -> None:
        self.address: str | None = None
        self.nodes: list[Lent] = []
        self.has_waiting = True
        """Whether there are trials that more room would start."""
        self.drains, self._grouped, self._draining = queue.SimpleQueue[Drain](), grouped, dict[str, float]()

    def answer(self, call: Call) -> Answer:
        if call.is_draining and call.name not in self._draining:
            self._draining[call.name] = time.monotonic()
            self.drains.put(Drain(call.name))
        if not (node := next((each for each in self.nodes if each.name == call.name), None)):
            return Answer(None, self.address, self._grouped, is_drained=call.is_draining)
        is_needed = node.fits and self.has_waiting
        is_drained = node.is_drained or time.monotonic() - self._draining.get(call.name, math.inf) > _SECONDS_TO_DRAIN
        return Answer(None, self.address, self._grouped, node.is_training, is_needed, is_drained)

    @property
    def in_words(self) -> list[str]:
        def described(node: Lent) -> str:
            gpus = f" and {counted(int(node.gpus), 'GPU')}" if node.gpus else ""
            state = ", draining" if node.is_drained else "" if node.fits else ", too small for a trial"
            return f"{node.name} with {counted(int(node.cpus), 'CPU')}{gpus}{state}"

        return list(map(described, self.nodes))
