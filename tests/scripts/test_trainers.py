"""Unedited scripts of Hugging Face's Trainer and of Lightning, with no key but the metric."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.harness import Launch
from sweeps import load_results
from tests.helpers import LOCAL_SWEEP, ONE_AT_A_TIME, events, run, wait_until, write
from tests.scripts.test_running import OUT, curves

OPENING = """
import json, os, sys, time, torch
x = float(sys.argv[-1].partition("=")[2])
torch.manual_seed(0)
inputs = torch.randn(32, 4)
rows = [{"inputs": row, "labels": row.sum()} for row in inputs]
network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))
def loss_of(network, inputs, labels):
    time.sleep(0.02)
    return (network(inputs)[:, 0] - labels).square().mean()
"""
HUGGING_FACE = (
    OPENING
    + """
from transformers import Trainer, TrainingArguments
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = network
    def forward(self, inputs, labels):
        return {"loss": loss_of(self.network, inputs, labels)}
arguments = TrainingArguments(
    "out", learning_rate=x, num_train_epochs=6, per_device_train_batch_size=4, warmup_steps=3, eval_strategy="steps",
    eval_steps=3 * 2 // int(os.environ.get("WORLD_SIZE", 1)), save_strategy="no", report_to="none", use_cpu=True,
)
trainer = Trainer(Model(), arguments, train_dataset=rows, eval_dataset=rows[:8])
trainer.train()
curve = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
trainer.evaluate(rows[8:])
json.dump(curve, open(f"curve{os.environ.get('RANK', 0)}.json", "w"))
"""
)
LIGHTNING = (
    OPENING
    + """
import lightning
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network
    def training_step(self, batch):
        return loss_of(self.network, **batch)
    def validation_step(self, batch):
        self.log("eval_loss", loss_of(self.network, **batch), sync_dist=True)
    def on_validation_end(self):
        curve.extend([] if self.trainer.sanity_checking else [self.trainer.callback_metrics["eval_loss"].item()])
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), x)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", factor=0.7, patience=1)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "eval_loss"}}
curve, ranks = [], int(os.environ.get("WORLD_SIZE", 1))
trainer = lightning.Trainer(accelerator="cpu", max_epochs=6, devices=ranks, logger=False, enable_checkpointing=False)
trainer.fit(Model(), torch.utils.data.DataLoader(rows, 4, shuffle=True), torch.utils.data.DataLoader(rows[:8], 8))
json.dump(curve, open(f"curve{trainer.global_rank}.json", "w"))
"""
)
FRAMEWORKS = pytest.mark.parametrize("source", [HUGGING_FACE, LIGHTNING], ids=["hugging_face", "lightning"])
FILE = {"program": "train.py", "metric": "eval_loss"}


def by_hand(x):
    subprocess.run([sys.executable, "train.py", f"--x={x}"], check=True, capture_output=True)
    return json.loads(Path("curve0.json").read_text())


@FRAMEWORKS
@pytest.mark.slow
def test_paused_trials_go_on_to_the_very_curve_of_a_run_by_hand(source):
    write("train.py", source)
    keys = {"parameters": {"x": [1e-4, 2e-2, 1e-3]}, "early_terminate": True, "resources": ONE_AT_A_TIME}
    said = run(write("sweep.yaml", FILE | keys))
    results = load_results(OUT)
    assert "over" not in said.stderr and "was read from the Trainer" in said.stdout
    assert len(events(OUT, "start")) > 3 and len(events(OUT, "epoch")) == len(results.epochs)
    assert "stopped" in set(results.trials.status) and results.best.x == 2e-2
    assert not list(OUT.glob("trials/*/**/checkpoint-*"))
    assert curves("eval_loss")[2e-2] == by_hand(2e-2)


@pytest.mark.slow
@FRAMEWORKS
def test_a_killed_sweep_on_two_ranks_goes_on_to_the_unbroken_curve(source):
    write("train.py", source.replace("0.02", "0.1"))
    file = write("sweep.yaml", FILE | {"parameters": {"x": 0.02}, "resources": {"workers": 2}, "early_terminate": True})
    run(file, "--output=whole", "--set=early_terminate=false")
    with Launch([*LOCAL_SWEEP, file]) as launch:
        wait_until(lambda: len(events(OUT, "saved")) > 1, launch)
    assert "over" not in run(file).stderr
    whole = json.loads(Path("whole/trials/t0001/curve0.json").read_text())
    assert curves("eval_loss") == {0.02: whole} and [each["step"] for each in events(OUT, "epoch")].count(1) == 1


@pytest.mark.slow
def test_an_unknown_version_is_read_from_its_printed_lines_with_a_notice():
    write(
        "train.py",
        HUGGING_FACE.replace("trainer.train()", "sys.modules['transformers'].__version__ = '9.0'\ntrainer.train()"),
    )
    said = run(write("sweep.yaml", FILE | {"parameters": {"x": 0.02}}))
    assert "knows transformers 4.45 to 5.x, and not 9.0" in said.stderr and "read from printed lines" in said.stdout


@pytest.mark.slow
def test_lightnings_spawned_ranks_get_the_callback_too():
    body = LIGHTNING.replace("devices=ranks", 'devices=2, strategy="ddp_spawn"').replace(
        "trainer.fit", "if __name__ == '__main__': trainer.fit"
    )
    write("train.py", body.rpartition("json.dump")[0])
    assert "was read from the Trainer" in run(write("sweep.yaml", FILE | {"parameters": {"x": 0.02}})).stdout
    assert len(curves("eval_loss")[0.02]) == 6
