"""Numbers, durations and users' own text, as the terminal and the page show them."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

_WIDEST_CELL = 40


def number(value: float | None, digits: int = 4) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return number(value, 3 if value != round(value, 6) else 6)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def exact_text(value: Any) -> str:
    return repr(value) if isinstance(value, float) else value_text(value)


def settings_text(point: Mapping[str, Any], names: Iterable[str]) -> str:
    return " ".join(f"{name}={value_text(point[name])}" for name in names if name in point)


def duration(seconds: float) -> str:
    if seconds < 9.5:
        return f"{seconds:.2g} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 570:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size_text(size: float) -> str:
    return f"{max(size / 1e6, bool(size)):.0f} MB" if size < 1e9 else f"{size / 1e9:.1f} GB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def encodable(text: str) -> str:
    """Python holds the bytes of a file's name that are not UTF-8 as characters that nothing can write."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """With control characters spelt out, so that a value cannot steer the terminal."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def aligned(rows: list[list[str]]) -> list[str]:
    cells = [[_shortened(printable(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def _shortened(text: str) -> str:
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."
