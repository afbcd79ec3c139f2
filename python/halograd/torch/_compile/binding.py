"""A call's op as the runtime binds it: its variant's graph, and the dimensions of its axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy
import torch

from halograd import _native
from halograd._native import Op, Parameter, Spec
from halograd.torch._compile.ir import DTYPES, View
from halograd.torch._compile.nodes import AxisInfo, IndexCheck, Node, Role, Slot
from halograd.torch._host import CPU_HOST


class Variant:
    def __init__(self, op: Op, index: int) -> None:
        self.op, self.index = op, index
        axes, nodes, slots, requirements, checks = _native.graph_of(op, index)
        self.axes = [AxisInfo(*axis) for axis in axes]
        self.nodes = [Node(*node) for node in nodes]
        self.slots = [Slot(*slot) for slot in slots]
        self.conditions: list[int] = [requirement[0] for requirement in requirements]
        self.checks = [IndexCheck(*check) for check in checks]
        self.outputs = [i for i, slot in enumerate(self.slots) if slot.role == Role.OUTPUT]
        self.slot_of = {s.parameter: i for i, s in enumerate(self.slots) if s.parameter >= 0}
        self.derived = {(s.role, s.origin): i for i, s in enumerate(self.slots) if s.origin >= 0}
        self.steps = functools.cache(self._steps)

    def _steps(self, is_vjp: bool, wanted: tuple[int, ...]) -> list[tuple[list[int], int]]:
        """What each step for those slots reads, and the slot that it updates."""
        return _native.steps_of(self.op, self.index, is_vjp, list(wanted))


_variant = functools.cache(Variant)


@functools.cache
def parameters_of(op: Op) -> list[Parameter]:
    return op.parameters


class Bound(NamedTuple):
    native: Any
    variant: Variant

    @property
    def dtype(self) -> Any:
        return DTYPES[self.native.dtype]

    def dtype_of(self, slot: int) -> Any:
        return DTYPES[self.native.dtype_of(slot)]


def bind(op: Op, arguments: Sequence[Any], serves_aten: bool = False) -> Bound:
    """Raises as a call would. A tensor that stands for a number counts as a symbol."""
    names: dict[Any, str] = {}

    def named(value: Any) -> Any:
        if type(value) is list:
            return tuple(map(named, value))
        if isinstance(value, (sympy.Basic, View)):
            return names.setdefault(value, f"size{len(names)}")
        return value

    key: list[Any] = []
    for argument, parameter in zip(arguments, parameters_of(op), strict=True):
        if parameter.kind == "tensor" and type(argument) is View:
            dtype = torch.float32 if argument.widens else argument.dtype
            key.append((View, dtype, named(list(argument.shape))))
        else:
            # In Python, 1, 1.0 and True are equal, and so are the two zeros.
            value = named(argument)
            is_real = isinstance(argument, sympy.Basic) and not argument.is_integer
            key.append((repr(value), 0.5 if is_real and parameter.kind == "tensor" else value))
    return _bound(op, tuple(key), serves_aten)


@functools.lru_cache(maxsize=4096)
def _bound(op: Op, key: tuple[Any, ...], serves_aten: bool) -> Bound:
    specs = [Spec(entry[1], entry[2], ()) if entry[0] is View else entry[1] for entry in key]
    native = CPU_HOST.bind(op, specs, serves_aten)
    return Bound(native, _variant(op, native.variant))
