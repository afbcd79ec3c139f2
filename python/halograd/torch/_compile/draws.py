"""Random ops from one seed for each run, so that they fuse and need no PyTorch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from halograd.torch._compile.emit import emit_call
from halograd.torch._compile.rewrites import rule
from halograd.torch._compile.tracer import Tracer
from halograd.torch._overload import SEED_LIMIT

aten = torch.ops.aten

# As rewrites.RESULTS.
DROPOUT: dict[Any, Callable[..., Any]] = {}
WITHOUT_PYTORCH: dict[Any, Callable[..., Any]] = {}


def next_seed(tracer: Tracer) -> Tensor:
    """All of a run's seeds follow from one, so backward can draw the same numbers again."""
    if tracer.seed is None:
        tracer.seed = tracer.new_input((), (), torch.int64)
    tracer.draws += 1
    return tracer.seed + (tracer.draws << 40)


def _uniform(tracer: Tracer, shape: Sequence[Any]) -> Tensor:
    seed = next_seed(tracer)
    positions = torch.empty(shape, dtype=torch.int64, device="cpu")
    numbers = torch.empty(shape, dtype=torch.float32, device="cpu")
    with torch.utils._python_dispatch._pop_mode_temporarily():
        emit_call(tracer, "_positions", [list(shape)], [positions])
        emit_call(tracer, "_uniform", [seed, positions], [numbers])
    return numbers


def _normal(tracer: Tracer, shape: Sequence[Any]) -> Tensor:
    radius = (-2 * torch.log1p(-_uniform(tracer, shape))).sqrt()
    return radius * (2 * math.pi * _uniform(tracer, shape)).cos()


@rule(DROPOUT, aten.bernoulli_.float)
def _bernoulli(tracer: Tracer, x: Tensor, p: float = 0.5, generator: Any = None) -> Any:
    if generator is not None or not 0 <= p <= 1:
        return NotImplemented
    return x.copy_(_uniform(tracer, x.shape) < p)


@rule(DROPOUT, aten.native_dropout.default)
def _dropout(tracer: Tracer, x: Tensor, p: float, is_training: bool | None) -> Any:
    p = 0 if is_training is False else p
    kept = _uniform(tracer, x.shape) < 1 - p
    return x * kept * (0 if p == 1 else 1 / (1 - p)), kept


@rule(DROPOUT, aten.randint.default)
def _seed(tracer: Tracer, high: Any, shape: Sequence[Any], **_options: Any) -> Any:
    """That of one of our own random ops."""
    return next_seed(tracer) if not shape and high == SEED_LIMIT else NotImplemented


def _draw(numbers: Any, allocate: Any, tracer: Tracer, *args: Any, **options: Any) -> Any:
    result = allocate(*args, **options)
    if result.dtype.itemsize < 4:
        return NotImplemented
    return result.copy_(numbers(tracer, result.shape))


for _name, _numbers in (("rand", _uniform), ("randn", _normal)):
    WITHOUT_PYTORCH[getattr(aten, _name).default] = functools.partial(
        _draw, _numbers, aten.empty.memory_format
    )
    WITHOUT_PYTORCH[getattr(aten, f"{_name}_like").default] = functools.partial(
        _draw, _numbers, aten.empty_like.default
    )


@rule(WITHOUT_PYTORCH, aten.uniform_.default)
def _uniform_between(
    tracer: Tracer, x: Tensor, low: float = 0, high: float = 1, **_options: Any
) -> Any:
    return x.copy_(_uniform(tracer, x.shape) * (high - low) + low)


@rule(WITHOUT_PYTORCH, aten.normal_.default)
def _normal_about(
    tracer: Tracer, x: Tensor, mean: float = 0, std: float = 1, **_options: Any
) -> Any:
    return x.copy_(_normal(tracer, x.shape) * std + mean)


@rule(WITHOUT_PYTORCH, aten.bernoulli.default)
def _bernoulli_of(tracer: Tracer, p: Tensor, **_options: Any) -> Any:
    return (_uniform(tracer, p.shape) < p).to(p.dtype)


@rule(WITHOUT_PYTORCH, aten._assert_async.default, aten._assert_async.msg)
def _assert_by_index(tracer: Tracer, condition: Tensor, _message: str = "") -> None:
    """If it is false, an index is out of range."""
    looked_up = torch.zeros(1, device="cpu").index_select(0, condition.logical_not().long().view(1))
    tracer.assertions.append(tracer.view(looked_up).buffer)


@rule(WITHOUT_PYTORCH, aten.exponential_.default)
def _exponential(tracer: Tracer, x: Tensor, rate: float = 1, **_options: Any) -> Any:
    """It is never 0, whose logarithm a Gumbel draw would take."""
    return x.copy_(-torch.log1p(-_uniform(tracer, x.shape).clamp(min=2**-25)) / rate)
