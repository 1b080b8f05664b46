"""How many trials fit on a set of nodes. Plain arithmetic, so that a dry run can use it without Ray."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sweeps.spec.plan import Shape
from sweeps.spec.sweep import Sweep

Node = Mapping[str, float]


def workers_on(node: Node, shape: Shape) -> int:
    count = math.floor(node.get("CPU", 0) / shape.cpus + 1e-9)
    if not shape.gpus:
        return count
    gpus = node.get("GPU", 0)
    # A share lies within one GPU: two GPUs hold two shares of 0.6, not three.
    return min(count, int(gpus // shape.gpus) if shape.gpus >= 1 else int(gpus) * math.floor(1 / shape.gpus + 1e-9))


def trials_on(nodes: Iterable[Node], shape: Shape) -> int:
    return sum(workers_on(node, shape) for node in nodes) // shape.workers


def describe_nodes(nodes: Sequence[Node]) -> str:
    def amount(kind: str) -> str:
        counts = [node.get(kind, 0) for node in nodes]
        most = f" (at most {max(counts):g} on one)" if len(nodes) > 1 and max(counts) else ""
        return f"{sum(counts):g} {kind}{'s' * (sum(counts) != 1)}{most}"

    return f"{len(nodes)} node{'s' * (len(nodes) != 1)} with {amount('CPU')} and {amount('GPU')}"


@dataclass(frozen=True)
class Sizing:
    shapes: frozenset[Shape]
    auto_gpus: float
    grouped: bool
    """If any trial needs a Ray Train group, all get one: warm actors holding CPUs could starve a group."""
    most_concurrent: int | None

    @classmethod
    def of(cls, sweep: Sweep, nodes: Sequence[Node]) -> "Sizing":
        auto_gpus, resources = float(any(node.get("GPU") for node in nodes)), sweep.file.resources
        shapes = frozenset(_resolved(plan.shape, auto_gpus) for plan in sweep.survey.plans)
        grouped = resources.executor == "train" or any(shape.workers > 1 for shape in shapes)
        return cls(shapes, auto_gpus, grouped, resources.max_concurrent)

    def resolve(self, shape: Shape) -> Shape:
        return _resolved(shape, self.auto_gpus)

    @property
    def largest(self) -> Shape:
        workers, cpus, gpus = zip(*self.shapes, strict=True)
        return Shape(max(workers), max(cpus), max(gpus))

    def unmet(self, nodes: Sequence[Node]) -> Shape | None:
        return next((shape for shape in sorted(self.shapes, reverse=True) if not trials_on(nodes, shape)), None)

    def slots(self, nodes: Sequence[Node]) -> int:
        """Sized for the largest trial, so that any mix of trials fits."""
        return min(max(trials_on(nodes, self.largest), 1), self.most_concurrent or 2**31)


def _resolved(shape: Shape, auto_gpus: float) -> Shape:
    return shape._replace(gpus=auto_gpus) if shape.gpus is None else shape


def refusal(sweep: Sweep, shape: Shape, nodes: Sequence[Node]) -> Exception:
    problem = f"a trial needs {shape}, and there {'is' if len(nodes) == 1 else 'are'} {describe_nodes(nodes)}"
    return sweep.document.error(("resources",), f"{problem}. Ask for less, or give --address a larger cluster")
