"""How long a script or a `train` function trains, as far as the names of its parameters say."""

import re
from collections.abc import Mapping
from typing import Any

_EPOCHS = re.compile(r"(.*\.)?((n|num|max|total)_)?(train_)?epochs")
_STEPS = re.compile(r"(.*\.)?((n|num|max|total|train)_(train_)?)(steps|timesteps|iters|iterations)")


def counts_epochs(step_name: str | None) -> bool:
    """Whether rungs are in epochs. Without `metric.step`, each report is taken for one."""
    return step_name is None or "epoch" in step_name.lower()


def named_length(arguments: Mapping[str, Any], step_name: str | None) -> int | None:
    """In the units of `metric.step`. Of several, as `n_steps` beside `total_timesteps`, the largest is the whole."""
    pattern, lengths = _EPOCHS if counts_epochs(step_name) else _STEPS, []
    for name, value in arguments.items():
        if isinstance(value, dict):
            lengths.append(named_length(value, step_name) or 0)
        elif pattern.fullmatch(name.replace("-", "_")) and type(value) in (int, float) and 1 <= value < 2**63:
            lengths.append(int(value))
    return max(lengths, default=0) or None
