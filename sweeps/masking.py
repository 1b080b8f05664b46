"""Keeping secrets out of all that a sweep prints, stores or sends."""

import os
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

T = TypeVar("T")
SECRET_NAME = re.compile(
    r"(?i)(^|[_.-])(token|secret|password|passwd|credentials?|(api|access|private)[_-]?key)($|[_.-])"
)
_SHORTEST = 8


def may_be_secret(value: str) -> bool:
    """A short value, a number or a path would be masked where it means something else."""
    return len(value) >= _SHORTEST and not re.fullmatch(r"[-+\d.e]+", value) and not os.path.exists(value)


class Mask:
    """Writes `${envvar:NAME}` for the value of each variable that the command names, or that is named as a secret."""

    def __init__(self, named: Mapping[str, str], environment: Mapping[str, str]) -> None:
        values = {name: value for name, value in environment.items() if SECRET_NAME.search(name)} | dict(named)
        self._macros = {value: f"${{envvar:{name}}}" for name, value in values.items() if may_be_secret(value)}
        self._pattern = re.compile("|".join(map(re.escape, sorted(self._macros, key=len, reverse=True))) or "(?!)")

    def __call__(self, value: T) -> T:
        """Of a text, or of all the texts in a message."""
        return self._masked(value) if self._macros else value

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._pattern.sub(lambda found: self._macros[found[0]], value)
        if isinstance(value, dict):
            return {self._masked(key): self._masked(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self._masked, value))
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **{each.name: self._masked(getattr(value, each.name)) for each in fields(value)})
        return value

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """Of a stream: the masked bytes, and the end that has to wait, since a secret may begin there."""
        if not self._macros:
            return data, b""
        text = self(os.fsdecode(data))
        starts = (size for each in self._macros for size in range(1, len(each)) if text.endswith(each[:size]))
        cut = len(text) - max(starts, default=0)
        return os.fsencode(text[:cut]), os.fsencode(text[cut:])
