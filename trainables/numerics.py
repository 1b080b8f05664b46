"""torch's switches as every trial starts with them."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def trial_numerics() -> Iterator[None]:
    deterministic, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, True
    # Adam's moments decay into denormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.backends.cudnn.deterministic = deterministic
