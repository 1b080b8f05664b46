"""The driver's account of its lenders, between their calls and the engine's view of their nodes."""

import queue

from sweeps.backends.ray.protocol import Drain, Lent
from sweeps.lending.desk import Answer, Call
from sweeps.wording import counted


class LenderBook:
    """`answer` is called in the desk's threads."""

    def __init__(self, grouped: bool) -> None:
        self.address: str | None = None
        self.nodes: list[Lent] = []
        self.has_waiting = True
        """Whether there are trials that more room would start."""
        self.drains, self._grouped, self._draining = queue.SimpleQueue[Drain](), grouped, set[str]()

    def answer(self, call: Call) -> Answer:
        if call.is_draining and call.name not in self._draining:
            self._draining.add(call.name)
            self.drains.put(Drain(call.name))
        if not (node := next((each for each in self.nodes if each.name == call.name), None)):
            return Answer(None, self.address, self._grouped, is_drained=call.is_draining)
        is_needed = node.fits and self.has_waiting
        return Answer(None, self.address, self._grouped, node.is_training, is_needed, node.is_drained)

    @property
    def in_words(self) -> list[str]:
        def described(node: Lent) -> str:
            gpus = f" and {counted(int(node.gpus), 'GPU')}" if node.gpus else ""
            state = ", draining" if node.is_drained else "" if node.fits else ", too small for a trial"
            return f"{node.name} with {counted(int(node.cpus), 'CPU')}{gpus}{state}"

        return list(map(described, self.nodes))
