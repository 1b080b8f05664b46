"""Choosing the metric among those that a survey saw."""

import glob
import itertools
import os
import re
from typing import Any

from sweeps.errors import InputError
from sweeps.init.metric_names import likelihood
from sweeps.init.survey import MANY_REPORTS, Survey
from sweeps.worker.metrics.rows import NUMBER, Origin, Precedence

_SOURCES = ("trainer", "log", "wandb", "file", "tensorboard", "stdout")  # TensorBoard writes late, and printing rounds
_WINDOW = 50
_BATCHES = 20  # times as often as another validation metric, it is given for each batch


def choose_metric(survey: Survey) -> tuple[dict[str, Any], str]:
    def rank(found: tuple[Origin, str]) -> tuple[Any, ...]:
        origin, name = found
        about = likelihood(f"{origin.run.rpartition('/')[2]}/{name}" if _shares_tag(survey, *found) else name)
        values = survey.metrics[found]
        is_per_batch = len(values) > _BATCHES * fewest and not about.is_return
        is_stuck = len(values) > 1 == len(set(values))
        return (
            *about[:2],
            not is_per_batch,
            about[2],
            not is_stuck,
            -origin.precedence,
            *about[3:],
            -_SOURCES.index(origin.source),
            len(survey.metrics[found]),
        )

    scores = [found for found in survey.metrics if likelihood(found[1]).is_score]
    fewest = min((len(survey.metrics[found]) for found in scores if likelihood(found[1]).is_validation), default=1)
    best = max(scores, key=rank, default=None)
    if not (best and rank(best)[1]) and (printed := _printed_without_a_name(survey.output)):
        return printed, "A printed line that looks like a validation score. Check the pattern against your output."
    if best is None:
        cause = (
            "It ran out of time first: give a longer --timeout, or a command that validates sooner." * survey.timed_out
        )
        raise InputError(
            f"no metric was seen. {cause or 'Have it print `val_loss=VALUE`, or log to wandb or TensorBoard.'}\n"
            + survey.last_lines
        )
    (origin, name), about = best, likelihood(best[1])
    metric: dict[str, Any] = {"name": name, "goal": "maximize" if about.is_higher_better else "minimize"}
    if _shares_tag(survey, origin, name):
        metric["name"] = f"{origin.run.rpartition('/')[2]}/{name}"
    if origin.source == "file":
        metric["file"] = f"${{trial_dir}}/**/{glob.escape(os.path.basename(origin.run))}"
    elif any(other.source not in (origin.source, "stdout") for other, given in survey.metrics if given == name):
        metric["source"] = origin.source
    if about.is_return and _is_noisy(survey.metrics[best]):
        metric |= {"summary": "last", "window": _WINDOW} | ({"step": "step"} if origin.source == "tensorboard" else {})
        return metric, f"Episodes are noisy, so a trial's score is the mean of its last {_WINDOW}."
    if not rank(best)[1]:
        return (
            metric,
            "No validation metric was seen, so this is probably one of training. Name a better one if you can.",
        )
    return metric, "The likeliest validation metric." + " It is named as a test set's." * (not about.is_not_test)


def _shares_tag(survey: Survey, origin: Origin, name: str) -> bool:
    writers = [
        other
        for other, tag in survey.metrics
        if tag == name and other.source == "tensorboard" and other.precedence == Precedence.LOGGED
    ]
    return origin in writers and len(writers) > 1


def _printed_without_a_name(output: bytes) -> dict[str, Any] | None:
    """For a line such as `Test set: Average loss: 0.31`, `valid loss 0.31` or `Test: Acc@1 76.1`."""
    line = rf"(?i)\b((?:val|valid|validation|eval|test)\b[a-z :]{{0,20}}(loss|acc(?:@1|uracy)?)[:=]?) *(?:{NUMBER})"
    if not (found := re.findall(line, output.decode(errors="replace"))):
        return None
    words, measure = min(found, key=lambda each: ("test" in each[0].lower(), each[1].lower() != "loss"))
    name, goal = ("val_loss", "minimize") if measure.lower() == "loss" else ("val_accuracy", "maximize")
    return {"name": name, "goal": goal, "pattern": f"{words} *([0-9.e+-]+|nan)"}


def count_reports(survey: Survey, metric: dict[str, Any]) -> int:
    if "pattern" in metric:
        return len(re.findall(metric["pattern"], survey.output.decode(errors="replace")))
    return max(len(values) for (_, name), values in survey.metrics.items() if metric["name"].endswith(name))


def _is_noisy(values: list[float]) -> bool:
    """Whether they are many, and go down about as often as up."""
    falls = sum(later < earlier for earlier, later in itertools.pairwise(values))
    return len(values) > MANY_REPORTS and falls > 0.3 * len(values)


def is_real(origin: Origin, name: str, values: list[float]) -> bool:
    """A printed `using: 4` or `seed=0` comes once or twice, or never changes."""
    varies = len(set(values)) > 2 and not name.endswith(".py")
    return origin.source != "stdout" or likelihood(name).is_validation or varies or "loss" in name.lower()
