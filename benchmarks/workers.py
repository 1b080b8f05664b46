"""A two-worker trial, beside the same loop under plain DistributedDataParallel: python -m benchmarks.workers

Both are timed from their first step to their last checkpoint.
"""

import importlib
import io
import os
import sys
import time

from benchmarks.harness import ROOT, TASKS, offline, timed
from benchmarks.speed import spread
from benchmarks.workloads import run_ours

TRIAL = {"learning_rate": 0.003, "batch_size": 64}
EPOCHS, ROUNDS = {"mlp": 10, "cnn": 4}, 3


def plain_rank(name: str) -> None:
    import torch
    from torch.utils.data import DataLoader, DistributedSampler

    sys.path.insert(0, str(TASKS))
    task = importlib.import_module(name)
    torch.distributed.init_process_group("gloo")
    torch.set_flush_denormal(True)
    model = torch.nn.parallel.DistributedDataParallel(task.build_model())
    optimizer = torch.optim.AdamW(model.parameters(), TRIAL["learning_rate"], fused=True)
    training, validation = (
        DataLoader(each, TRIAL["batch_size"] // 2, sampler=DistributedSampler(each)) for each in task.load_data()
    )
    began = time.perf_counter()
    for epoch in range(EPOCHS[name]):
        training.sampler.set_epoch(epoch)
        for batch in training:
            optimizer.zero_grad()
            task.compute_loss(model, batch).backward()
            optimizer.step()
        with torch.no_grad():
            torch.distributed.all_reduce(sum(task.compute_loss(model.module, batch) for batch in validation))
        if torch.distributed.get_rank() == 0:
            torch.save([model.state_dict(), optimizer.state_dict()], io.BytesIO())
    if torch.distributed.get_rank() == 0:
        print(time.perf_counter() - began, flush=True)
    torch.distributed.destroy_process_group()
    os._exit(0)  # a Gloo thread that frees a tensor while Python shuts down aborts the process


def main() -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    for name, epochs in EPOCHS.items():
        sweep = {"task": str(TASKS / f"{name}.py"), "training": TRIAL | {"epochs": epochs}, "resources": {"workers": 2}}
        ours, theirs = [], []
        with offline():
            for _ in range(ROUNDS):
                ours.append(run_ours(sweep)[1].trials["t0001"].seconds)
                theirs.append(float(timed([*torchrun, "-m", "benchmarks.workers", name], cwd=ROOT)[1]))
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        print(f"{name}: ours {spread(ours, 1)} s, plain {spread(theirs, 1)} s: {spread(ratios, 2)}", flush=True)


if __name__ == "__main__":
    plain_rank(sys.argv[1]) if "RANK" in os.environ else main()
