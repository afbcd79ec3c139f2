"""Users' ops with scan() and the DSL's common functions, against the same in PyTorch."""

import math
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.func import grad, jvp

import halograd
import halograd.torch

pytestmark = pytest.mark.xdist_group("recurrences")

H = torch.ops.halograd
HERE = Path(__file__).parent


@pytest.fixture(scope="module", autouse=True)
def _loaded():
    halograd.load(HERE / "user_ops/recurrences.cpp")
    halograd.load(HERE / "user_ops/words.cpp")


def randn(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=dtype) for shape in shapes]


def loop(step, state, sequences, dim):
    states = []
    for values in zip(*(each.unbind(dim) for each in sequences), strict=True):
        state = step(state, *values)
        states.append(state)
    return torch.stack(states, dim)


def derivatives(function, inputs):
    """The value, the gradients, the tangent, both products with the Hessian, and a third order."""
    every = tuple(range(len(inputs)))
    along = tuple(x.cos() for x in inputs)

    def loss(*xs):
        return function(*xs).sin().sum()

    def slope_of(scalar):
        return lambda *xs: sum(
            (g * v).sum() for g, v in zip(grad(scalar, every)(*xs), along, strict=True)
        )

    leaves = [x.clone().requires_grad_() for x in inputs]
    return (
        function(*inputs),
        torch.autograd.grad(loss(*leaves), leaves),
        jvp(function, tuple(inputs), along)[1],
        grad(slope_of(loss), every)(*inputs),
        jvp(grad(loss, every), tuple(inputs), along)[1],
        grad(slope_of(slope_of(loss)), every)(*inputs),
    )


def assert_same(ours, theirs, inputs):
    torch.testing.assert_close(derivatives(ours, inputs), derivatives(theirs, inputs))


def linear(a, b, dim):
    return loop(lambda h, a, b: a * h + b, 0, (a, b), dim)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_a_linear_recurrence_along_any_dimension(dim):
    a, b = randn((3, 9, 11), (3, 9, 11))
    assert_same(
        lambda a, b: H.linear_recurrence(a, b, dim), lambda a, b: linear(a, b, dim), [a.tanh(), b]
    )


def test_a_long_one_is_right():
    a, b = randn((100_000, 2), (100_000, 2), dtype=torch.float32)
    a, b = a.sigmoid().requires_grad_(), b.requires_grad_()
    out = H.linear_recurrence(a, b, 0)
    (gradient,) = torch.autograd.grad(out.sum(), b)
    factors, terms = a[:, 1].tolist(), b[:, 1].tolist()
    states, reach = [0.0], [1.0]
    for factor, term in zip(factors, terms, strict=True):
        states.append(factor * states[-1] + term)
    for factor in factors[:0:-1]:
        reach.append(factor * reach[-1] + 1)
    torch.testing.assert_close(out[:, 1], torch.tensor(states[1:]))
    torch.testing.assert_close(gradient[:, 1], torch.tensor(reach[::-1]))


@pytest.mark.parametrize("steps", [1, 6])
def test_a_nonlinear_one_from_the_end_with_work_after_it(steps):
    def theirs(x, w, last):
        return F.silu(loop(lambda h, x: (w * h + x).tanh(), last, [x.flip(1)], 1).flip(1)) * x

    assert_same(H.backward_rnn, theirs, randn((2, steps, 5), (5,), (2, 5)))


def test_two_states_and_a_tangent_rule_in_the_body():
    def theirs(x):
        potential, spikes = 0, [0]
        for current in x:
            potential = 0.8 * potential * (1 - spikes[-1]) + current
            smooth = (4 * (potential - 0.5)).sigmoid()
            spikes.append((potential > 0.5) + (smooth - smooth.detach()))
        return torch.stack(spikes[1:])

    assert_same(H.spiking_neuron, theirs, randn((7, 5)))


@pytest.mark.parametrize("padding", [math.nan, math.inf])
def test_steps_that_are_masked_out_add_nothing(padding):
    def ours(x):
        return H.padded_recurrence(F.pad(x, (0, 3), value=padding), 4)[:4]

    assert_same(ours, lambda x: loop(lambda h, x: (x * h).sin(), 1, [x], 0), randn((4,)))


@pytest.mark.full
@pytest.mark.parametrize("sizes", [(2, 5, 3, 4), (2, 70, 150, 16)])
def test_mambas_selective_scan(sizes):
    """The larger one runs in blocks."""

    def theirs(u, delta, a, b, c, skip):
        delta = F.softplus(delta)[..., None]
        h = linear((delta * a).exp(), delta * u[..., None] * b[:, :, None], 1)
        return (h * c[:, :, None]).sum(-1) + skip * u

    halograd.load(HERE.parents[1] / "examples/selective_scan/selective_scan.cpp")
    n, t, d, s = sizes
    inputs = randn((n, t, d), (n, t, d), (d, s), (n, t, s), (n, t, s), (d,))
    inputs[2] = -inputs[2].exp()
    assert_same(H.selective_scan, theirs, inputs)


def test_the_pointwise_words_are_pytorchs():
    def theirs(x):
        tanh_gelu = F.gelu(x, approximate="tanh")
        return (
            x.relu() * F.gelu(x)
            + F.softplus(x) * tanh_gelu
            + x.clamp(-1, 1) * x.detach() * F.silu(x)
        )

    assert_same(H.pointwise_words, theirs, [torch.cat([2 * randn((20,))[0], torch.zeros(1)])])


@pytest.mark.parametrize("offset", [-7, -2, 0, 1])
def test_so_are_those_along_an_axis(offset):
    def shift(x, by, fill):
        source = torch.arange(x.shape[1]) - by
        return x.roll(by, 1).where((source >= 0) & (source < x.shape[1]), fill)

    def theirs(x):
        return shift(x, offset, 0.5).softmax(1) * x.logsumexp(1, True) + shift(
            x.log_softmax(1), -1, 0
        )

    assert_same(lambda x: H.words_along_an_axis(x, offset), theirs, randn((3, 5)))


def test_an_authors_function_goes_before_a_word_of_its_name():
    assert H.with_its_own_relu(torch.tensor(-1.0)).item() == 99
