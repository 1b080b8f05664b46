"""Each check gives None if it passed, or why it does not apply here."""

import math
import sys
from typing import Any

from sweeps.check.bench import Bench, JobResult, Mismatch

_NEEDS_CUDA = "needs CUDA"


def _expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Mismatch(otherwise)


def _expect_close(found: list[float], expected: list[float], tolerance: float) -> None:
    close = len(found) == len(expected) and all(
        math.isclose(one, other, abs_tol=tolerance, rel_tol=0) for one, other in zip(found, expected, strict=True)
    )
    _expect(close, f"the validation losses are {found}, and should be within {tolerance} of {expected}")


def _expect_contained(bench: Bench, outcome: JobResult, kind: str) -> None:
    failure = outcome.failure
    _expect(failure and failure.kind == kind, f"the trial should end as {kind}, and gave {failure or 'no error'}")
    _expect(bench.train().curve, "the next trial gave no result")


def trains(bench: Bench) -> None:
    """a trial trains on the device, as it does on the CPU"""
    outcome = bench.train()
    device = outcome.reports[0].workers[0].device
    _expect(device.startswith(bench.device), f"it trained on {device}")
    _expect_close(outcome.curve, bench.train(share=0).curve, 0.01)


def repeats(bench: Bench) -> None:
    """each trial has a process of its own, and the same bits"""
    first, second = bench.train(dropout=0.2), bench.train(dropout=0.2)
    _expect(first.reports[0].processes != second.reports[0].processes, "two trials had one process")
    _expect_close(second.curve, first.curve, 0)


def forks(bench: Bench) -> str | None:
    """trials are forks of a template, unless load_data has started CUDA"""
    if sys.platform != "linux":
        return "needs Linux"
    plain, on_device = bench.train(), bench.train(on_device=True)
    _expect(not plain.notices, " ".join(plain.notices))
    _expect(bench.device != "cuda" or "started CUDA" in " ".join(on_device.notices), "a template kept CUDA")
    _expect_close(on_device.curve, plain.curve, 1e-6)
    return None


def mixed_precision(bench: Bench) -> None:
    """float16 and bfloat16 follow float32"""
    for precision in ("float16", "bfloat16"):
        _expect_close(bench.train(mixed_precision=precision).curve, bench.train().curve, 0.03)


def resumes(bench: Bench) -> None:
    """a paused trial goes on with the same bits"""
    first = bench.train(stop_at=1, dropout=0.2, mixed_precision="float16")
    rest = bench.train(after=first.reports[-1], dropout=0.2, mixed_precision="float16")
    _expect_close(first.curve + rest.curve, bench.train(dropout=0.2, mixed_precision="float16").curve, 0)


def out_of_memory(bench: Bench) -> str | None:
    """a trial that runs out of memory ends alone"""
    if bench.device == "mps":
        return "a Mac would swap"
    _expect_contained(bench, bench.train(take_share=2.0), "out_of_memory")
    return None


def shares(bench: Bench) -> str | None:
    """a share of the GPU is a limit on memory"""
    if bench.device != "cuda":
        return _NEEDS_CUDA
    _expect(bench.train(share=0.25, take_share=0.1).curve, "it gave no result")
    _expect_contained(bench, bench.train(share=0.25, take_share=0.3), "out_of_memory")
    return None


def hidden(bench: Bench) -> str | None:
    """a trial that asked for no GPU sees none"""
    if bench.device != "cuda":
        return _NEEDS_CUDA
    seen = bench.train(share=0).reports[0].metrics["val_gpus_seen"]
    _expect(not seen, f"it saw {seen:g}")
    return None


def device_side_assert(bench: Bench) -> str | None:
    """a label out of range, a device-side assert on CUDA, ends only its trial"""
    if bench.device == "mps":
        return "MPS does not check"
    _expect_contained(bench, bench.train(bad_label=True), "error")
    return None


def gloo(bench: Bench) -> None:
    """two workers that share the device follow one, over Gloo"""
    _expect_close(bench.train(share=0.5, workers=2).curve, bench.train().curve, 0.01)


def nccl(bench: Bench) -> str | None:
    """two workers on two GPUs follow one, over NCCL"""
    if len(bench.gpus) < 2:
        return "needs two CUDA GPUs"
    _expect_close(bench.train(workers=2).curve, bench.train().curve, 0.01)
    return None


def sharding(bench: Bench) -> str | None:
    """two workers that shard the model follow one, and resume with the same bits"""
    if bench.device != "cpu" and len(bench.gpus) < 2:
        return "needs two CUDA GPUs, since torch's sharding crashes over Gloo on one"
    sharded: dict[str, Any] = {"workers": 2, "strategy": "fsdp"}
    unbroken, first = bench.train(**sharded), bench.train(stop_at=1, **sharded)
    _expect_close(unbroken.curve, bench.train().curve, 0.01)
    _expect_close(first.curve + bench.train(after=first.reports[-1], **sharded).curve, unbroken.curve, 0)
    _expect_close(bench.train(mixed_precision="bfloat16", **sharded).curve, unbroken.curve, 0.03)
    return None


def rates(bench: Bench) -> str:
    """Ours includes its checkpoints, and a small validation set."""
    size: dict[str, Any] = {
        "examples": 50_000 if bench.device != "cpu" else 4000,
        "width": 64,
        "batch_size": 128,
        "epochs": 3,
    }
    reports = bench.train(validation_split=0.001, **size).reports
    ours = max(report.workers[0].samples / report.seconds for report in reports)
    plain = bench.plain_rate(**size)
    return (
        f"the loop trains {ours:,.0f} examples a second, and a plain torch loop {plain:,.0f} ({ours / plain:.2f} times)"
    )


CHECKS = (
    trains,
    repeats,
    forks,
    mixed_precision,
    resumes,
    out_of_memory,
    shares,
    hidden,
    device_side_assert,
    gloo,
    nccl,
    sharding,
)
