"""An op's composite VJP, replayed as ops that PyTorch can differentiate again."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from halograd._native import Spec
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


def _sum_to(value: torch.Tensor, shape: Sequence[Any]) -> torch.Tensor:
    added = value.dim() - len(shape)
    dims = [d for d in range(value.dim()) if d < added or shape[d - added] != value.shape[d]]
    return call_by_name("sum", value, dims).reshape(shape) if dims else value


def _widen(value: torch.Tensor, shape: Sequence[Any], dim: int, start: Any) -> torch.Tensor:
    after = shape[dim] - start - value.shape[dim]
    parts = [
        _constant([*shape[:dim], length, *shape[dim + 1 :]], 0, value.dtype, value.device)
        for length in (start, after)
    ]
    return call_by_name("cat", [parts[0], value, parts[1]], dim)


# The steps that are not registered ops: how to run each, and how to pull a gradient through it.
_VIEWS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "permute": (
        lambda x, dims: x.permute(dims),
        lambda g, x, dims: g.permute([dims.index(dim) for dim in range(len(dims))]),
    ),
    "reshape": (lambda x, shape: x.reshape(shape), lambda g, x, _: g.reshape(x.shape)),
    "expand": (lambda x, shape: x.expand(shape), lambda g, x, _: _sum_to(g, x.shape)),
    "narrow": (
        lambda x, dim, start, length: x.narrow(dim[0], start[0], length[0]),
        lambda g, x, dim, start, _: _widen(g, x.shape, dim[0], start[0]),
    ),
    "_to_copy": (
        lambda x, dtype: call_by_name("_to_copy", x, dtype),
        lambda g, x, _: call_by_name("_to_copy", g, x.dtype),
    ),
    "full": (
        lambda shape, value, dtype, device: _constant(shape, value[0], dtype, device),
        lambda *_: None,
    ),
}


def _spread(ids: Sequence[int], present: Sequence[bool]) -> list[int]:
    remaining = iter(ids)
    return [next(remaining) if flag else -1 for flag in present]


class _Step(NamedTuple):
    name: str
    arguments: list[Any]
    reads: list[int]
    writes: list[int]


class Replay:
    """Runs the VJP at a point, for the cotangents that are not None."""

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
        calls, inputs, outputs, self._cotangent_ids, gradients, numbers = HOST.trace_vjp(
            point.op,
            named,
            list(itertools.compress(wanted, traced)),
            [cotangent is not None for cotangent in cotangents],
        )
        self._point_ids = _spread(inputs, traced) + outputs
        self._gradient_ids = _spread(gradients, traced)
        self._values: dict[int, Any] = dict(zip(self._cotangent_ids, cotangents, strict=True))
        for key, value in zip(self._point_ids, point.values(), strict=True):
            # A rule may pass on what was not kept, for its shape. NaN shows if it reads it.
            if isinstance(value, Spec):
                filler = math.nan if value.dtype.is_floating_point else 0
                value = _constant(value.shape, filler, value.dtype, self._device)
            elif value is not None and key >= 0:
                value = _moved(value, self._device)
            self._values[key] = value
        for key, number, dtype in numbers:
            self._values[key] = _constant((), self._symbols.evaluate(number), dtype, self._device)
        self._steps = [self._run(*call) for call in calls]
        self._values[-1] = None

    def gradients(self) -> list[Any]:
        return [self._values[key] for key in self._gradient_ids]

    def pull_back(
        self, seeds: Sequence[Any], of_point: Sequence[bool], of_cotangents: Sequence[bool]
    ) -> list[Any]:
        """Differentiates gradients(): by the point's values, and then by the cotangents."""
        sources = list(
            zip(self._point_ids + self._cotangent_ids, [*of_point, *of_cotangents], strict=True)
        )
        varying = {key for key, flag in sources if flag and key >= 0}
        for step in self._steps:
            if not varying.isdisjoint(step.reads):
                varying.update(
                    key for key in step.writes if key >= 0 and self._values[key].is_floating_point()
                )
        totals: dict[int, torch.Tensor] = {}

        def add(keys: Sequence[int], terms: Sequence[Any]) -> None:
            for key, term in zip(keys, terms, strict=True):
                if term is not None and key in varying:
                    totals[key] = call_by_name("add", totals[key], term) if key in totals else term

        add(self._gradient_ids, seeds)
        for step in reversed(self._steps):
            incoming = [totals.pop(key, None) for key in step.writes]
            if any(gradient is not None for gradient in incoming):
                add(step.reads, self._reverse(step, incoming, varying))
        return [totals.get(key) if flag else None for key, flag in sources]

    def _reverse(self, step: _Step, incoming: list[Any], varying: set[int]) -> list[Any]:
        if step.name in _VIEWS:
            return [_VIEWS[step.name][1](incoming[0], *step.arguments)]
        point = Point(find_op(step.name), step.arguments, [self._values[k] for k in step.writes])
        return _graph_ops.vjp(point, incoming, [key in varying for key in step.reads])

    def _run(self, name: str, declared: Sequence[Any], writes: list[int]) -> _Step:
        if name in _VIEWS:
            arguments = [self._argument(argument, {}) for argument in declared]
            device = [self._device] if name == "full" else []
            results = [_VIEWS[name][0](*arguments, *device)]
        else:
            op = find_op(name)
            padded = [*declared, *[None] * len(op.parameters)]
            arguments = [
                self._argument(argument, {"tensors": p.is_list, "numbers": p.kind == "integers"})
                for argument, p in zip(padded, op.parameters, strict=False)
            ]
            results = _graph_ops.call(Call(op, arguments))
        reads = [
            key
            for argument, value in zip(declared, arguments, strict=False)
            if tensors_in([value])
            for key in argument[0] or [-1]
        ]
        self._values.update(zip(writes, results, strict=False))
        return _Step(name, arguments, reads, writes)

    def _argument(self, declared: Any, is_list: Mapping[str, bool]) -> Any:
        if declared is None:
            return None
        keys, numbers, dtype = declared
        if dtype is not None:
            return dtype
        if keys and not numbers:
            tensors = [self._values[key] for key in keys]
            return tensors if is_list.get("tensors") else tensors[0]
        values = [self._symbols.evaluate(number) for number in numbers]
        return values if is_list.get("numbers", True) else values[0] if values else None
