"""Single calls in PyTorch, which run through accelerate() beside eager.

Each case makes its tensors, and gives the job. groups.py lists the names.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from bench.peers.case import Job

BF16 = torch.bfloat16


def real(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape).to(dtype)


def half(*shape: int) -> torch.Tensor:
    return real(*shape, dtype=BF16)


def whole(limit: int, *shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return torch.randint(limit, shape, dtype=dtype)


def pixels(*shape: int) -> torch.Tensor:
    return whole(256, *shape, dtype=torch.uint8)


def distinct(limit: int, count: int) -> torch.Tensor:
    return torch.randperm(limit)[:count]


def forward(function: Callable[..., Any], *arguments: Any) -> Job:
    def job() -> list[torch.Tensor]:
        results = function(*arguments)
        return [results] if torch.is_tensor(results) else [*results]

    return job


def both_ways(function: Callable[..., Any], *arguments: Any, moving: int | None = None) -> Job:
    """With the gradients of the first `moving` arguments, or of all."""
    leaves = [argument.requires_grad_() for argument in arguments[:moving]]
    cotangent = torch.randn_like(function(*arguments))

    def job() -> list[torch.Tensor]:
        result = function(*arguments)
        return [result, *torch.autograd.grad(result, leaves, cotangent)]

    return job


def written(function: Callable[..., Any], target: torch.Tensor, *arguments: Any) -> Job:
    """Gives the target's start, since comparing all of it would take longer than the call."""
    start = target.view(-1)[:100_000]

    def job() -> list[torch.Tensor]:
        function(target, *arguments)
        return [start]

    return job


def _new_stack(count: int) -> Job:
    """No earlier call has had that many, so each must be planned."""
    parts = [real(8) for _ in range(count)]

    def job() -> list[torch.Tensor]:
        parts.append(parts[-1])
        return [torch.stack(parts)[:count]]

    return job


def _assign(target: torch.Tensor, index: Any, values: Any) -> None:
    target[index] = values


CASES: dict[str, Callable[[], Job]] = {
    "cliff/rows/u8": lambda: forward(lambda x, i: x[i], pixels(60000, 784), whole(60000, 128)),
    "cliff/embedding/bf16": lambda: forward(F.embedding, whole(50257, 1, 8), half(50257, 768)),
    "cliff/nll_loss/bf16": lambda: forward(
        partial(F.nll_loss, reduction="none"), half(512, 32000), whole(32000, 512)
    ),
    "cliff/index/i32": lambda: forward(
        lambda x, i: x[i], whole(99, 10_000_000, dtype=torch.int32), whole(10_000_000, 1000)
    ),
    "cliff/gather/bf16": lambda: forward(torch.gather, half(512, 32000), 1, whole(32000, 512, 8)),
    "cliff/stack/10000": lambda: _new_stack(10_000),
    "cliff/stack/30000": lambda: _new_stack(30_000),
    "cliff/index_put_": lambda: written(_assign, real(10**7), distinct(10**5, 16), real(16)),
    "cliff/kv_cache": lambda: written(
        _assign, real(1, 8, 4096, 64), (..., torch.tensor([7]), slice(None)), real(1, 8, 1, 64)
    ),
    "cliff/index_add_": lambda: written(
        torch.Tensor.index_add_, real(100_000, 64), 0, whole(1000, 32), torch.zeros(32, 64)
    ),
    "cliff/scatter_": lambda: written(
        torch.Tensor.scatter_, real(256, 32000), 1, whole(32000, 256, 1), real(256, 1)
    ),
    "cliff/patches": lambda: both_ways(
        lambda x, w: F.conv2d(x, w, stride=32), real(2, 3, 224, 224), real(192, 3, 32, 32)
    ),
    "cliff/frames": lambda: both_ways(
        lambda x, w: F.conv1d(x, w, stride=160), real(2, 1, 16000), real(256, 1, 400)
    ),
    "cliff/flip/u8": lambda: forward(torch.flip, pixels(64, 3, 224, 224), [3]),
    "cliff/pad/u8": lambda: forward(F.pad, pixels(64, 3, 224, 224), [4, 4, 4, 4]),
    "cliff/max/u8": lambda: forward(torch.max, pixels(64, 3, 224, 224)),
    "cliff/add/u8": lambda: forward(torch.add, pixels(10**7), pixels(10**7)),
    "cliff/not/bool": lambda: forward(torch.logical_not, real(10**7) > 0),
    "cliff/add/i32": lambda: forward(torch.add, *whole(99, 2, 10**7, dtype=torch.int32)),
    "cliff/bmm/4x4": lambda: forward(torch.bmm, real(100_000, 4, 4), real(100_000, 4, 1)),
    "cliff/one_hot": lambda: forward(F.one_hot, whole(1000, 4096), 1000),
    "cliff/column": lambda: both_ways(lambda x: x[:, 0], real(10**6, 3)),
    "cliff/pad/narrow": lambda: forward(F.pad, real(10**6, 3), [0, 1]),
    "cliff/scatter_add": lambda: forward(
        torch.scatter_add,
        real(50_000, 64),
        0,
        whole(50_000, 200_000, 1).expand(-1, 64),
        real(200_000, 64),
    ),
    "cliff/masked_write": lambda: written(_assign, real(2000, 2000), real(2000, 2000) > 0, 0),
    "cliff/adaptive_pool": lambda: forward(F.adaptive_avg_pool2d, real(8, 64, 56, 56), 7),
    "cliff/max_pool/nchw": lambda: both_ways(
        lambda x: F.max_pool2d(x, 3, 2, 1), real(8, 64, 112, 112)
    ),
    "cliff/permute/6d": lambda: forward(
        lambda x: x.permute(0, 2, 4, 3, 5, 1).contiguous(), real(32, 3, 14, 16, 14, 16)
    ),
    "cliff/mv/transposed": lambda: forward(torch.mv, real(4096, 4096).T, real(4096)),
    "cliff/cumsum/narrow": lambda: forward(torch.cumsum, real(10**6, 2), 1),
    "cliff/sort/narrow": lambda: forward(torch.sort, real(100_000, 4)),
    "bf16/linear": lambda: both_ways(F.linear, half(1024, 768), half(3072, 768)),
    "bf16/linear/32": lambda: forward(F.linear, half(32, 2048), half(5632, 2048), half(5632)),
    "bf16/conv/strided": lambda: both_ways(
        lambda x, w: F.conv2d(x, w, stride=2, padding=1), half(8, 64, 56, 56), half(128, 64, 3, 3)
    ),
    "bf16/conv3x3": lambda: both_ways(
        lambda x, w: F.conv2d(x, w, padding=1), half(8, 128, 28, 28), half(128, 128, 3, 3)
    ),
    "bf16/layer_norm": lambda: both_ways(
        lambda x, w, b: F.layer_norm(x, [768], w, b),
        half(4096, 768),
        half(768),
        half(768),
        moving=1,
    ),
    "bf16/gelu": lambda: both_ways(F.gelu, half(1024, 3072)),
    "bf16/add": lambda: forward(torch.add, half(4096, 3072), half(4096, 3072)),
    "bf16/softmax": lambda: both_ways(lambda x: x.softmax(-1), half(96, 128, 512)),
    "bf16/sum": lambda: forward(torch.sum, half(4096, 3072), 1),
    "bf16/attention": lambda: both_ways(F.scaled_dot_product_attention, *half(3, 2, 8, 256, 64)),
}
