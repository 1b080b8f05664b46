"""Writing a trial's parameters as the script's parser takes them, and comparing what it parsed with what was meant."""

from __future__ import annotations

import contextlib
import decimal
import json
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .noting import NOTES, note

GIVEN = ".given"
"""The ending, beside the notes, of a JSON list: each parameter's `name`, `value`, typed `text` and `words`."""
UNKNOWN: Any = object()


@dataclass
class Option:
    """What any parser says of one of its options."""

    key: str
    """Where the parsed value is found."""
    flags: Sequence[str]
    takes: str = "one"
    """`one` word, `several`, one word `each` time that it is repeated, or `none`."""
    type: Any = None
    default: Any = None
    choices: Sequence[Any] = ()
    sets: Any = True
    """The value that a switch gives."""


def given() -> list[dict[str, Any]]:
    with contextlib.suppress(OSError, KeyError), open(os.environ[NOTES] + GIVEN) as file:
        return list(json.load(file))
    return []


def _plain(name: str) -> str:
    return name.lstrip("-").replace("_", "-")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


class Parsing:
    """One call of a parser."""

    def __init__(self, options: list[Option], words: Sequence[str], is_whole_line: bool) -> None:
        self._options, self.words = options, list(words)
        self._meant: list[tuple[dict[str, Any], Option, Any]] = []
        self._taken: dict[str, list[str] | None] = {}
        self._others: list[dict[str, Any]] = []
        for parameter in (each for each in given() if each["is_flag"]):
            size = len(own := parameter["words"])
            at = next((at for at in range(len(self.words) - size, -1, -1) if self.words[at : at + size] == own), None)
            if at is None or not (own or is_whole_line):
                continue
            if (found := self._find(parameter)) is None:
                self._others.append(parameter)
                continue
            self.words[at : at + size] = written = self._written(parameter, *found)
            self._taken[parameter["name"]] = None if written == own else written
            self._meant.append((parameter, found[0], found[2]))

    def _find(self, parameter: dict[str, Any]) -> tuple[Option, str, Any] | None:
        """The option, its flag, and the value for it: the opposite one where there is only `--no-NAME`."""
        name, value = parameter["name"], parameter["value"]
        flags = [(option, flag) for option in self._options for flag in option.flags]
        found = [(option, flag, value) for option, flag in flags if flag == f"--{name}"]
        found += [(option, flag, value) for option, flag in flags if _plain(flag) == _plain(name)]
        if isinstance(value, bool):
            switches = (pair for pair in flags if pair[0].takes == "none")
            found += [(option, flag, not value) for option, flag in switches if _plain(flag) == f"no-{_plain(name)}"]
        return found[0] if found else None

    def _written(self, parameter: dict[str, Any], option: Option, flag: str, value: Any) -> list[str]:
        own, takes_text = parameter["words"], option.type in (None, str)
        if option.takes == "none" and isinstance(value, bool):
            opposite = (each for each in self._options if each.key == option.key and each.sets is (not option.sets))
            switches = [each.flags[0] for each in opposite if each.takes == "none"]
            return [flag] if value else switches[:1] * (option.default in (option.sets, None))
        if isinstance(value, list) and option.takes == "several":
            return [flag, *map(_as_word, value)]
        if isinstance(value, list) and option.takes == "each":
            return [f"{flag}={each}" for each in value]
        text, choices = str(value), [str(choice) for choice in option.choices]
        if takes_text and parameter["text"] and (parameter["text"] in choices or text not in choices):
            text = text if type(option.default) is bool else parameter["text"]
        if text not in choices and isinstance(value, (bool, type(None))):  # noqa: UP038, RUF100
            text = next((choice for choice in choices if choice.lower() == text.lower()), text)
        is_off = (value is None or value is False) and option.default is value and text not in choices
        if is_off and (takes_text or option.type in (int, float)):  # as text, both would be true
            return []
        if isinstance(value, bool) and option.type in (bool, int):
            text = str(int(value)) if option.type is int else "True" * value
        if type(value) is float and option.type is int and value.is_integer():
            text = str(int(value))
        is_same = text == str(value) and own and own[0].partition("=")[0] == flag
        return (
            own
            if is_same and own != [flag]
            else [flag]
            if own == [flag] and option.takes == "maybe"
            else [f"{flag}={text}"]
        )

    def check(self, parsed: Callable[[str], Any], unknown: Sequence[str] = ()) -> None:
        """`parsed` gives the value under an option's key, and `unknown` are the words that the parser left over."""
        for parameter, option, value in self._meant:
            if (got := parsed(option.key)) is UNKNOWN:
                continue
            if option.takes == "none" and isinstance(value, bool):
                if (got == option.sets) != value:
                    state, remedy = "off" if value else "on", "Give the script a switch for that"
                    misread(parameter, f"{option.flags[0]} stays {state}. {remedy}, or take it out of the command")
            elif differs(value, got, is_converted=option.type not in (None, int, float)):
                remedy = "Check that option's type, and that the command does not set it again"
                misread(parameter, f"the script parsed {option.flags[0]} as {got!r}. {remedy}")
        left = [each["name"] for each in self._others if each["words"] and each["words"][0] in unknown]
        for name in (each["name"] for each in self._others if each["name"] not in left):
            longer = [flag for option in self._options for flag in option.flags if flag.startswith(f"--{name}")]
            if len(longer) == 1:
                note("notice", f"The script has no option --{name}, and takes that as short for {longer[0]}.")
        if self._taken or left:
            note("parsed", self._taken, left)


def _as_word(value: Any) -> str:
    """argparse would take -1e-05 for a flag."""
    return f"{decimal.Decimal(repr(value)):f}" if type(value) is float and value < 0 else str(value)


def differs(meant: Any, got: Any, is_converted: bool = False) -> bool:
    """A function of the script's own may turn a number into another, as a percentage into a fraction."""
    if isinstance(meant, list) and isinstance(got, (list, tuple)) and not is_converted:  # noqa: UP038, RUF100
        return len(meant) != len(got) or any(differs(own, got[at]) for at, own in enumerate(meant))
    if isinstance(meant, bool) and isinstance(got, bool):
        return meant != got
    return _is_number(meant) and _is_number(got) and not is_converted and not math.isclose(meant, got, rel_tol=1e-9)


def misread(parameter: dict[str, Any], problem: str) -> None:
    note("misread", parameter["name"], f"{parameter['value']!r} does not arrive: {problem}")
