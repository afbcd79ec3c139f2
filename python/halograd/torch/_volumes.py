"""3-D convolution as a 2-D one, whose channels take the taps along the depth too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._prims_common import suggest_memory_format


def _planes(volume: Tensor) -> Tensor:
    return volume.transpose(1, 2).flatten(0, 1)


class _Depth:
    """Takes the arguments of convolution from `stride` on."""

    def __init__(self, x: Tensor, weight: Tensor, *settings: Any) -> None:
        *sliding, self.is_transposed, extra, groups = settings
        lists = [list(each) * (3 if len(each) == 1 else 1) for each in (*sliding, extra)]
        if x.dim() != 5 or weight.dim() != 5 or any(len(each) != 3 for each in lists):
            raise NotImplementedError("it is no convolution along three dimensions")
        self.stride, self.padding, self.dilation, extra = (each[0] for each in lists)
        self.settings = (
            *(each[1:] for each in lists[:3]),
            self.is_transposed,
            lists[3][1:],
            groups,
        )
        self.batch, self.taps, self.weight = len(x), weight.size(2), weight.flatten(1, 2)
        self.span = self.dilation * (self.taps - 1) + 1
        self.pixels = x.size(2)
        if self.is_transposed:
            self.pixels = (x.size(2) - 1) * self.stride + self.span - 2 * self.padding + extra
        if (
            min(x.numel(), weight.numel(), self.stride, self.dilation, self.pixels) <= 0
            or not 0 <= extra < max(self.stride, self.dilation)
            or not 0 <= 2 * self.padding >= self.span - self.pixels
        ):
            raise NotImplementedError("it is empty, or its depth does not fit its settings")
        # ATen keeps that order only where it calls oneDNN.
        is_last = x.dtype != torch.float64 and torch.channels_last_3d in map(
            suggest_memory_format, (x, weight)
        )
        self.layout = torch.channels_last_3d if is_last else torch.contiguous_format

    def volume(self, planes: Tensor) -> Tensor:
        volume = planes.unflatten(0, (self.batch, -1)).transpose(1, 2)
        return volume.contiguous(memory_format=self.layout)

    def unfolded(self, volume: Tensor, positions: int | None = None) -> Tensor:
        if self.padding:
            volume = F.pad(volume, (0, 0, 0, 0, self.padding, self.padding))
        windows = volume.unfold(2, self.span, self.stride)[:, :, :positions, ..., :: self.dilation]
        return windows.permute(0, 2, 1, 5, 3, 4).flatten(0, 1).flatten(1, 2)

    def folded(self, planes: Tensor, bias: Tensor | None = None) -> Tensor:
        parts = planes.unflatten(1, (-1, self.taps)).unflatten(0, (self.batch, -1)).transpose(1, 2)
        shape = [*parts.shape[:2], self.pixels + 2 * self.padding, *parts.shape[4:]]
        total = parts.new_zeros(
            shape,
            dtype=torch.float32
            if parts.dtype.itemsize == 2 and parts.is_floating_point()
            else None,
        )
        for tap, part in enumerate(parts.unbind(3)):
            total[:, :, tap * self.dilation :: self.stride][:, :, : part.size(2)].add_(part)
        total = total.narrow(2, self.padding, self.pixels)
        if bias is not None:
            total.add_(bias.view(total.size(1), 1, 1, 1))
        return total.to(planes.dtype).contiguous(memory_format=self.layout)


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    depth = _Depth(x, weight, *settings)
    if depth.is_transposed:
        return depth.folded(
            torch.convolution(_planes(x), depth.weight, None, *depth.settings), bias
        )
    return depth.volume(torch.convolution(depth.unfolded(x), depth.weight, bias, *depth.settings))


def convolution_backward(
    g: Tensor, x: Tensor, weight: Tensor, _bias_sizes: Any, *rest: Any
) -> Sequence[Tensor | None]:
    *settings, wanted = rest
    depth = _Depth(x, weight, *settings)
    if depth.is_transposed:
        operands, finish = (depth.unfolded(g, x.size(2)), _planes(x)), depth.volume
    else:
        operands, finish = (_planes(g), depth.unfolded(x)), depth.folded
    for_x, for_weight, _ = torch.ops.aten.convolution_backward(
        *operands, depth.weight, None, *depth.settings, [*wanted[:2], False]
    )
    return (
        finish(for_x) if wanted[0] else None,
        for_weight.reshape(weight.shape).contiguous(memory_format=depth.layout)
        if wanted[1]
        else None,
        g.sum((0, 2, 3, 4)) if wanted[2] else None,
    )
