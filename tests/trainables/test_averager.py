import pytest

from tests.trainables.ranks import on_two_ranks
from tests.trainables.support import blobs_module, task_of
from trainables import averager
from trainables.loop import Trainer
from trainables.standalone import prepare


def counted(model, batch):
    return blobs_module().compute_loss(model, batch) | {"count": float(batch[1].sum())}


def both_ways(team):
    losses = {True: [], False: []}
    for averager._MOST_BYTES in (2**20, 0):
        for task in (task_of(), task_of(compute_loss=counted)):
            for steps in (1, 3, {"accumulation_steps": 3, "average_gradients": False}):
                config = {"batch_size": 8, "optimizer": "sgd", "learning_rate": 0.1, "gradient_accumulation": steps}
                loss = Trainer(*prepare(task, config, {}, 0), team).advance().metrics["val_loss"]
                losses[team.averages_afterwards].append(loss)
    return losses[True], losses[False]


def test_one_message_gives_what_distributed_data_parallel_does(monkeypatch):
    (ours, theirs), other_rank = on_two_ranks(both_ways, monkeypatch)
    assert (ours, theirs) == other_rank
    assert ours[:3] == theirs[:3]  # with no `count`, to the bit
    assert ours == pytest.approx(theirs, abs=1e-6)
    assert len(set(ours)) == 6
