import pytest
import torch
from torch import nn

from tests.helpers import BLOBS
from tests.trainables.support import train, weights
from trainables import PhaseTrainingConfig, TrainingConfig, train_task
from trainables.optim.phases import GradientPredictor

PHASES = {"warmup_steps": 2, "full_steps": 1, "predict_steps": 3, "correct_every": 2}


def test_the_published_cycle():
    config = PhaseTrainingConfig(2, 1, 3, 2)
    assert "".join(config.phase(update)[0].upper() for update in range(12)) == "WWFPPC" * 2
    assert sum(PhaseTrainingConfig().phase(update) == "predict" for update in range(100)) == 36


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize("precision", [False, "bfloat16", {"dtype": "float16", "initial_loss_scale": 64}])
def test_predicted_updates_skip_their_passes(accumulation, precision):
    result = train(
        parameters={"size": 160},
        steps_per_epoch=3,
        epochs=4,
        phases=PHASES,
        gradient_accumulation=accumulation,
        mixed_precision=precision,
    )
    assert result.model.steps == 8 * accumulation
    assert result.history[-1]["passes_skipped"] == pytest.approx(4 / 12)
    assert ["prediction_error" in row for row in result.history] == [False, True, False, True]


def test_updates_equal_a_plain_loop_that_stores_every_gradient():
    from tests.trainables.support import blobs_module

    blobs = blobs_module()
    inputs, labels = blobs.load_data(size=48)[0].tensors
    torch.manual_seed(0)
    model, stored = blobs.build_model(), []
    for phase, x, y in zip("WWFPPC" * 2, inputs.split(8) * 2, labels.split(8) * 2, strict=True):
        if phase == "P":
            gradient = sum(k**2 * each for k, each in enumerate(stored, 1)) / sum(
                k**2 for k in range(1, len(stored) + 1)
            )
        else:
            parts = torch.autograd.grad(nn.functional.cross_entropy(model(x), y), list(model.parameters()))
            stored.append(gradient := torch.cat([each.flatten() for each in parts]))
        nn.utils.vector_to_parameters(weights(model) - 0.1 * gradient, model.parameters())
    result = train(
        parameters={"size": 48}, phases=PHASES, optimizer="sgd", schedule="constant", learning_rate=0.1, shuffle=False
    )
    torch.testing.assert_close(weights(result.model), weights(model))


def test_the_predictor_follows_the_last_hundred_gradients_in_one_copy():
    parameter = nn.Parameter(torch.zeros(5))
    predictor = GradientPredictor([parameter])
    for step in range(1, 401):
        parameter.grad = torch.full((5,), float(step))
        predictor.record()
    predictor.predict()
    published = sum(k**2 * (300 + k) for k in range(1, 101)) / sum(k**2 for k in range(1, 101))
    assert parameter.grad[0].item() == pytest.approx(published, abs=0.1)
    assert sum(each.numel() for each in predictor.state_dict()["mean"].values()) == 5


def test_a_phase_config_alone_sets_the_rate_epochs_and_batch_size():
    alone = train_task(BLOBS, PhaseTrainingConfig(**PHASES, learning_rate=0.05, epochs=2, batch_size=8), device="cpu")
    nested = train_task(BLOBS, TrainingConfig(phases=PHASES, learning_rate=0.05, epochs=2, batch_size=8), device="cpu")
    assert alone.history == nested.history
    assert len(alone.history) == 2
