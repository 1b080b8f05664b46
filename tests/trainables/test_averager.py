import contextlib
import socket
from unittest import mock

import numpy as np
import pytest
import torch

from tests.trainables.ranks import on_ranks, on_two_ranks
from tests.trainables.support import blobs_module, task_of
from trainables import averager, summing
from trainables.failures import WorkerLost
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


def terms(rank):
    return np.random.default_rng(rank).normal(size=(30, 1001)).astype(np.float32)


def sums_wherever_placed(team):
    sums, elsewhere = {}, mock.patch.object(socket.socket, "connect_ex", return_value=111)
    for apart in (False, True):
        with elsewhere if apart and team.rank == 1 else contextlib.nullcontext():
            way = summing.summing(1001)
        totals = []
        for term in terms(team.rank):
            way.own().copy_(torch.from_numpy(term))
            totals.append(way.total().numpy().tobytes())
        sums[type(way).__name__] = b"".join(totals)
    return sums


@pytest.mark.parametrize("count", [2, 3])
def test_terms_are_added_in_the_order_of_the_ranks_on_one_machine_and_on_several(count, monkeypatch):
    plain = sum(map(terms, range(count))).tobytes()
    assert on_ranks(count, sums_wherever_placed, monkeypatch) == [{"InSharedMemory": plain, "OverGloo": plain}] * count


def left_alone(team):
    trainer = Trainer(*prepare(task_of(), {}, {}, 0), team)
    if team.rank:
        return None
    with pytest.raises(WorkerLost) as lost:
        trainer.updater.update(next(trainer.windows.of_step(0)))
    return str(lost.value)


def test_a_rank_that_waits_for_a_gradient_sees_the_other_end(monkeypatch):
    assert "rank 0 lost another worker" in on_two_ranks(left_alone, monkeypatch)[0]
