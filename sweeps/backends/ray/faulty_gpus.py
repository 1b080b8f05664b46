"""The GPUs that a launch has set aside, and what it tells the user about them."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from sweeps.backends.ray.gpu_holds import Hold
from sweeps.backends.sizing import GPUS_ASIDE, Node
from sweeps.errors import SweepError
from sweeps.messages import Notice
from sweeps.wording import duration
from trainables.failures import Failure


class FaultyGpus:
    def __init__(self, patience: float, send: Callable[[Any], None]) -> None:
        self._patience, self._send, self._holds = patience, send, list[Hold]()
        self._none_left_since: float | None = None

    @property
    def faults(self) -> list[Failure]:
        return [hold.fault for hold in self._holds]

    @property
    def is_taking_one(self) -> bool:
        return any(hold.is_being_taken for hold in self._holds)

    def usable(self, nodes: Mapping[str, Node], more: Failure | None = None, share: float = 0) -> list[Node]:
        """The nodes, with what is set aside on each. `more` is a fault whose GPU would be set aside too."""
        shares = self._shares(more, share)
        aside = {node: sum(held for gpu, held in shares.items() if gpu.startswith(f"{node}/")) for node in nodes}
        return [{**resources, GPUS_ASIDE: aside[node]} for node, resources in nodes.items()]

    def _shares(self, more: Failure | None, share: float) -> dict[str, float]:
        held = [(hold.fault.gpu, hold.share) for hold in self._holds] + ([(more.gpu, share)] if more else [])
        return {gpu: min(sum(share for other, share in held if other == gpu), 1) for gpu, _ in held}

    def set_aside(self, fault: Failure, share: float, trial_id: str) -> None:
        held = self._shares(None, 0).get(fault.gpu, 0)
        if held + share <= 1 + 1e-6:  # else a trial got it before the hold did
            self._holds.append(Hold(fault, share, trial_id))
        if fault.kind == "gpu_crowded":
            self._send(Notice(f"{trial_id} ran out of memory, and {fault.message.partition('. ')[0]}. Trying another."))
        elif not held:
            self._send(Notice(f"A GPU is set aside, and is looked at again now and then: {fault.message}."))

    def on_placed(self, trial_id: str) -> None:
        """The trial has reported or ended, and so needs no more keeping from a crowded GPU."""
        for hold in self._holds:
            if hold.fault.kind == "gpu_crowded" and hold.trial_id == trial_id:
                hold.released.set()

    def release_all(self) -> None:
        for hold in self._holds:
            hold.released.set()

    def forget_released(self) -> None:
        for hold in [hold for hold in self._holds if hold.released.is_set()]:
            self._holds.remove(hold)
            if hold.has_recovered and hold.fault.gpu not in self._shares(None, 0):
                self._send(Notice(f"GPU {hold.gpu}, which was set aside, is in use again."))

    def watch(self, is_none_left: bool) -> None:
        """Too long a wait ends the launch."""
        if not is_none_left:
            self._none_left_since = None
            return
        causes = "; ".join(dict.fromkeys(fault.message for fault in self.faults))
        if self._none_left_since is None:
            self._none_left_since = time.monotonic()
            self._send(Notice(f"Waiting up to {duration(self._patience)} (resources.node_timeout) for a usable GPU."))
        elif time.monotonic() - self._none_left_since > self._patience:
            self._none_left_since = float("inf")
            self._send(SweepError(f"too few GPUs are usable: {causes}. Nothing is lost: the same command goes on."))
