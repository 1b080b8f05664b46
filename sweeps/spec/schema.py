"""The keys of a sweep file."""

import itertools
import re
import shlex
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sweeps.spec.limits import Limit
from sweeps.spec.methods import METHODS
from sweeps.spec.metric import Metric, two_to_four
from sweeps.spec.objectives import Objectives
from trainables.config.fields import (
    Auto,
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

Method = Literal["grid", "random", "sobol", "bayes", "tpe", "optuna"]
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_UNIT = r"(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)"


def _seconds(value: Any) -> Any:
    if not isinstance(value, str) or parse_number(value) is not None:
        return as_number(value)
    part = rf"(\d+(?:\.\d+)?)\s*{_UNIT}\s*"
    if not re.fullmatch(rf"\s*(?:{part})+", value, re.IGNORECASE):
        raise ValueError(f"{value!r} is not a duration. Write it like 90s, 45m, 2h or 1h30m")
    return sum(float(amount) * _SECONDS[unit[0].lower()] for amount, unit in re.findall(part, value, re.IGNORECASE))


def _whole_or_share(gpus: float | None) -> float | None:
    if gpus and gpus > 1 and not gpus.is_integer():
        raise ValueError(f"{gpus:g} is neither a whole number of GPUs nor a share of one")
    return gpus


def _folder_name(name: str) -> str:
    if not name.strip(". ") or re.search(r"[/\\\x00-\x1f]", name) or len(name.encode()) > 200:
        raise ValueError(f"{name!r} cannot name a folder. Keep it short, with no slash; --output chooses another place")
    return name


def _as_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str | dict) else value


def _as_words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _under_trial_dir(pattern: str) -> str:
    pattern = pattern.removeprefix("${trial_dir}/").removeprefix("./").rstrip("/")
    parts = pattern.split("/")
    if (
        "${" in pattern
        or not parts[0]
        or ".." in parts
        or pattern == "."
        or any("**" in part != "**" for part in parts)
    ):
        raise ValueError(
            f"{pattern!r} is not a glob under the trial's folder. Write it like checkpoint-* or */last.ckpt"
        )
    return pattern


def _limit(text: str) -> str:
    return Limit.of(text).text


Duration = Annotated[Positive, BeforeValidator(_seconds)]
OpenBlock = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Seed = Count


class EarlyTerminate(Block):
    short_for = "type"

    type: Annotated[Literal["hyperband"], one_of("hyperband", asha="hyperband")] = "hyperband"
    """The only kind is successive halving, under the name that Weights & Biases gives it."""
    min_iter: PositiveCount | None = None
    """The report, or the value of `metric.step`, at which the first rung falls. Each later one is `eta` times further.
    By default rungs fall after a ninth and a third of training."""
    max_iter: PositiveCount | None = None
    """With `s`, rungs fall at `max_iter / eta`, `max_iter / eta^2` and so on."""
    s: Annotated[int, Field(ge=1, le=64), Numeric] | None = None
    """The number of rungs below `max_iter`."""
    eta: Annotated[float, Field(ge=1.1, le=1000), Numeric] = 3.0
    """One trial in so many goes on at each rung."""
    pause: bool | None = None
    """Whether a trial waits at a rung, and may go on later. By default it does if it can resume. One that cannot starts
    over."""
    weights: Annotated[Literal["raw", "averaged"], one_of("raw", "averaged")] | None = None
    """Which weights the built-in loop compares at a rung. By default they are averaged, where that is cheap."""

    @model_validator(mode="after")
    def _rungs_are_set(self) -> Self:
        if (self.s and not self.max_iter) or (self.max_iter and not (self.s or self.min_iter)):
            raise ValueError("max_iter and s go together. Give both, or min_iter")
        return self


class Resume(Block):
    short_for = "checkpoint"

    checkpoint: Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_under_trial_dir)] | None = None
    """A glob, from the trial's folder, of the script's checkpoints. Without it, any file there may be one."""
    args: Annotated[list[str], BeforeValidator(_as_words)] = []  # noqa: RUF012
    """These words are added to the command when there is a checkpoint, which `${checkpoint}` names."""

    @model_validator(mode="after")
    def _names_a_checkpoint(self) -> Self:
        if not self.checkpoint and any("${checkpoint}" in word for word in self.args):
            raise ValueError("${checkpoint} needs a pattern. Add one, such as `checkpoint: checkpoint-*`")
        return self


class Confirm(Block):
    top: Annotated[int, Field(ge=1, le=100), Numeric] = 3
    """How many finalists are retrained."""
    seeds: Annotated[int, Field(ge=1, le=100), Numeric] = 3
    """How many fresh seeds each one gets."""


class Refit(Block):
    with_validation: bool = True
    """Whether the validation set is trained on too."""
    training: OpenBlock = {}  # noqa: RUF012
    """Training settings that replace the winner's. Unless they give `epochs`, the refit ends at its best epoch."""


class OptunaSampler(Block):
    short_for = "name"

    name: Annotated[str, Field(min_length=1, max_length=1000)] = "optuna.samplers.TPESampler"
    """A dotted name or `file.py:function`, which is called to make the sampler."""
    arguments: OpenBlock = {}  # noqa: RUF012
    """Keyword arguments for that call. A `seed` that they leave out is the file's."""


class Resources(Block):
    workers: Annotated[int, Field(ge=1, le=4096), Numeric] = 1
    """How many processes train one trial together, as the ranks of torchrun do."""
    cpus_per_worker: Annotated[Annotated[float, Field(ge=0.01), Numeric] | None, Auto] = None
    """The cores and threads of a worker. The default, `auto`, is 1 on a CPU, and on a GPU the worker's share of the
    node's cores."""
    gpus_per_worker: Annotated[NonNegative | None, Auto, AfterValidator(_whole_or_share)] = None
    """The default, `auto`, is 1 if any node has a GPU, and else 0. A fraction shares one GPU."""
    max_concurrent: Annotated[PositiveCount | None, Auto] = None
    """How many trials run at a time. The default, `auto`, is as many as fit."""
    executor: Annotated[Literal["auto", "tune", "train"], one_of("auto", "tune", "train")] = "auto"
    """`tune` runs a trial in a Tune actor, and `train` in a Ray Train group. `auto` takes a group for several
    workers."""
    start_method: Annotated[Literal["auto", "fork", "spawn"], one_of("auto", "fork", "spawn")] = "auto"
    """How a trial's process starts: as a fork of a warm template, or as a new interpreter."""
    node_timeout: Duration = 900.0
    """How long to wait for nodes or GPUs that can hold a trial, in seconds or as a duration such as `15m`. Under
    `--listen` there is no limit unless you give one."""
    shared_data_mb: Positive = 4000.0
    """The most that shared examples take on a node."""


class Checkpoints(Block):
    keep_top: PositiveCount = 3
    """How many of the best trials keep their weights."""
    keep_paused: Count = 20
    """How many paused trials keep a checkpoint. The others start over if they go on."""
    prune_trial_dirs: bool = False
    """Whether only those trials keep their folder. Otherwise the rest lose just what `resume.checkpoint` matches."""


class SweepFile(Block):
    name: Annotated[str, AfterValidator(_folder_name)] | None = None
    """Results go to `results/NAME`. The default is the file's name without its ending."""
    task: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """The task to train: a `.py` file, an importable module, or the built-in `digits`. `old.py:objective` names one
    function, or a class of Ray Tune's."""
    program: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """A script to run as it is, in place of a task."""
    command: Annotated[Annotated[list[str], Field(min_length=1)] | None, BeforeValidator(_as_words)] = None
    """The script's command line, as a list of words with macros such as `${args}`."""
    config: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """The script's YAML, JSON or TOML file. Parameters are then paths in it, and each trial gets its own version."""
    depends_on: Annotated[list[str], BeforeValidator(_as_list)] = []  # noqa: RUF012
    """Files and folders that count as the task's code, beside those that trials are seen to read."""
    workdir: Annotated[str, Field(max_length=1000)] = "."
    """Where relative paths start, in this file and in your code. It is itself relative to the file's folder."""
    cwd: Annotated[Literal["trial", "workdir"], one_of("trial", "workdir")] | None = None
    """Where a script or a `train` function runs. The default is `trial`, a copy of workdir for each trial. A sweep that
    began in `workdir` goes on there."""
    share: Annotated[list[Annotated[str, Field(min_length=1, max_length=1000)]], BeforeValidator(_as_list)] = []  # noqa: RUF012
    """Paths of workdir that are one place for all trials and stay after the sweep, such as a download."""
    seed: Seed = 0
    """It seeds the search and every trial."""
    metric: Metric = Metric()
    """The metric that ranks the trials."""
    metrics: Annotated[list[Metric] | None, AfterValidator(two_to_four)] = None
    """Two to four objectives, in place of `metric`. The first chooses each trial's epoch and names the winner."""
    method: Annotated[Method, one_of(*METHODS, bayesian="bayes")] | None = None
    """How settings are chosen. The default is `bayes` with `around`, `grid` if all is discrete, and else `sobol`."""
    sampler: OptunaSampler | None = None
    """The sampler of `method: optuna`, which it implies."""
    run_cap: Annotated[int, Field(ge=1, le=MOST_TRIALS), Numeric] | None = None
    """The number of trials, beside the baseline. The default is the whole grid, or else 20."""
    time_budget: Duration | None = None
    """How long the search may train, over all launches, such as `45m` or `1h30m`. Running trials then stop at the end
    of their epoch."""
    epoch_budget: Positive | None = None
    """How many epochs the search may train, over all trials and launches."""
    trial_timeout: Duration | None = None
    """A trial that has run this long is killed, and has failed."""
    parameters: OpenBlock = {}  # noqa: RUF012
    """The hyperparameters, each with a constant, a list or a distribution."""
    constraints: Annotated[list[str], BeforeValidator(_as_list)] = []  # noqa: RUF012
    """Expressions that every setting must satisfy, such as `batch_size * accumulation_steps <= 256`."""
    baseline: Annotated[dict[str, Any] | None, Switchable] = None
    """Your present settings, which the winner is compared with. What they leave out takes its default, so `true` is the
    task as it stands."""
    enqueue: Annotated[list[dict[str, Any]], BeforeValidator(_as_list)] = []  # noqa: RUF012
    """Settings to try first. What one leaves out is drawn."""
    warm_start: Annotated[list[str], BeforeValidator(_as_list)] = []  # noqa: RUF012
    """Results folders or URIs. The best three settings of each are enqueued. With `around` only the best is, and the
    first of those becomes the centre."""
    average_over: OpenBlock = {}  # noqa: RUF012
    """Lists of values, such as folds or seeds. A setting is trained once for each, and scored by the mean."""
    require: Annotated[list[Annotated[str, AfterValidator(_limit)]], BeforeValidator(_as_list)] = []  # noqa: RUF012
    """Limits on metrics at the scoring epoch, such as `val_latency_ms <= 5`."""
    training: OpenBlock = {}  # noqa: RUF012
    """The settings of the built-in loop. Each can also be a parameter."""
    early_terminate: Annotated[EarlyTerminate | None, Switchable] = None
    """Stops or pauses trials that fall behind. It is off unless you give `true` or a block."""
    resume: Annotated[Resume | None, Switchable] = None
    """Lets a script go on from a checkpoint in its trial's folder. Give `true` or a block."""
    confirm: Annotated[Confirm | None, Switchable] = None
    """Retrains the finalists on fresh seeds. It is off unless you give `true` or a block."""
    refit: Annotated[Refit | None, Switchable] = None
    """Trains the winner's settings once more into `refit.pt`, and tests that model. Give `true` or a block."""
    resources: Resources = Resources()
    """What a trial runs on."""
    checkpoints: Checkpoints = Checkpoints()
    """What stays on disk."""
    loggers: Annotated[
        list[Annotated[Literal["mlflow", "wandb"], one_of("mlflow", "wandb")]], BeforeValidator(_as_list)
    ] = []  # noqa: RUF012
    """Trackers that get a run for each trial. They take their settings from their own variables."""
    retries: Count = 2
    """How often a trial goes on after losing a worker or a node. An error in your code is not retried."""

    @model_validator(mode="before")
    @classmethod
    def _first_objective_is_the_metric(cls, data: Any) -> Any:
        several = isinstance(data, dict) and isinstance(data.get("metrics"), list) and data["metrics"]
        return data | {"metric": several[0]} if several else data

    @cached_property
    def limits(self) -> tuple[Limit, ...]:
        return tuple(map(Limit.of, self.require))

    @cached_property
    def objectives(self) -> Objectives:
        return Objectives(self.metric, self.limits, tuple((self.metrics or [])[1:]))

    @property
    def runs(self) -> list[dict[str, Any]]:
        """The values of `average_over` in each run of a setting."""
        return [
            dict(zip(self.average_over, each, strict=True)) for each in itertools.product(*self.average_over.values())
        ]
