"""Calls of the ops that fewer models use, at typical sizes. groups.py lists the names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.peers.aten_calls import both_ways, distinct, forward, real, whole
from bench.peers.case import Job


def _volume() -> Tensor:
    return real(2, 32, 16, 56, 56)


def _images() -> Tensor:
    return real(8, 32, 64, 64)


def _rows() -> Tensor:
    return real(2048, 1024)


def _convolution(inputs: int, outputs: int, side: int, stride: int) -> Job:
    x, weight = real(2, inputs, 8, side, side), real(outputs, inputs, 3, 3, 3)
    return both_ways(partial(F.conv3d, stride=stride, padding=1), x, weight)


def _resized(mode: str, x: Tensor) -> Job:
    return both_ways(partial(F.interpolate, scale_factor=2, mode=mode), x)


def _sampled(mode: str) -> Job:
    grid = F.affine_grid(real(8, 2, 3) / 8 + torch.eye(2, 3), [8, 32, 64, 64], align_corners=False)
    return both_ways(partial(F.grid_sample, mode=mode, align_corners=False), _images(), grid)


def _bags(mode: str) -> Job:
    indices = whole(20_000, 2048, 30)
    return both_ways(partial(F.embedding_bag, indices, mode=mode), real(20_000, 64))


def _reduced(how: str) -> Job:
    index = whole(10_000, 50_000, 1).expand(-1, 64)
    return both_ways(
        lambda x, terms: x.scatter_reduce(0, index, terms, how), real(10_000, 64), real(50_000, 64)
    )


def _ctc() -> Job:
    rest = (1 + whole(31, 32, 40), [200] * 32, [40] * 32)
    return both_ways(lambda x: F.ctc_loss(x.log_softmax(2), *rest), real(200, 32, 32))


CASES: dict[str, Callable[[], Job]] = {
    "conv3d": lambda: _convolution(64, 64, 28, 1),
    "conv3d/strided": lambda: _convolution(64, 128, 28, 2),
    "conv3d/transposed": lambda: both_ways(
        partial(F.conv_transpose3d, stride=2), real(2, 64, 8, 28, 28), real(64, 32, 2, 2, 2)
    ),
    "avg_pool3d": lambda: both_ways(lambda x: F.avg_pool3d(x, 2), _volume()),
    "max_pool3d": lambda: both_ways(lambda x: F.max_pool3d(x, 2), _volume()),
    "adaptive_pool3d": lambda: both_ways(lambda x: F.adaptive_avg_pool3d(x, (4, 7, 7)), _volume()),
    "pad/reflect": lambda: both_ways(lambda x: F.pad(x, [3] * 4, "reflect"), _images()),
    "pad/replicate": lambda: both_ways(lambda x: F.pad(x, [1] * 6, "replicate"), _volume()),
    "grid/bilinear": lambda: _sampled("bilinear"),
    "grid/nearest": lambda: _sampled("nearest"),
    "grid/bicubic": lambda: _sampled("bicubic"),
    "unfold": lambda: both_ways(lambda x: F.unfold(x, 3, padding=1), _images()),
    "cdist/1": lambda: both_ways(partial(torch.cdist, p=1), *real(2, 512, 64)),
    "pdist": lambda: both_ways(F.pdist, real(512, 64)),
    "bags/mean": lambda: _bags("mean"),
    "bags/max": lambda: _bags("max"),
    "scatter_reduce/mean": lambda: _reduced("mean"),
    "scatter_reduce/amax": lambda: _reduced("amax"),
    "masked_scatter": lambda: forward(
        torch.masked_scatter, _rows(), real(2048, 1).expand(-1, 1024) > 0, _rows()
    ),
    "nonzero": lambda: forward(torch.nonzero, _rows() > 1),
    "roll": lambda: forward(torch.roll, real(8, 56, 56, 96), (3, 3), (1, 2)),
    "isin": lambda: forward(torch.isin, whole(100, 64, 4096), whole(100, 8)),
    "index_copy": lambda: forward(
        torch.index_copy, _rows(), 0, distinct(2048, 512), real(512, 1024)
    ),
    "bicubic": lambda: _resized("bicubic", _images()),
    "linear": lambda: _resized("linear", real(8, 128, 1024)),
    "trilinear": lambda: _resized("trilinear", real(2, 16, 16, 32, 32)),
    "std": lambda: both_ways(lambda x: x.std(1), _rows()),
    "var_mean": lambda: forward(torch.var_mean, _rows(), 1),
    "signbit": lambda: forward(torch.signbit, _rows()),
    "cumprod": lambda: both_ways(lambda x: x.cumprod(1), 1 + _rows() / 100),
    "cummax": lambda: forward(torch.cummax, _rows(), 1),
    "logcumsumexp": lambda: both_ways(lambda x: x.logcumsumexp(1), _rows()),
    "ctc": _ctc,
}
