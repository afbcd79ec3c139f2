"""Long sums, and norms of data whose mean dwarfs its spread, against float64."""

import math

import pytest
import torch
from torch.nn import functional

import halograd.torch

LONG = 2**24 + 2**20
# Some 80 roundings. Adding the terms one after another in float32 is off by 1e-2 or more.
SUM_TOLERANCE = 1e-5


@pytest.fixture(scope="module")
def terms():
    """Nearly equal, so that rounding errors do not cancel."""
    return 0.1 + 0.001 * torch.rand(4 * LONG, generator=torch.Generator().manual_seed(0))


def shaped(terms, *shape):
    return terms[: math.prod(shape)].view(shape)


def bias_gradient(g):
    bias = torch.zeros(g.shape[-1], dtype=g.dtype, requires_grad=True)
    return torch.autograd.grad(g + bias, bias, g)[0]


def batch_norm_sums(x):
    bias = torch.zeros(x.shape[1], dtype=x.dtype, requires_grad=True)
    y, mean, rstd = torch.native_batch_norm(x, None, bias, None, None, True, 0.1, 0)
    return torch.cat([mean, rstd, *torch.autograd.grad(y, bias, x)]).detach()


def group_norm_bias_gradient(images):
    """Its rows are two loops, since the statistics tell the images apart."""
    x = images.permute(0, 3, 1, 2)
    bias = torch.zeros(x.shape[1], dtype=x.dtype, requires_grad=True)
    return torch.autograd.grad(functional.group_norm(x, 1, torch.ones_like(bias), bias), bias, x)[0]


SUMS = {
    "all": lambda t: shaped(t, LONG).sum(),
    "strided": lambda t: shaped(t, LONG, 2)[:, 0].sum(),
    "expanded": lambda t: t[:1].expand(LONG).sum(),
    "rows": lambda t: shaped(t, 2, LONG).sum(1),
    "columns": lambda t: shaped(t, LONG, 2).sum(0),
    "middle": lambda t: shaped(t, 2, LONG, 2).sum(1),
    "short rows apart": lambda t: shaped(t, LONG // 2, 2, 2).sum((0, 2)),
    "long rows apart": lambda t: shaped(t, 2, 2, LONG // 2).sum((0, 2)),
    "few rows apart": lambda t: shaped(t, LONG // 2, 2, 2, 2).sum((0, 2)),
    "many rows apart": lambda t: shaped(t, 2, 2, LONG // 2, 2).sum((0, 2)),
    "mean": lambda t: shaped(t, LONG, 2).mean(0),
    "norm": lambda t: torch.linalg.vector_norm(shaped(t, LONG, 2), dim=0),
    "variance": lambda t: shaped(t, LONG, 2).var(0),
    "running": lambda t: shaped(t, LONG).cumsum(0)[-1],
    "dot": lambda t: shaped(t, LONG).dot(shaped(t, LONG)),
    "logsumexp": lambda t: shaped(t, 1, LONG).logsumexp(1),
    "softmax": lambda t: shaped(t, 1, LONG).softmax(1)[:, :8],
    "softmax of columns": lambda t: shaped(t, LONG, 2).softmax(0)[:8],
    "rms norm": lambda t: functional.rms_norm(shaped(t, 1, LONG), (LONG,), eps=0)[:, :8],
    "broadcast gradient": lambda t: bias_gradient(shaped(t, LONG, 2)),
    "batch norm": lambda t: batch_norm_sums(shaped(t, 17, 2, 2**20)),
    "batch norm, channels last": lambda t: batch_norm_sums(shaped(t, LONG, 2)),
    "group norm": lambda t: group_norm_bias_gradient(shaped(t, 2**17, 2, 2, 32)),
}


@pytest.fixture(scope="module")
def exact_terms(terms):
    return terms.double()


@pytest.mark.xdist_group("long sums")
@pytest.mark.parametrize("name", SUMS)
@pytest.mark.sweep(4)
def test_a_sum_of_more_than_2_to_the_24_terms_is_accurate(name, terms, exact_terms):
    expected = SUMS[name](exact_terms)
    with halograd.torch.accelerate(strict=True):
        actual = SUMS[name](terms)
    assert ((actual - expected) / expected).abs().max().item() <= SUM_TOLERANCE


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def batch_norm(x, weight, bias):
    return functional.batch_norm(x, None, None, weight, bias, training=True)


# The input's shape, the dimension that the weight lies along, and the norm.
NORMS = {
    "layer": ((64, 768), 1, lambda x, w, b: functional.layer_norm(x, (768,), w, b)),
    "layer, short": ((999, 7), 1, lambda x, w, b: functional.layer_norm(x, (7,), w, b)),
    "rms": ((64, 768), 1, lambda x, w, b: functional.rms_norm(x, (768,), w) + b),
    "batch": ((16, 24, 14, 14), 1, batch_norm),
    "batch, 1-D": ((4096, 24), 1, batch_norm),
    "batch, channels last": ((16, 24, 14, 14), 1, lambda x, *p: batch_norm(channels_last(x), *p)),
    "group": ((16, 24, 14, 14), 1, lambda x, *p: functional.group_norm(x, 4, *p)),
    "group, channels last": (
        (16, 24, 14, 14),
        1,
        lambda x, *p: functional.group_norm(channels_last(x), 4, *p),
    ),
    "instance": (
        (16, 24, 14, 14),
        1,
        lambda x, w, b: functional.instance_norm(x, weight=w, bias=b),
    ),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_of_data_with_mean_4096_is_as_accurate_as_pytorch(name):
    shape, dim, norm = NORMS[name]
    generator = torch.Generator().manual_seed(0)
    x, g = 4096 + torch.randn(shape, generator=generator), torch.randn(shape, generator=generator)
    weight, bias = torch.randn(2, shape[dim], generator=generator)

    def results(dtype):
        inputs = [tensor.to(dtype).requires_grad_() for tensor in (x, weight, bias)]
        y = norm(*inputs)
        return y.detach(), *torch.autograd.grad(y, inputs[:2], g.to(dtype))

    exact, theirs = results(torch.float64), results(torch.float32)
    with halograd.torch.accelerate(strict=True):
        ours = results(torch.float32)
    errors = {
        part: [(found - want).square().mean().sqrt().item() for found in both]
        for part, want, *both in zip(("out", "dx", "dweight"), exact, ours, theirs, strict=True)
    }
    for part, (our, their) in errors.items():
        # Elsewhere both make the same roundings, in another order: gradients start from a mean
        # that is saved in float32, and RMS norm subtracts none.
        is_level = part != "out" or name == "rms"
        assert our <= their * (1.1 if is_level else 1), errors
