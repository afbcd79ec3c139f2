"""NumPyHost's calls, for halograd.ops on tensors that autograd or a transform follows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from halograd._hosts import NUMPY
from halograd._native import Op, Parameter
from halograd.torch import _autograd, _graph_ops, _schemas, _writes
from halograd.torch._calls import Call, Point, map_tensors, tensors_in
from halograd.torch._dynamo import hide_from_dynamo
from halograd.torch._host import HOST, are_ordinary
from halograd.torch._masks import spell_out_masks
from halograd.torch._overload import Overload, draw_seed
from halograd.torch._symbols import example_of


def new_seed() -> torch.Tensor:
    """From PyTorch's generator, which a checkpoint restores when it runs again."""
    return draw_seed(None)


@functools.cache
def _overload_of(op: Op) -> Overload:
    """Only ATen's schema tells which arguments are indices."""
    pure = (o for o in _schemas.namesake_overloads(op) if not o.writes_results)
    return next(pure, None) or _schemas.own_overload(op)


def _converted(op: Op, name: str, value: Any, written: bool = False) -> Any:
    if isinstance(value, (list, tuple)):
        return [_converted(op, name, entry, written) for entry in value]
    if not isinstance(value, np.generic) and (
        value is None or isinstance(value, (torch.Tensor, torch.SymInt, int, float, str))
    ):
        return value
    array = NUMPY.take(op, name, value, written)
    return torch.as_tensor(array) if isinstance(array, np.ndarray) else torch.from_dlpack(array)


def _argument(op: Op, parameter: Parameter, value: Any) -> Any:
    if value is None or isinstance(value, torch.dtype):
        return value
    if parameter.kind == "dtype":
        name = "bfloat16" if value == "bfloat16" else np.dtype(value).name
        if not hasattr(torch, name):
            raise NotImplementedError(f"{op.name}: {parameter.name}: halograd has no {name}")
        return getattr(torch, name)
    converted = _converted(op, parameter.name, value, parameter.is_state)
    # Tracers do not see the value of a tensor that stands for a number.
    if parameter.kind == "integers" or not (parameter.kind == "tensor" or converted is value):
        return map_tensors(torch.Tensor.item, [converted])[0]
    return converted


def _arguments(op: Op, values: Sequence[Any]) -> list[Any]:
    return [_argument(op, *pair) for pair in zip(op.parameters, values, strict=True)]


def _run(op: Op, values: Sequence[Any], destinations: list[Any]) -> list[Any]:
    overload, request = _overload_of(op), Call(op, _arguments(op, values))
    if overload.spread:
        spell_out_masks(overload, request.arguments)
    if destinations or overload.states or not are_ordinary(tensors_in(request.arguments)):
        return _writes.call_and_copy(overload, request, destinations)
    return list(_autograd.call_at_once(request))


@hide_from_dynamo
def call(op: Op, values: Sequence[Any], writes_states: bool) -> list[Any]:
    if writes_states:
        return _run(op, values, [])
    return _graph_ops.call(Call(op, _arguments(op, values)))[: len(op.output_names)]


@hide_from_dynamo
def call_into(op: Op, values: Sequence[Any], out: list[Any]) -> None:
    if len(out) != len(op.output_names):
        raise ValueError(f"{op.name}: out: needs {len(op.output_names)} entries, not {len(out)}")
    _run(op, values, _converted(op, "out", out, written=True))


def _point(op: Op, values: Sequence[Any], outputs: list[Any]) -> Point:
    return Point(op, _arguments(op, values), _converted(op, "outputs", outputs))


@hide_from_dynamo
def vjp(
    op: Op,
    values: Sequence[Any],
    outputs: list[Any],
    cotangents: list[Any],
    wanted: list[bool],
    _may_alias: bool,
    _residuals: list[Any],
) -> list[Any]:
    point = _point(op, values, outputs)
    examples = example_of(point.arguments)

    def has_derivative(place: int) -> bool:
        alone = [other == place for other in range(len(wanted))]
        return not HOST.needs(op, examples, alone, False).refusal

    seeds = _converted(op, "cotangents", cotangents) + [None] * (len(outputs) - len(cotangents))
    return _graph_ops.vjp(point, seeds, [w and has_derivative(i) for i, w in enumerate(wanted)])


@hide_from_dynamo
def jvp(op: Op, values: Sequence[Any], outputs: list[Any], tangents: list[Any]) -> list[Any]:
    return _graph_ops.jvp(_point(op, values, outputs), _converted(op, "tangents", tangents))
