"""ATen's ops that need no kernel of their own, since they are calls of others."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from halograd.torch import _bags, _distances, _loss_scaling, _transformers, _volumes
from halograd.torch._host import CPU_HOST

# ATen's own kernels for these compute nothing but through the dispatcher.
BY_ATEN = re.compile(
    r"(alias|as_strided|detach|diagonal|expand|permute|select|slice|split|split_with_sizes|squeeze|t"
    r"|transpose|unbind|unfold|unsqueeze|view)_copy|(as_strided|diagonal)_scatter|diagonal_backward"
    r"|diag_embed|block_diag|roll|rot90|deg2rad|rad2deg|celu|dist|_euclidean_dist|allclose|_trilinear"
    r"|_chunk_cat|_unsafe_masked_index(_put_accumulate)?|masked_scatter_backward"
)


def _equal(a: Tensor, b: Tensor) -> bool:
    return bool(a.shape == b.shape and (a == b).all().item())


def _nonzero(x: Tensor) -> Tensor:
    if x.dim() == 0:
        return torch.empty(int((x != 0).item()), 0, dtype=torch.int64, device="cpu")
    return torch.stack(CPU_HOST.true_positions(x if x.dtype == torch.bool else x != 0)).t()


def _count_nonzero(x: Tensor, dims: int | list[int] | None = None) -> Tensor:
    return (x != 0).sum(dims)


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        raise NotImplementedError("its mask is not bool")
    x, mask = torch.broadcast_tensors(torch.atleast_1d(x), mask)
    return x[mask]


def _masked_scatter_(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if mask.dtype != torch.bool or source.dtype != x.dtype or mask.dim() > x.dim():
        raise NotImplementedError("its mask or its source does not fit")
    target = torch.atleast_1d(x)
    mask = mask.expand(target.shape)
    # A mask that picks whole rows needs only their positions.
    while mask.dim() > 1 and mask.numel() and (mask.stride(-1) == 0 or mask.size(-1) == 1):
        mask = mask[..., 0]
    row = target.shape[mask.dim() :]
    ranks = mask.flatten().cumsum(0)
    count = int(ranks[-1].item()) if len(ranks) else 0
    if count * row.numel() > source.numel():
        raise RuntimeError("masked_scatter_: source: has fewer elements than the mask has set")
    rows = source.flatten()[: count * row.numel()].view(count, *row)
    if row:
        target.index_put_(CPU_HOST.true_positions(mask), rows)
    elif count:
        spread = rows.index_select(0, ranks.sub_(1).clamp_min_(0)).view(target.shape)
        torch.where(mask, spread, target, out=target)
    return x


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return _masked_scatter_(x.clone(memory_format=torch.contiguous_format), mask, source)


def _norm(
    x: Tensor, order: float | None = 2, dims: list[int] | None = None, keepdim: bool = False
) -> Tensor:
    return torch.linalg.vector_norm(x, 2 if order is None else order, dims or None, keepdim)


def _isin_of_number(x: Tensor, number: float, **options: bool) -> Tensor:
    return x != number if options.get("invert") else x == number


# They are tried after the op of that name, and raise NotImplementedError before they write.
BY_US: dict[str, Callable[..., Any]] = {
    **_loss_scaling.IN_PARTS,
    **_transformers.IN_PARTS,
    "_cdist_backward": _distances.cdist_backward,
    "_cdist_forward": _distances.cdist,
    "_embedding_bag": _bags.forward,
    "_embedding_bag_backward": _bags.backward,
    "_embedding_bag_forward_only": _bags.forward,
    "_embedding_bag_per_sample_weights_backward": _bags.backward_for_factors,
    "_pdist_backward": _distances.pdist_backward,
    "_pdist_forward": _distances.pdist,
    "convolution": _volumes.convolution,
    "convolution_backward": _volumes.convolution_backward,
    "count_nonzero": _count_nonzero,
    "count_nonzero.dim_IntList": _count_nonzero,
    "equal": _equal,
    "isin.Tensor_Scalar": _isin_of_number,
    "masked_scatter": _masked_scatter,
    "masked_scatter_": _masked_scatter_,
    "masked_select": _masked_select,
    "nonzero": _nonzero,
    "norm.Scalar": _norm,
    "norm.ScalarOpt_dim": _norm,
}
