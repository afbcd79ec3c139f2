"""Users' ops with computed indices, tangent rules, guarded arms and stated gradients."""

import itertools
import math
from pathlib import Path

import pytest
import torch
from torch.func import grad, jacfwd, jacrev

import halograd
import halograd.torch

pytestmark = pytest.mark.xdist_group("own_derivatives")

H = torch.ops.halograd
NAN, INF = math.nan, math.inf


@pytest.fixture(scope="module", autouse=True)
def _loaded():
    for name in ("own_derivatives.cpp", "stated_plain.cpp"):
        halograd.load(Path(__file__).parent / "user_ops" / name)


def f64(values):
    return torch.tensor(values, dtype=torch.float64)


def derivatives(op, x, order):
    """Of a function of one number, by every mix of modes."""
    found = []
    for modes in itertools.product((jacrev, jacfwd), repeat=order):
        function = lambda x: op(x.reshape(1)).sum()  # noqa: E731
        for mode in modes:
            function = mode(function)
        found.append(function(f64(x)).item())
    return found


def assert_derivatives(op, x, expected):
    for order, value in enumerate(expected, 1):
        assert derivatives(op, x, order) == pytest.approx([value] * 2**order), order
    leaf = f64([x]).requires_grad_()
    assert torch.autograd.grad(op(leaf), leaf)[0].item() == pytest.approx(expected[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("divisor", [2, -3])
def test_arithmetic_on_an_index_from_a_float(dtype, divisor):
    finite = [-1e10, -(2.0**32), -7.5, -4, -2, -1.5, -1, -0.5, 0, 1, 2.9, 5, 2.0**32, 1e10] * 3
    x = torch.tensor([10, 20, 30], dtype=dtype, requires_grad=True)
    outputs = H.shifted_entries(x, torch.tensor(finite, dtype=dtype), divisor)
    whole = [int(p) for p in finite]
    by_output = [[p + 1, 2 * p, 1 - p, p // divisor, p % divisor + 2] for p in whole]
    for output, indices in zip(outputs, zip(*by_output, strict=True), strict=True):
        assert output.tolist() == [10 * i + 10 if 0 <= i < 3 else 0 for i in indices]
        for higher in (False, True):
            (found,) = torch.autograd.grad(output.sum(), x, retain_graph=True, create_graph=higher)
            assert found.tolist() == [indices.count(i) for i in range(3)]

    outputs = H.shifted_entries(x, torch.tensor([NAN, INF, -INF, 1e30, -1e30], dtype=dtype), 2)
    assert torch.stack(outputs[:4]).count_nonzero() == 0
    for higher in (False, True):
        total = torch.stack(outputs[:4]).sum()
        (found,) = torch.autograd.grad(total, x, retain_graph=True, create_graph=higher)
        assert found.tolist() == [0, 0, 0]


@pytest.mark.parametrize("step", [2.0**30, -(2.0**30), 1e30, -1])
def test_an_index_from_sizes_and_a_float_does_not_wrap(step):
    assert H.stretched_entries(f64([10, 20, 30]), step).tolist() == [20, 0, 0, 0]


@pytest.mark.parametrize("name", ["straight_through", "straight_through_by_calls"])
def test_a_rule_holds_at_every_order(name):
    assert_derivatives(getattr(H, name), 1.25, [2.25, 2, 0])


def test_a_rule_holds_in_the_derivative_of_a_backward_op():
    assert_derivatives(lambda x: H.straight_through_backward(x, f64([3])), 1.25, [6, 0])


def test_what_only_a_rule_reads_is_saved():
    x, z = f64([1.25]).requires_grad_(), f64([5]).requires_grad_()
    (of_z,) = torch.autograd.grad(H.rule_reads_more(x, f64([7]), z), z, create_graph=True)
    assert (of_z.item(), torch.autograd.grad(of_z, x)[0].item()) == (1, 7)


def test_a_rule_on_an_input_or_in_terms_of_the_value_leaves_that_alone():
    assert_derivatives(H.reversed_gradient, 3, [-3, -4, 0])
    assert derivatives(H.halved_gradient, 1, 1) == pytest.approx([1.5 * math.e] * 2)


def test_rule_ops_are_not_listed():
    assert not [name for name in dir(halograd.ops) if "_rule_" in name]


@pytest.mark.parametrize("name", ["angle_or_square", "angle_or_square_by_calls"])
def test_the_arm_not_taken_adds_nothing(name):
    assert_derivatives(getattr(H, name), 3, [6, 2, 0])
    assert_derivatives(getattr(H, name), 1, [2, 2, 0])
    assert_derivatives(getattr(H, name), 0.6, [-1.25, -0.6 / 0.8**3])


def test_nor_through_a_sum_that_only_such_arms_read():
    x = f64([[0, 0], [3, 4]])
    expected = lambda x: (x[1] / x[1].norm()).sum()  # noqa: E731
    total = lambda x: H.safe_direction(x).sum()  # noqa: E731
    torch.testing.assert_close(grad(total)(x), grad(expected)(x))
    torch.testing.assert_close(jacrev(grad(total))(x), jacrev(grad(expected))(x))
    leaf = x.clone().requires_grad_()
    torch.testing.assert_close(torch.autograd.grad(total(leaf), leaf)[0], grad(expected)(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nor_through_a_contraction(dtype):
    torch.manual_seed(0)
    a, b = torch.randn(2, 40, 20, dtype=dtype) / 3
    kept = torch.rand(40, 40) < 0.5
    kept[:, 7] = kept[5] = False
    dirty_a, dirty_b = a.clone(), b.clone()
    dirty_a[5], dirty_b[7] = INF, NAN

    def gradients(op, a, b, higher):
        inputs = [a.clone().requires_grad_(), b.clone().requires_grad_()]
        first = torch.autograd.grad(op(*inputs, kept).sum(), inputs, create_graph=higher)
        if not higher:
            return first
        return first + torch.autograd.grad(sum(g.square().sum() for g in first), inputs)

    for higher in (False, True):
        expected = gradients(lambda a, b, kept: (a @ b.T).tanh() * kept, a, b, higher)
        found = gradients(H.masked_scores, dirty_a, dirty_b, higher)
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


def test_a_composite_gradient_holds_beside_a_composite_output():
    x, w = f64([1.75]).requires_grad_(), f64([3]).requires_grad_()
    found = torch.autograd.grad(H.stated_beside_calls(x, w), [x, w])
    assert [g.item() for g in found] == [6, 2]
    assert torch.autograd.grad(H.stated_beside_calls(x, x), x)[0].item() == 3.5 + 2


@pytest.mark.parametrize("name", ["plain_with_gradient", "plain_with_calls"])
def test_plain_halide_with_a_stated_gradient(name):
    op, x = getattr(H, name), f64([3]).requires_grad_()
    assert torch.autograd.grad(op(x), x)[0].item() == 6
    (first,) = torch.autograd.grad(op(x), x, create_graph=True)
    assert (first.item(), torch.autograd.grad(first, x)[0].item()) == (6, 2)
    with pytest.raises(NotImplementedError, match=f"{name}: its JVP: cannot be derived"):
        torch.func.jvp(op, (x,), (x,))
