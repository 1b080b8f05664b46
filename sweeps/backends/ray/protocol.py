"""What the driver and its engine say to each other, beside a `Delivery` and a `SweepError`."""

from dataclasses import dataclass

from sweeps.backends.sizing import Node, Sizing
from sweeps.messages import Job
from sweeps.spec.space.search_space import Point
from sweeps.spec.space.trial_spec import TrialResources
from sweeps.worker.code import Code, Output

NO_ROOM = "its workers have found no room for a long time"
"""The error of a worker group that did not start, as when others use the cluster. It costs the trial no retry."""
LENDER = "lender "
"""The beginning of the name of a lender's node."""
USERS_HOME = "SWEEPS_HOME"
"""Where the head has a HOME of its own, this variable keeps the user's for the trials."""


@dataclass(frozen=True)
class Context:
    """What every job of a launch needs, beside the job itself."""

    code: Code
    output: Output
    private: bool
    """Ray runs on this machine alone."""
    is_lent: bool = False
    """Its other nodes are lenders, and no autoscaler adds any."""


@dataclass(frozen=True)
class Listen:
    address: str
    head_only: bool


@dataclass(frozen=True)
class Join:
    """Makes an engine a lender's node, and no driver."""

    address: str
    own_address: str
    name: str
    cpus: int | None
    grouped: bool


@dataclass(frozen=True)
class Drain:
    name: str


@dataclass(frozen=True)
class Lent:
    """One lender's node, as the engine sees it."""

    name: str
    cpus: float
    gpus: float
    fits: bool
    """Whether it can hold a worker."""
    is_training: bool
    is_drained: bool


@dataclass(frozen=True)
class Lenders:
    nodes: list[Lent]


@dataclass(frozen=True)
class Connect:
    address: str | None
    """The cluster to join, or None to start a private Ray."""
    grouped: bool
    runtime_env: dict | None
    ray_file: str
    """Where a task's import may be waiting for a private Ray's address."""
    listen: Listen | None = None


@dataclass(frozen=True)
class Open:
    context: Context
    sizing: Sizing
    experiment: str


@dataclass(frozen=True)
class StartJob:
    job: Job
    point: Point


@dataclass(frozen=True)
class Answer:
    goes_on: bool


@dataclass(frozen=True)
class Backlog:
    jobs: int


@dataclass(frozen=True)
class Finish:
    pass


@dataclass(frozen=True)
class Connected:
    address: str


@dataclass(frozen=True)
class Slots:
    count: int


@dataclass(frozen=True)
class Unmet:
    request: TrialResources
    nodes: list[Node]
    waited: float


@dataclass(frozen=True)
class Finished:
    """Tune has written its experiment."""
