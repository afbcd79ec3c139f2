"""Results keep their bits from run to run and on any number of threads, at sizes that are split.

Run as a script, it prints the digests of one process.
"""

import hashlib
import json
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

import halograd.torch

pytestmark = pytest.mark.xdist_group("reproducibility")


def indices(limit, *shape):
    """Many repeat, so the order in which their terms are added shows."""
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(1))


def convolution(**options):
    return lambda x, w: functional.conv2d(x, w, **options)


def batch_norm(x, weight):
    return functional.batch_norm(x, None, None, weight, weight, training=True)


def channels_last(function):
    return lambda x, w: function(x.contiguous(memory_format=torch.channels_last), w)


TOKENS, ROWS, MANY = indices(50, 20_011), indices(50, 5003), indices(50, 300_007)
GRID, LABELS = indices(50, 5003, 67), indices(11, 50_021)

# A function, and the shapes of its inputs.
CASES = {
    "sum": (torch.sum, (1_000_003,)),
    "sum of columns": (lambda x: x.sum(0), (20_011, 37)),
    "sum of few rows": (lambda x: x.sum(1), (3, 300_007)),
    "variance": (lambda x: x.var((0, 2)), (67, 5, 1031)),
    "cumsum": (lambda x: x.cumsum(1), (3, 100_003)),
    "softmax": (lambda x: x.softmax(1), (3, 100_003)),
    "broadcast": (torch.mul, (4099, 131), (131,)),
    "gelu": (functional.gelu, (300_007,)),
    "layer norm": (lambda x, w: functional.layer_norm(x, (131,), w, w), (4099, 131), (131,)),
    "batch norm": (batch_norm, (33, 19, 23, 23), (19,)),
    "batch norm, channels last": (channels_last(batch_norm), (33, 19, 23, 23), (19,)),
    "mm": (torch.mm, (263, 521), (521, 197)),
    "mm, long sums": (torch.mm, (9, 50_021), (50_021, 21)),
    "mm, one row": (torch.mm, (1, 1031), (1031, 1033)),
    "3x3": (convolution(padding=1), (9, 33, 23, 23), (35, 33, 3, 3)),
    "3x3, channels last": (channels_last(convolution(padding=1)), (9, 33, 23, 23), (35, 33, 3, 3)),
    "1x1": (convolution(), (9, 33, 23, 23), (35, 33, 1, 1)),
    "strided": (convolution(stride=2), (9, 17, 37, 37), (35, 17, 5, 5)),
    "depthwise": (convolution(groups=35), (9, 35, 37, 37), (35, 1, 3, 3)),
    "overlapping pools": (lambda x: functional.max_pool2d(x, 3, 1), (5, 7, 67, 67)),
    "upsampling": (
        lambda x: functional.interpolate(x, scale_factor=2.5, mode="bilinear"),
        (5, 7, 37, 37),
    ),
    "attention": (functional.scaled_dot_product_attention, *[(1, 3, 263, 32)] * 3),
    "embedding": (lambda w: functional.embedding(TOKENS, w), (50, 67)),
    "gather": (lambda x: x.gather(0, GRID), (50, 67)),
    "scatter_add": (lambda x, y: x.scatter_add(0, MANY, y), (50,), (300_007,)),
    "index_add": (lambda x, y: x.index_add(0, ROWS, y), (50, 67), (5003, 67)),
    "index_put": (lambda x, y: x.index_put((ROWS,), y), (50, 67), (5003, 67)),
    "index_put, adding": (
        lambda x, y: x.index_put((ROWS,), y, accumulate=True),
        (50, 67),
        (5003, 67),
    ),
    "cross entropy": (lambda x: functional.cross_entropy(x, LABELS), (50_021, 11)),
}


def digests(name, thread_counts):
    """Of the result and the gradients, for each count."""
    function, *shapes = CASES[name]
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]
    cotangent, found, before = None, [], torch.get_num_threads()
    try:
        for count in thread_counts:
            torch.set_num_threads(count)
            with halograd.torch.accelerate(strict=True):
                result = function(*inputs)
            if cotangent is None:
                cotangent = torch.randn(result.shape, generator=generator)
            with halograd.torch.accelerate(strict=True):
                gradients = torch.autograd.grad(result, inputs, cotangent)
            bits = [tensor.detach().numpy().tobytes() for tensor in (result, *gradients)]
            found.append([hashlib.sha256(each).hexdigest()[:12] for each in bits])
    finally:
        torch.set_num_threads(before)
    return found


@pytest.fixture(scope="module")
def another_run():
    command = [sys.executable, __file__]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sweep(3)
def test_the_bits_are_those_of_another_run_on_any_number_of_threads(name, another_run):
    assert digests(name, (1, 2, 3, 7)) == another_run[name] * 4


if __name__ == "__main__":
    print(json.dumps({name: digests(name, (2,)) for name in CASES}))
