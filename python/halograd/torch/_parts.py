"""ATen's ops that need no kernel of their own, since they are calls of others."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch

from halograd.torch import _bags, _loss_scaling, _transformers, _volumes
from halograd.torch._host import CPU_HOST

Tensor = torch.Tensor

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
    return torch.stack(CPU_HOST.true_positions(x if x.dtype == torch.bool else x != 0), 1)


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
    positions = CPU_HOST.true_positions(mask.expand(target.shape))
    if len(positions[0]) > source.numel():
        raise RuntimeError("masked_scatter_: source: has fewer elements than the mask has set")
    target.index_put_(positions, source.flatten()[: len(positions[0])])
    return x


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return _masked_scatter_(x.clone(memory_format=torch.contiguous_format), mask, source)


def _norm(x: Tensor, order: float | None, dims: list[int], keepdim: bool = False) -> Tensor:
    return torch.linalg.vector_norm(x, 2 if order is None else order, dims or None, keepdim)


def _isin_of_number(x: Tensor, number: float, **options: bool) -> Tensor:
    return x != number if options.get("invert") else x == number


# They are tried after the op of that name, and raise NotImplementedError before they write.
BY_US: dict[str, Callable[..., Any]] = {
    **_loss_scaling.IN_PARTS,
    **_transformers.IN_PARTS,
    "_embedding_bag": _bags.forward,
    "_embedding_bag_backward": _bags.backward,
    "_embedding_bag_forward_only": _bags.forward,
    "_embedding_bag_per_sample_weights_backward": _bags.backward_for_factors,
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
    "norm.ScalarOpt_dim": _norm,
}
