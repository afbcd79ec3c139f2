"""The ops of bench/user in PyTorch, with the inputs on which they are timed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Formula = Callable[..., Any]


def _normal(*shape: int, scale: float = 1.0) -> Tensor:
    return (torch.randn(*shape) * scale).requires_grad_()


def _uniform(*shape: int, low: float, high: float) -> Tensor:
    return (torch.rand(*shape) * (high - low) + low).requires_grad_()


def _focal(x: Tensor, t: Tensor) -> Tensor:
    p, ce = x.sigmoid(), functional.binary_cross_entropy_with_logits(x, t, reduction="none")
    return ((0.25 * t + 0.75 * (1 - t)) * ce * (1 - (p * t + (1 - p) * (1 - t))) ** 2.0).mean()


def _lstm_cell(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = gates.chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def _fake_quant(w: Tensor, scale: Tensor) -> Tensor:
    c = (w / scale[:, None]).clamp(-8, 7)
    return (c + (c.round() - c).detach()) * scale[:, None]


def _stencil7(u: Tensor) -> Tensor:
    p, mid = functional.pad(u, (1,) * 6), slice(1, -1)
    sides = (slice(None, -2), slice(2, None))
    return u + 0.1 * (sum(p[s, mid, mid] + p[mid, s, mid] + p[mid, mid, s] for s in sides) - 6 * u)


def _causal_conv(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    full = functional.conv1d(x, w[:, None], bias, padding=w.shape[1] - 1, groups=len(w))
    return functional.silu(full[..., : x.shape[-1]])


def _causal_conv_by_shifts(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    taps, padded = w.shape[1], functional.pad(x, (w.shape[1] - 1, 0))
    terms = (padded[..., i : i + x.shape[-1]] * w[:, i, None] for i in range(taps))
    return functional.silu(sum(terms) + bias[:, None])


def _attention(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor, cap: float, width: int) -> Tensor:
    gap = torch.arange(k.shape[2]) - torch.arange(q.shape[2])[:, None]
    s = cap * torch.tanh(q @ k.mT * q.shape[-1] ** -0.5 / cap) + slopes[:, None, None] * gap
    return s.masked_fill((gap > 0) | (-gap >= width), -torch.inf).softmax(-1) @ v


def _banded(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor, cap: float, width: int) -> Tensor:
    """Each block of `width` queries sees two blocks of keys."""

    def two_blocks(t: Tensor) -> Tensor:
        blocks = functional.pad(t, (0, 0, width, 0)).unflatten(2, (-1, width))
        return torch.cat([blocks[:, :, :-1], blocks[:, :, 1:]], 3)

    gap = torch.arange(2 * width) - width - torch.arange(width)[:, None]
    raw = q.unflatten(2, (-1, width)) @ two_blocks(k).mT * q.shape[-1] ** -0.5
    s = cap * torch.tanh(raw / cap) + slopes[:, None, None, None] * gap
    before = (torch.arange(s.shape[2])[:, None, None] == 0) & (torch.arange(2 * width) < width)
    weights = s.masked_fill((gap > 0) | (-gap >= width) | before, -torch.inf).softmax(-1)
    return (weights @ two_blocks(v)).flatten(2, 3)


def _squared(x: Tensor, y: Tensor) -> Tensor:
    return (x[:, None] - y).square().sum(-1)


def _squared_by_matmul(x: Tensor, y: Tensor) -> Tensor:
    return x.square().sum(1)[:, None] + y.square().sum(1) - 2 * x @ y.T


def _chamfer(distances: Tensor) -> Tensor:
    return distances.min(1).values.mean() + distances.min(0).values.mean()


def _image_and_flow(n: int, c: int, side: int) -> list[Any]:
    same = torch.eye(2, 3).expand(n, 2, 3)
    grid = functional.affine_grid(same, [n, c, side, side], align_corners=False)
    return [_normal(n, c, side, side), (grid + 0.05 * torch.randn_like(grid)).requires_grad_()]


def _segment_softmax(x: Tensor, index: Tensor, nodes: int) -> Tensor:
    zeros, spread = x.new_zeros(nodes, x.shape[1]), index[:, None].expand_as(x)
    top = zeros.scatter_reduce(0, spread, x.detach(), "amax", include_self=False)
    p = (x - top.index_select(0, index)).exp()
    return p / zeros.index_add(0, index, p).index_select(0, index)


def _gated_sum(gates: Tensor, x: Tensor) -> Tensor:
    states = [torch.zeros(())]
    for gate, term in zip(gates.unbind(1), x.unbind(1)):
        states.append(gate * states[-1] + term)
    return torch.stack(states[1:], 1)


def _selective_scan(u: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor) -> Tensor:
    delta = functional.softplus(dt)[..., None]
    states = _gated_sum((delta * a).exp(), delta * u[..., None] * b[:, :, None])
    return (states * c[:, :, None]).sum(-1) + skip * u


def _points(scale: float = 1.0) -> list[Any]:
    return [_normal(8192, 3, scale=scale), _normal(8192, 3, scale=scale)]


# By op: its inputs, and the ways to write it. halograd's results must match the first's.
CASES: dict[str, tuple[Callable[[], list[Any]], list[Formula]]] = {
    "focal": (
        lambda: [_normal(100000, 80, scale=3), (torch.rand(100000, 80) < 0.1).float()],
        [_focal],
    ),
    "snake": (
        lambda: [_normal(8, 256, 4096), _uniform(256, low=0.5, high=2)],
        [lambda x, a: x + (a[:, None] * x).sin() ** 2 / (a[:, None] + 1e-9)],
    ),
    "lstm_cell": (lambda: [_normal(512, 4096), _normal(512, 1024)], [_lstm_cell]),
    "fake_quant": (lambda: [_normal(4096, 2048), _uniform(4096, low=0.1, high=0.5)], [_fake_quant]),
    "stencil7": (lambda: [_normal(192, 192, 192)], [_stencil7]),
    "causal_conv": (
        lambda: [_normal(4, 1024, 2048), _normal(1024, 4), _normal(1024)],
        [_causal_conv, _causal_conv_by_shifts],
    ),
    "grid_bilinear": (
        lambda: _image_and_flow(8, 32, 128),
        [lambda image, grid: functional.grid_sample(image, grid, align_corners=False)],
    ),
    "segment_softmax": (
        lambda: [_normal(1000000, 8), torch.randint(100000, (1000000,)), 100000],
        [_segment_softmax],
    ),
    "lora": (
        lambda: [
            _normal(2048, 1024),
            torch.randn(1024, 1024) / 32,
            _normal(16, 1024, scale=1 / 32),
            _normal(1024, 16),
        ],
        [lambda x, w, a, b: x @ w.T + 2 * (x @ a.T @ b.T)],
    ),
    "swiglu_mlp": (
        lambda: [
            _normal(2048, 768),
            *(_normal(2048, 768, scale=0.036) for _ in range(2)),
            _normal(768, 2048, scale=0.022),
        ],
        [lambda x, gate, up, down: (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T],
    ),
    "linear_ce": (
        lambda: [
            _normal(2048, 768),
            _normal(32000, 768, scale=0.036),
            torch.randint(32000, (2048,)),
        ],
        [lambda x, w, target: functional.cross_entropy(x @ w.T, target)],
    ),
    "int8_matmul": (
        lambda: [
            _normal(1, 4096),
            torch.randint(-128, 128, (4096, 4096), dtype=torch.int8),
            torch.rand(4096) / 100,
        ],
        [lambda x, w, scale: x @ w.to(x.dtype).T * scale],
    ),
    "conv3d_same": (
        lambda: [_normal(2, 32, 32, 32, 32), _normal(32, 32, 3, 3, 3)],
        [lambda x, w: functional.conv3d(x, w, padding=1)],
    ),
    "flex_attn": (
        lambda: [
            *(_normal(1, 8, 2048, 64) for _ in range(3)),
            2 ** -torch.arange(1.0, 9),
            30.0,
            256,
        ],
        [_attention, _banded],
    ),
    "pair_dist": (_points, [lambda x, y: _squared(x, y).sqrt(), torch.cdist]),
    "gauss_sum": (
        lambda: [*_points(0.58), _normal(8192)],
        [
            lambda x, y, b: (_squared(x, y) / -2).exp() @ b,
            lambda x, y, b: (_squared_by_matmul(x, y) / -2).exp() @ b,
        ],
    ),
    "chamfer": (
        _points,
        [lambda x, y: _chamfer(_squared(x, y)), lambda x, y: _chamfer(_squared_by_matmul(x, y))],
    ),
    "gated_sum": (
        lambda: [_uniform(4, 2048, 1024, low=0, high=1), _normal(4, 2048, 1024)],
        [_gated_sum],
    ),
    "selective_scan": (
        lambda: [
            *(_normal(2, 512, 768) for _ in range(2)),
            _uniform(768, 16, low=-1, high=0),
            *(_normal(2, 512, 16) for _ in range(2)),
            _normal(768),
        ],
        [_selective_scan],
    ),
}
