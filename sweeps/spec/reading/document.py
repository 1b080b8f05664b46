"""A sweep file's data with `--set` applied, which can say where each value came from."""

import json
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeps.errors import InputError
from sweeps.spec.distributions import DISTRIBUTION_KEYS
from sweeps.spec.reading.text import read_text
from sweeps.spec.reading.yaml_reader import DEEPEST, Location, Source, YamlReader
from trainables.config.fields import as_switch
from trainables.task.routing import BLOCKS, canonical

FUNCTIONS = "<functions>"
"""Stands as `task` where the caller gave functions."""


@dataclass
class Document:
    data: dict[str, Any]
    origin: str
    file: Path | None = None
    sources: dict[Location, Source] = field(default_factory=dict)
    functions: dict[str, Any] | None = None
    sampler: Any = None
    """An Optuna sampler that the caller gave as an object."""

    @classmethod
    def read(cls, source: str | os.PathLike[str] | Mapping[str, Any], overrides: Iterable[str] = ()) -> "Document":
        if isinstance(source, Mapping):
            task = source.get("task")
            functions = {"train": task} if callable(task) else dict(task) if isinstance(task, Mapping) else None
            data = _plain_data(source if functions is None else {**source, "task": FUNCTIONS}, ())
            document = cls(data, "sweep", functions=functions)
        else:
            path = Path(source)
            reader = YamlReader(read_text(path), str(path))
            data = reader.read()
            if not isinstance(data, dict):
                found = "is empty" if data is None else "does not hold `key: value` lines"
                raise InputError(f"{path}:1: the file {found}. A sweep file starts with a line like `task: task.py`.")
            document = cls(data, str(path), Path(os.path.abspath(path)), reader.sources)
        for override in overrides:
            document._apply(override)
        return document

    @classmethod
    def of_assignments(cls, words: Iterable[str], origin: str) -> "Document":
        """From NAME=VALUE words. Each value is read as in a file."""
        document = cls({}, origin)
        for word in words:
            name, equals, text = word.partition("=")
            if not (name and equals) or name in document.data:
                raise InputError(f"{origin} {word}: give each name once, as NAME=VALUE, such as learning_rate=0.01.")
            reader = YamlReader(text, origin, numbered=False)
            document.data[name] = reader.read((name,))
            document.sources |= reader.sources
        return document

    def error(self, at: Location, message: str) -> InputError:
        return InputError(self.locate(at, message))

    def locate(self, at: Location, message: str) -> str:
        if at[:1] == ("metric",) and "metric" not in self.data and "metrics" in self.data:
            at = ("metrics", 0, *at[1:])
        nearest = next((self.sources[at[:end]] for end in range(len(at), -1, -1) if at[:end] in self.sources), None)
        key = ".".join(part for part in at if isinstance(part, str))
        ending = "" if message.endswith((".", "?")) else "."
        return f"{nearest.place if nearest else self.origin}: {key + ': ' if key else ''}{message}{ending}"

    def as_written(self, at: Location, value: Any) -> Any:
        """The text of a value that YAML took for a number or a switch: `1.10` stays 1.10."""
        source = self.sources.get(at)
        if isinstance(value, int | float):
            return source.text if source and source.text is not None else str(value)
        return value

    def _apply(self, override: str) -> None:
        origin = f"--set {override}"
        dotted, equals, text = override.partition("=")
        keys = dotted.strip().split(".")
        if not equals or not all(keys) or len(keys) > DEEPEST:
            raise InputError(f"{origin}: write it as KEY=VALUE, such as training.epochs=3.")
        at, block = tuple[str, ...](), self.data
        while True:
            key, keys = self._next_key(at, block, keys)
            at = (*at, key)
            if not keys:
                break
            self.sources.setdefault(at, Source(origin))
            block[key] = _opened(at, block.get(key), keys[0], origin)
            block = block[key]
        is_conditional = at[-2:-1] == ("parameters",) and isinstance(block.get(key), dict) and "when" in block[key]
        if is_conditional and not isinstance(value := YamlReader(text, origin, numbered=False).read(at), dict):
            self._apply(f"{dotted.strip()}.{'values' if isinstance(value, list) else 'value'}={text}")
            return
        self.sources = {each: source for each, source in self.sources.items() if each[: len(at)] != at}
        reader = YamlReader(text, origin, numbered=False)
        block[key] = reader.read(at)
        self.sources |= {at: Source(origin)} | reader.sources

    @staticmethod
    def _next_key(at: Location, block: dict[str, Any], keys: list[str]) -> tuple[str, list[str]]:
        """A parameter's name may have dots of its own."""
        if at[-1:] != ("parameters",):
            return keys[0], keys[1:]
        existing = {canonical(name): name for name in block}
        for end in range(len(keys), 0, -1):
            if name := existing.get(canonical(".".join(keys[:end]))):
                inner = keys[end:]
                if inner and inner[0] not in (*DISTRIBUTION_KEYS, "when", "parameters"):
                    if not (isinstance(block[name], dict) and "parameters" in block[name]):
                        continue
                    inner = ["parameters", *inner]
                return name, inner
        end = next((end for end in range(1, len(keys)) if keys[end] in (*DISTRIBUTION_KEYS, "when")), len(keys))
        return ".".join(keys[:end]), keys[end:]


def _opened(at: tuple[str, ...], value: Any, inner: str, origin: str) -> dict[str, Any]:
    """The block that stands at `at`, with any shorthand written out so that a key can be added."""
    if at[-2:-1] == ("parameters",):
        block = (
            value
            if isinstance(value, dict)
            else {}
            if value is None
            else {"values" if isinstance(value, list) else "value": value}
        )
        if inner in ("value", "values"):  # a new list or constant replaces the old distribution
            return {key: each for key, each in block.items() if key == "when"}
        return block
    if isinstance(value, dict):
        return value
    if at in (("metric",), ("sampler",)) and value is not None:
        return {"name": value}
    if value is None or (as_switch(value) is not None and at[-1] != "validation"):
        return {}
    if short_for := {"resume": "checkpoint", "early_terminate": "type"}.get(".".join(at)):
        return {short_for: value}
    expanded = BLOCKS[at[-1]].expand(value) if at[-1] in BLOCKS else None
    if not isinstance(expanded, dict):
        raise InputError(f"{origin}: {'.'.join(at)} is not a block, so it has no `{inner}`. Set it whole.")
    return expanded


def as_overrides(overrides: Mapping[str, Any] | Iterable[str]) -> Iterable[str]:
    """A dict of changes, as `--set` takes them."""
    if not isinstance(overrides, Mapping):
        return overrides
    return [f"{key}={json.dumps(_plain_data(value, (key,)), ensure_ascii=False)}" for key, value in overrides.items()]


def _plain_data(value: Any, at: Location) -> Any:
    """A copy of a Python sweep that holds only what a YAML file could."""
    where = ".".join(map(str, at))
    if len(at) > DEEPEST:
        raise InputError(f"sweep: {where}: this is nested more than {DEEPEST} levels deep. Flatten it.")
    if isinstance(value, Mapping):
        return {str(key): _plain_data(each, (*at, key)) for key, each in value.items()}
    if hasattr(value, "model_dump"):
        return _plain_data(value.model_dump(exclude_unset=True), at)
    if hasattr(value, "tolist"):
        return _plain_data(value.tolist(), at)
    if isinstance(value, list | tuple | range):
        return [_plain_data(each, (*at, index)) for index, each in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | numbers.Real):
        return value
    raise InputError(
        f"sweep: {where}: a {type(value).__name__} cannot be recorded. Use a name, and look it up in the task."
    )
