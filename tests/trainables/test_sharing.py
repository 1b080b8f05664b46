"""Examples that one trial prepares for the others. Every result is compared with the same trial's on its own."""

import errno
import itertools
import os
import random
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch.utils.data import Dataset, get_worker_info

from tests.trainables.ranks import on_two_ranks
from tests.trainables.support import blobs_module, task_of
from trainables import saving
from trainables.data.cache import records, sharing, store
from trainables.data.cache.store import Store
from trainables.data.loaders import state_digest
from trainables.data.reading import Examples
from trainables.failures import TrialEnded
from trainables.loop import checkpoint
from trainables.loop.trainer import Trainer
from trainables.parallel.process_group import ProcessGroup
from trainables.standalone import prepare

CPU, SIZE = torch.device("cpu"), 120
KNOBS = {}


def note_read():
    """In a file, since a counter would be part of what the dataset depends on."""
    with open(os.environ["READS"], "a") as file:
        file.write(f"{os.getpid()}\n")


def reads():
    path = Path(os.environ["READS"])
    readers = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return readers


class Points(Dataset):
    def __init__(self, kind, size=SIZE):
        self.kind, self.inputs = kind, torch.randn(size, 6, generator=torch.Generator().manual_seed(size))
        self.own = np.random.default_rng(0) if kind == "own_generator" else None

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        note_read()
        inputs = self.inputs[index] * KNOBS.get("scale", 1) + KNOBS.get(index, 0) + os.path.exists("shift")
        if self.kind == "noisy" or (self.kind == "some_noisy" and index % 7 == 0):
            inputs = inputs + torch.rand(6) + random.random() + (np.random.rand() if index % 31 == 0 else 0)
        if self.kind == "unseeded":
            inputs = inputs + random.SystemRandom().random()
        if self.kind == "ragged":
            return {"values": inputs[: 1 + random.randrange(6)], "label": index % 3, "name": str(index)}
        return inputs + (self.own.random() if self.own else 0), index % 3


class Batched(Points):
    def __getitems__(self, indices):
        return [(self[index][0] + sum(indices) / 1000, index % 3) for index in indices]


def padded(examples):
    random.shuffle(examples)
    rows = [torch.nn.functional.pad(each["values"], (0, 6 - len(each["values"]))) for each in examples]
    return torch.stack(rows), torch.tensor([each["label"] for each in examples])


def task_with(kind, **functions):
    made = Batched if kind == "batched" else Points
    functions |= {"collate": padded} if kind == "ragged" else {}
    return task_of(load_data=lambda: (made(kind), made(kind, 40)), **functions)


def trial(task, shared, process_group=None, resume_after=0, seed=0, parameters=None, **config):
    """Its curve. With `resume_after`, it is killed in the middle of the next epoch."""
    KNOBS.clear()
    task.load_data = (lambda load: lambda: load())(task.load_data)  # as in a new process
    loaded, given = prepare(task, {"epochs": 3, "batch_size": 8} | config, {"dropout": 0.2} | (parameters or {}), seed)
    trainer, curve = Trainer(loaded, given, process_group or ProcessGroup(CPU), store=shared), []
    while not trainer.finished:
        curve.append(trainer.advance().metrics)
        if trainer.step == resume_after:
            saved = [copy(trainer) for copy in (checkpoint.copy_weights, checkpoint.copy_progress)]
            saved.append(saving.load(saving.dump(checkpoint.gather_states(trainer))))
            trainer.begin_training()
            trainer.updater.update(next(windows := trainer.windows.of_step(trainer.step)))
            windows.close()
            trainer = Trainer(loaded, given, process_group or ProcessGroup(CPU), store=shared)
            checkpoint.restore(trainer, *saved)
    return curve


@pytest.fixture(autouse=True)
def always_pays(monkeypatch, tmp_path):
    monkeypatch.setenv("READS", str(tmp_path / "reads"))
    monkeypatch.setattr(sharing, "_LEAST_GAIN", 0)


def new_store(most_bytes=1e8):
    return Store(tempfile.mkdtemp(dir="."), most_bytes)


KINDS = ["plain", "noisy", "some_noisy", "ragged", "batched"]
CONFIGS = st.fixed_dictionaries(
    {"batch_size": st.sampled_from([5, 16, 50])},
    optional={
        "seed": st.just(1),
        "drop_last": st.just(True),
        "steps_per_epoch": st.just(7),
        "evaluations_per_epoch": st.just(2),
        "shuffle": st.just(False),
        "resume_after": st.just(1),
        "num_workers": st.sampled_from([0, 0, 2]),
    },
)


@pytest.mark.slow
@settings(max_examples=15, phases=[Phase.generate])
@given(st.sampled_from(KINDS), st.lists(CONFIGS, min_size=2, max_size=3), st.sampled_from([3e3, 2e4, 1e8]))
def test_sharing_changes_no_bit_in_any_order_under_any_bound_and_across_a_kill(kind, configs, bound):
    task, shared = task_with(kind), new_store(bound)
    for config in [*configs, configs[0]]:
        assert trial(task, shared, **config) == trial(task, None, **config | {"resume_after": 0})
        assert sum(each.stat().st_size for each in shared.folder.iterdir()) <= bound


def shared_on_ranks(process_group):
    sharing._LEAST_GAIN, shared = 0, Store("examples", 1e8)
    pairs = []
    for kind in KINDS:
        task = task_with(kind)
        for config in ({"batch_size": 7}, {"batch_size": 16, "resume_after": 1}, {"batch_size": 7}):
            pairs.append((trial(task, shared, process_group, **config), trial(task, None, process_group, **config)))
    return pairs


@pytest.mark.slow
def test_sharing_changes_no_bit_on_two_workers(monkeypatch):
    for together, alone in on_two_ranks(shared_on_ranks, monkeypatch)[0]:
        assert together == alone
    assert len(list(Path("examples").iterdir())) >= 2 * len(KINDS)


@pytest.mark.parametrize(
    ("kind", "first_reads"), [("plain", 160 + 2 * 32), ("noisy", 3 * 120 + 40), ("ragged", 3 * 120 + 40)]
)
def test_a_later_trial_reads_only_what_it_checks_whatever_its_batch_size(kind, first_reads):
    task, shared = task_with(kind), new_store()
    trial(task, shared)
    assert first_reads <= len(reads()) <= first_reads + 100
    trial(task, shared, batch_size=4)
    assert 3 * 32 <= len(reads()) <= 3 * 32 + 20


def test_augmentation_differs_by_example_epoch_and_seed_and_not_by_batch_or_loader():
    def seen(**config):
        rows = []

        def compute_loss(model, batch):
            rows.extend(batch[0][:, 0].tolist() * model.training)
            return blobs_module().compute_loss(model, batch)

        trial(task_with("noisy", compute_loss=compute_loss), None, shuffle=False, **config)
        return rows

    rows = seen()
    assert len(set(rows)) == 3 * SIZE
    assert rows == seen(batch_size=50) == seen(num_workers=2)
    assert not set(rows) & set(seen(seed=1))
    noise = np.reshape(rows, (3, SIZE)) - Points("plain").inputs[:, 0].numpy()
    assert (noise.mean(), noise.std()) == pytest.approx((1.0, (2 / 12) ** 0.5), abs=0.08)


def test_an_example_that_is_drawn_twice_is_augmented_anew():
    rows = []

    def compute_loss(model, batch):
        rows.extend(batch[0][:, 0].tolist() * model.training)
        return blobs_module().compute_loss(model, batch)

    task = task_with("noisy", compute_loss=compute_loss, build_sampler=lambda train_set: [3] * 20)
    trial(task, new_store(), epochs=1)
    assert len(set(rows)) == 20


@pytest.mark.parametrize("knob", ["scale", 77])
def test_a_dataset_that_depends_on_its_trial_gets_its_own_even_for_one_example(knob):
    def build_model(dropout, value=1.0):
        KNOBS[knob] = value
        return blobs_module().build_model()

    task, shared = task_with("plain", build_model=build_model), new_store()
    for value in (1.0, 2.0, 1.0):
        assert trial(task, shared, parameters={"value": value}) == trial(task, None, parameters={"value": value})


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_difference_that_only_the_examples_show_turns_sharing_off(num_workers):
    task, shared = task_with("plain"), new_store()
    trial(task, shared)
    Path("shift").touch()
    assert trial(task, shared, num_workers=num_workers) == trial(task, None)


def test_a_difference_that_shows_after_a_pause_still_voids_what_was_taken(monkeypatch):
    task, shared = task_with("plain"), new_store()
    trial(task, shared)
    restore = checkpoint.restore
    monkeypatch.setattr(checkpoint, "restore", lambda *given: (Path("shift").touch(), restore(*given)))
    with pytest.raises(TrialEnded, match="differ from those that other trials prepared"):
        trial(task, shared, resume_after=1)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (
            lambda: pd.DataFrame({"path": ["a"] * 999, "label": 0}),
            lambda table: table.loc.__setitem__((501, "label"), 1),
        ),
        (lambda: [[Path("a"), np.int64(0)] for _ in range(999)], lambda rows: rows[501].__setitem__(1, np.int64(1))),
        (lambda: torch.zeros(999, 3), lambda rows: rows[501].add_(1)),
    ],
)
def test_a_change_of_one_label_shows_in_a_datasets_state(make, change):
    before = state_digest(labels := make())
    assert state_digest(make()) == state_digest(labels) == before
    change(labels)
    assert state_digest(labels) != before


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_stored_view_keeps_the_order_of_its_axes(convert):
    view = convert(np.arange(120.0).reshape(5, 8, 3)[1:4, 2:6].transpose(2, 0, 1))
    fresh, stored = np.stack([view] * 2), records.decode(records.encode([view] * 2), np.stack)
    assert (stored == fresh).all() and stored.strides == fresh.strides != np.ascontiguousarray(fresh).strides


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_dataset_with_a_generator_of_its_own_is_never_shared(num_workers):
    task, shared = task_with("own_generator"), new_store()
    assert trial(task, shared, num_workers=num_workers) == trial(task, None, num_workers=num_workers)
    assert not list(shared.folder.iterdir())


def test_a_trial_that_changes_its_dataset_after_taking_examples_must_start_over():
    def compute_loss(model, batch, curriculum=False):
        if curriculum and model.steps == 8:
            KNOBS["scale"] = 2
        return blobs_module().compute_loss(model, batch)

    task, shared = task_with("noisy", compute_loss=compute_loss), new_store()
    changing = trial(task, shared, parameters={"curriculum": True})
    assert changing == trial(task, None, parameters={"curriculum": True})
    assert trial(task, shared) == trial(task, None)
    with pytest.raises(TrialEnded) as caught:
        trial(task, shared, parameters={"curriculum": True})
    assert caught.value.failure.kind == "own_examples"


@pytest.mark.parametrize("damage", ["flip", "truncate", "garbage", "gone", "full"])
def test_a_damaged_or_full_store_falls_back_on_the_dataset(damage, monkeypatch):
    task, shared = task_with("noisy"), new_store()
    expected = trial(task, shared, epochs=2)
    for path in shared.folder.iterdir():
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes({"flip": data, "truncate": data[:999]}.get(damage, b"x" * 5))
    if damage == "gone":
        shutil.rmtree(shared.folder)
    if damage == "full":
        monkeypatch.setattr(store.os, "pwrite", lambda *_: (_ for _ in ()).throw(OSError(errno.ENOSPC, "full")))
    assert trial(task, shared, epochs=2) == trial(task, shared, epochs=2) == expected


def test_first_epochs_push_out_later_ones():
    task, shared = task_with("noisy"), new_store()
    trial(task, shared)
    size = sum(each.stat().st_size for each in shared.folder.iterdir())
    trial(task, Store(str(shared.folder), size), seed=1)
    assert sorted(each.name[0] for each in shared.folder.iterdir() if each.stat().st_size > size / 20)[:4] == ["0"] * 4


@pytest.mark.parametrize(("reading", "kept"), [(1, False), (2, True)])
def test_examples_that_are_as_quick_to_prepare_as_to_keep_are_not_kept(reading, kept, monkeypatch):
    clock = SimpleNamespace(perf_counter=itertools.count(0, reading).__next__, thread_time=itertools.count().__next__)
    monkeypatch.setattr(sharing, "_LEAST_GAIN", 1.5)
    monkeypatch.setattr("trainables.data.loaders.time", clock)
    trial(task_with("plain"), shared := new_store(), epochs=1, validation=False)
    assert bool(list(shared.folder.iterdir())) == kept


def test_loader_processes_last_until_the_dataset_changes():
    class InWorkers(Points):
        def __getitem__(self, index):
            assert get_worker_info().dataset.kind == "plain"
            return super().__getitem__(index)

    def compute_loss(model, batch, change=False):
        if change and not model.training:
            KNOBS["scale"] = model.steps
        return blobs_module().compute_loss(model, batch)

    task = task_of(load_data=lambda: (InWorkers("plain"), blobs_module().load_data()[1]), compute_loss=compute_loss)
    trial(task, None, num_workers=2)
    assert len(set(reads())) == 2
    trial(task, None, num_workers=2, parameters={"change": True})
    assert len(set(reads())) == 6


def test_a_dataset_that_seeds_itself_from_its_loader_process_gets_a_new_seed_in_each_epoch():
    rows = []

    class Seeded(Points):
        def __getitem__(self, index):
            return self.inputs[index] + np.random.default_rng(get_worker_info().seed + index).random(), 0

    def compute_loss(model, batch):
        rows.extend(batch[0][:, 0].tolist())
        return blobs_module().compute_loss(model, batch)

    trial(
        task_of(load_data=lambda: Seeded("plain"), compute_loss=compute_loss),
        new_store(),
        num_workers=1,
        validation=False,
    )
    assert len(set(rows)) == 3 * SIZE


@pytest.mark.parametrize("spare_normal", [False, True])
def test_a_late_draw_from_numpy_is_seeded_and_leaves_the_models_stream_alone(spare_normal):
    class DrawsAtLast:
        def __getitem__(self, index):
            return np.random.normal() if index == 2 else 0.0

    found = []
    for seed in (1, 2):
        examples, plain = Examples(DrawsAtLast()), np.random.RandomState(seed)
        np.random.seed(seed)
        for index in range(3):
            if index == 1:
                assert np.random.normal(size=2 - spare_normal)[0] == plain.normal(size=2 - spare_normal)[0]
            (value,) = examples.read([index], lambda: np.array([7]))
        assert examples.read([2], lambda: np.array([7])) == [value]
        assert np.random.normal(size=3).tolist() == plain.normal(size=3).tolist()
        found.append(value)
    assert found[0] == found[1] != 0
