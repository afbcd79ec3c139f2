"""Translates between PyTorch's symbolic sizes and the runtime's."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from halograd._native import Spec
from halograd.torch._calls import spec_of

# For a size that depends on data. Like every symbolic size, it counts as neither 0 nor 1.
_TYPICAL_SIZE = 8


def example_of(value: Any) -> Any:
    """Arguments with a number for each symbol, and with Specs for tensors. It adds no guard."""
    if isinstance(value, (list, tuple)):
        return [example_of(entry) for entry in value]
    if isinstance(value, (torch.Tensor, Spec)):
        spec = spec_of(value)
        return Spec(spec.dtype, example_of(spec.shape), example_of(spec.strides))
    if isinstance(value, torch.SymInt):
        return _example_size(value.node)
    return value


def _example_size(node: Any) -> int:
    """PyTorch's function for this has another name in each of its last versions."""
    if node.hint is not None:
        return int(node.hint)
    environment, expression = node.shape_env, node.expr
    unknown = filter(environment.is_unbacked_symint, expression.free_symbols)
    known = expression.subs(dict.fromkeys(unknown, _TYPICAL_SIZE))
    return int(type(node)(known, environment, int, None).hint)


def _broadcast(a: Any, b: Any) -> Any:
    known = torch.fx.experimental.symbolic_shapes.guard_or_false
    if known(a == 1):
        return b
    if not known(b == 1):
        torch._check(a == b)
    return a


# Python's own logic would ask each operand for its truth, which specializes the graph.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in ("ceil", "floor", "trunc", "exp", "log")},
    **{
        name: getattr(operator, name)
        for name in ("abs", "add", "eq", "le", "lt", "mod", "mul", "neg", "pow", "sub")
    },
    "and": operator.and_,
    "or": operator.or_,
    "not": torch.sym_not,
    "nonzero": lambda x: x != 0,
    "div": operator.truediv,
    "floor_div": operator.floordiv,
    "sum": lambda *terms: functools.reduce(operator.add, terms),
    "product": lambda *factors: functools.reduce(operator.mul, factors),
    "min": torch.sym_min,
    "max": torch.sym_max,
    "sqrt": torch.sym_sqrt,
    "rsqrt": lambda x: 1 / torch.sym_sqrt(x),
    "broadcast": _broadcast,
}


class Symbols:
    def __init__(self) -> None:
        self._names: dict[Any, str] = {}
        self._values: dict[str, Any] = {}

    def __bool__(self) -> bool:
        return bool(self._values)

    def standing_for(self, value: Any) -> str:
        name = f"size{len(self._values)}"
        self._values[name] = value
        return name

    def named(self, value: Any) -> Any:
        """Arguments with Specs for tensors, and with names for symbolic sizes."""
        if isinstance(value, (list, tuple)):
            return [self.named(entry) for entry in value]
        if isinstance(value, (torch.Tensor, Spec)):
            return Spec(value.dtype, self.named(value.shape), ())
        if not isinstance(value, torch.SymInt):
            return value
        expression = value.node.expr
        if expression.is_number:
            return int(expression)
        if expression not in self._names:
            self._names[expression] = self.standing_for(value)
        return self._names[expression]

    def evaluate(self, value: Any) -> Any:
        """Takes a number, a name given here, or a tuple of an operation and its operands."""
        if not isinstance(value, tuple):
            return self._values[value] if isinstance(value, str) else value
        operation, *operands = value
        if operation == "select":
            return self.evaluate(operands[1] if self.evaluate(operands[0]) else operands[2])
        if operation not in _OPERATIONS:
            raise NotImplementedError(f"{operation}() of a symbolic size has no form in PyTorch")
        return _OPERATIONS[operation](*map(self.evaluate, operands))
