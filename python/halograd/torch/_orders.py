"""ATen's order in memory, for the results whose order no Layout describes.

ATen draws random numbers in that order, so a dropout mask depends on it. Each rule takes the result
and ATen's arguments, and gives the strides that ATen would, or None if the result has them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._prims_common import make_channels_last_strides_for, suggest_memory_format

from halograd._native import Layout
from halograd.torch._calls import find_op
from halograd.torch._host import CPU_HOST

_Strides = Sequence[int] | None


def _is_channels_last(tensor: torch.Tensor) -> bool:
    return bool(suggest_memory_format(tensor) != torch.contiguous_format)


def _stack(result: torch.Tensor, tensors: list[torch.Tensor], dim: int = 0) -> _Strides:
    """A view of the tensors' concatenation."""
    dim %= result.dim()
    if dim == tensors[0].dim() or not all(map(_is_channels_last, tensors)):
        return None
    shape = [*tensors[0].shape]
    shape[dim] *= len(tensors)
    strides = [*make_channels_last_strides_for(shape)]
    strides.insert(dim, strides[dim] * tensors[0].shape[dim])
    return strides


def _pad(result: torch.Tensor, x: torch.Tensor, pad: list[int], _value: Any = 0) -> _Strides:
    """What only crops is a clone of a view."""
    if x.is_contiguous() or any(width > 0 for width in pad):
        return None
    return CPU_HOST.dense_strides(result.shape, x.stride())


def _convolution(result: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, *_: Any) -> _Strides:
    """In one dimension, it is a 2-D convolution of `x.contiguous()`."""
    if result.dim() != 3:
        return None
    models = (x, weight) if x.is_contiguous() else (weight,)
    if not any(_is_channels_last(model.unsqueeze(2)) for model in models):
        return None
    return result.stride(0), 1, result.shape[1]


def _loss_of_logits(result: torch.Tensor, _x: Any, target: torch.Tensor, *_: Any) -> _Strides:
    """It is computed in place on `1 - target`."""
    return CPU_HOST.dense_strides(result.shape, target.stride())


def _index(result: torch.Tensor, x: torch.Tensor, indices: list[Any]) -> _Strides:
    """An elementwise op of the indices, and of `x` with no step along the dimensions they span."""
    given = [index for index in indices if index is not None]
    if 1 not in result.shape and all(tensor.is_contiguous() for tensor in (x, *given)):
        return None
    masks = (torch.bool, torch.uint8)
    is_indexed = [
        index is not None
        for index in indices
        for _ in range(index.dim() if index is not None and index.dtype in masks else 1)
    ]
    dims = [dim for dim, flag in enumerate(is_indexed) if flag]
    kept = [stride for dim, stride in enumerate(x.stride()) if dim not in dims]
    spanned = result.dim() - len(kept)
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    models = [[*kept[:first], *[0] * spanned, *kept[first:]]]
    shape = result.shape[first : first + spanned]
    for index in given:
        # A mask stands for the positions of its true entries.
        positions = index.new_empty(shape[-1]) if index.dtype in masks else index
        lined_up = positions.expand(shape).view([*[1] * first, *shape, *[1] * (len(kept) - first)])
        models.append([*lined_up.expand(result.shape).stride()])
    return _elementwise_strides(result.shape, models)


def _elementwise_strides(shape: Sequence[int], models: list[list[int]]) -> _Strides:
    """The first model that steps along both of two dimensions decides which is the inner one."""

    def is_outside(a: int, b: int) -> bool | None:
        for model in models:
            if model[a] and model[b] and (model[a] != model[b] or shape[a] > shape[b]):
                return model[a] >= model[b]
        return None

    order = [*reversed(range(len(shape)))]
    for moving in range(1, len(order)):
        for place in reversed(range(moving)):
            verdict = is_outside(order[place], order[moving])
            if verdict:
                order[place], order[moving], moving = order[moving], order[place], place
            elif verdict is not None:
                break
    strides, stride = [0] * len(shape), 1
    for dim in order:
        strides[dim], stride = stride, stride * shape[dim]
    return strides


RULES: dict[str, Callable[..., _Strides]] = {
    "aten.binary_cross_entropy_with_logits.default": _loss_of_logits,
    "aten.constant_pad_nd.default": _pad,
    "aten.convolution.default": _convolution,
    "aten.index.Tensor": _index,
    "aten.stack.default": _stack,
}


def in_atens_order(name: str, result: torch.Tensor, args: Sequence[Any]) -> torch.Tensor:
    strides = RULES[name](result, *args) if result.numel() > 1 else None
    if strides is None or tuple(strides) == result.stride():
        return result
    moved = result.new_empty_strided(result.shape, strides)
    clone = find_op("halograd::clone")
    CPU_HOST.run_into(clone, [result], Layout.OWN, [moved], False, False)
    return moved
