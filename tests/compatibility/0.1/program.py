"""Takes the path of the pack that pack.c makes."""

import sys

import numpy as np
import torch

import halograd
import halograd.torch

x = np.array([[1, 2], [3, 4]], np.float32)
ones = np.ones_like(x)
halograd.set_thread_count(2)
assert halograd.thread_count() == 2

y = halograd.ops.mm(x, x)
assert y.tolist() == [[7, 10], [15, 22]]
halograd.ops.add(x, 1, alpha=2, out=y)
assert y.tolist() == [[3, 4], [5, 6]]
y, pull_back = halograd.vjp(halograd.ops.mm, x, x)
assert pull_back(ones)[0].tolist() == [[3, 7], [3, 7]]
y, tangent = halograd.jvp("mm", (x, x), (ones, None))
assert tangent.tolist() == [[4, 6], [4, 6]]

try:
    halograd.ops.mm(x, x[:1])
except ValueError as error:
    refusal = str(error)
assert refusal.startswith("mm: mat2: ")

assert halograd.load(sys.argv[1]).scaled_square(x, 2).tolist() == [[2, 8], [18, 32]]

t = torch.tensor(x, requires_grad=True)
torch.ops.halograd.mul.Tensor(t, t).sum().backward()
assert t.grad.tolist() == [[2, 4], [6, 8]]
with halograd.torch.accelerate(strict=True) as stats:
    total = t + t
assert total.tolist() == [[2, 4], [6, 8]]
assert stats.served == {"aten.add.Tensor": 1}
assert not stats.fallbacks
