"""torchrun and `accelerate launch` in a command."""

import os
import re
import subprocess
import sys

import pytest

from sweeps import load_results
from tests.helpers import run, write

pytestmark = pytest.mark.slow
SCRIPT = """
    import argparse, torch
    from accelerate import Accelerator

    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    parser.add_argument("--local-rank", type=int)
    given, accelerator = parser.parse_args(), Accelerator(cpu=True)
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), given.lr))
    inputs = torch.randn(2, 16, 8)[accelerator.process_index]
    assert given.local_rank in (None, accelerator.process_index)
    for epoch in range(1, 4):
        optimizer.zero_grad()
        accelerator.backward(loss := (model(inputs) - 3).square().mean())
        optimizer.step()
        accelerator.print(f"epoch={epoch} val_loss={loss.item()} bf16={int(accelerator.mixed_precision == 'bf16')}")
"""
ACCELERATE = ["accelerate.commands.launch", "--config_file", "two.yaml"]


@pytest.mark.parametrize(
    "launcher", [ACCELERATE, ["torch.distributed.launch", "--nproc-per-node=2"]], ids=lambda each: each[0]
)
def test_a_launcher_keeps_its_settings_and_gives_the_curve_that_it_gives_by_hand(launcher):
    write("train.py", SCRIPT)
    config = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "MULTI_GPU", "num_processes": 2}
    write("two.yaml", config | {"mixed_precision": "bf16", "main_process_port": 29631, "rdzv_backend": "static"})
    command = [sys.executable, "-m", *launcher, "train.py"]
    printed = subprocess.check_output([*command, "--lr=0.1"], text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    sweep = {"command": [*command, "${args}"], "parameters": {"lr": [0.1]}, "resources": {"workers": 2}}
    run(write("sweep.yaml", sweep))
    epochs = load_results("results/sweep").epochs
    assert epochs.val_loss.tolist() == [float(each) for each in re.findall(r"val_loss=(\S+)", printed)]
    assert epochs.bf16.tolist() == [launcher == ACCELERATE] * 3
