"""`config`: a YAML, JSON or TOML file in which parameters are paths."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from sweeps.errors import InputError
from sweeps.spec.task import yaml_text
from sweeps.spec.task.yaml_text import Opaque
from trainables.config.fields import suggestion

SUFFIXES = (".yaml", ".yml", ".json", ".toml")
LARGEST_CONFIG, _MOST_VALUES = 256 * 1024, 100_000


class BadPath(Exception):
    """Why a parameter's name is no path in the file, and what to do."""


@dataclass(frozen=True)
class ConfigFile:
    name: str
    """As the sweep file gives it."""
    text: str

    @classmethod
    def read(cls, name: str, workdir: Path) -> "ConfigFile":
        """Raises BadPath for a fault of the name, and InputError for one of the file."""
        path = workdir / name
        if not name.lower().endswith(SUFFIXES):
            raise BadPath(f"{name} does not end in {', '.join(SUFFIXES)}. Pass the parameters by ${{args}} instead")
        try:
            with open(path, "rb") as file:
                data = file.read(LARGEST_CONFIG + 1)
        except OSError as error:
            beside = [each.name for each in path.parent.glob("*") if each.name.lower().endswith(SUFFIXES)]
            hint = suggestion(path.name, beside) if beside else f"A relative path starts at {workdir}"
            raise BadPath(f"cannot read {path} ({error.strerror}). {hint}") from None
        if len(data) > LARGEST_CONFIG:
            raise BadPath(f"a config may have at most {LARGEST_CONFIG // 1024} KiB. Is {name} the right file?")
        if b"\0" in data:
            raise InputError(f"{name}:1: this is not UTF-8 text. Save it as UTF-8.")
        config = cls(name, data.decode(errors="surrogateescape"))
        _ = config.values
        return config

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1]

    @cached_property
    def values(self) -> Any:
        kind = self.suffix[1:].upper().replace("YML", "YAML")
        try:
            if kind == "TOML":
                import tomlkit

                return tomlkit.parse(self.text.removeprefix("\ufeff")).unwrap()
            if kind == "JSON":
                return json.loads(self.text.removeprefix("\ufeff"))
            return root.plain([_MOST_VALUES]) if (root := yaml_text.parse(self.text)) else None
        except (YAMLError, ValueError, RecursionError, KeyError, AssertionError) as error:
            mark = getattr(error, "problem_mark", None)
            line = mark.line + 1 if mark else getattr(error, "lineno", None) or getattr(error, "line", 1)
            problem = getattr(error, "problem", None) or getattr(error, "msg", None) or str(error).partition("\n")[0]
            raise InputError(f"{self.name}:{line}: this is not valid {kind} ({problem}). Correct the file.") from None

    def leaves(self) -> dict[str, Any]:
        """Each value that is no block or list, by its path."""
        return dict(_leaves(self.values, ""))

    def _find(self, name: str) -> tuple[list[str], Any]:
        """The keys of a path, any of which may hold dots, and the present value."""
        keys, value, rest = list[str](), self.values, name.removeprefix("+")
        while rest:
            inner = _children(value)
            key = max((key for key in inner if f"{rest}.".startswith(f"{key}.")), key=len, default=None)
            if key is not None:
                keys, value, rest = [*keys, key], inner[key], rest[len(key) + 1 :]
            elif name[0] == "+" and (value is None or isinstance(value, dict | Opaque)):
                return [*keys, *rest.split(".")], Opaque()
            elif isinstance(value, Opaque) and (found := self._inside_tag(keys, rest)):
                return found, Opaque()
            else:
                hint = suggestion(name.removeprefix("+"), self.leaves())
                near = hint if hint.endswith("?") else f"There it has {', '.join(list(inner)[:12]) or 'no key'}."
                adding = f" To add it, write +{name}" * (name[0] != "+" and isinstance(value, dict))
                raise BadPath(f"{self.name} has no {name.removeprefix('+')}. {near}{adding}")
        return keys, value

    def _inside_tag(self, keys: list[str], rest: str) -> list[str] | None:
        """As for the arguments under `model: !new:Net`."""
        node, keys = yaml_text.parse(self.text), [*keys, *rest.split(".")]
        for key in keys:
            node = node and node.children.get(key)
        return keys if node else None

    def present(self, name: str) -> Any:
        """An `Opaque` where that takes the script's own loader."""
        value = self._find(name)[1]
        is_plain = all(_is_plain(each) for _, each in _leaves(value, ""))
        return value if is_plain else Opaque()

    def with_values(self, values: Mapping[str, Any], texts: Mapping[str, str] = {}) -> str:
        """`texts` say how values were typed. They count where the file has text."""
        config = self
        for name, value in values.items():
            keys, present = config._find(name)
            if isinstance(present, str) and _is_plain(present):
                value = texts.get(name, value)
            elif isinstance(present, float) and type(value) is int:
                value = float(value)
            if repr(value) != repr(present):
                config = ConfigFile(self.name, config._with_value(keys, value))
        return config.text

    def _with_value(self, keys: list[str], value: Any) -> str:
        if self.suffix.lower() == ".toml":
            return _in_toml(self.text, keys, value)
        try:
            return yaml_text.with_value(self.text, keys, value)
        except yaml_text.Shared as shared:
            raise BadPath(
                f"it lies in a block that the alias at {self.name}:{shared.args[0].line} shares with another place. "
                "Give its path under the anchor, or write the block out there"
            ) from None


def _is_plain(value: Any) -> bool:
    return isinstance(value, int | float | None) or (isinstance(value, str) and "${" not in value)


def _children(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(at): each for at, each in enumerate(value)}
    return value if isinstance(value, dict) else {}


def _leaves(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list):
        yield prefix[:-1], value
    for key, each in _children(value).items():
        yield from _leaves(each, f"{prefix}{key}.")


def _in_toml(text: str, keys: list[str], value: Any) -> str:
    import tomlkit

    if any(each is None for _, each in _leaves(value, "")):
        raise BadPath("TOML has no null. Give another value")
    block: Any
    block = document = tomlkit.parse(body := text.removeprefix("\ufeff"))
    for key in keys[:-1]:
        block = block[int(key)] if isinstance(block, list) else block.setdefault(key, {})
    block[int(keys[-1]) if isinstance(block, list) else keys[-1]] = value
    return text.removesuffix(body) + tomlkit.dumps(document)
