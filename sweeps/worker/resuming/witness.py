"""Whether a resumed script goes on as the unbroken one did.

A witness is what the tap saw at the first step after a save. The resumed script must show the same at its first step,
which also says where in its curve it is. Until one trial of the sweep has done so, it must also train to the next
witness, with the same rates, and with the same reports if nothing in it is random.
"""

import math
from typing import Any

from sweeps.messages import BEGAN_AGAIN, Job
from trainables.failures import Failure, TrialEnded

Witness = dict[str, Any]
_MOST_KEPT = 12


def start_facts(first: Witness) -> dict[str, Any]:
    """If these are the same under another seed, that seed had no effect."""
    return {"start": [first["states"][0]["weights"], first["draws"]]}


def not_resumed(problem: str, always: bool = False) -> TrialEnded:
    """With `always`, no other checkpoint of this script would do better."""
    return TrialEnded(Failure("not_resumed", problem, origin=BEGAN_AGAIN if always else ""))


def check_repeats(job: Job, before: int, values: list[float]) -> None:
    for number, (now, then) in enumerate(zip(values, job.own.values[before:], strict=False), before + 1):
        if not (math.isclose(now, then, rel_tol=1e-6) or repr(now) == repr(then)):
            raise not_resumed(f"it gave {job.metric} {now:.6g} at report {number}, where it had given {then:.6g}")


class Witnesses:
    """Those of one rank."""

    def __init__(self, job: Job, rank: int) -> None:
        self._job, self.key = job, f"witnesses.{rank}"
        self._recorded: list[Witness] = job.own.witnesses.get(self.key, []) if job.checkpoint else []
        self.kept = list(self._recorded)
        self.resumed: Witness | None = None
        """The one that the job has gone on from."""
        self.target: Witness | None = None
        """The one that it must yet reach."""
        self._repeats = False

    @property
    def are_expected(self) -> bool:
        return bool(self._recorded)

    def check_first(self, seen: Witness, must_prove: bool = False) -> None:
        """At an optimizer's first step in this job."""
        state = seen["states"][0]
        if self.resumed is None:
            step = self._job.checkpoint.step if self._job.checkpoint else 0
            alike = [each for each in self._recorded[::-1] if state in each["states"]]
            self.resumed = min(alike, key=lambda each: abs(each.get("reports", step) - step), default=None)
            if self.resumed is None:
                raise self._differs(state, self._recorded)
            self._repeats = seen["gradients"] is not None and seen["gradients"] == self.resumed["gradients"]
            later = (each for each in self._recorded if each.get("reports", 0) > self.resumed.get("reports", 0))
            self.target = next(later, None) if must_prove else None
            if must_prove and not self.target:
                raise not_resumed("no report follows it, by which to check the script's resuming")
        elif state not in (states := self.resumed["states"]) and state["shapes"] in [each["shapes"] for each in states]:
            raise self._differs(state, [self.resumed])

    def _differs(self, state: dict[str, int], recorded: list[Witness]) -> TrialEnded:
        if state["weights"] == self._job.own.first_weights:
            return not_resumed("it began again with its first weights", always=True)
        differing = (
            [part for part in state if state[part] != then[part]] for each in recorded[::-1] for then in each["states"]
        )
        parts = min(differing, key=lambda parts: ("weights" in parts, len(parts)))
        return not_resumed(f"at its first step, its {' and its '.join(parts)} differed from the unbroken run's")

    def placed(self, seen: Witness, **more: Any) -> Witness:
        """As the unbroken run would have counted it."""
        offsets = {name: seen[name] + self.resumed[name] for name in ("steps", "rates")} if self.resumed else {}
        return seen | offsets | more

    def check_target(self, seen: Witness, values: list[float]) -> None:
        """`values` are the metric's since the job began."""
        assert self.resumed and self.target
        rates = self.target["states"][0]["learning rates"] == seen["states"][0]["learning rates"]
        if not (rates and math.isclose(seen["rates"], self.target["rates"], rel_tol=1e-6)):
            raise not_resumed("its learning rates then differed from the unbroken run's", always=True)
        try:
            check_repeats(self._job, self.resumed["reports"], values * self._repeats)
        except TrialEnded as ended:
            raise not_resumed(ended.failure.message, always=True) from None
        self.target = None

    def add(self, seen: Witness) -> dict[str, Any]:
        """Gives the fact to record."""
        self.kept = [*(each for each in self.kept if each["steps"] < seen["steps"]), seen][-_MOST_KEPT:]
        return {self.key: self.kept}
