"""All that halograd asks of PyTorch's CUDA support: the current stream, and memory."""

from __future__ import annotations

from collections.abc import Sequence

import torch


def current_stream(index: int) -> int:
    return int(torch._C._cuda_getCurrentRawStream(index))


def empty(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, index: int
) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=torch.device("cuda", index))


def new_block(size: int, index: int) -> torch.Tensor | None:
    """None if there is no memory."""
    try:
        return empty((max(size, 1),), (1,), torch.uint8, index)
    except torch.OutOfMemoryError:
        return None


def index_of(device: torch.device) -> int:
    if device.index is not None:
        return int(device.index)
    return int(torch.cuda.current_device()) if torch.cuda.is_initialized() else 0
