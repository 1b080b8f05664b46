"""Reading what a loop logs. sweeps/worker/hooks loads this file into other interpreters, so it stands alone."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any


def plain_numbers(logged: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """The numbers among what was logged, with inner dicts under dotted names."""
    found: dict[str, float] = {}
    for key, value in logged.items():
        if isinstance(value, Mapping):
            found.update(plain_numbers(value, f"{prefix}{key}."))
        elif isinstance(value, numbers.Real):
            found[f"{prefix}{key}"] = float(value)
        elif (
            hasattr(value, "item")
            and set(getattr(value, "shape", [0])) <= {1}
            and isinstance(value.item(), numbers.Real)
        ):
            found[f"{prefix}{key}"] = float(value.item())
    return found
