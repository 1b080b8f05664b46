"""From what a survey saw to the keys of a sweep file."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweeps.errors import InputError
from sweeps.init.metric_names import likelihood
from sweeps.init.survey import Survey, is_this_python
from sweeps.init.writing import Entry
from sweeps.spec.length import named_length
from sweeps.spec.task.command import LAUNCHERS
from sweeps.worker.metrics.rows import NUMBER, Origin, Precedence
from trainables.config.fields import parse_number

_RATE, _DECAY = "lr|learning_rate|base_lr|init_lr|max_lr", "weight_decay|wd"
_WARMUP = "(num_|lr_)?warm_?up(_(steps|epochs|ratio|iters))?"
_OUTPUT = (
    "(output|out|save|log|logging|run|work|results?|checkpoint|ckpt|model|default_root)_?dir|output|out|output_path"
)
_SOURCES = ("trainer", "log", "wandb", "file", "tensorboard", "stdout")  # TensorBoard writes late, and printing rounds
_WINDOW, _MOST_LISTED = 50, 40


def inventory(survey: Survey) -> Iterator[str]:
    """What it saw, for the user to read."""
    options = _options(survey)
    numbers = [f"{name}={value:g}" for name, value in options.items() if type(value) in (int, float)]
    others = [name for name, value in options.items() if type(value) not in (int, float)]
    yield f"Options: {_listed(numbers + others) or 'none were seen'}."
    origins = dict.fromkeys(origin for origin, _ in survey.metrics)
    for origin in origins:
        names = [name for other, name in survey.metrics if other == origin]
        names.sort(key=likelihood, reverse=True)
        yield f"Metrics by {'the task' if survey.task else origin}: {_listed(names)}."


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + f" and {len(names) - _MOST_LISTED} more" * bool(names[_MOST_LISTED:])


def _options(survey: Survey) -> dict[str, Any]:
    """Where no parser was seen, the flags of the command line stand in."""
    if survey.options or survey.task:
        return survey.options
    pairs = re.findall(r"(?:^|\0)--([\w.-]+)[=\0]([^\0]+)", "\0".join(survey.command))
    return {name: text if (number := parse_number(text)) is None else number for name, text in pairs}


def _named(options: dict[str, Any], pattern: str) -> list[str]:
    names = (name for name in options if re.fullmatch(rf"(.*\.)?({pattern})", name.replace("-", "_").lower()))
    return sorted(names, key=lambda name: name.count("."))


def guess(survey: Survey, workdir: str) -> list[Entry]:
    """`workdir` is the way from the file's folder to the present one."""
    options = _options(survey)
    metric, remark = _metric(survey)
    parameters, baseline = _parameters(options)
    length = [
        name for name in options if named_length({name: options[name]}, metric.get("step")) and survey.style != "loop"
    ]
    fixed = {name: int(options[name]) if float(options[name]).is_integer() else options[name] for name in length[:1]}
    entries = [Entry("workdir", workdir, "Relative paths start here.")] * (workdir != ".")
    entries += (
        [Entry("task", survey.task, "The task.")] if survey.task else _program(survey, options, [*parameters, *fixed])
    )
    better = "higher" if metric["goal"] == "maximize" else "lower"
    entries.append(Entry("metric", metric, f"{metric['name']}, where {better} is better. {remark}", is_guess=True))
    if parameters:
        ranges = f"Ranges around your present {', '.join(parameters)}."
    else:
        ranges = (
            "No learning rate, weight decay or warm-up was seen. Add the options to sweep, such as `size: [16, 64]`."
        )
    entries.append(
        Entry("parameters", parameters | fixed, ranges + " Its length places the rungs." * bool(fixed), True)
    )
    if parameters:
        entries.append(Entry("baseline", baseline, "Your present values, which the winner is compared with."))
        entries += [Entry("method", "bayes", "How settings are chosen."), Entry("run_cap", 20, "The number of trials.")]
    if (_reports(survey, metric) > 1 or survey.style == "loop") and ("step" not in metric or fixed):
        entries.append(Entry("early_terminate", True, "Weak trials end early."))
    return entries


def _reports(survey: Survey, metric: dict[str, Any]) -> int:
    if "pattern" in metric:
        return len(re.findall(metric["pattern"], survey.output.decode(errors="replace")))
    return max(len(values) for (_, name), values in survey.metrics.items() if metric["name"].endswith(name))


def _parameters(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    numeric = {name: value for name, value in options.items() if type(value) in (int, float) and value >= 0}
    parameters: dict[str, Any] = {}
    step_sizes = [name for name in _named(numeric, "step_size") if numeric[name] < 1]  # StepLR's counts epochs
    rates = [name for name in _named(numeric, _RATE) + step_sizes if numeric[name]]
    for name in rates[:1] + _named(numeric, _DECAY)[:1]:
        low, high = (float(f"{numeric[name] * factor:.3g}") for factor in (0.1, 10))
        parameters[name] = {"distribution": "log_uniform_values", "min": low, "max": high} if low else [0.0, 1e-4, 1e-2]
    for name in sorted(_named(numeric, _WARMUP), key=lambda name: not numeric[name])[:1]:
        present = numeric[name]
        usual = 0.1 if "ratio" in name else 1 if "epoch" in name else 100
        more = min(2 * present, 1) if "ratio" in name else 2 * present
        parameters[name] = sorted(
            {0, int(present) if present == int(present) else present, int(more) if more >= 1 else more or usual}
        )
    return parameters, {name: options[name] for name in parameters}


def _metric(survey: Survey) -> tuple[dict[str, Any], str]:
    def rank(found: tuple[Origin, str]) -> tuple[Any, ...]:
        origin, name = found
        about = likelihood(f"{origin.run.rpartition('/')[2]}/{name}" if _shares_tag(survey, *found) else name)
        return *about[:3], -origin.precedence, *about[3:], -_SOURCES.index(origin.source), len(survey.metrics[found])

    scores = [found for found in survey.metrics if likelihood(found[1]).is_score]
    best = max(scores, key=rank, default=None)
    if not (best and rank(best)[1]) and (printed := _printed_without_a_name(survey.output)):
        return printed, "A printed line that looks like a validation loss. Check the pattern against your output."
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
    if about.is_return:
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
    """For a line such as `Test set: Average loss: 0.31` or `valid loss 0.31`."""
    line = rf"(?i)\b((?:val|valid|validation|eval|test)\b[a-z :]{{0,20}}loss[:=]?) *(?:{NUMBER})"
    if not (found := re.findall(line, output.decode(errors="replace"))):
        return None
    words = min(found, key=lambda text: "test" in text.lower())
    return {"name": "val_loss", "goal": "minimize", "pattern": f"{words} *([0-9.e+-]+|nan)"}


def _program(survey: Survey, options: dict[str, Any], swept: list[str]) -> list[Entry]:
    is_hydra = survey.style == "hydra"
    outputs = [name for name in _named(options, _OUTPUT) if type(options[name]) in (str, type(None))]
    used = (
        name for name in outputs if options[name] and any(_is_under(path, options[name]) for path in survey.written)
    )
    output = None if survey.style == "wandb" else next(used, next((name for name in outputs if "out" in name), None))
    seed = [name for name in _named(options, "seed") if survey.style != "wandb" and not isinstance(options[name], bool)]
    ours = ({output: _in_trial_dir(options[output])} if output else {}) | dict.fromkeys(seed[:1], "${seed}")
    words = survey.mask(_without(survey, [*swept, *ours]))
    if is_hydra:
        ours = {
            name: f"'{value}'" if "dir" in value else value
            for name, value in (ours | {"hydra.run.dir": "${trial_dir}"}).items()
        }
        words = [word for word in words if not word.startswith("hydra.run.dir=")]
    words += [f"{'' if is_hydra else '--'}{name}={value}" for name, value in ours.items()]
    words += {"hydra": ["${args_no_hyphens}"], "wandb": []}.get(survey.style, ["${args}"])
    script = next((word for word in words if word.endswith(".py") and os.path.isfile(word)), None)
    words = ["${program}" if word == script else word for word in words]
    words[0] = "${interpreter}" if is_this_python(words[0]) else words[0]
    words = ["${env}", *words] if re.match(r"\w+=", words[0]) else words
    entries = [Entry("program", script, "The script.")] * bool(script)
    moved = f", with {output} pointed at the trial's own folder" * bool(output)
    unset = [name for name in survey.secrets if name not in os.environ]
    comment = f"Your command{moved}. Each trial's values go at its end." + f" Export {', '.join(unset)} first." * bool(
        unset
    )
    entries.append(Entry("command", words, comment, bool(output or unset)))
    if launcher := next((word for word in words if word in LAUNCHERS), None):
        comment = f"The command starts its ranks by {launcher}. Better, run the script itself and set workers here."
        entries.append(Entry("resources", {"workers": 1}, comment, is_guess=True))
    return entries


def _in_trial_dir(output: str | None) -> str:
    """An output may be a folder, or a file such as model.pt."""
    is_file = output and not os.path.isdir(output) and (os.path.isfile(output) or re.search(r"\.[a-z]\w*$", output))
    return f"${{trial_dir}}/{os.path.basename(output)}" if output and is_file else "${trial_dir}"


def _is_under(path: str, folder: str) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder))


def _without(survey: Survey, names: list[str]) -> list[str]:
    """The command without the words that set these options."""
    flags = {flag for name in names for flag in survey.aliases.get(name, [f"--{name}", name, f"++{name}"])}
    words, kept = iter(survey.command), []
    for word in words:
        if word in flags and word.startswith("-"):
            next(words, None)
        elif "=" not in word or word.partition("=")[0] not in flags:
            kept.append(word)
    return kept
