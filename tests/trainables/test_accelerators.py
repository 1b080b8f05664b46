import sys

import pytest
import torch

from benchmarks.harness import Launch
from tests.helpers import finish
from tests.pretend_cuda import PretendGpus
from tests.trainables.support import curve, train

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


@pytest.mark.slow
def test_the_recipes_keep_to_the_device_and_a_steady_update_does_not_wait():
    env = {} if torch.cuda.is_available() else PretendGpus(1).env
    assert finish(Launch([sys.executable, "-m", "tests.trainables.on_cuda"], env)).stdout == "passed\n"
