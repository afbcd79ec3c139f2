"""All that halograd asks of PyTorch's CUDA support: streams, memory, assertions and settings."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import torch

# PyTorch passes an assertion's message to its kernel in 256 bytes.
_LONGEST_MESSAGE = 250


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


def assert_on_device(block: torch.Tensor, message: str) -> None:
    """Fails PyTorch's next wait if the block's first byte is 0, as a bad index does in ATen."""
    start = f"halograd: {message}".encode()[:_LONGEST_MESSAGE].decode(errors="ignore")
    torch._assert_async(block[:1], start)


def alert_not_deterministic(why: str) -> None:
    if not torch.are_deterministic_algorithms_enabled():
        return
    message = (
        f"{why}, so it does not have a deterministic implementation on CUDA, "
        "but torch.use_deterministic_algorithms is on"
    )
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(message)
    warnings.warn(message, stacklevel=2)


def index_of(device: torch.device) -> int:
    if device.index is not None:
        return int(device.index)
    return int(torch.cuda.current_device()) if torch.cuda.is_initialized() else 0
