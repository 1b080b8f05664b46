"""torch's switches as every trial starts with them."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def trial_numerics() -> Iterator[None]:
    # Adam's moments decay into denormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)


@contextlib.contextmanager
def deterministic_cudnn() -> Iterator[None]:
    """Around the task's import too, so that the task may choose otherwise."""
    before, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, True
    try:
        yield
    finally:
        torch.backends.cudnn.deterministic = before


@contextlib.contextmanager
def tensor_float_32(enabled: bool) -> Iterator[None]:
    """When it is off, torch's own choice stands: TF32 for cuDNN's convolutions, and not for products of matrices."""
    # If the task has chosen it by torch's newer switch, the older one cannot be read.
    if not enabled or getattr(torch.backends.cuda.matmul, "fp32_precision", None) == "tf32":
        yield
        return
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before
