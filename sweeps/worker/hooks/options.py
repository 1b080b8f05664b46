"""For `sweeps.init`: noting the options that a script has, with the values that it runs with."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from .noting import before, note

SURVEY = "SWEEPS_SURVEY"


def note_options(style: str, options: dict[str, Any], aliases: dict[str, list[str]] | None = None) -> None:
    """`style` says how the script takes them: as `flags`, from `hydra`, from `wandb`'s config, or as a `task`."""
    plain = {name: value for name, value in options.items() if type(value) in (type(None), bool, int, float, str)}
    note("options", style, plain, aliases or {})


def _after(owner: Any, name: str, then: Callable[[Any, Any], None]) -> None:
    """Calls `then` with the function's first argument and its result."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def both(*arguments: Any, **named: Any) -> Any:
        result = original(*arguments, **named)
        with contextlib.suppress(Exception):  # the script must run as it would anyway
            then(arguments[0] if arguments else None, result)
        return result

    setattr(owner, name, both)


def _of_parser(parser: Any, parsed: Any) -> None:
    """argparse has no public list of a parser's options. Without it, `sweeps.init` goes by the command line."""
    options, aliases = {}, {}
    for action in parser._actions:
        if (flags := [flag for flag in action.option_strings if flag.startswith("--")]) and action.dest != "help":
            options[flags[0][2:]], aliases[flags[0][2:]] = getattr(parsed[0], action.dest, None), action.option_strings
    note_options("flags", options, aliases)


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(f"{prefix}{name}", value)]


def _of_tyro(_: Any, parsed: Any) -> None:
    options = {name.replace("_", "-"): value for name, value in _flat(dataclasses.asdict(parsed))}
    note_options("flags", options, {name: [f"--{name}", f"--{name.replace('-', '_')}"] for name in options})


def _of_hydra(*_: Any, config: Any = None, **__: Any) -> None:
    from omegaconf import OmegaConf

    with contextlib.suppress(Exception):
        values: Any = OmegaConf.to_container(config)
        note_options("hydra", dict(_flat({name: values[name] for name in values if name != "hydra"})))


def install(after_import: Callable[[str, Callable[[Any], None]], None]) -> None:
    after_import("argparse", lambda module: _after(module.ArgumentParser, "parse_known_args", _of_parser))
    after_import("tyro", lambda module: _after(module, "cli", _of_tyro))
    after_import("hydra.core.utils", lambda module: before(module, "run_job", _of_hydra))
    after_import("wandb", lambda module: _after(module, "init", lambda _, run: note_options("wandb", dict(run.config))))
