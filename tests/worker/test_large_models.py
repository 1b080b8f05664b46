"""Sweeps of a sharded and of a quantized Hugging Face model."""

import runpy
from pathlib import Path

import pandas as pd
import pytest
import torch

from benchmarks.harness import Launch
from sweeps import load_results
from tests.helpers import LOCAL_SWEEP, TASKS, events, run, wait_until, write
from tests.trainables.support import curve
from trainables import train_task

pytestmark = pytest.mark.slow
DECODER = str(TASKS / "decoder.py")


def sweep_file(name, parameters, **keys):
    sweep = {"task": DECODER, "parameters": parameters, "training": {"epochs": 3, "batch_size": 8}}
    return write(f"{name}.yaml", sweep | keys)


def curves(name, *keys):
    results = load_results(f"results/{name}")
    epochs = results.epochs.merge(results.trials[["trial_id", *keys]])
    return epochs.set_index([*keys, "epoch"])[["train_loss", "val_loss", "val_right"]].sort_index()


def check_the_winner(name, module):
    results = load_results(f"results/{name}")
    (tokens,) = module["load_data"]()[2].tensors
    loss = results.load_model()(input_ids=tokens, labels=tokens).loss.item()
    assert loss == pytest.approx(results.best.test_loss, abs=1e-4)
    return torch.load(f"results/{name}/best.pt")


def test_fsdp_gives_ddps_curve_and_its_own_bits_across_a_pause_and_a_kill():
    two, kinds = {"resources": {"workers": 2}}, {"kind": ["lora", "whole"]}
    run(sweep_file("both", kinds | {"strategy": ["ddp", "fsdp"]}, **two))
    unbroken = curves("both", "strategy", "kind")
    pd.testing.assert_frame_equal(unbroken.loc["fsdp"], unbroken.loc["ddp"], atol=1e-4, rtol=0)
    file = sweep_file("broken", kinds | {"strategy": "fsdp"}, early_terminate={"min_iter": 2, "eta": 2}, **two)
    write("hold", "")
    with Launch([*LOCAL_SWEEP, file]) as launch:
        wait_until(lambda: events("results/broken", "epoch"), launch)
    write("hold", "").unlink()
    assert "starts over" not in run(file).stderr and len(events("results/broken", "start")) > 3
    assert len(events("results/broken", "epoch")) == len(broken := curves("broken", "kind"))
    assert broken.equals(unbroken.loc["fsdp"].loc[broken.index])
    best = check_the_winner("broken", module := runpy.run_path(DECODER))
    module["build_model"]("whole").load_state_dict(best)
    assert len({weight.data_ptr() for weight in best.values()}) == len(best) - 1  # the tied one is there once


def test_a_4_bit_lora_task_pauses_resumes_and_is_tested():
    (module := runpy.run_path(DECODER))["base"](width=512).save_pretrained("base")
    parameters = {"kind": "qlora", "learning_rate": [0.001, 0.01]}
    keys = {"early_terminate": {"min_iter": 2, "eta": 1.1}, "resources": {"max_concurrent": 1}}  # the first one waits
    said = run(sweep_file("paused", parameters, **keys)).stderr
    assert "starts over" not in said and len(events("results/paused", "start")) > 2
    best = load_results("results/paused").best
    unbroken = train_task(
        DECODER, {"epochs": 3, "batch_size": 8, "verbose": 0}, parameters | {"learning_rate": best.learning_rate}
    )
    assert curves("paused", "learning_rate").val_loss[best.learning_rate].tolist() == curve(unbroken)
    assert {vars(each).get("support_avx512bf16_for_cpu") for each in unbroken.model.modules()} == {None, False}
    best = check_the_winner("paused", module)
    sizes = [
        sum(file.stat().st_size for file in saved.iterdir()) for saved in Path("results/paused/checkpoints").iterdir()
    ]
    assert any("absmax" in name for name in best) and max(sizes) < sum(value.nbytes for value in best.values()) / 20
