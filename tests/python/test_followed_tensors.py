"""halograd.ops on PyTorch's tensors: those that PyTorch follows give tensors, and others arrays."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from test_torch_derivatives import TRANSFORMS, random
from torch import func
from torch.utils.checkpoint import checkpoint

import halograd
from halograd import ops

assert_close = torch.testing.assert_close
ARRAY = np.arange(3.0)[::-1]
MASK = torch.tensor([True, False])

# Ours and PyTorch's.
CASES = {
    "number": (lambda x: ops.exp(ops.add(x, 1, alpha=2)), lambda x: (x + 2).exp()),
    "keyword": (lambda x: ops.mul(2, other=ops.sin(x)), lambda x: 2 * x.sin()),
    "list": (lambda x: ops.exp(ops.cat((x, x), np.int64(1))), lambda x: x.repeat(1, 2).exp()),
    "array": (lambda x: ops.exp(ops.mul(ARRAY, x)), lambda x: (torch.tensor([*ARRAY]) * x).exp()),
    "dtype": (lambda x: ops.sum(ops.exp(x), (0,), dtype=np.float64), lambda x: x.exp().sum(0)),
    "word": (lambda x: ops.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh")),
    "outputs": (lambda x: ops.sort(ops.exp(x))[0], lambda x: x.exp().sort()[0]),
}


@pytest.mark.parametrize("transform", ["backward", "dual", "vmap", "fwd_rev", "third_order"])
@pytest.mark.parametrize("case", CASES)
def test_results_carry_the_graph(case, transform):
    assert_close(*(TRANSFORMS[transform](f, (random(2, 3),)) for f in CASES[case]))


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_a_compiled_function_carries_the_graph():
    x = random(3).requires_grad_()
    ops.exp(x)
    y = torch.compile(lambda x: 2 * ops.exp(x), backend="eager")(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_mask_may_be_an_index():
    x = random(2, 3).requires_grad_()
    assert_close(*(torch.autograd.grad(y.exp().sum(), x) for y in (ops.index(x, MASK), x[MASK])))


@pytest.mark.parametrize(
    "gradient",
    [
        "torch.autograd.grad(ops.mul(x.requires_grad_(), x), x)[0]",
        "torch.func.grad(lambda x: ops.mul(x, x))(x)",
        "torch.func.jvp(lambda x: ops.mul(x, x), (x,), (x / 3,))[1]",
    ],
)
@pytest.mark.sweep(3)
def test_halograd_torch_need_not_be_imported_first(gradient):
    code = f"""
import sys, numpy, torch
from halograd import ops
x = torch.tensor(3.0)
assert type(ops.mul(x, x)) is numpy.ndarray and "halograd.torch" not in sys.modules
assert ({gradient}).item() == 6
assert torch.ops.halograd.neg(x).tolist() == -3
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_kind_of_result_does_not_depend_on_the_grad_mode():
    x = random(3).requires_grad_()
    with torch.no_grad():
        assert_close(ops.neg(x), -x)
    assert type(ops.neg(x.detach())) is np.ndarray


def test_states_and_out():
    x, mean, var = random(4, 2).requires_grad_(), np.zeros(2), torch.ones(2).double()
    assert ops.native_batch_norm(x, None, None, mean, var, True, 1.0)[0].requires_grad
    assert_close((torch.from_numpy(mean), var), (x.mean(0), x.var(0)))
    with pytest.raises(RuntimeError, match="out="):
        ops.neg(x, out=np.zeros((4, 2)))
    with torch.no_grad():
        assert ops.neg(x, out=x) is x
    assert_close(x, -random(4, 2))
    ops._fused_sgd_([x], [x.detach().clone()], [], lr=1.0)
    assert not x.any()


def test_a_checkpoint_draws_the_same_mask_and_a_seed_decides_it():
    x = torch.ones(256, requires_grad=True)
    y = checkpoint(lambda x: ops.native_dropout(x, 0.5)[0], x, use_reentrant=False)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    seeded = [ops.native_dropout(given, 0.5, seed=7)[0].tolist() for given in (x, x.detach())]
    assert seeded[0] == seeded[1]


def test_vjp_and_jvp_carry_the_graph():
    x, v = random(3).requires_grad_(), np.ones(3)
    for first in (halograd.vjp(ops.sin, x)[1](v)[0], halograd.jvp(ops.sin, (x,), (v,))[1]):
        assert_close((first, *torch.autograd.grad(first.sum(), x)), (x.cos(), -x.sin()))
    assert halograd.jvp(ops.gt, (x, 0), (v,))[1] is None
    assert halograd.vjp(ops.where, x > 0, x, 1)[1](v)[::2] == (None, None)
    assert_close(func.grad(lambda g: halograd.vjp(ops.exp, 0 * v)[1](g)[0].sum())(x).tolist(), [*v])


def test_arrays_beside_them_are_checked():
    x = random(2).requires_grad_()
    with pytest.raises(TypeError, match="add: other: is a masked array"):
        ops.add(x, np.ma.ones(2))
    with pytest.raises(NotImplementedError, match=r"add: other: .*big-endian"):
        ops.add(x, np.ones(2, ">f8"))
