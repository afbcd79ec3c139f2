"""ATen's ops that accelerate() states in others, against eager."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from halograd.torch import accelerate


def assert_as_in_eager(function, tolerance=1e-9):
    torch.manual_seed(1)
    with accelerate(strict=True):
        found = function()
    torch.manual_seed(1)
    torch.testing.assert_close(found, function(), rtol=tolerance, atol=tolerance, equal_nan=True)


def variable(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def with_gradients(y, *inputs):
    return y, torch.autograd.grad(y, inputs, torch.rand_like(y))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d], ids=str)
@pytest.mark.parametrize("kind", [nn.Conv3d, nn.ConvTranspose3d])
@pytest.mark.parametrize(
    "settings",
    [{}, {"stride": (2, 1, 3), "padding": 1}, {"dilation": 2, "padding": (3, 0, 1), "groups": 2}],
    ids=str,
)
def test_a_convolution_of_volumes(kind, settings, layout):
    def run():
        layer = kind(4, 6, (3, 2, 3), **settings).double()
        x = variable(2, 4, 6, 7, 8).contiguous(memory_format=layout)
        return with_gradients(layer(x), x, *layer.parameters())

    assert_as_in_eager(run)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("padding", [None, 2])
@pytest.mark.parametrize("has_end", [False, True])
@pytest.mark.parametrize("mode", ["sum", "weighted", "mean", "max"])
def test_an_embedding_bag(mode, has_end, padding, dtype):
    def run():
        weight, factors = variable(5, 19), [variable(9)] * (mode == "weighted")
        y = F.embedding_bag(
            torch.tensor([2, 0, 4, 4, 2, 1, 3, 0, 1], dtype=dtype),
            weight,
            torch.tensor([0, 0, 1, 5, 5, 9], dtype=dtype),
            mode="sum" if factors else mode,
            per_sample_weights=factors[0] if factors else None,
            include_last_offset=has_end,
            padding_idx=padding,
        )
        return with_gradients(y, weight, *factors)

    assert_as_in_eager(run)


def test_an_embedding_bag_refuses_a_row_that_is_not_there():
    with accelerate(), pytest.raises(RuntimeError, match="indices"):
        F.embedding_bag(torch.tensor([[0, 5]]), torch.ones(5, 3))


TARGETS = torch.tensor([[1, 1, 2, 4], [3, 2, 0, 0], [0, 0, 0, 0], [2, 2, 2, 0]])
TARGET_LENGTHS = [4, 2, 0, 3]


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("steps", [[9, 2, 3, 5], [5, 9, 1, 4]], ids=["possible", "impossible"])
@pytest.mark.parametrize("is_padded", [False, True])
def test_the_ctc_loss(is_padded, steps, reduction, zero_infinity):
    def run():
        x = variable(9, 4, 5)
        targets = TARGETS if is_padded else TARGETS[TARGETS > 0]
        lengths = (torch.tensor(steps), torch.tensor(TARGET_LENGTHS))
        return with_gradients(F.ctc_loss(x, targets, *lengths, 0, reduction, zero_infinity), x)

    assert_as_in_eager(run)


@pytest.mark.parametrize("spread", [0, 1], ids=["ties", "random"])
def test_the_ctc_loss_has_a_second_derivative(spread):
    def gradient(scores, **options):
        loss = F.ctc_loss(scores.log_softmax(2), TARGETS, [9, 2, 3, 5], TARGET_LENGTHS)
        return torch.autograd.grad(loss, scores, **options)[0]

    x, v, step = variable(9, 4, 5) * spread, variable(9, 4, 5).detach(), 1e-5
    with accelerate(strict=True):
        (found,) = torch.autograd.grad(gradient(x, create_graph=True), x, v)
    expected = (gradient(x + step * v) - gradient(x - step * v)) / (2 * step)
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
def test_a_loss_scaler_skips_the_steps_that_overflow(kind, fused):
    def run():
        model = nn.Linear(7, 3)
        optimizer = kind(model.parameters(), lr=0.1, fused=fused)
        scaler = torch.amp.GradScaler("cpu", growth_interval=2)
        scales = []
        for factor in (1, 1, math.inf, 1, math.nan, 1):
            optimizer.zero_grad()
            scaler.scale(model(torch.randn(5, 7)).square().mean() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return scales, model.state_dict(), model.weight.grad

    assert_as_in_eager(run, 1e-5)
