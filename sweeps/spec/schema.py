"""The keys of a sweep file."""

import itertools
import re
import shlex
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from sweeps.spec.limits import Limit
from sweeps.spec.methods import METHODS
from sweeps.spec.objectives import Objectives
from trainables.config.fields import (
    Block,
    Count,
    NonNegative,
    Numeric,
    Positive,
    PositiveCount,
    Switchable,
    as_number,
    one_of,
    parse_number,
)

MOST_TRIALS = 100_000
IGNORED_KEYS = (
    *("project", "entity", "description", "controller", "job", "launch_scheduler"),
    *("apiVersion", "kind", "image_uri", "scheduler"),
)
"""Weights & Biases' keys that mean nothing here."""

Method = Literal["grid", "random", "sobol", "bayes", "tpe"]
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_UNIT = r"(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)"


def _seconds(value: Any) -> Any:
    if not isinstance(value, str) or parse_number(value) is not None:
        return as_number(value)
    part = rf"(\d+(?:\.\d+)?)\s*{_UNIT}\s*"
    if not re.fullmatch(rf"\s*(?:{part})+", value, re.IGNORECASE):
        raise ValueError(f"{value!r} is not a duration. Write it like 90s, 45m, 2h or 1h30m")
    return sum(float(amount) * _SECONDS[unit[0].lower()] for amount, unit in re.findall(part, value, re.IGNORECASE))


def _auto_is_none(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().lower() == "auto" else value


def _whole_or_share(gpus: float | None) -> float | None:
    if gpus and gpus > 1 and not gpus.is_integer():
        raise ValueError(f"{gpus:g} is neither a whole number of GPUs nor a share of one")
    return gpus


def _folder_name(name: str) -> str:
    if not name.strip(". ") or re.search(r"[/\\\x00-\x1f]", name) or len(name.encode()) > 200:
        raise ValueError(f"{name!r} cannot name a folder. Keep it short, with no slash; --output chooses another place")
    return name


def _as_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str) else value


def _as_words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _usable_pattern(pattern: str) -> str:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is not a regular expression ({error}). Correct it, in single quotes") from None
    if compiled.groups != 1 and not compiled.groupindex:
        raise ValueError(f"it has {compiled.groups} groups. Put brackets around the number alone: 'loss: ([0-9.e+-]+)'")
    return pattern


def _limit(text: str) -> str:
    return Limit.of(text).text


def group_name(metric: str) -> str:
    """What a pattern's group must be called to give this metric."""
    return re.sub(r"\W", "_", metric)


Duration = Annotated[Positive, BeforeValidator(_seconds)]
Auto = BeforeValidator(_auto_is_none)
OpenBlock = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Seed = Count


class Metric(Block):
    short_for = "name"

    name: str = "val_loss"
    """The metric that ranks the trials."""
    goal: Annotated[
        Literal["minimize", "maximize"],
        one_of("minimize", "maximize", minimise="minimize", min="minimize", maximise="maximize", max="maximize"),
    ] = "minimize"
    """Must be given unless the name contains `loss`."""
    summary: Annotated[Literal["best", "last"], one_of("best", "last")] = "best"
    """Which epoch gives a trial its score."""
    pattern: Annotated[str, Field(max_length=1000), AfterValidator(_usable_pattern)] | None = None
    """For a program: a regular expression that finds the metric in a printed line."""

    @model_validator(mode="after")
    def _is_clear(self) -> Self:
        groups = re.compile(self.pattern or "").groupindex
        if groups and group_name(self.name) not in groups:
            raise ValueError(f"no group of the pattern gives the metric. Name one (?P<{group_name(self.name)}>...)")
        if "goal" not in self.model_fields_set and "loss" not in self.name.lower():
            raise ValueError(f"is a higher {self.name} better or worse? Add `goal: maximize` or `goal: minimize`")
        return self


class EarlyTerminate(Block):
    short_for = "type"

    type: Annotated[Literal["hyperband"], one_of("hyperband", asha="hyperband")] = "hyperband"
    """The only kind."""
    min_iter: PositiveCount | None = None
    """The evaluation, by default the epoch, of the first rung. Each later one is eta times further."""
    max_iter: PositiveCount | None = None
    """With s, rungs fall at max_iter / eta, max_iter / eta^2 and so on."""
    s: Annotated[int, Field(ge=1, le=64), Numeric] | None = None
    """The number of rungs below max_iter."""
    eta: Annotated[float, Field(ge=1.1, le=1000), Numeric] = 3.0
    """One trial in eta goes on at each rung."""
    pause: bool | None = None
    """Whether a trial waits at a rung, and may go on later. Default: true for the built-in loop."""

    @model_validator(mode="after")
    def _rungs_are_set(self) -> Self:
        if (self.s and not self.max_iter) or (self.max_iter and not (self.s or self.min_iter)):
            raise ValueError("max_iter and s go together. Give both, or min_iter")
        return self


class Confirm(Block):
    top: Annotated[int, Field(ge=1, le=100), Numeric] = 3
    """How many finalists are retrained."""
    seeds: Annotated[int, Field(ge=1, le=100), Numeric] = 3
    """How many fresh seeds each one gets."""


class Resources(Block):
    workers: Annotated[int, Field(ge=1, le=4096), Numeric] = 1
    """Processes that train one trial together."""
    cpus_per_worker: Annotated[float, Field(ge=0.01), Numeric] = 1.0
    """Also the number of threads."""
    gpus_per_worker: Annotated[NonNegative | None, Auto, AfterValidator(_whole_or_share)] = None
    """auto is 1 where there are GPUs, else 0. A fraction shares one."""
    max_concurrent: Annotated[PositiveCount | None, Auto] = None
    """Trials at a time. auto is as many as fit."""
    executor: Annotated[Literal["auto", "tune", "train"], one_of("auto", "tune", "train")] = "auto"
    """train runs even one worker in a Ray Train group."""
    start_method: Annotated[Literal["auto", "fork", "spawn"], one_of("auto", "fork", "spawn")] = "auto"
    """How a trial's process starts: as a fork of a warm template, or as a new interpreter."""
    node_timeout: Duration = 900.0
    """How long to wait for a cluster to grow nodes that can hold a trial."""
    shared_data_mb: Positive = 4000.0
    """The most that shared examples take on a node."""


class Checkpoints(Block):
    keep_top: PositiveCount = 3
    """How many of the best trials keep their weights."""
    keep_paused: Count = 20
    """How many paused trials keep a checkpoint. The others start over if they go on."""
    prune_trial_dirs: bool = False
    """Whether only those trials keep their trial_dir."""


class SweepFile(Block):
    name: Annotated[str, AfterValidator(_folder_name)] | None = None
    """Results go to results/NAME. Default: the file's stem."""
    task: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """A built-in name, a path to a .py file, or an importable module."""
    program: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """A script to run as it is, in place of a task."""
    command: Annotated[Annotated[list[str], Field(min_length=1)] | None, BeforeValidator(_as_words)] = None
    """The command line, with Weights & Biases' macros."""
    depends_on: Annotated[list[str], BeforeValidator(_as_list)] = []  # noqa: RUF012
    """Files and folders that count as the task's code, beside those that trials are seen to read."""
    workdir: Annotated[str, Field(max_length=1000)] = "."
    """Where relative paths start. It starts at the file's folder itself."""
    seed: Seed = 0
    """Seeds the search and every trial."""
    metric: Metric = Metric()
    """A name or a block."""
    method: Annotated[Method, one_of(*METHODS, bayesian="bayes")] | None = None
    """Default: grid if every parameter is discrete, else sobol."""
    run_cap: Annotated[int, Field(ge=1, le=MOST_TRIALS), Numeric] | None = None
    """The number of trials. Default: the whole grid, else 20."""
    time_budget: Duration | None = None
    """How long the search may train, over all launches: 90s, 45m, 2h."""
    epoch_budget: Positive | None = None
    """How many epochs the search may train, over all trials and launches."""
    trial_timeout: Duration | None = None
    """A trial that has run this long is killed, and has failed."""
    parameters: OpenBlock = {}  # noqa: RUF012
    """The search space."""
    constraints: Annotated[list[str], BeforeValidator(_as_list)] = []  # noqa: RUF012
    """Expressions that every trial must satisfy."""
    baseline: Annotated[dict[str, Any] | None, Switchable] = None
    """Your present settings, which the winner is compared with. What it leaves out takes its default."""
    average_over: OpenBlock = {}  # noqa: RUF012
    """Lists of values, such as folds or seeds. A setting is trained once for each, and scored by the mean."""
    require: Annotated[list[Annotated[str, AfterValidator(_limit)]], BeforeValidator(_as_list)] = []  # noqa: RUF012
    """Limits on metrics at the scoring epoch, such as `val_latency_ms <= 5`."""
    training: OpenBlock = {}  # noqa: RUF012
    """Fixed training settings."""
    early_terminate: Annotated[EarlyTerminate | None, Switchable] = None
    """true or a block. Absent: every trial runs to its end."""
    confirm: Annotated[Confirm | None, Switchable] = None
    """true or a block. Absent: no reruns."""
    resources: Resources = Resources()
    """What a trial runs on."""
    checkpoints: Checkpoints = Checkpoints()
    """What stays on disk."""
    loggers: Annotated[
        list[Annotated[Literal["mlflow", "wandb"], one_of("mlflow", "wandb")]], BeforeValidator(_as_list)
    ] = []  # noqa: RUF012
    """Trackers that get a run for each trial. They take their settings from their own variables."""
    retries: Count = 2
    """How often a trial goes on after losing a worker or a node."""

    @cached_property
    def limits(self) -> tuple[Limit, ...]:
        return tuple(map(Limit.of, self.require))

    @property
    def objectives(self) -> Objectives:
        return Objectives(self.metric, self.limits)

    @property
    def runs(self) -> list[dict[str, Any]]:
        """The values of `average_over` in each run of a setting."""
        return [
            dict(zip(self.average_over, each, strict=True)) for each in itertools.product(*self.average_over.values())
        ]


def problem_text(error: Any) -> str:
    """One of a ValidationError's entries, in our words."""
    if error["type"] in ("value_error", "conflict"):
        return str(error["msg"]).removeprefix("Value error, ")
    if error["type"] == "missing":
        return "this key is missing. Add it"
    if error["input"] is None:
        return "this key has no value. Give one, or delete the line"
    if error["type"] in ("model_type", "dict_type", "model_attributes_type"):
        return f"needs a block of `key: value` lines, not {error['input']!r}"
    wanted = str(error["msg"]).removeprefix("Input should be ").removeprefix("String should have ").split(",")[0]
    wanted = {"a valid integer": "a whole number", "a valid boolean": "true or false", "a valid string": "text"}.get(
        wanted, wanted
    )
    hint = ". To sweep it, move it to `parameters`" if isinstance(error["input"], list | dict) and error["loc"] else ""
    return f"must be {wanted}, not {str(error['input'])[:80]}{hint}"


def real_problems(error: ValidationError) -> list[Any]:
    """Without conflicts between fields, which the parameters may yet resolve."""
    return [each for each in error.errors() if each["type"] != "conflict"]
