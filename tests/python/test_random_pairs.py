"""Random ops in the DSL against the same in PyTorch. HG_FIRST_PROGRAM and HG_PAIRS say which."""

import itertools
import os

import pytest
import torch
from random_pairs import HEADER, Pair
from torch.func import jacfwd, jacrev

import halograd
import halograd.torch

pytestmark = pytest.mark.xdist_group("random_pairs")

FIRST = int(os.environ.get("HG_FIRST_PROGRAM", "0"))
PAIRS = [Pair(seed) for seed in range(FIRST, FIRST + int(os.environ.get("HG_PAIRS", "3")))]


@pytest.fixture(scope="module", autouse=True)
def _loaded(tmp_path_factory):
    source = tmp_path_factory.mktemp("pairs") / "pairs.cpp"
    source.write_text(HEADER + "\n".join(pair.text() for pair in PAIRS))
    halograd.load(source)


def derivatives_along(function, x, directions):
    x = x.clone().requires_grad_()
    found = [function(x)]
    for direction in directions:
        total = (found[-1] * direction).sum() + 0 * x.square().square().sum()
        found += torch.autograd.grad(total, x, create_graph=True)
    return found


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)
def test_values_and_three_orders_of_derivatives_in_any_mix_of_modes(pair):
    print(pair.text())
    torch.manual_seed(0)
    x, p, *directions = 1.5 * torch.randn(5, 2, 3, dtype=torch.float64)
    ours = lambda x: getattr(torch.ops.halograd, pair.name)(x, p)  # noqa: E731
    theirs = lambda x: pair.reference(x, p)  # noqa: E731
    for point in (x, -x, x.flip(1) / 2):
        expected = derivatives_along(theirs, point, directions)
        torch.testing.assert_close(derivatives_along(ours, point, directions), expected)

    leaf = x.clone().requires_grad_()
    (by_kernels,) = torch.autograd.grad(ours(leaf), leaf, directions[0])
    torch.testing.assert_close(by_kernels, derivatives_along(theirs, x, directions[:1])[1])

    hessian = torch.autograd.functional.hessian(lambda x: theirs(x).sum(), x)
    for outer, inner in itertools.product((jacrev, jacfwd), repeat=2):
        torch.testing.assert_close(outer(inner(lambda x: ours(x).sum()))(x), hessian)
