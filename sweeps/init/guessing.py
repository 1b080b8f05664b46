"""From what a survey saw to the keys of a sweep file."""

from collections.abc import Iterator
from typing import Any

from sweeps.init.metric import choose_metric, count_reports, is_real
from sweeps.init.metric_names import likelihood
from sweeps.init.program import SEED, program_entries
from sweeps.init.settings import Settings, is_used, named, parameters_of, rate_among, settings_of
from sweeps.init.survey import Survey
from sweeps.init.writing import Entry
from sweeps.spec.length import named_length

_MOST_LISTED = 40


def inventory(survey: Survey) -> Iterator[str]:
    """What it saw, for the user to read."""
    options = (settings := settings_of(survey)).options
    numbers = [f"{name}={value:g}" for name, value in options.items() if type(value) in (int, float)]
    others = [name for name, value in options.items() if type(value) not in (int, float)]
    yield f"Options{f' in {settings.config}' * bool(settings.config)}: {_listed(numbers + others) or 'none were seen'}."
    real = [found for found, values in survey.metrics.items() if is_real(*found, values)]
    for origin in dict.fromkeys(origin for origin, _ in real):
        names = sorted((name for other, name in real if other == origin), key=likelihood, reverse=True)
        yield f"Metrics by {'the task' if survey.task else origin}: {_listed(names)}."


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + f" and {len(names) - _MOST_LISTED} more" * bool(names[_MOST_LISTED:])


def guess(survey: Survey, workdir: str) -> list[Entry]:
    """`workdir` is the way from the file's folder to the present one."""
    settings, (metric, remark) = settings_of(survey), choose_metric(survey)
    fixed, doubt = _with_real_rate(survey, settings)
    options = settings.options
    parameters, baseline = parameters_of(options, survey)
    lengths = [name for name in options if named_length({name: options[name]}, metric.get("step"))]
    lengths *= "step" in metric or not likelihood(metric["name"]).is_return  # an agent's epochs are within an update
    length = {
        name: options[name] if options[name] % 1 else int(options[name])
        for name in lengths[:1]
        if survey.style != "loop"
    }
    fixed |= length
    entries = [Entry("workdir", workdir, "Relative paths start here.")] * (workdir != ".")
    entries += (
        [Entry("task", survey.task, "The task.")]
        if survey.task
        else program_entries(survey, settings, [*parameters, *fixed])
    )
    if settings.config and "${seed}" not in str(entries):
        for name in [name for name in named(options, SEED) if type(options[name]) is int][:1]:
            fixed[name] = "${seed}"
            entries += [Entry("seed", options[name], "Your present seed.")] * (options[name] > 0)
    better = "higher" if metric["goal"] == "maximize" else "lower"
    entries.append(Entry("metric", metric, f"{metric['name']}, where {better} is better. {remark}", is_guess=True))
    if parameters:
        ranges = f"The search starts at your present {', '.join(parameters)}.{doubt}"
    else:
        ranges = (
            "No learning rate, weight decay or warm-up was seen. Add the options to sweep, such as `size: [16, 64]`."
        )
    entries.append(
        Entry("parameters", parameters | fixed, ranges + " Its length places the rungs." * bool(length), True)
    )
    if parameters:
        entries.append(Entry("baseline", baseline, "Your present values, which the winner is compared with."))
        entries += [Entry("method", "bayes", "How settings are chosen."), Entry("run_cap", 20, "The number of trials.")]
    if (count_reports(survey, metric) > 1 or survey.style == "loop") and ("step" not in metric or length):
        entries.append(Entry("early_terminate", True, "Weak trials end early."))
    return entries


def _with_real_rate(survey: Survey, settings: Settings) -> tuple[dict[str, Any], str]:
    """An optimizer that is chosen automatically may get a rate of its own. Gives what to fix, and a remark."""
    options = settings.options
    if not (rate := rate_among(options, survey)) or not survey.rates or is_used(options[rate], survey):
        return {}, ""
    had = f" The optimizer's rate was {max(survey.rates):g}, and not {options[rate]}"
    if not (automatic := [name for name in named(options, "optimizer|opt") if options[name] == "auto"]):
        return {}, f"{had}. The sweep will say if {rate} does not reach it."
    options[rate] = max(survey.rates)
    return {
        automatic[0]: survey.optimizer
    }, f"{had.partition(', and')[0]} under {automatic[0]}=auto, so its choice is now fixed."
