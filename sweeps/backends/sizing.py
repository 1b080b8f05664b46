"""How many trials fit on a set of nodes. Plain arithmetic, so that a dry run can use it without Ray."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sweeps.spec.space.trial_spec import TrialResources
from sweeps.spec.sweep import Draft, Sweep
from sweeps.wording import duration

Node = Mapping[str, float]
GPUS_ASIDE = "GPUs set aside"

APPLE_NOTICE = (
    "On Apple Silicon, gpus_per_worker: auto uses the CPUs, a trial on each. "
    "Set it to 1 for the GPU, or to 0.25 for four trials that share it."
)


def workers_on(node: Node, resources: TrialResources) -> int:
    count = math.floor(node.get("CPU", 0) / resources.cpus + 1e-9)
    if not resources.gpus:
        return count
    gpus, aside = int(node.get("GPU", 0)), node.get(GPUS_ASIDE, 0)
    if resources.gpus >= 1:
        return min(count, int((gpus - math.ceil(aside)) // resources.gpus))
    # A share lies within one GPU: two GPUs hold two shares of 0.6, not three.
    per_gpu = math.floor(1 / resources.gpus + 1e-9)
    return min(count, gpus * per_gpu - math.ceil(aside * per_gpu - 1e-6))


def trials_on(nodes: Iterable[Node], resources: TrialResources) -> int:
    return sum(workers_on(node, resources) for node in nodes) // resources.workers


def describe_nodes(nodes: Sequence[Node]) -> str:
    def amount(kind: str) -> str:
        counts = [node.get(kind, 0) for node in nodes]
        most = f" (at most {max(counts):g} on one)" if len(nodes) > 1 and max(counts) else ""
        return f"{sum(counts):g} {kind}{'s' * (sum(counts) != 1)}{most}"

    return f"{len(nodes)} node{'s' * (len(nodes) != 1)} with {amount('CPU')} and {amount('GPU')}"


@dataclass(frozen=True)
class Sizing:
    requests: frozenset[TrialResources]
    auto_gpus: float
    grouped: bool
    """If any trial needs a Ray Train group, all get one: warm actors holding CPUs could starve a group."""
    most_concurrent: int | None
    node_timeout: float

    @classmethod
    def of(cls, sweep: Sweep) -> "Sizing":
        requests, resources = frozenset(spec.resources for spec in sweep.specs), sweep.file.resources
        grouped = resources.executor == "train" or any(request.workers > 1 for request in requests)
        return cls(requests, 0.0, grouped, resources.max_concurrent, resources.node_timeout)

    @property
    def has_auto(self) -> bool:
        return any(request.gpus is None for request in self.requests)

    def on(self, nodes: Sequence[Node]) -> "Sizing":
        """Settles `auto` for these nodes. Ray counts a Mac as one GPU, which would idle all cores but one."""
        return self.with_auto(float(any(node.get("GPU") for node in nodes) and sys.platform != "darwin"))

    def with_auto(self, auto_gpus: float) -> "Sizing":
        requests = frozenset(
            request._replace(gpus=auto_gpus) if request.gpus is None else request for request in self.requests
        )
        return replace(self, requests=requests, auto_gpus=auto_gpus)

    @property
    def largest(self) -> TrialResources:
        workers, cpus, gpus = zip(*self.requests, strict=True)
        return TrialResources(max(workers), max(cpus), max(gpus))

    def unmet(self, nodes: Sequence[Node]) -> TrialResources | None:
        return next(
            (resources for resources in sorted(self.requests, reverse=True) if not trials_on(nodes, resources)), None
        )

    def slots(self, nodes: Sequence[Node]) -> int:
        """Sized for the largest trial, so that any mix of trials fits."""
        return min(max(trials_on(nodes, self.largest), 1), self.most_concurrent or 2**31)


def may_need_groups(draft: Draft) -> bool:
    swept = any(name.replace("-", "_") == "resources.workers" for name in draft.space.parameters)
    return swept or draft.file.resources.workers > 1 or draft.file.resources.executor == "train"


def refusal(sweep: Sweep, resources: TrialResources, nodes: Sequence[Node], waited: float = 0) -> Exception:
    problem = f"a trial needs {resources}, and there {'is' if len(nodes) == 1 else 'are'} {describe_nodes(nodes)}"
    remedy = (
        f" after {duration(waited)} of waiting. Ask for less, see in `ray status` why no node comes, or raise "
        "resources.node_timeout. Nothing is lost: the same command goes on"
        if waited
        else ". Ask for less, or give --address a larger cluster"
    )
    return sweep.document.error(("resources",), problem + remedy)
