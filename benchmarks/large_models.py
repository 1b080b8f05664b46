"""What sharding saves, and what a checkpoint costs: python -m benchmarks.large_models"""

import json
import statistics
import time

import torch

from benchmarks.harness import SWEEP, TASKS, offline, timed
from benchmarks.workloads import as_file, run_ours

TASK = {"task": str(TASKS / "wide.py"), "training": {"epochs": 4, "batch_size": 16}}


def memory_mb(**given: str) -> list[float]:
    """Each rank's peak over a whole trial, checkpoints included, above what it held before build_model."""
    _, record = run_ours(TASK | {"parameters": {"millions": 50, **given}, "resources": {"workers": 2}})
    (trial,) = record.members.values()
    imports = trial.epochs[-1].metrics["val_imports_mb"]
    return [worker.memory_usage_mb - imports for worker in trial.attempts[0].workers.values()]


def seconds_to_copy(millions: int) -> float:
    """The weights and AdamW's two moments, in tensors of a layer's size."""
    state, seconds = [torch.ones(1024, 1024) for _ in range(3 * round(millions * 1e6 / 1024**2))], []
    for _ in range(5):
        began = time.perf_counter()
        copies = [tensor.clone() for tensor in state]
        seconds.append(time.perf_counter() - began)
        del copies
    return statistics.median(seconds)


def seconds_at_a_checkpoint(millions: int) -> float:
    """With epochs that outlast the writing. The last checkpoint is left out: no training follows it."""
    with as_file(TASK | {"parameters": {"millions": millions, "examples": 320}}) as file:
        timed([*SWEEP, file, "--output", file.parent / "out"])
        lines = (line for path in file.parent.glob("out/record/*.jsonl") for line in path.read_text().splitlines())
        epochs = [event for event in map(json.loads, lines) if event["event"] == "epoch"]
    return statistics.median(epoch["workers"][0]["checkpoint_secs"] for epoch in epochs[:-1])


if __name__ == "__main__":
    torch.set_num_threads(1)
    with offline():
        plain, sharded = memory_mb(strategy="ddp"), memory_mb(strategy="fsdp")
        for rank, (whole, shard) in enumerate(zip(plain, sharded, strict=True)):
            print(
                f"50M parameters, rank {rank}: {shard:.0f} MB under fsdp, {whole:.0f} under ddp ({shard / whole:.2f})"
            )
        mixed = memory_mb(strategy="fsdp", **{"mixed_precision.dtype": "bfloat16"})
        print(f"under fsdp with bfloat16: {mixed[0]:.0f} MB and {mixed[1]:.0f}")
        waited, copied = seconds_at_a_checkpoint(100), seconds_to_copy(100)
        print(f"100M parameters: training waits {waited:.2f} s, and a copy takes {copied:.2f} ({waited / copied:.2f})")
