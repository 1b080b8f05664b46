"""For `sweeps init`: noting a script's options with the values that it runs with, its rates and its checkpoints."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .arguments import Option
from .noting import before, note
from .tap import own_rates

SURVEY = "SWEEPS_SURVEY"


def note_options(style: str, options: dict[str, Any], aliases: dict[str, list[str]] | None = None) -> None:
    """`style` says how the script takes them: as `flags`, from `hydra`, from `wandb`'s config, or as a `task`."""
    if SURVEY in os.environ:
        plain = {name: value for name, value in options.items() if type(value) in (type(None), bool, int, float, str)}
        note("options", style, plain, aliases or {})


def note_parsed(options: list[Option], parsed: Callable[[str], Any]) -> None:
    named = {next((flag[2:] for flag in each.flags if flag.startswith("--")), ""): each for each in options}
    named.pop("", None)
    values = {name: parsed(each.key) for name, each in named.items()}
    note_options("flags", values, {name: list(each.flags) for name, each in named.items()})


def flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        yield from flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(f"{prefix}{name}", value)]


def _after(owner: Any, name: str, then: Callable[[Any], None]) -> None:
    """Calls `then` with the function's result."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def both(*arguments: Any, **named: Any) -> Any:
        result = original(*arguments, **named)
        with contextlib.suppress(Exception):  # the script must run as it would anyway
            then(result)
        return result

    setattr(owner, name, both)


def _of_jsonargparse(parsed: Any) -> None:
    values = parsed.as_dict()
    note_options("flags", dict(flat(values.get(values.get("subcommand"), values))))


def _follow_torch(torch: Any) -> None:
    seen = set()

    def on_step(optimizer: Any, *_: Any) -> None:
        note("step")
        if id(optimizer) not in seen:
            seen.add(id(optimizer))
            note("optimizer", type(getattr(optimizer, "optimizer", optimizer)).__name__, own_rates(optimizer))
            script = vars(sys.modules["__main__"])
            note_options("globals", {name: value for name, value in script.items() if name[0] != "_"})

    def on_save(saved: Any = None, f: Any = None, *_: Any, **__: Any) -> None:
        with contextlib.suppress(TypeError):
            note("saved", os.path.abspath(f if isinstance(f, os.PathLike) else getattr(f, "name", f)))

    sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(on_step)
    before(torch, "save", on_save)


def _note_config(event: str, arguments: tuple[Any, ...]) -> None:
    """Also an installed one, which may hold the defaults of `key=value` words."""
    if event == "open" and isinstance(arguments[0], (str, os.PathLike)) and arguments[1] == "r":  # noqa: UP038, RUF100
        path = os.fspath(arguments[0])
        if isinstance(path, str) and path.endswith((".yaml", ".yml", ".json", ".toml")):
            note("config", os.path.abspath(path))


def _follow_trainer(module: Any, method: str) -> None:
    before(module.Trainer, method, lambda *_, **__: note("trainer_script"))


def install(after_import: Callable[[str, Callable[[Any], None]], None]) -> None:
    sys.addaudithook(_note_config)
    after_import("transformers.trainer", functools.partial(_follow_trainer, method="train"))
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(f"{package}.trainer.trainer", functools.partial(_follow_trainer, method="fit"))
    after_import("torch", _follow_torch)
    after_import("jsonargparse", lambda module: _after(module.ArgumentParser, "parse_args", _of_jsonargparse))
    after_import("wandb", lambda module: _after(module, "init", lambda run: note_options("wandb", dict(run.config))))
