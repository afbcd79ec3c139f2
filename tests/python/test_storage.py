"""Narrow dtypes, read and written where they lie, and calls whose cost follows their job."""

import itertools

import pytest
import torch
from torch.nn import functional as F

import halograd
from halograd.torch import accelerate

NARROW = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.float16,
    torch.bfloat16,
]


def numbers(*shape, dtype, limit=100):
    return torch.randint(-limit, limit + 1, shape).to(dtype)


def assert_as_in_eager(function, *inputs):
    ours, theirs = ([x.clone() for x in inputs] for _ in range(2))
    with accelerate(strict=True):
        found = function(*ours)
    torch.testing.assert_close([found, ours], [function(*theirs), theirs], rtol=0, atol=0)


def assign(x, index, value):
    x[index] = value
    return x


ROWS = torch.tensor([4, 0, 2])
MOVES = {
    "flip": lambda x: x.flip(-1),
    "flip/several": lambda x: x.transpose(0, 1).flip(0, 2),
    "pad": lambda x: F.pad(x, (2, 3, 1, 0), value=1),
    "pad/crops": lambda x: F.pad(x, (-1, 4, 2, -3, 0, 1)),
    "pad/nothing left": lambda x: F.pad(x, (-x.size(2), 5)),
    "select_scatter": lambda x: x.select_scatter(x[..., 1].flip(0), 2, -1),
    "weave": lambda x: x.flatten(1)[:3].t().contiguous(),
    "unweave": lambda x: x.flatten()[: x.numel() // 4 * 4].view(-1, 4).t().contiguous(),
    "many dimensions": lambda x: x.view(5, 1, 3, 11, -1).permute(3, 0, 4, 1, 2).contiguous(),
    "turn and convert": lambda x: x.transpose(1, 2).to(
        torch.float64, memory_format=torch.contiguous_format
    ),
    "rows": lambda x: x[ROWS],
    "gather": lambda x: x.gather(0, ROWS.view(3, 1, 1).expand(3, *x.shape[1:])),
    "write rows": lambda x: assign(x, ROWS, x[:3].flip(1)),
    "write through a mask": lambda x: assign(x, (slice(None), x[0, :, 0] != 0), 1),
    "add rows": lambda x: x.index_add_(0, ROWS, x[:3].flip(1)),
    "add by an expanded index": lambda x: x.scatter_add_(
        0, ROWS.view(3, 1, 1).expand_as(x[:3]), x.flip(0)
    ),
    "add": lambda x: x + x.flip(0),
    "product": lambda x: x * x[0],
    "largest": torch.max,
    "not": torch.logical_not,
    "compare": lambda x: torch.where(x > x[0], x, x[1]),
}


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("case", MOVES)
def test_each_dtype_at_short_and_long_rows(case, dtype):
    torch.manual_seed(0)
    for length in (3, 70):
        assert_as_in_eager(MOVES[case], numbers(5, 33, length, dtype=dtype))


def exact_in_bf16(function, *inputs):
    """Sums of small integers are exact in f32, so a result is rounded just once."""
    leaves = [x.requires_grad_() for x in inputs]
    wide = [x.detach().double().requires_grad_() for x in inputs]
    expected = function(*wide)
    cotangent = numbers(*expected.shape, dtype=torch.bfloat16, limit=3)
    with accelerate(strict=True):
        y = function(*leaves)
        found = [y, *torch.autograd.grad(y, leaves, cotangent)]
    expected = [expected, *torch.autograd.grad(expected, wide, cotangent.double())]
    torch.testing.assert_close(found, [x.bfloat16() for x in expected], rtol=0, atol=0)


def small(*shape):
    return numbers(*shape, dtype=torch.bfloat16, limit=3)


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 300, 70), (3, 77, 41), (8, 64, 9), (34, 2200, 50), (67, 130, 273), (40, 131, 48)],
)
def test_bf16_products_in_every_layout(m, k, n):
    torch.manual_seed(0)
    layouts = [
        lambda rows, columns: small(rows, columns),
        lambda rows, columns: small(columns, rows).t(),
        lambda rows, columns: small(rows, columns + 1)[:, 1:],
        lambda rows, columns: small(rows * columns + 1)[1:].view(rows, columns),
    ]
    for left, right in itertools.product(layouts, repeat=2):
        exact_in_bf16(torch.addmm, small(n), left(m, k), right(k, n))
    exact_in_bf16(torch.bmm, small(3, m, k), small(3, k, n))
    exact_in_bf16(torch.mm, small(m, 1).expand(m, k), small(k, n))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("channels", "taps", "options"),
    [
        (24, 3, {"stride": 2, "padding": 1}),
        (6, 5, {"padding": 3, "dilation": 2}),
        (40, 1, {}),
        (40, 1, {"stride": 2}),
        (17, 3, {"stride": 2}),
        (20, 2, {"groups": 2}),
    ],
)
def test_bf16_convolutions(channels, taps, options, layout):
    torch.manual_seed(0)
    x = small(4, channels * options.get("groups", 1), 13, 10).contiguous(memory_format=layout)
    weight = small(36, channels, taps, taps).contiguous(memory_format=layout)
    exact_in_bf16(lambda *xs: F.conv2d(*xs, **options), x, weight, small(36))


@pytest.mark.parametrize("rows", [1, 2, 8, 9, 40])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_int8_weights_and_the_gradient_of_the_activations(dtype, rows):
    torch.manual_seed(0)
    x = numbers(rows, 150, dtype=dtype, limit=2).requires_grad_()
    weight = torch.randint(-128, 128, (37, 150), dtype=torch.int8)
    scales, cotangent = (
        2.0 ** numbers(37, dtype=dtype, limit=2),
        numbers(rows, 37, dtype=dtype, limit=2),
    )
    y = torch.ops.halograd._weight_int8pack_mm(x, weight, scales)
    real = weight.double() * scales.double()[:, None]
    expected = [(x.double() @ real.T).to(dtype), (cotangent.double() @ real).to(dtype)]
    torch.testing.assert_close([y, *torch.autograd.grad(y, x, cotangent)], expected, rtol=0, atol=0)


def test_quantized_weights_must_be_bytes():
    with pytest.raises(RuntimeError, match="_weight_int8pack_mm: mat2: must be i8, not f32"):
        torch.ops.halograd._weight_int8pack_mm(torch.ones(1, 2), torch.ones(3, 2), torch.ones(3))


def test_a_users_op_takes_bf16_beside_f32_parameters():
    halograd.load("""
        #include "halograd/dsl.h"
        using namespace halograd::dsl;
        HG_OP(scaled_rows) {
          const Axis n = op.axis("N"), c = op.axis("C");
          const Tensor x = op.input("x", {n, c});
          op.output("out", x * op.input("scale", {c}));
        }""")
    x, scale = (
        small(9, 37).requires_grad_(),
        torch.full([37], 1 + 2**-8 + 2**-12, requires_grad=True),
    )
    y = torch.ops.halograd.scaled_rows(x, scale)
    gradients = torch.autograd.grad(y, [x, scale], torch.ones_like(y))
    expected = [(x * scale).bfloat16(), scale.expand(9, -1).bfloat16(), x.float().sum(0)]
    torch.testing.assert_close([y, *gradients], expected, rtol=0, atol=0)
