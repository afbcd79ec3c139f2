"""ATen's ops of nn.EmbeddingBag. Their arguments are in ATen's order."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

_SUM, _MEAN, _MAX = range(3)


def _bag_of_each(offsets: Tensor, count: int, has_end: bool) -> Tensor:
    if (
        len(offsets) <= has_end
        or offsets[0].item() != 0
        or (offsets[-1].item() != count if has_end else offsets[-1].item() > count)
        or (offsets[1:] < offsets[:-1]).any()
    ):
        raise NotImplementedError("its offsets do not divide its indices into bags")
    later = offsets[1:]
    starts = offsets.new_zeros(count + 1).index_add_(0, later, torch.ones_like(later))
    return starts[:count].cumsum(0, dtype=offsets.dtype)


def forward(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _scales_gradient: bool = False,
    mode: int = _SUM,
    _is_sparse: bool = False,
    factors: Tensor | None = None,
    has_end: bool = False,
    padding: int = -1,
) -> tuple[Tensor, ...]:
    if (weight.dim(), indices.dim(), offsets.dim()) != (2, 1, 1) or not (
        {indices.dtype, offsets.dtype} <= {torch.int32, torch.int64}
        and weight.is_floating_point()
        and weight.numel()
        and (
            factors is None
            or (mode, factors.dtype, factors.shape) == (_SUM, weight.dtype, indices.shape)
        )
    ):
        raise NotImplementedError("its arguments do not fit each other")
    offsets = offsets.to(torch.promote_types(offsets.dtype, indices.dtype))
    bags, count = _bag_of_each(offsets, len(indices), has_end), len(offsets) - has_end
    sizes = offsets.new_zeros(count)
    if mode != _SUM:
        sizes.index_add_(0, bags, (indices != padding).to(sizes.dtype))
    entries = (weight, indices, bags, count, padding)
    try:
        if mode == _MAX:
            winners = torch.ops.halograd.bag_argmax.default(*entries)
            rows = winners.clamp_min(0)
            out = weight.gather(0, rows).masked_fill_(winners < 0, 0)
            return out, bags, sizes, rows.to(sizes.dtype)
        out = torch.ops.halograd.bag_sums.default(*entries, factors)
    except IndexError as error:
        raise RuntimeError(str(error)) from None
    return (
        out.div_(sizes.clamp_min(1)[:, None]) if mode == _MEAN else out,
        bags,
        sizes,
        sizes.clone(),
    )


def _known_bags(bags: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    """ATen's own forward pass may leave them out."""
    return bags if len(bags) == len(indices) else _bag_of_each(offsets, len(indices), False)


def backward(
    g: Tensor, indices: Tensor, offsets: Tensor, bags: Tensor, sizes: Tensor, *rest: Any
) -> Tensor:
    winners, rows, scales_gradient, mode, is_sparse, factors, padding = (*rest, -1)[:7]
    if scales_gradient or is_sparse:
        raise NotImplementedError("its gradient is sparse, or scaled by frequency")
    if mode == _MAX:
        terms = g.masked_fill(sizes[: len(g), None] == 0, 0)
        return g.new_zeros(rows, g.size(1)).scatter_add_(0, winners, terms)
    if mode == _MEAN:
        g = g / sizes[: len(g), None].clamp_min(1)
    bags = _known_bags(bags, indices, offsets)
    gradient = torch.ops.halograd.bag_sums.default(g, bags, indices, rows, -1, factors)
    if padding >= 0:
        gradient[padding].zero_()
    return gradient


def backward_for_factors(
    g: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bags: Tensor,
    _mode: int,
    padding: int = -1,
) -> Tensor:
    terms = g.index_select(0, _known_bags(bags, indices, offsets))
    return terms.mul_(weight.index_select(0, indices)).sum(1).masked_fill_(indices == padding, 0)
