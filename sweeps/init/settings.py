"""How a surveyed script takes its settings, and which of them to sweep."""

import contextlib
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeps.errors import InputError
from sweeps.init.survey import Survey
from sweeps.spec.task.config_file import BadPath, ConfigFile
from trainables.config.fields import parse_number

_RATE, _DECAY = "lr0?|learning_rate|base_lr|init_lr|max_lr", "weight_decay|wd"
_WARMUP = "(num_|lr_)?warm_?up(_(steps|epochs|ratio|iters))?"
_DROPOUT, _MOST_DROPOUT = "drop_?out(_(p|prob|rate))?", 0.9


@dataclass
class Settings:
    style: str
    """`flags`, `words` as in `lr=0.1`, `hydra`, `config`, `wandb`, or for a task `task` or `loop`."""
    options: dict[str, Any]
    config: str | None = None
    on_line: dict[str, Any] = field(default_factory=dict)
    """Beside a config, the options of the script's parser."""


def named(options: dict[str, Any], pattern: str) -> list[str]:
    names = (name for name in options if re.fullmatch(rf"(.*\.)?({pattern})", name.replace("-", "_").lower()))
    return sorted(names, key=lambda name: name.count("."))


def settings_of(survey: Survey) -> Settings:
    """Of all the ways in, the first that holds the rate which the optimizer had, or else any rate."""
    if survey.task or survey.style == "hydra":
        return Settings(survey.style, survey.options)
    line = _on_line(survey)
    ways = [
        line,
        *(Settings("config", _own_part(survey, path), path, line.options) for path in dict.fromkeys(survey.read)),
    ]
    ways.sort(key=lambda way: not (way.config is None or any(word.endswith(way.config) for word in survey.command)))
    with_rate = [way for way in ways if rate_among(way.options, survey)]
    return next(
        (way for way in with_rate if is_used(way.options[rate_among(way.options, survey)], survey)),
        [*with_rate, line][0],
    )


def _on_line(survey: Survey) -> Settings:
    """Where no parser was seen, the command's own words stand in, with the defaults that have the same names."""
    line = "\0".join(survey.command)
    words = _typed(re.findall(r"\0([A-Za-z_][\w.]*)=([^\0]+)", line[line.index("\0") :] if "\0" in line else ""))
    words = {name: value for name, value in words.items() if not name.isupper()}
    if survey.options and (survey.style == "flags" or not words) and not rate_among(words, survey):
        return Settings(survey.style, survey.options)
    flags = _typed(re.findall(r"\0--([\w.-]+)[=\0]([^\0]+)", line))
    style, given = ("words", words) if words else ("flags", flags)
    defaults = [survey.script_globals, *(_leaves(path) for path in [*survey.read, *survey.installed_configs])]
    known = max(defaults, key=lambda each: (len(each.keys() & given.keys()), each is survey.script_globals))
    is_theirs = len(known.keys() & given.keys()) > len(given) / 2 or not (given or survey.read)
    return Settings(style, (known if is_theirs else {}) | given)


def _typed(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    return {name: text if (number := parse_number(text)) is None else number for name, text in pairs}


def _leaves(path: str) -> dict[str, Any]:
    with contextlib.suppress(BadPath, InputError):
        leaves = ConfigFile.read(path, Path()).leaves()
        return {name: value for name, value in leaves.items() if isinstance(value, int | float | str | None)}
    return {}


def _own_part(survey: Survey, path: str) -> dict[str, Any]:
    """A file may have a block for each experiment, of which the command names one."""
    leaves, words = _leaves(path), {word.rpartition("=")[2] for word in survey.command}
    chosen = {name: value for name, value in leaves.items() if "." in name and name.partition(".")[0] in words}
    return chosen if named(chosen, _RATE) or len(named(leaves, _RATE)) > 3 else leaves


def _rate_in(value: Any) -> float | None:
    """Also with the name of a schedule before it, as in `lin_0.001`."""
    number = parse_number(re.sub("^[a-z]+_", "", value)) if isinstance(value, str) else value
    return number if type(number) in (int, float) and number > 0 else None  # type: ignore[operator]


def is_used(value: Any, survey: Survey) -> bool:
    return any(math.isclose(_rate_in(value) or 0, rate, rel_tol=1e-6) for rate in survey.rates)


def rate_among(options: dict[str, Any], survey: Survey) -> str:
    """Empty if there is none."""
    step_sizes = [name for name in named(options, "step_size") if (_rate_in(options[name]) or 1) < 1]  # not StepLR's
    rates = [name for name in named(options, _RATE) + step_sizes if _rate_in(options[name])]
    return next((name for name in rates if is_used(options[name], survey)), [*rates, ""][0])


def parameters_of(options: dict[str, Any], survey: Survey) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parameters, and their present values."""
    numeric = {name: value for name, value in options.items() if type(value) in (int, float) and value >= 0}
    parameters: dict[str, Any] = {}
    if (rate := rate_among(options, survey)) and rate not in numeric:
        schedule, number = options[rate].rpartition("_")[0], _rate_in(options[rate]) or 0
        parameters[rate] = [options[rate], *(f"{schedule}_{number * factor:.3g}" for factor in (0.1, 0.3, 3, 10))]
    for name in [rate] * (rate in numeric) + named(numeric, _DECAY)[:1]:
        parameters[name] = {"around": float(numeric[name])} if numeric[name] else [0.0, 1e-4, 1e-2]
    for name in sorted(named(numeric, _WARMUP), key=lambda name: not numeric[name])[:1]:
        parameters[name] = _warm_up(name, numeric[name])
    for name in (name for name in named(numeric, _DROPOUT)[:1] if 0 < numeric[name] < _MOST_DROPOUT):
        parameters[name] = {"around": numeric[name], "scale": "linear", "spread": 0.2, "min": 0, "max": _MOST_DROPOUT}
    return parameters, {name: options[name] for name in parameters}


def _warm_up(name: str, present: float) -> dict[str, Any]:
    """On the linear scale, so that none at all is within reach."""
    if "ratio" in name and present <= 1:
        return {"around": float(present), "scale": "linear", "spread": max(present, 0.1), "min": 0, "max": 1}
    whole = int(present) if present == int(present) else present
    return {"around": whole, "scale": "linear", "spread": whole or (2 if "epoch" in name else 100), "min": 0}
