import pytest
import torch

from tests.helpers import BLOBS
from tests.trainables.support import curve, train
from trainables.loop.trainer import Trainer
from trainables.parallel.process_group import ProcessGroup
from trainables.standalone import prepare

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs Apple's MPS")


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda), pytest.param("mps", marks=needs_mps)])
def test_the_curve_is_the_cpus(device):
    config = {"gradient_accumulation": {"accumulation_steps": 2, "max_gradient_norm": 0.5}, "learning_rate": 0.05}
    result = train(device=device, **config)
    assert next(result.model.parameters()).device.type == device
    assert curve(result) == pytest.approx(curve(train(**config)), abs=1e-4)
    assert 0 < result.performance.memory_usage_mb[0] < 500
    assert 0 < result.performance.parallel_time_secs <= result.performance.total_time_secs


@needs_cuda
@pytest.mark.parametrize("dtype", ["auto", "float16"])
def test_mixed_precision_follows_float32(dtype):
    precision = {"dtype": dtype, "initial_loss_scale": 256}
    assert curve(train(device="cuda", mixed_precision=precision)) == pytest.approx(curve(train()), abs=0.02)


@needs_cuda
def test_an_update_does_not_make_the_host_wait():
    config = {
        "batch_size": 4,
        "mixed_precision": "bfloat16",
        "gradient_accumulation": {"accumulation_steps": 2, "max_gradient_norm": 1},
    }
    trainer = Trainer(*prepare(BLOBS, config, {}, 0), ProcessGroup(torch.device("cuda", 0)))
    first, *rest = trainer.windows.of_step(0)
    trainer.updater.update(first)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for window in rest:
            trainer.updater.update(window)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.updater.updates == 9
