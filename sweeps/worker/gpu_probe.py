"""Prints what is wrong with the first visible GPU, and its memory. It runs by itself, without the user's task."""

import json
from typing import Any


def try_kernel(torch: Any, index: int) -> str | None:
    """Runs a kernel, since only that shows a driver or a card that is too old. Gives the first line of any error."""
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except Exception as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    return None


if __name__ == "__main__":
    import torch

    if torch.backends.cuda.is_built():
        problem = try_kernel(torch, 0)
        print(json.dumps([problem, *((0, 0) if problem else torch.cuda.mem_get_info())]))
