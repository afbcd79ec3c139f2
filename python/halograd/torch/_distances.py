"""cdist of batches that broadcast, and pdist, as cdist of equal batches."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


def _flat_batches(x1: Tensor, x2: Tensor) -> tuple[torch.Size, list[Tensor]]:
    batch = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    if x1.dim() == x2.dim() == 3 and len(x1) == len(x2):
        raise NotImplementedError("its batches are flat already")
    return batch, [x.expand(*batch, -1, -1).reshape(batch.numel(), *x.shape[-2:]) for x in (x1, x2)]


def cdist(x1: Tensor, x2: Tensor, *settings: Any) -> Tensor:
    batch, flat = _flat_batches(x1, x2)
    return torch.ops.aten._cdist_forward(*flat, *settings).view(*batch, x1.size(-2), x2.size(-2))


def cdist_backward(g: Tensor, x1: Tensor, x2: Tensor, p: float, distances: Tensor) -> Tensor:
    batch, flat = _flat_batches(x1, x2)
    g, distances = (x.reshape(batch.numel(), *x.shape[-2:]) for x in (g, distances))
    return torch.ops.aten._cdist_backward(g, *flat, p, distances).view(*batch, *x1.shape[-2:])


def _above_diagonal(count: int) -> Tensor:
    """Flat positions in a square. Each row's first pair skips what lies before it."""
    rows = torch.arange(1, max(count - 1, 1), device="cpu")
    steps = torch.ones(count * (count - 1) // 2, dtype=torch.int64, device="cpu")
    return steps.index_add_(0, rows * (2 * count - 1 - rows) // 2, rows + 1).cumsum(0)


def pdist(x: Tensor, p: float = 2) -> Tensor:
    # In that layout, lanes take pairs, and no sum crosses them.
    square = torch.ops.aten._cdist_forward(x, x.t().contiguous().t(), p, None)
    return square.flatten().index_select(0, _above_diagonal(len(x)))


def pdist_backward(g: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    positions = _above_diagonal(len(x))

    def symmetric(pairs: Tensor) -> Tensor:
        upper = x.new_zeros(len(x) ** 2).index_add_(0, positions, pairs).view(len(x), len(x))
        return upper + upper.t()

    return torch.ops.aten._cdist_backward(symmetric(g), x, x, p, symmetric(distances))
