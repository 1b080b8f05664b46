import pytest
import torch

from tests.trainables.ranks import on_two_ranks
from tests.trainables.support import task_of
from trainables.failures import WorkerLost
from trainables.loop.trainer import Trainer
from trainables.parallel.process_group import ProcessGroup
from trainables.standalone import prepare


def losses_under_each_accumulation(process_group):
    losses = []
    for steps in (1, 3, {"accumulation_steps": 3, "average_gradients": False}):
        config = {"batch_size": 8, "optimizer": "sgd", "learning_rate": 0.1, "gradient_accumulation": steps}
        losses.append(Trainer(*prepare(task_of(), config, {}, 0), process_group).advance().metrics["val_loss"])
    return losses


def test_two_ranks_agree_with_each_other_and_with_one_worker(monkeypatch):
    first, second = on_two_ranks(losses_under_each_accumulation, monkeypatch)
    assert first == second == pytest.approx(losses_under_each_accumulation(ProcessGroup(torch.device("cpu"))), abs=1e-6)
    assert len(set(first)) == 3


def left_alone(process_group):
    trainer = Trainer(*prepare(task_of(), {}, {}, 0), process_group)
    if process_group.rank:
        return None
    with pytest.raises(WorkerLost) as lost:
        trainer.updater.update(next(trainer.windows.of_step(0)))
    return str(lost.value)


def test_a_rank_that_waits_for_a_gradient_sees_the_other_end(monkeypatch):
    assert "rank 0 lost another worker" in on_two_ranks(left_alone, monkeypatch)[0]
