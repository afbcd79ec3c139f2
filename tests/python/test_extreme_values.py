"""Library ops on infinities, masked terms and numbers at the ends of their dtypes."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from halograd import ops
from halograd.torch import accelerate

NAN, INF = math.nan, math.inf


def served(function, *arguments):
    with accelerate(strict=True):
        return function(*arguments)


def with_gradients(function, *inputs, higher=False):
    leaves = [x.clone().requires_grad_() for x in inputs]
    y = function(*leaves)
    return y, *torch.autograd.grad(y, leaves, torch.ones_like(y), create_graph=higher)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("wide", [torch.int64, torch.float32, torch.float64])
def test_a_wider_0d_tensor_is_not_rounded_first(dtype, wide):
    x, count = torch.tensor([35008.0, -3, 0.5]).to(dtype), torch.tensor(70016, dtype=wide)
    for op in (torch.div, torch.floor_divide, torch.Tensor.div_):
        assert torch.equal(served(op, x.clone(), count), op(x.clone(), count))
    assert torch.equal(served(torch.mul, x / 1000, count), x / 1000 * count)
    found = served(with_gradients, lambda x: x / count, x)
    torch.testing.assert_close(found, with_gradients(lambda x: x / count, x), atol=0, rtol=0)


@pytest.mark.parametrize(("queries", "keys"), [(1, 600), (5, 6), (70, 90), (300, 700)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_causal_attention_ignores_the_unused_cache(queries, keys, dtype):
    torch.manual_seed(0)
    q = torch.randn(1, 2, queries, 16, dtype=dtype)
    k, v = torch.randn(2, 1, 2, keys, 16, dtype=dtype)
    attend = lambda *inputs: F.scaled_dot_product_attention(*inputs, is_causal=True)  # noqa: E731
    expected = served(with_gradients, attend, q, k, v)
    k[..., queries:, :], v[..., queries:, :] = INF, NAN
    torch.testing.assert_close(served(with_gradients, attend, q, k, v), expected)
    assert not expected[2][..., queries:, :].any()


def test_and_so_do_its_tangent_and_its_second_derivative():
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 1, 6, 4, dtype=torch.float64)
    op = torch.ops.halograd._scaled_dot_product_flash_attention_for_cpu
    total = lambda q, k, v: op(q[..., :3, :], k, v, 0.0, True)[0].square().sum()  # noqa: E731

    def derivatives():
        slope = lambda *inputs: torch.func.jvp(total, inputs, (q, q, q))[1]  # noqa: E731
        return slope(q, k, v), torch.func.grad(slope, (0, 1, 2))(q, k, v)

    expected = derivatives()
    k[..., 3:, :], v[..., 3:, :] = NAN, INF
    torch.testing.assert_close(derivatives(), expected)


@pytest.mark.parametrize("transposed", [False, True])
def test_zero_taps_hide_their_pixels(transposed):
    torch.manual_seed(0)
    x, w = torch.randn(2, 32, 16, 16), torch.randn(32, 32, 3, 3)
    w[:, :, 0 if transposed else 2] = 0
    convolve = F.conv_transpose2d if transposed else F.conv2d
    before = served(lambda: convolve(x, w, padding=1))
    x[:, :, 9:] = -1e9
    assert torch.equal(served(lambda: convolve(x, w, padding=1))[:, :, :9], before[:, :, :9])


def test_a_tap_gets_no_gradient_from_pixels_that_it_misses():
    torch.manual_seed(0)
    x, w = torch.randn(2, 32, 16, 16), torch.randn(32, 32, 3, 3)
    x[:, :, 9:] = -1e9
    early = lambda x, w: F.conv2d(x, w, padding=1)[:, :, :9]  # noqa: E731
    found = served(with_gradients, early, x, w)[2][:, :, :2]
    expected = with_gradients(early, x.double(), w.double())[2][:, :, :2]
    torch.testing.assert_close(found.double(), expected, atol=1e-3, rtol=1e-5)


def spread_by_hand(x, w, stride, groups):
    parts = []
    for image, filters in zip(x.chunk(groups, 1), w.chunk(groups), strict=True):
        sizes = [(n - 1) * stride + k for n, k in zip(x.shape[2:], w.shape[2:], strict=True)]
        part = x.new_zeros(len(x), w.shape[1], *sizes)
        for i, j in np.ndindex(*w.shape[2:]):
            terms = (image[:, :, None] * filters[:, :, i, j, None, None]).sum(1)
            part[:, :, i::stride, j::stride][..., : x.shape[2], : x.shape[3]] += terms
        parts.append(part)
    return torch.cat(parts, 1)


@pytest.mark.parametrize("stride", [1, 2, 3, 17])
@pytest.mark.parametrize(("channels", "groups"), [(1, 1), (16, 1), (16, 16)])
@pytest.mark.parametrize("tap", [INF, NAN])
def test_a_tap_that_is_not_finite_meets_no_inserted_zero(stride, channels, groups, tap):
    torch.manual_seed(0)
    x, w = torch.randn(1, channels, 7, 8).relu(), torch.randn(channels, channels // groups, 3, 3)
    w[0, 0, 0, 1] = tap
    expected = spread_by_hand(x, w, stride, groups)
    found = served(lambda: F.conv_transpose2d(x, w, stride=stride, groups=groups))
    torch.testing.assert_close(found, expected, equal_nan=True, atol=1e-4, rtol=1e-4)

    image = torch.zeros_like(expected, requires_grad=True)
    with accelerate(strict=True):
        F.conv2d(image, w, stride=stride, groups=groups).backward(x)
    torch.testing.assert_close(image.grad, expected, equal_nan=True, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("higher", [False, True])
def test_alpha_zero_drops_the_product(batch, higher):
    c, a = torch.ones(*batch, 3, 3), torch.full((*batch, 3, 3), NAN)
    name = "baddbmm" if batch else "addmm"
    assert torch.equal(served(lambda: getattr(torch, name)(c, a, a, beta=2, alpha=0)), 2 * c)
    op = getattr(torch.ops.halograd, name)
    found = with_gradients(lambda *inputs: op(*inputs, alpha=0), c, a, a, higher=higher)
    torch.testing.assert_close(found, (c, c, 0 * c, 0 * c))


@pytest.mark.parametrize("start", [1_700_000_000_123_456_789, 2**53 + 1, -(2**63) + 2000])
@pytest.mark.parametrize(("length", "step"), [(1000, 1), (1, 1), (0, 1), (1001, 7), (-1001, -3)])
def test_arange_counts_large_integers_exactly(start, length, step):
    found = served(torch.arange, start, start + length, step)
    assert found.tolist() == list(range(start, start + length, step))


def test_arange_takes_long_steps_and_sees_which_end_is_greater():
    for start, end, step in [(0, 2**60 + 1, 2**58), (-(2**62), 2**62 + 1, 2**61)]:
        assert served(torch.arange, start, end, step).tolist() == list(range(start, end, step))
    with pytest.raises(RuntimeError, match="cannot be reached"):
        served(torch.arange, 2**60 + 1, 2**60)


@pytest.mark.parametrize(
    ("dtype", "size"), [(torch.float32, 1e17), (torch.float32, 1e19), (torch.float64, 1e153)]
)
def test_a_variance_that_fits(dtype, size):
    x = torch.tensor([[size, 1e-17], [-size, -1e-17]], dtype=dtype).repeat(50000, 1)
    for found in (served(torch.var, x, 0), served(torch.var, x.T.contiguous(), 1)):
        assert found.tolist() == pytest.approx([size**2, 1e-34], rel=1e-4, abs=0)
    assert served(torch.var, torch.full((1000,), torch.finfo(dtype).max / 2, dtype=dtype)) == 0
    outlier = torch.zeros(100000, dtype=dtype)
    outlier[5] = 100 * size
    assert served(torch.var, outlier).item() == pytest.approx(size**2 / 10, rel=1e-4)


def test_batch_norm_of_values_whose_squares_add_up_beyond_f32():
    x = torch.tensor([[1e18, 1], [-1e18, -1]]).repeat(5000, 1)
    found = served(lambda: F.batch_norm(x, None, None, training=True))
    torch.testing.assert_close(found, x.sign(), atol=1e-4, rtol=0)


def repeated(*shape):
    return np.broadcast_to(np.float32(1), shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ops.sum(repeated(2**22, 2**21)),
        lambda: ops.sum(repeated(2**22, 2**21), [0]),
        lambda: ops.amax(repeated(2**22, 2**21), [1]),
        lambda: ops.mm(repeated(2**22, 2**21), repeated(2**21, 1)),
        lambda: ops.mm(repeated(2**22, 1), repeated(1, 2**21)),
        lambda: ops.add(repeated(2**30, 1), repeated(2**30)),
        lambda: ops.relu(repeated(2**30, 2**30)),
        lambda: ops.arange(0, 2**62 + 2**40),
        lambda: ops._softmax(repeated(2**31), 0),
        lambda: ops.constant_pad_nd(repeated(*[1] * 9), [0] * 18),
        lambda: ops.convolution(repeated(1, 1, 2, 2, 2), repeated(1, 1, 1, 1, 1)),
        lambda: ops.gather(repeated(*[1] * 9), 0, np.zeros([1] * 9, np.int64)),
    ],
)
def test_a_call_beyond_the_limits_is_not_implemented(call):
    with pytest.raises(NotImplementedError):
        call()
