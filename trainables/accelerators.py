"""Private APIs of Ray and torch only make things faster. Each is tried first, and has a public path behind it."""

import os
import sys
from collections.abc import Callable

SWITCH = "SWEEPS_ACCELERATORS"
"""`off` turns every accelerator off, and `without NAME + NAME` turns off some, to measure their worth."""


def works(name: str, attempt: Callable[[], object]) -> bool:
    """Whether `attempt` ran. If not, a line in the log says so."""
    try:
        setting = os.environ.get(SWITCH, "")
        if setting != "off" and name not in setting.removeprefix("without ").split(" + "):
            attempt()
            return True
        reason = f"{SWITCH} says so"
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
    print(f"ray-sweeps: going without {name} ({reason}).", file=sys.stderr, flush=True)
    return False
