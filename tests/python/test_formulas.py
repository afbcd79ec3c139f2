"""The ops that ATen lacks, against formulas in PyTorch. With them, every op has a reference."""

import math
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import make_tensor

from conformance import calls, registry
from conformance.calls import Call
from conformance.compare import Yardstick, assert_agree
from conformance.overloads import DRAWS, OVERLOADS

# test_random.py has their references.
RANDOM = {"_uniform", *DRAWS}


def add_rms_norm(x, residual, weight=None, eps=None):
    return F.rms_norm(x + residual, x.shape[-1:], weight, eps), x + residual


def batch_norm_relu(*args):
    out, mean, invstd = torch.native_batch_norm(*args)
    return out.relu(), mean, invstd


def cross_entropy(x, target, weight=None, reduction=1, ignore_index=-100):
    word = ("none", "mean", "sum")[reduction]
    return F.cross_entropy(x, target, weight, ignore_index=ignore_index, reduction=word)


def rope(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def take(x, positions):
    inside = (positions >= 0) & (positions < x.numel())
    return torch.where(inside, x.flatten()[positions * inside], 0)


def put(terms, positions, size, start, how):
    inside = (positions >= 0) & (positions < math.prod(size))
    flat = terms.new_full([math.prod(size)], start)
    return flat.scatter_reduce(0, positions[inside], terms[inside], how).view(size)


def max_pool_take(x, kernel_size, stride, padding, dilation, ceil_mode, indices):
    dims = len(kernel_size)
    return x.flatten(-dims).gather(-1, indices.flatten(-dims)).view_as(indices)


def gru_gates(of_input, of_state, state):
    reset, update, _ = (of_input + of_state).sigmoid().chunk(3, 1)
    fresh = (of_input.chunk(3, 1)[2] + reset * of_state.chunk(3, 1)[2]).tanh()
    return (1 - update) * fresh + update * state


def lstm_gates(gates, cell):
    opened, kept, fresh, shown = gates.chunk(4, 1)
    cell = kept.sigmoid() * cell + opened.sigmoid() * fresh.tanh()
    return shown.sigmoid() * cell.tanh(), cell


def bag_sums(weight, indices, bags, count, padding=-1, factors=None):
    members = (bags == torch.arange(count)[:, None]) & (indices != padding)
    wide = weight[indices].double() * (1 if factors is None else factors.double()[:, None])
    return (members.double() @ wide).to(weight.dtype)


def bag_argmax(weight, indices, bags, count, padding=-1):
    members = (indices[(bags == bag) & (indices != padding)] for bag in range(count))
    nothing = torch.full([weight.size(1)], -1)
    return torch.stack([m[weight[m].argmax(0)] if len(m) else nothing for m in members])


def ctc_states(in_previous, blank, label, repeats, is_first):
    arrivals = F.pad(in_previous.double().exp(), (0, 0, 1, -1))
    states = [(torch.full_like(arrivals[0], is_first), torch.zeros_like(arrivals[0]))]
    for arrival, *emitted in zip(arrivals, blank.double().exp(), label.double().exp(), strict=True):
        in_blank, in_label = states[-1]
        ready = in_blank + in_label + arrival * ~repeats
        states.append(((in_blank + arrival) * emitted[0], ready * emitted[1]))
    return tuple(torch.stack(x[1:]).log().to(blank.dtype) for x in zip(*states, strict=True))


def weight_int4_mm(x, packed, scales, offsets):
    bits = torch.stack([packed % 16, packed // 16], 2).view(*scales.shape, -1)
    wide = torch.promote_types(x.dtype, torch.float32)
    weight = bits * scales.to(wide)[..., None] + offsets.to(wide)[..., None]
    return (x.to(wide) @ weight.flatten(1).T).to(x.dtype)


def distances(x1, x2, p, order):
    wide = x1.to(torch.promote_types(x1.dtype, torch.float32))
    return torch.linalg.vector_norm(wide[..., None, :] - x2[..., None, :, :], order or p, -1).to(
        x1.dtype
    )


def distances_backward(g, x1, x2, p, norms, order):
    wide = [x.to(torch.promote_types(x.dtype, torch.float32)) for x in (g, x1, x2, norms)]
    return torch.ops.aten._cdist_backward(*wide[:3], order or p, wide[3]).to(g.dtype)


FORMULAS = {
    "_distances": distances,
    "_distances_backward": distances_backward,
    "_max_pool2d_take": max_pool_take,
    "_max_pool3d_take": max_pool_take,
    "_positions": lambda size: torch.arange(math.prod(size)).view(size),
    "_put_maxima": lambda *args: put(*args, -torch.inf, "amax"),
    "_put_largest": lambda *args: put(*args, -1, "amax"),
    "_put_sums": lambda *args: put(*args, 0, "sum"),
    "_take": take,
    "add_rms_norm": add_rms_norm,
    "bag_argmax": bag_argmax,
    "bag_sums": bag_sums,
    "batch_norm_relu": batch_norm_relu,
    "bias_gelu": lambda x, bias, approximate="none": F.gelu(x + bias, approximate=approximate),
    "cross_entropy": cross_entropy,
    "ctc_states": ctc_states,
    "gru_gates": gru_gates,
    "lstm_gates": lstm_gates,
    "rope": rope,
    "swiglu": lambda gate, up: F.silu(gate) * up,
    "weight_int4_mm": weight_int4_mm,
}


def samples(name, dtype):
    torch.default_generator.manual_seed(0)

    def constant(*shape, low=-3):
        return make_tensor(shape, dtype=dtype, device="cpu", low=low, high=3)

    def x(*shape):
        return constant(*shape).requires_grad_()

    def norm(shape, training):
        statistics = (constant(shape[1]), constant(shape[1], low=0.5))
        return (x(*shape), x(shape[1]), x(shape[1]), *statistics, training, 0.25, 1e-3)

    def quantized(rows, columns, groups, size):
        packed = torch.randint(256, (columns, groups * size // 2), dtype=torch.uint8)
        return x(rows, groups * size), packed, *constant(2, columns, groups)

    window = ([3, 2], [2, 1], [1, 0], [1, 2], True)
    winners = F.max_pool2d_with_indices(torch.randn(2, 3, 9, 7), *window)[1]
    cube = ([2, 3, 2], [1, 2, 1], [1, 1, 0], [1, 1, 2], False)
    in_cubes = F.max_pool3d_with_indices(torch.randn(2, 3, 4, 6, 5), *cube)[1]
    positions, targets = torch.randint(-2, 15, (3, 9)), torch.randint(37, (9,))
    entries = (torch.randint(5, (23,)), torch.randint(6, (23,)), 7)
    orders = [(3, 0), (3, 1), (3, 2)]
    rows = (constant(2, 5, 19), constant(2, 5, 37), constant(2, 19, 37))
    arguments = {
        "_distances": [(x(2, 5, 37), x(2, 19, 37), *order) for order in orders],
        "_distances_backward": [(*rows, p, constant(2, 5, 19, low=1), n) for p, n in orders],
        "_max_pool2d_take": [(x(2, 3, 9, 7), *window, winners)],
        "_max_pool3d_take": [(x(2, 3, 4, 6, 5), *cube, in_cubes)],
        "_positions": [([2, 3, 4],), ([],), ([0, 3],)],
        "_put_maxima": [(torch.randn(3, 9, dtype=torch.float64), positions, [3, 4])],
        "_put_largest": [(torch.randint(50, (3, 9)), positions, [3, 4])],
        "_put_sums": [(x(3, 9), positions, [3, 4])],
        "_take": [(x(3, 4), positions)],
        "add_rms_norm": [(x(2, 3, 37), x(2, 3, 37), x(37), 0.5), (x(67), x(67))],
        "bag_argmax": [(constant(5, 37), *entries, padding) for padding in (-1, 2)],
        "bag_sums": [(x(5, 37), *entries), (x(5, 37), *entries, 2, x(23))],
        "batch_norm_relu": [
            norm(shape, training) for shape in ((4, 3, 5, 7), (9, 17)) for training in (True, False)
        ],
        "bias_gelu": [(x(2, 3, 37), x(37)), (x(5, 67), x(67), "tanh")],
        "cross_entropy": [
            (x(9, 37), targets),
            (x(37), targets[0]),
            *((x(9, 37), targets, constant(37, low=0.5), r, int(targets[2])) for r in range(3)),
        ],
        "ctc_states": [(x(6, 19), x(6, 19), x(6, 19), torch.rand(19) < 0.5, True)],
        "gru_gates": [(x(5, 111), x(5, 111), x(5, 37))],
        "lstm_gates": [(x(5, 148), x(5, 37))],
        "rope": [(x(2, 3, 5, 38), x(5, 19), x(5, 19)), (x(7, 2), constant(7, 1), constant(7, 1))],
        "swiglu": [(x(3, 37), x(3, 37)), (x(), x())],
        "weight_int4_mm": [
            quantized(1, 19, 3, 64),
            quantized(6, 21, 2, 38),
            quantized(11, 5, 4, 2),
        ],
    }[name]
    # In ATen the saved statistics have no derivative.
    chosen = (lambda outputs: outputs[0]) if name == "batch_norm_relu" else (lambda y: y)
    return [Call(FORMULAS[name], args, for_derivatives=chosen) for args in arguments]


def test_every_op_has_a_reference():
    compared_with_aten = {registry.op_behind(op).name for ops in OVERLOADS.values() for op in ops}
    assert registry.OPS.keys() == compared_with_aten | FORMULAS.keys() | RANDOM


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.bfloat16], ids=["f64", "f32", "bf16"]
)
@pytest.mark.parametrize("name", FORMULAS)
def test_it_follows_its_formula(name, dtype):
    for call in samples(name, dtype):
        observers = [calls.values]
        if any(tensor.requires_grad for tensor in call.tensors()):
            observers += [calls.gradients, calls.tangents]
            observers += [calls.second_gradients] * (dtype == torch.float64)
        ours = replace(call, function=getattr(torch.ops.halograd, name))
        for observe in observers:
            expected, yardstick = observe(call), Yardstick(observe, call)
            assert_agree(observe(ours), expected, yardstick)
            assert_agree(observe(ours.noncontiguous()), expected, yardstick, check_layout=False)


@pytest.mark.parametrize("observe", [calls.tangents, calls.second_gradients])
@pytest.mark.parametrize("masking", ["none", "causal", "mask"])
@pytest.mark.parametrize("key_heads", [4, 2])
def test_the_derivatives_that_atens_attention_lacks(observe, masking, key_heads):
    torch.default_generator.manual_seed(0)
    shapes = [(2, 4, 19, 8), (2, key_heads, 37, 8), (2, key_heads, 37, 8)]
    inputs = tuple(torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes)
    mask = torch.randn(19, 37, dtype=torch.float64).masked_fill(torch.rand(19, 37) < 0.3, -math.inf)
    options = {"none": {}, "causal": {"is_causal": True}, "mask": {"attn_mask": mask}}[masking]
    ours = torch.ops.halograd._scaled_dot_product_flash_attention_for_cpu
    with sdpa_kernel(SDPBackend.MATH):
        expected = observe(
            Call(F.scaled_dot_product_attention, inputs, options | {"enable_gqa": True})
        )
    assert_agree(observe(Call(ours, inputs, options, lambda outputs: outputs[0])), expected)
