"""An op's composite VJP, replayed as ops that PyTorch can differentiate again."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from halograd._native import CallKind, Parameter, Spec
from halograd.torch import _graph_ops
from halograd.torch._calls import Call, Point, find_op, tensors_in
from halograd.torch._graph_ops import call_by_name
from halograd.torch._host import HOST
from halograd.torch._symbols import Symbols


def _moved(value: torch.Tensor, device: Any) -> torch.Tensor:
    """A rule may expand what stood for a number, and then it must lie with the others."""
    return value if device == "cpu" or not value.is_cpu else value.to(device)


def _constant(shape: Sequence[Any], value: Any, dtype: torch.dtype, device: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return _moved(call_by_name("_to_copy", value, dtype), device).reshape(()).expand(shape)
    return torch.scalar_tensor(value, dtype=dtype, device=device).expand(shape)


_VIEWS: dict[CallKind, Callable[..., Any]] = {
    CallKind.PERMUTE: lambda x, dims: x.permute(dims),
    CallKind.RESHAPE: lambda x, shape: x.reshape(shape),
    CallKind.EXPAND: lambda x, shape: x.expand(shape),
    CallKind.NARROW: lambda x, dim, start, length: x.narrow(dim[0], start[0], length[0]),
    CallKind.CONVERT: lambda x, dtype: call_by_name("_to_copy", x, dtype),
}


def _spread(ids: Sequence[int], present: Sequence[bool]) -> list[int]:
    remaining = iter(ids)
    return [next(remaining) if flag else -1 for flag in present]


class Replay:
    """The VJP at a point, for the cotangents that are not None. It runs once."""

    def __init__(self, point: Point, cotangents: Sequence[Any], wanted: Sequence[bool]) -> None:
        self._symbols = Symbols()
        self._device = _graph_ops.device_of([*cotangents, *point.values()])
        kinds = [parameter.kind for parameter in point.op.parameters]
        pairs = list(zip(point.arguments, kinds, strict=True))
        # A tensor that is read as a number, such as a seed, becomes a symbol and gets no id.
        named = [
            self._symbols.standing_for(argument)
            if kind != "tensor" and isinstance(argument, torch.Tensor)
            else self._symbols.named(argument)
            for argument, kind in pairs
        ]
        traced = [kind == "tensor" for argument, kind in pairs for _ in tensors_in([argument])]
        self._program = program = HOST.trace_vjp(
            point.op,
            named,
            list(itertools.compress(wanted, traced)),
            [cotangent is not None for cotangent in cotangents],
        )
        self._point_ids = _spread(program.inputs, traced) + program.outputs
        self._gradient_ids = _spread(program.gradients, traced)
        self._values: dict[int, Any] = dict(zip(program.cotangents, cotangents, strict=True))
        for key, value in zip(self._point_ids, point.values(), strict=True):
            # A rule may pass on what was not kept, for its shape. NaN shows if it reads it.
            if isinstance(value, Spec):
                filler = math.nan if value.dtype.is_floating_point else 0
                value = _constant(value.shape, filler, value.dtype, self._device)
            elif value is not None and key >= 0:
                value = _moved(value, self._device)
            self._values[key] = value
        for key, number, dtype in program.numbers:
            self._values[key] = _constant((), self._symbols.evaluate(number), dtype, self._device)

    def gradients(self) -> list[Any]:
        return self._run(self._gradient_ids)

    def pull_back(
        self, seeds: Sequence[Any], of_point: Sequence[bool], of_cotangents: Sequence[bool]
    ) -> list[Any]:
        """Differentiates gradients(): by the point's values, and then by the cotangents."""
        ids, varies = self._point_ids + self._program.cotangents, [*of_point, *of_cotangents]
        seed_ids, found = self._program.pull_back(
            [-1 if s is None else key for key, s in zip(self._gradient_ids, seeds, strict=True)],
            [key if flag else -1 for key, flag in zip(ids, varies, strict=True)],
        )
        self._values.update(zip(seed_ids, seeds, strict=True))
        return self._run(found)

    def _run(self, wanted: Sequence[int]) -> list[Any]:
        for index in range(self._program.finish(wanted)):
            kind, name, declared, results, outputs, cotangents, released = self._program.call(index)
            if kind is CallKind.OP:
                found = _graph_ops.call(self._call(name, declared))
            elif kind is CallKind.VJP:
                op, arguments, _ = self._call(name, declared)
                results = _by_tensor(results, declared, arguments)
                point = Point(op, arguments, self._read(outputs))
                found = _graph_ops.vjp(point, self._read(cotangents), [k >= 0 for k in results])
            elif kind is CallKind.FULL:
                shape, (value,), dtype = map(self._argument, declared)
                found = [_constant(shape, value, dtype, self._device)]
            else:
                found = [_VIEWS[kind](*map(self._argument, declared))]
            self._values.update(zip(results, found, strict=False))
            for key in released:
                self._values.pop(key, None)
        return self._read(wanted)

    def _read(self, keys: Sequence[int]) -> list[Any]:
        return [self._values[key] if key >= 0 else None for key in keys]

    def _call(self, name: str, declared: Sequence[Any]) -> Call:
        op = find_op(name)
        pairs = itertools.zip_longest(declared, op.parameters)
        return Call(op, [self._argument(argument, parameter) for argument, parameter in pairs])

    def _argument(self, declared: Any, parameter: Parameter | None = None) -> Any:
        if declared is None:
            return None
        keys, numbers, dtype = declared
        if dtype is not None:
            return dtype
        if keys and not numbers:
            tensors = self._read(keys)
            return tensors if parameter and parameter.is_list else tensors[0]
        values = [self._symbols.evaluate(number) for number in numbers]
        if parameter is None or parameter.kind == "integers":
            return values
        return values[0] if values else None


def _by_tensor(results: Sequence[int], declared: Sequence[Any], values: Sequence[Any]) -> list[int]:
    """A symbol may stand for a tensor, and a number for an id."""
    remaining = iter(results)
    found: list[int] = []
    for argument, value in zip(declared, values, strict=False):
        own = [next(remaining) for _ in argument[0]] if argument else []
        if tensors_in([value]):
            found += own or [-1]
    return found
