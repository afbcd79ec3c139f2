"""Users' ops that are saved, streamed and masked by cost, against their formulas in PyTorch."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.func import grad, vmap
from torch.profiler import profile

import halograd
import halograd.torch
from bench.peers.user_formulas import CASES

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.xdist_group("partitioning")


SOURCES = [*ROOT.glob("bench/user/*.cpp"), *ROOT.glob("examples/windowed_attention/*.cpp")]
SOURCES.append(Path(__file__).parent / "user_ops/partitioned.cpp")
# The files that have the others take long to build.
QUICK = ("pair_dist", "gauss_sum", "chamfer", "flex_attn")


def source_of(name):
    return next(path for path in SOURCES if f"HG_OP({name})" in path.read_text())


class Ops:
    """Builds an op's file when the op is first asked for."""

    def __getattr__(self, name):
        halograd.load(source_of(name))
        setattr(self, name, getattr(torch.ops.halograd, name))
        return getattr(self, name)


H = Ops()


def randn(*shapes, scale=1.0):
    return [scale * torch.randn(shape) for shape in shapes]


def labels(count, limit):
    return torch.randint(limit, (count,))


def window_formula(q, k, v, window, cap):
    age = torch.arange(k.shape[2] - q.shape[2], k.shape[2])[:, None] - torch.arange(k.shape[2])
    scores = cap * torch.tanh(q @ k.mT * q.shape[-1] ** -0.5 / cap)
    return scores.masked_fill((age < 0) | (age >= window), -torch.inf).softmax(-1) @ v


def blocks_formula(q, k, v, block, prefix):
    i, j = torch.arange(len(q))[:, None], torch.arange(len(k))
    return ((q @ k.T).tanh() * ((i // block == j // block) | (j < prefix))) @ v


def segment_max_formula(x, index, segments):
    empty = x.new_full((segments, x.shape[1]), -torch.inf)
    return empty.scatter_reduce(0, index[:, None].expand_as(x), x * x, "amax")


def chamfer_formula(x, y):
    """Unlike min(), amin() shares the gradient among ties."""
    distances = (x[:, None] - y).square().sum(-1)
    return distances.amin(1).mean() + distances.amin(0).mean()


FORMULAS = {name: formulas[0] for name, (_, formulas) in CASES.items()} | {
    "chamfer": chamfer_formula,
    "windowed_attention": window_formula,
    "blocks_and_prefix": blocks_formula,
    "segment_max": segment_max_formula,
    "low_rank": lambda x, a, b, scale: x @ a.T / scale @ b.T,
    "strided_conv_gelu": lambda x, w: F.gelu(F.conv2d(x, w, None, 2, w.shape[-1] // 2)),
    "saves_on_request": lambda x: x.sin().exp() + 1,
    "recomputes_on_request": lambda x, w: (x @ w.T).sin(),
}

# By op, its arguments at a size. Size 1 fits in one block, and size 40 takes many uneven ones.
ARGUMENTS = {
    "snake": lambda n: [torch.randn(3, 5, 33 * n), torch.rand(5) + 0.5],
    "lstm_cell": lambda n: randn((n, 4 * 19), (n, 19)),
    "fake_quant": lambda n: [torch.randn(7, 13 * n), torch.rand(7) / 4 + 0.2],
    "causal_conv": lambda n: randn((2, 5, 7 * n), (5, 4), (5,)),
    "grid_bilinear": lambda n: randn((2, n, 9, 11), (2, 5, 7, 2), scale=0.7),
    "segment_softmax": lambda n: [torch.randn(30 * n, 5), labels(30 * n, 7 * n), 8 * n],
    "segment_max": lambda n: [torch.randn(50 * n, 3), torch.arange(50 * n) % 9, 9],
    "lora": lambda n: randn((3 * n, 5 * n), (7, 5 * n), (3, 5 * n), (7, 3)),
    "low_rank": lambda n: [*randn((3 * n, 5 * n), (3, 5 * n), (7 * n, 3)), torch.rand(3) + 1],
    "swiglu_mlp": lambda n: randn(
        (13 * n, 4 * n), (9 * n, 4 * n), (9 * n, 4 * n), (5, 9 * n), scale=0.3
    ),
    "linear_ce": lambda n: [*randn((11 * n, 6), (53 * n, 6)), labels(11 * n, 53 * n)],
    "conv3d_same": lambda n: randn((2, 2 + n // 2, 5, 6, 7), (3 + n // 2, 2 + n // 2, 3, 3, 3)),
    "strided_conv_gelu": lambda n: randn((2, n, 9, 12), (n + 1, n, 3, 3), scale=0.3),
    "flex_attn": lambda n: [*randn(*[(1, 2, 17 * n, 8)] * 3), torch.rand(2), 5.0, 3 * n],
    "windowed_attention": lambda n: [
        *randn((2, 1, 13 * n, 8), (2, 1, 19 * n, 8), (2, 1, 19 * n, 5)),
        2 * n,
        3.0,
    ],
    "blocks_and_prefix": lambda n: [*randn((23 * n, 4), (21 * n, 4), (21 * n,)), 3 * n, n // 4],
    "pair_dist": lambda n: randn((19 * n, 3), (31 * n, 3)),
    "gauss_sum": lambda n: randn((19 * n, 2), (31 * n, 2), (31 * n,)),
    "chamfer": lambda n: randn((19 * n, 3), (31 * n, 3)),
    "saves_on_request": lambda n: randn((9 * n,)),
    "recomputes_on_request": lambda n: randn((n, 5), (3, 5)),
}


NAMES = [pytest.param(name, marks=[] if name in QUICK else pytest.mark.full) for name in ARGUMENTS]


def moves(name, position, value):
    return (
        torch.is_tensor(value)
        and value.is_floating_point()
        and (name, position) != ("flex_attn", 3)
    )


def with_gradients(name, function, arguments, dtype, order=1):
    arguments = [
        a.to(dtype) if torch.is_tensor(a) and a.is_floating_point() else a for a in arguments
    ]
    leaves = [a.detach().requires_grad_() for i, a in enumerate(arguments) if moves(name, i, a)]
    remaining = iter(leaves)
    latest = function(
        *(next(remaining) if moves(name, i, a) else a for i, a in enumerate(arguments))
    )
    found = latest = [latest] if torch.is_tensor(latest) else [*latest]
    for turn in range(order):
        seeds = [torch.arange(y.numel()).sin().reshape(y.shape).to(dtype) + 0.5 for y in latest]
        latest = torch.autograd.grad(
            latest, leaves, seeds, create_graph=turn + 1 < order, materialize_grads=True
        )
        found = [*found, *latest]
    return found


def assert_agree(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        room = tolerance * max(theirs.abs().max().item(), 1e-3)
        torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=room)


def compare(name, arguments, dtype=torch.float32, order=1):
    found = with_gradients(name, getattr(H, name), arguments, dtype, order)
    expected = with_gradients(name, FORMULAS[name], arguments, torch.float64, order)
    assert_agree(found, expected, 5e-5 if dtype == torch.float32 else 1e-10)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [1, 40])
@pytest.mark.parametrize("name", NAMES)
def test_values_and_gradients(name, size, dtype):
    torch.manual_seed(size)
    compare(name, ARGUMENTS[name](size), dtype)


@pytest.mark.parametrize("name", [case for case in NAMES if case.values != ("grid_bilinear",)])
def test_second_derivatives(name):
    """PyTorch has none of grid_sample to compare with."""
    torch.manual_seed(0)
    compare(name, ARGUMENTS[name](2), torch.float64, order=2)


IN_BLOCKS = ["linear_ce", "conv3d_same", "flex_attn", "windowed_attention", "blocks_and_prefix"]
IN_BLOCKS += ["pair_dist", "gauss_sum", "chamfer"]


@pytest.mark.parametrize("name", [case for case in NAMES if case.values[0] in IN_BLOCKS])
def test_second_derivatives_of_several_blocks(name):
    torch.manual_seed(0)
    arguments = ARGUMENTS[name](49)
    if name == "conv3d_same":
        arguments = randn((2, 5, 17, 19, 21), (3, 5, 3, 3, 3))
    compare(name, arguments, torch.float64, order=2)


def test_third_derivatives_and_forward_over_reverse_of_several_blocks():
    torch.manual_seed(0)
    x, y, b = (each.double() for each in ARGUMENTS["gauss_sum"](33))
    compare("gauss_sum", [x, y, b], torch.float64, order=3)

    def curvature(function):
        return torch.func.jvp(grad(lambda x: function(x, y, b).sin().sum()), (x,), (x.cos(),))

    assert_agree(curvature(H.gauss_sum), curvature(FORMULAS["gauss_sum"]), 1e-10)


@pytest.mark.parametrize("name", NAMES)
def test_a_caller_without_residuals_gets_the_same_gradients(name):
    torch.manual_seed(0)
    arguments = ARGUMENTS[name](40)

    def loss(first, function):
        results = function(first, *arguments[1:])
        return (results if torch.is_tensor(results) else results[0]).sin().sum()

    first = arguments[0].clone().requires_grad_()
    (expected,) = torch.autograd.grad(loss(first, getattr(H, name)), first)
    assert_agree([grad(loss)(arguments[0], getattr(H, name))], [expected], 1e-5)


@pytest.mark.parametrize("features", [1, 31, 32, 70])
def test_nearest_points_are_found_again_in_every_phase(features):
    torch.manual_seed(0)
    x, y = randn((641, features), (1025, features))
    compare("chamfer", [x, torch.cat([y, y[:100]])])


@pytest.mark.full
def test_an_extreme_that_the_author_compares_is_not_saved():
    torch.manual_seed(0)
    x, y, v = randn((700, 9), (900, 9), (900,))
    out = H.nearest_value(x, y, v.requires_grad_())
    assert all(saved is None or saved.shape != (700,) for saved in out.grad_fn.saved_tensors)
    (found,) = torch.autograd.grad(out.sum(), v)
    assert torch.equal(found, (x.double() @ y.double().T).argmax(1).bincount(minlength=900).float())


@pytest.mark.full
def test_logits_too_large_to_keep():
    torch.manual_seed(0)
    compare("linear_ce", [*randn((1300, 130), (10007, 130), scale=0.2), labels(1300, 10007)])


@pytest.mark.full
def test_a_segment_without_terms_is_minus_infinity_and_nan_wins():
    x = torch.tensor([[2.0], [-2.0], [torch.nan], [1.0]], requires_grad=True)
    out = H.segment_max(x, torch.tensor([0, 0, 2, 2]), 3)
    torch.testing.assert_close(out, torch.tensor([[4], [-torch.inf], [torch.nan]]), equal_nan=True)
    assert torch.autograd.grad(out[0, 0], x)[0][:2].tolist() == [[2], [-2]]


def saved_shapes(name, *arguments):
    shapes = []

    def note(tensor):
        shapes.append(tuple(tensor.shape))
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        getattr(H, name)(*(a.requires_grad_() if a.is_floating_point() else a for a in arguments))
    return shapes


@pytest.mark.full
def test_what_is_saved_follows_the_cost_and_the_author():
    def hidden_layers(rows, depth):
        weights = randn((500, depth), (500, depth), (3, 500))
        return saved_shapes("swiglu_mlp", torch.randn(rows, depth), *weights).count((rows, 500))

    assert hidden_layers(10, 128) == 2
    assert hidden_layers(10, 16) == hidden_layers(13000, 128) == 0
    assert saved_shapes("saves_on_request", torch.randn(7)) == [(7,), (7,)]
    assert saved_shapes("recomputes_on_request", *randn((7, 200), (3, 200))) == [(7, 200), (3, 200)]


@pytest.mark.full
def test_numpys_vjp_keeps_residuals_and_may_be_called_twice():
    arguments = ARGUMENTS["swiglu_mlp"](40)
    out, pull_back = halograd.vjp(H.swiglu_mlp.__name__, *(a.numpy() for a in arguments))
    leaves = [a.double().requires_grad_() for a in arguments]
    expected = torch.autograd.grad(FORMULAS["swiglu_mlp"](*leaves).sum(), leaves)
    for _ in range(2):
        assert_agree([*map(torch.from_numpy, pull_back(np.ones_like(out)))], expected, 5e-5)


@pytest.mark.full
def test_masked_tiles_are_skipped():
    """All pairs would take hours."""
    q, k, v = (x.requires_grad_() for x in randn(*[(1, 1, 1_000_000, 4)] * 3))
    out = H.windowed_attention(q, k, v, 5, 30.0)
    (found,) = torch.autograd.grad(out.sum(), v)
    end = [x[:, :, -50:].detach().requires_grad_() for x in (q, k, v)]
    expected = window_formula(*end, 5, 30.0)
    torch.testing.assert_close(out[:, :, -40:], expected[:, :, -40:])
    torch.testing.assert_close(
        found[:, :, -40:], torch.autograd.grad(expected.sum(), end[2])[0][:, :, -40:]
    )


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: vmap(f, (0, None)),
        lambda f: vmap(grad(lambda x, y: f(x, y).sum(), (0, 1)), (0, None)),
        lambda f: grad(lambda x, y: vmap(f, (0, None))(x, y).sin().sum(), (0, 1)),
        lambda f: lambda x, y: vmap(vmap(f, (0, None)), (1, None))(x.unflatten(0, (2, -1)), y),
        lambda f: lambda x, y: vmap(lambda t: torch.func.jvp(f, (x[0], y), (t, y)))(x),
    ],
)
def test_vmap_takes_as_many_calls_for_any_batch(transform):
    def calls(batch):
        x, y = (each.double() for each in randn((batch, 4, 3), (5, 3)))
        with profile() as events:
            found = transform(H.pair_dist)(x, y)
        torch.testing.assert_close(found, transform(FORMULAS["pair_dist"])(x, y))
        return sum(event.name.startswith("halograd") for event in events.events())

    assert calls(4) == calls(40) > 0


def test_forward_mode_around_vmap():
    x, y = (each.double() for each in randn((3, 4, 2), (5, 2)))

    def moved(function):
        return torch.func.jvp(vmap(function, (0, None)), (x, y), (x.cos(), y))

    torch.testing.assert_close(moved(H.pair_dist), moved(FORMULAS["pair_dist"]))


MEASURE_PEAK = """
import re, sys, torch, halograd, halograd.torch
from bench.peers.user import UserCase
def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1e3
halograd.load(sys.argv[2])
torch.ones(2, requires_grad=True).backward(torch.ones(2))
case = UserCase(sys.argv[1])
open("/proc/self/clear_refs", "w").write("5")
before = megabytes("VmRSS")
results = case.ours()()
print(megabytes("VmHWM") - before - sum(x.nbytes for x in [*results, results[0]]) / 1e6)
"""


@pytest.mark.full
@pytest.mark.parametrize("name", ["linear_ce", "gauss_sum", "chamfer", "conv3d_same"])
def test_large_intermediates_take_little_memory(name):
    """Beyond the inputs, the output, its cotangent and the gradients."""
    command = [sys.executable, "-c", MEASURE_PEAK, name, source_of(name)]
    peak = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert float(peak) < 64


MEASURE_SECOND_ORDER = (
    MEASURE_PEAK.partition("case = ")[0]
    + """
r = lambda *shape: torch.randn(shape, requires_grad=True)
inputs = eval(sys.argv[3])
leaves = [x for x in inputs if torch.is_tensor(x) and x.requires_grad]
open("/proc/self/clear_refs", "w").write("5")
before = megabytes("VmRSS")
out = getattr(torch.ops.halograd, sys.argv[1])(*inputs)
gradients = torch.autograd.grad(out.square().sum(), leaves, create_graph=True)
torch.autograd.grad(sum(each.square().sum() for each in gradients), leaves)
print(megabytes("VmHWM") - before)
"""
)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("linear_ce", "r(4096, 32), r(16384, 32), torch.randint(16384, (4096,))"),
        ("gauss_sum", "r(4096, 3), r(5461, 3), r(5461)"),
        ("chamfer", "r(4096, 3), r(5461, 3)"),
        ("flex_attn", "[*(r(1, 4, 4096, 16) for _ in 'qkv'), torch.rand(4)]"),
        ("conv3d_same", "r(1, 16, 32, 32, 32), r(16, 16, 5, 5, 5)"),
    ],
)
def test_second_derivatives_never_hold_a_large_intermediate(name, inputs):
    """Each of these has some, of 260 MB."""
    command = [sys.executable, "-c", MEASURE_SECOND_ORDER, name, source_of(name), inputs]
    peak = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert float(peak) < 260
