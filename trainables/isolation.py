"""torch's process-wide switches, which one trial must not leave changed for the next."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

_backends: Any = torch.backends
_SWITCHES = [
    (_backends.cudnn, "benchmark"),
    (_backends.cudnn, "deterministic"),
    *((owner, "fp32_precision") for owner in (_backends, _backends.cuda.matmul, _backends.mkldnn.matmul)),
]


def _matmul_precision() -> str | None:
    with contextlib.suppress(RuntimeError):  # torch refuses to say once `fp32_precision` has been set
        return torch.get_float32_matmul_precision()
    return None


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    dtype, threads, precision = torch.get_default_dtype(), torch.get_num_threads(), _matmul_precision()
    values = [getattr(owner, name) for owner, name in _SWITCHES]
    _backends.cudnn.deterministic = True
    # Adam's moments decay into denormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_default_dtype(dtype)
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        if precision and precision != _matmul_precision():
            torch.set_float32_matmul_precision(precision)
        for (owner, name), value in zip(_SWITCHES, values, strict=True):
            if getattr(owner, name) != value:
                setattr(owner, name, value)
