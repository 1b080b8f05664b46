"""The `metric` and `metrics` keys of a sweep file."""

import re
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from trainables.config.fields import Block, PositiveCount, one_of

Source = Literal["auto", "trainer", "wandb", "tensorboard", "stdout", "log", "file"]


def _usable_pattern(pattern: str) -> str:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is not a regular expression ({error}). Correct it, in single quotes") from None
    if compiled.groups != 1 and not compiled.groupindex:
        raise ValueError(f"it has {compiled.groups} groups. Put brackets around the number alone: 'loss: ([0-9.e+-]+)'")
    return pattern


def series_words(series: str) -> tuple[str | None, set[str]]:
    """The word that a value must follow, and those that it must not."""
    parts = re.findall(r"(not )?after (\w+)", series)
    return next((word for no, word in parts if not no), None), {word for no, word in parts if no}


def _usable_series(series: str) -> str:
    if not re.fullmatch(r"all|last|(not )?after \w+(, not after \w+)*", series):
        raise ValueError("write all, last, or words in quotes, as in 'after val, not after train'")
    return series


def group_name(metric: str) -> str:
    """What a pattern's group must be called to give this metric."""
    return re.sub(r"\W", "_", metric)


class Metric(Block):
    short_for = "name"

    name: str = "val_loss"
    """The metric that ranks the trials."""
    goal: Annotated[
        Literal["minimize", "maximize"],
        one_of("minimize", "maximize", minimise="minimize", min="minimize", maximise="maximize", max="maximize"),
    ] = "minimize"
    """Whether lower or higher is better. It must be given unless the name contains `loss`, with no `neg`."""
    summary: Annotated[Literal["best", "last"], one_of("best", "last")] = "best"
    """Which report gives a trial its score and its weights."""
    pattern: Annotated[str, Field(max_length=1000), AfterValidator(_usable_pattern)] | None = None
    """For a script, a regular expression that finds the metric in a printed line. It has one group, or named groups for
    several metrics."""
    source: Annotated[Source, one_of(*get_args(Source))] = "auto"
    """Where a script's metric is read. `auto` takes a Trainer's or a logged value before a printed one."""
    series: Annotated[str, Field(max_length=1000), AfterValidator(_usable_series)] | None = None
    """Which values count, where a script gives the metric in several series: `all`, the `last` series, or words such as
    `after val, not after train`. The sweep asks for it when it is needed."""
    file: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """For a script, the path or glob of a CSV, JSON lines or TensorBoard file that holds the metric. It may start with
    `${trial_dir}`."""
    step: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """The logged key that says how far training is, or `step` for the source's own. Rungs are then in its units."""
    window: PositiveCount | None = None
    """Each value of the metric becomes the mean of so many of the last reports."""

    @model_validator(mode="after")
    def _is_clear(self) -> Self:
        groups = re.compile(self.pattern or "").groupindex
        if groups and group_name(self.name) not in groups:
            raise ValueError(f"no group of the pattern gives the metric. Name one (?P<{group_name(self.name)}>...)")
        is_loss = "loss" in self.name.lower() and not re.search(r"(?i)(?<![a-z])(neg|minus)", self.name)
        if "goal" not in self.model_fields_set and not is_loss:
            raise ValueError(f"is a higher {self.name} better or worse? Add `goal: maximize` or `goal: minimize`")
        if self.pattern and (self.file or self.source not in ("auto", "stdout")):
            raise ValueError("`pattern` reads printed lines, and no other source. Delete it, or `file` and `source`")
        if (self.source == "file") != bool(self.file) and self.source != "auto":
            raise ValueError(
                "`source: file` and `file` go together. Give the file's path as `file`, and delete `source`"
            )
        return self


def two_to_four(metrics: list[Metric] | None) -> list[Metric] | None:
    if metrics is not None and not 2 <= len(metrics) <= 4:
        raise ValueError(f"needs two to four objectives, not {len(metrics)}. For one, write `metric`")
    for index, metric in enumerate((metrics or [])[1:], 1):
        if metrics and metric.name in [earlier.name for earlier in metrics[:index]]:
            raise ValueError(f"{metric.name} is listed twice. Delete one")
        if extra := sorted(metric.model_fields_set - {"name", "goal"}):
            group = f", and add `|...(?P<{group_name(metric.name)}>...)` to the first one's" * (extra[0] == "pattern")
            raise ValueError(
                f"only the first objective says how to read. Delete `{extra[0]}` from {metric.name}{group}"
            )
    return metrics
