"""A trial that pauses or is killed gives the unbroken curve, whatever state its task keeps."""

import ast
import collections
import errno
import warnings
from pathlib import Path

import pytest
import torch

from sweeps import load_results, run_sweep
from sweeps.record import storage
from tests.helpers import BLOBS, TASKS, events, run, write

STATEFUL = TASKS / "stateful.py"
_TABLES = {
    node.targets[0].id: [key.value for key in node.value.keys]
    for node in ast.parse(STATEFUL.read_text()).body
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Dict)
}
RESTORED, SEEN, UNSEEN = ["none", *_TABLES["RESTORED"]], _TABLES["SEEN"], _TABLES["UNSEEN"]
# With a budget to spare, every paused trial goes on to its end.
PAUSING = {"method": "bayes", "run_cap": 100, "epoch_budget": 9999, "early_terminate": True}
PAUSING["resources"] = {"max_concurrent": 1}  # so that the same trials pause in every run


def sweep(name, kinds, keys=(), **parameters):
    """What it said, and for each kind its curve and whether it paused, resumed and started over."""
    file = {"task": str(STATEFUL), "parameters": {"kind": kinds} | parameters, "checkpoints": {"keep_paused": 100}}
    file |= {"training": {"epochs": 9, "batch_size": 8, "schedule": "constant", "share_data": False}}
    said = run(write(f"{name}.yaml", file | dict(keys))).stderr
    results, out = load_results(f"results/{name}"), f"results/{name}"
    kind_of = dict(zip(results.trials.trial_id, results.trials.kind, strict=True))
    curves = {
        kind_of[trial]: rows.drop(columns="trial_id").to_numpy().tolist()
        for trial, rows in results.epochs.groupby("trial_id")
    }
    starts = collections.Counter(kind_of[event["trial"]] for event in events(out, "start"))
    firsts = collections.Counter(kind_of[event["trial"]] for event in events(out, "epoch") if event["step"] == 1)
    return said, curves, {kind for kind in kinds if starts[kind] > 1}, {kind for kind in kinds if firsts[kind] > 1}


@pytest.mark.parametrize(
    ("timing", "kinds"),
    [
        ("late", ["none", "model_requires_grad", "model_cache", "helper_number", "evaluate_database"]),
        pytest.param("late", RESTORED + SEEN + UNSEEN, marks=pytest.mark.slow),
        pytest.param("latent", RESTORED[::3] + SEEN[::2], marks=pytest.mark.slow),
    ],
)
def test_every_kind_of_state_gives_the_unbroken_bits(timing, kinds):
    _, unbroken, _, _ = sweep("unbroken", kinds, timing=timing)
    assert all(unbroken[kind] != unbroken["none"] for kind in kinds[1:])
    _, paused, resumed, started_over = sweep("paused", kinds, PAUSING, timing=timing)
    assert paused == unbroken
    assert len(resumed) >= len(kinds) - 1 and not started_over & set(RESTORED)
    said, killed, resumed, started_over = sweep("killed", kinds, timing=timing, dies_at=20)
    assert killed == unbroken
    assert "training changed state_helper.COUNT, which a checkpoint does not bring back" in said
    assert resumed == set(kinds) and started_over == set(kinds) - set(RESTORED)


@pytest.mark.slow
def test_each_rank_keeps_its_own_state():
    kinds, ranks = ["loss_buffer", "closure", "evaluate_database"], {"resources": {"workers": 2}}
    task = STATEFUL.read_text().replace(
        "CRITERION.center.add_(1)", "CRITERION.center.add_(1 + int(os.environ['RANK']))"
    )
    write("state_helper.py", (TASKS / "state_helper.py").read_text())
    keys = ranks | {"task": str(write("task.py", task))}
    _, unbroken, _, _ = sweep("unbroken", kinds, keys)
    _, killed, resumed, started_over = sweep("killed", kinds, keys, dies_at=20)
    assert (killed, resumed, started_over) == (unbroken, set(kinds), set(kinds[1:]))


@pytest.mark.slow
def test_where_bits_do_not_repeat_only_lost_state_starts_over():
    kinds = ["global_state_dict", "none", "closure", "database"]
    _, curves, resumed, started_over = sweep("noisy", kinds, noise=1e-5, dies_at=20)
    assert (resumed, started_over) == (set(kinds), {"closure", "database"})
    assert sweep("again", ["none"], noise=1e-5)[1]["none"] != curves["none"]


@pytest.mark.slow
def test_starting_over_counts_against_the_budget():
    keys = {"early_terminate": True, "epoch_budget": 40, "resources": {"max_concurrent": 1}}
    _, _, _, started_over = sweep("budget", SEEN[2:20], keys)
    assert started_over and 40 - 9 < len(events("results/budget", "epoch")) <= 40
    assert load_results("results/budget").best.status == "completed"


PAUSES = {"parameters": {"lr": [0.02, 0.05, 0.1]}, "training": {"epochs": 9}, "early_terminate": True}


def blobs_with(code):
    return str(write("task.py", Path(BLOBS).read_text() + code))


def test_a_trial_that_crashes_on_resuming_starts_over(without_ray, capsys):
    code = """
class Forgetful(torch.optim.SGD):
    def load_state_dict(self, state): raise KeyError("planted")
def build_optimizer(model, lr): return Forgetful(model.parameters(), lr)
"""
    results = run_sweep(PAUSES | {"task": blobs_with(code)})
    assert "it failed at once (KeyError: 'planted'). Such a trial starts over" in capsys.readouterr().err
    assert results.best.epochs_run == 9 and "failed" not in set(results.trials.status)


def test_a_decoder_with_rotary_embeddings_never_starts_over(without_ray, capsys):
    task = """
        import torch, transformers
        def load_data():
            return [torch.randint(50, (length,)) for length in range(4, 36)], list(torch.randint(50, (4, 40)))
        def collate(examples):
            return torch.nn.utils.rnn.pad_sequence(examples, batch_first=True)
        def build_model():
            sizes = dict(vocab_size=50, hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2)
            return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, attention_dropout=0.1))
        def compute_loss(model, batch):
            return model(batch, labels=batch).loss
        def evaluate(model, loader):
            return {"token": model.generate(torch.ones(1, 2, dtype=int), max_new_tokens=2)[0, -1]}
    """
    file = PAUSES | {"task": str(write("task.py", task)), "training": {"epochs": 9, "batch_size": 8}}
    paused = run_sweep(file).epochs
    assert "starts over" not in capsys.readouterr().err and len(events("results/sweep", "start")) > 3
    unbroken = run_sweep(file | {"early_terminate": False}, output="unbroken").epochs
    assert len(paused.merge(unbroken)) == len(paused)


ANNEALED = """
import numpy as np
def load_data():
    inputs = torch.randn(200, 2)
    return [TensorDataset(inputs, inputs.sum(1, keepdim=True))] * 3
class Net(nn.Linear):
    tau = 5.0
    def forward(self, inputs):
        return super().forward(inputs) / self.tau
def build_model(): return Net(2, 1)
def compute_loss(model, batch):
    if model.training:
        HOLDER.tau = np.maximum(0.5, model.tau * 0.9)
    return nn.functional.mse_loss(model(batch[0]), batch[1])
"""


def test_the_test_and_load_model_have_the_numbers_that_training_changed():
    task = blobs_with(ANNEALED.replace("HOLDER", "model"))
    said = run(write("sweep.yaml", {"task": task, "parameters": {"lr": 0.1}})).stdout
    results = load_results("results/sweep")
    assert results.best.test_loss == results.best.val_loss
    with warnings.catch_warnings(action="error"):
        assert results.load_model().tau == 0.5
    assert "best.pt is a state_dict, and lacks the values that training gave model.tau" in said


def test_what_the_saved_model_lacks_is_named():
    task = blobs_with(ANNEALED.replace("HOLDER", "Net"))
    said = run(write("sweep.yaml", {"task": task, "parameters": {"lr": 0.1}})).stdout
    results = load_results("results/sweep")
    assert "It has no test score" in said and "since that lacks task.Net.tau" in said
    assert "test_loss" not in results.trials
    with pytest.warns(UserWarning, match="lacks the values that training gave task.Net.tau"):
        results.load_model()


def test_paused_checkpoints_give_way_on_a_full_disk(without_ray, monkeypatch, capsys):
    replace = storage._replace

    def on_a_small_disk(path, data, durable):
        if path.name == "weights.pt" and len(list(Path("results/sweep/checkpoints").glob("*/weights.pt"))) >= 5:
            raise OSError(errno.ENOSPC, "full")
        replace(path, data, durable)

    monkeypatch.setattr(storage, "_replace", on_a_small_disk)
    monkeypatch.setattr(storage, "PATIENCE_SECONDS", 20)
    rates = torch.linspace(0.1, 0.001, 12).tolist()
    results = run_sweep(PAUSES | {"task": BLOBS, "parameters": {"lr": rates}, "checkpoints": {"keep_top": 1}})
    assert "lost their checkpoints" in capsys.readouterr().err
    assert len(results.trials) == 12 and results.best.epochs_run == 9
