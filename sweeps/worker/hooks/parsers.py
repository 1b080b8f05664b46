"""Hooks on argparse, click, tyro and Hydra. They hand a parser's options to `arguments` and to `surveying`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from typing import Any

from . import arguments
from .arguments import UNKNOWN, Option, Parsing
from .noting import before, note
from .surveying import flat, note_options, note_parsed

_OF_LAUNCHERS = ("training_script", "user_script")  # torchrun and its like only pass the script's words on


def _of_argparse(parser: Any) -> Iterator[Option]:
    """argparse has no public list of a parser's options. Without it, the words stay as they were written."""
    for action in getattr(parser, "_actions", ()):
        flags, kind = action.option_strings, type(action).__name__
        about = (
            action.type,
            parser.get_default(action.dest),
            list(action.choices or ()) if action.type in (None, str) else (),
        )
        if kind == "BooleanOptionalAction":
            for flag in flags:
                yield Option(
                    action.dest,
                    [flag],
                    "none",
                    *about,
                    sets=flag.replace("--no-", "--", 1) == flag
                    or len(flags) == 1
                    or flag.replace("--no-", "--", 1) not in flags,
                )
        elif action.nargs == 0 and action.const is not None:
            yield Option(action.dest, flags, "none", *about, sets=action.const)
        elif flags and action.nargs != 0:
            single = "each" if kind == "_AppendAction" else "maybe" if action.nargs else "one"
            is_own = type(action).__module__ != "argparse"  # an action of the script's own may store anything
            yield Option(
                action.dest,
                flags,
                single if action.nargs in (None, "?") else "several",
                kind if is_own else about[0],
                *about[1:],
            )


def _follow_argparse(argparse: Any) -> None:
    parse = argparse.ArgumentParser.parse_known_args

    @functools.wraps(parse)
    def followed(parser: Any, args: Any = None, namespace: Any = None) -> Any:
        keys = [action.dest for action in getattr(parser, "_actions", ())]
        words, options = sys.argv[1:] if args is None else list(args), list(_of_argparse(parser))
        if any(key in keys for key in _OF_LAUNCHERS):
            return parse(parser, words, namespace)
        if "overrides" in keys and "hydra" in sys.modules:
            words = _for_hydra(words)
        parsing = Parsing(options, words, words == sys.argv[1:])
        parsed, unknown = parse(parser, parsing.words, namespace)
        parsing.check(lambda key: getattr(parsed, key, UNKNOWN), unknown)
        note_parsed(options, lambda key: getattr(parsed, key, None))
        return parsed, unknown

    argparse.ArgumentParser.parse_known_args = followed


def _of_click(command: Any) -> Iterator[Option]:
    for each in (each for each in command.params if each.param_type_name == "option"):
        kind = {"text": str, "str": str, "choice": str, "integer": int, "int": int, "float": float}.get(
            each.type.name, each.type
        )
        choices = list(getattr(each.type, "choices", ()))
        if each.is_flag:
            sets = (
                True if each.secondary_opts or each.type.name.startswith("bool") else getattr(each, "flag_value", True)
            )
            yield Option(each.name, each.opts, "none", bool, each.default, sets=sets)
            yield from [Option(each.name, each.secondary_opts, "none", bool, each.default, sets=False)] * bool(
                each.secondary_opts
            )
        elif not each.count:
            takes = "each" if each.multiple else "one" if each.nargs == 1 else "several"
            yield Option(each.name, each.opts, takes, each.callback or kind, each.default, choices)


def _follow_click(core: Any) -> None:
    parse = core.Command.parse_args

    @functools.wraps(parse)
    def followed(command: Any, context: Any, args: list[str]) -> Any:
        options = list(_of_click(command))
        parsing = Parsing(options, args, not hasattr(command, "commands"))
        rest = parse(command, context, parsing.words)
        parsing.check(lambda key: context.params.get(key, UNKNOWN), rest)
        note_parsed(options, context.params.get)
        return rest

    core.Command.parse_args = followed


def _of_annotations(target: Any, default: Any, prefix: str = "") -> Iterator[Option]:
    """The options that tyro makes of a dataclass or a function."""
    hints = typing.get_type_hints(target, include_extras=True)
    for name, parameter in inspect.signature(target).parameters.items():
        key, kind, present = prefix + name, hints.get(name), getattr(default, name, parameter.default)
        flag = f"--{key}".replace("_", "-")
        if hasattr(kind, "__dataclass_fields__"):
            yield from _of_annotations(kind, present, f"{key}.")
        elif kind is bool and isinstance(present, bool):
            yield Option(key, [flag], "none", bool, present)
            yield Option(key, [f"--{prefix}no-{name}".replace("_", "-")], "none", bool, present, sets=False)
        else:
            yield Option(key, [flag], "several", kind if kind in (str, int, float) else object, UNKNOWN)


def _follow_tyro(tyro: Any) -> None:
    cli = tyro.cli

    @functools.wraps(cli)
    def followed(target: Any = None, **named: Any) -> Any:
        options, target = [], target or named.pop("f")
        with contextlib.suppress(Exception):  # such as a union of subcommands
            options = [] if named.get("config") else list(_of_annotations(target, named.get("default")))
        words = sys.argv[1:] if named.get("args") is None else named["args"]
        parsing = Parsing(options, words, words == sys.argv[1:])
        if not isinstance(target, type):  # tyro calls it, so there is nothing to compare
            parsing.check(lambda _: UNKNOWN)
        result = cli(target, **{**named, "args": parsing.words})
        parsed, unknown = result if named.get("return_unknown_args") else (result, ())

        def value_of(key: str) -> Any:
            return functools.reduce(lambda outer, name: getattr(outer, name, UNKNOWN), key.split("."), parsed)

        if isinstance(target, type):
            parsing.check(value_of, unknown)
            note_parsed(options, value_of)
        return result

    tyro.cli = followed


def _for_hydra(words: list[str]) -> list[str]:
    """Hydra takes None for text."""
    empty = {
        each["name"]: each["words"][0] for each in arguments.given() if each["value"] is None and not each["is_flag"]
    }
    written = {word: word[: -len("None")] + "null" for word in empty.values()}
    note("parsed", {name: [written[word]] for name, word in empty.items()}, [])
    return [written.get(word, word) for word in words]


def _on_hydra_job(*_: Any, config: Any = None, **__: Any) -> None:
    values = {}
    with contextlib.suppress(Exception):
        whole = sys.modules["omegaconf"].OmegaConf.to_container(config)
        values = dict(flat({name: whole[name] for name in whole if name != "hydra"}))
    note_options("hydra", values)
    for each in arguments.given():
        if arguments.differs(each["value"], got := values.get(each["name"].lstrip("+"))):
            arguments.misread(each, f"Hydra's config has {got!r}. Check that the command does not set it again")


def install(after_import: Callable[[str, Callable[[Any], None]], None]) -> None:
    after_import("argparse", _follow_argparse)
    after_import("click.core", _follow_click)
    after_import("typer._click.core", _follow_click)
    after_import("tyro", _follow_tyro)
    after_import("hydra.core.utils", lambda module: before(module, "run_job", _on_hydra_job))
