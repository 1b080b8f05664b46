import math
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import max_pool2d

from trainables import pooling
from trainables.numerics import trial_numerics

AWKWARD = torch.tensor([0, -0.0, 1, 1, -1, math.nan, math.inf, -math.inf])


def bits(images, **window):
    images = images.detach().requires_grad_()
    out, indices = max_pool2d(images, return_indices=True, **window)
    out.backward(torch.randn(out.shape, generator=torch.Generator().manual_seed(0)))
    return [(each.shape, each.stride(), each.detach().numpy().tobytes()) for each in (out, indices, images.grad)]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data())
def test_values_indices_gradients_and_layouts_are_torchs_own(data):
    def pair(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    shape = (*data.draw(st.sampled_from([(16, 3), (2, 8), (5, 16), (16, 1), (3, 3), (16,)])), *pair(1, 12))
    window = {"kernel_size": pair(1, 4), "stride": pair(1, 3), "padding": pair(0, 1), "dilation": pair(1, 2)}
    window["ceil_mode"] = data.draw(st.booleans())
    torch.manual_seed(data.draw(st.integers(0, 99)))
    images = AWKWARD[torch.randint(8, shape)] if data.draw(st.booleans()) else torch.randn(shape).relu()
    if len(shape) == 4 and data.draw(st.integers(0, 3)) == 3:
        images = images.to(memory_format=torch.channels_last)

    def outcome():
        try:
            # A window that lies wholly in the padding has no index for a gradient.
            whole = max_pool2d(torch.zeros_like(images), **window).isfinite().all()
            return bits(images, **window) if whole else None
        except RuntimeError as error:
            return str(error)

    expected = outcome()
    with mock.patch.multiple(pooling, _FEWEST=1, _AT_ONCE=500), pooling.quick_max_pooling():
        assert outcome() == expected


@pytest.mark.filterwarnings("error::UserWarning")
def test_it_serves_a_trial_and_ends_with_it(capsys):
    images = torch.randn(32, 8, 28, 28)
    with trial_numerics(), mock.patch.object(pooling, "_turned", wraps=pooling._turned) as turned:
        with trial_numerics():
            nn.MaxPool2d(2)(images)
        with torch.inference_mode():
            max_pool2d(images, 2)
    assert turned.call_count == 2
    with mock.patch.object(pooling, "_plain", side_effect=AssertionError):
        max_pool2d(images, 2)
    assert capsys.readouterr().err == ""


def test_it_is_left_out_where_torchs_kernels_disagree(monkeypatch, capsys):
    monkeypatch.setattr(pooling, "_turned", lambda *given: [each + 1 for each in pooling._plain(*given)])
    with pooling.quick_max_pooling():
        assert not max_pool2d(torch.zeros(32, 8, 28, 28), 2).any()
    assert "going without quick max pooling" in capsys.readouterr().err
