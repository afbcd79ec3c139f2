"""Matrix products and convolutions at the sizes that reach each route, block, chunk and tail."""

import itertools
import random

import pytest
import torch
from torch.nn import functional

import halograd
import halograd.torch

LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def integers(*shape):
    """Their sums of products are exact in float32 in any order, and so are Winograd's halves."""
    return torch.randint(-3, 4, shape).float()


def with_gradients(function, inputs, cotangent):
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = function(*leaves)
    return [y, *torch.autograd.grad(y, leaves, cotangent.to(y.dtype))]


def on_halograd(function, inputs, cotangent):
    with halograd.torch.accelerate() as stats:
        results = with_gradients(function, inputs, cotangent)
    assert not stats.fallbacks
    return results


def assert_exact(function, *inputs):
    cotangent = torch.empty_like(function(*inputs))
    cotangent.copy_(integers(*cotangent.shape))
    expected = with_gradients(function, [x.double() for x in inputs], cotangent)
    for got, want in zip(on_halograd(function, inputs, cotangent), expected, strict=True):
        torch.testing.assert_close(got.double(), want, rtol=0, atol=0)


def turned(matrix, wanted):
    return matrix.mT.contiguous().mT if wanted else matrix


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 2100, 70), (70, 1100, 1), (5, 7, 600), (601, 33, 273), (67, 1301, 48), (130, 259, 17)],
)
def test_products_in_every_transposition(m, k, n, dtype):
    torch.manual_seed(0)
    for turn_a, turn_b in itertools.product([False, True], repeat=2):
        a, b = turned(integers(m, k).to(dtype), turn_a), turned(integers(k, n).to(dtype), turn_b)
        assert_exact(lambda *xs: torch.addmm(*xs, beta=2, alpha=0.5), integers(n).to(dtype), a, b)
        assert_exact(torch.bmm, a.expand(3, m, k), torch.stack([b, -b, b]))


def convolution(n, channels, features, size, taps, layout, *, transposed=False, **options):
    """A function and its inputs. `channels` and `features` are for each group."""
    groups = options.get("groups", 1)
    x = integers(n, groups * channels, *size).contiguous(memory_format=LAYOUTS[layout])
    outer, inner = (channels, features) if transposed else (features, channels)
    weight = integers(groups * outer, inner, *taps).contiguous(memory_format=LAYOUTS[layout])
    function = functional.conv_transpose2d if transposed else functional.conv2d
    return lambda *xs: function(*xs, **options), x, weight, integers(groups * features)


ROUTES = {
    "winograd": ((3, 40, 72, (9, 12), (3, 3)), {"padding": 1}),
    "winograd, many blocks": ((2, 140, 300, (7, 5), (3, 3)), {"padding": (2, 0)}),
    "winograd, groups": ((5, 17, 33, (23, 31), (3, 3)), {"groups": 2}),
    "strided": ((3, 72, 40, (13, 10), (3, 3)), {"stride": 2, "padding": 1}),
    "strided, few channels": ((3, 3, 40, (21, 18), (7, 5)), {"stride": (2, 3), "padding": 3}),
    "strided past the taps": ((2, 20, 24, (9, 8), (2, 1)), {"stride": 3}),
    "pointwise": ((3, 300, 40, (19, 7), (1, 1)), {}),
    "pointwise, strided": ((3, 20, 40, (19, 8), (1, 1)), {"stride": (2, 3)}),
    "depthwise": ((3, 1, 1, (19, 37), (3, 3)), {"groups": 40, "padding": 1}),
    "depthwise, many bands": ((2, 1, 1, (70, 150), (5, 3)), {"groups": 150, "dilation": (1, 2)}),
    "depthwise, strided": ((3, 2, 3, (11, 9), (4, 3)), {"groups": 17, "stride": 2, "padding": 2}),
    "in pieces": ((5, 16, 20, (130, 131), (3, 3)), {"padding": 1}),
}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("route", ROUTES)
def test_each_route(route, layout, transposed):
    torch.manual_seed(0)
    sizes, options = ROUTES[route]
    assert_exact(*convolution(*sizes, layout, transposed=transposed, **options))


@pytest.mark.parametrize("seed", range(300))
def test_random_convolutions(seed):
    torch.manual_seed(seed)
    pick = random.Random(seed).choice
    groups = pick([1, 1, 1, 2, 3, 16, 21, 35])
    widths = [1, 1, 2, 7] if groups > 3 else [1, 3, 8, 15, 16, 17, 31, 33, 48, 49, 70]
    taps = pick([(3, 3), (3, 3), (3, 3), (1, 1), (1, 3), (2, 2), (5, 4)])
    dilation = pick([(1, 1), (1, 1), (1, 1), (2, 1), (1, 3)])
    size = [d * (t - 1) + pick([1, 2, 3, 6, 9, 17]) for t, d in zip(taps, dilation, strict=True)]
    transposed = pick([False, False, True])
    options = {
        "groups": groups,
        "dilation": dilation,
        "stride": pick([1, 1, 1, 2, 2, (1, 2), (3, 1), 4]),
        "padding": 0 if transposed else pick([0, 0, 1, 1, (2, 0), 4]),
    }
    sizes = (pick([1, 2, 5]), pick(widths), pick(widths), size, taps, pick(list(LAYOUTS)))
    assert_exact(*convolution(*sizes, transposed=transposed, **options))


@pytest.mark.parametrize("special", [float("inf"), float("nan")])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("route", ["winograd", "strided", "strided, few channels", "depthwise"])
def test_a_value_that_is_not_finite_reaches_only_its_windows(route, layout, special):
    torch.manual_seed(0)
    sizes, options = ROUTES[route]
    function, x, weight, bias = convolution(*sizes, layout, **options)
    cotangent = integers(*function(x, weight, bias).shape)
    x[1, 2, 4, -1] = cotangent[2, 5, 3, 3] = special
    expected = with_gradients(function, [x.double(), weight.double(), bias.double()], cotangent)
    for got, want in zip(
        on_halograd(function, [x, weight, bias], cotangent), expected, strict=True
    ):
        torch.testing.assert_close(got.double(), want, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("route", ROUTES)
def test_the_number_of_threads_changes_no_bit(route):
    torch.manual_seed(0)
    sizes, options = ROUTES[route]
    function, *inputs = convolution(*sizes, "nchw", **options)
    inputs = [torch.randn_like(x) for x in inputs]
    cotangent = torch.randn_like(function(*inputs))
    before = halograd.thread_count()
    results = []
    try:
        for threads in (1, 2, 7):
            halograd.set_thread_count(threads)
            results.append(on_halograd(function, inputs, cotangent))
    finally:
        halograd.set_thread_count(before)
    for other in results[1:]:
        assert all(map(torch.equal, results[0], other))


@pytest.mark.parametrize("offset", [0, 100])
def test_winograd_keeps_its_error_bound(offset):
    """The bound of docs/schedules.md, here with a sum of 64 channels."""
    torch.manual_seed(0)
    x, weight = torch.randn(4, 64, 14, 14) + offset, torch.randn(48, 64, 3, 3)
    with halograd.torch.accelerate():
        got = functional.conv2d(x, weight, padding=1)
    error = (got - functional.conv2d(x.double(), weight.double(), padding=1)).abs()
    nearby = functional.max_pool2d(x.abs(), 5, 1, 2)
    scale = functional.conv2d(nearby, weight.abs().sum((2, 3), keepdim=True))
    assert (error / scale).max() < 2 * 2**-24
