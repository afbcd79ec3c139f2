"""Copies the graph of a call into another, for the call's own numbers and dimensions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch

from halograd.torch._compile.binding import Bound
from halograd.torch._compile.ir import Call, View
from halograd.torch._compile.nodes import (
    Graph,
    IndexCheck,
    Kind,
    Node,
    Primitive,
    Type,
    axis_set,
    members,
)

# An axis of an op, and the number of one of its dimensions.
Dim = tuple[int, int]

# Kernels compute positions in 32 bits, so other integer arithmetic could overflow unseen.
_FOR_INTEGERS = {
    *(Primitive.LESS, Primitive.LESS_EQUAL, Primitive.EQUAL, Primitive.MIN, Primitive.MAX),
    *(Primitive.AND, Primitive.OR, Primitive.NOT, Primitive.SELECT, Primitive.CAST),
}
_LARGEST_POSITION = 2**30


class Opaque(Exception):
    """Only the op's own kernels can run the call."""


def view_in(call: Call, bound: Bound, slot: int) -> Any:
    """A view, a number or None."""
    parameter = bound.variant.slots[slot].parameter
    return call.arguments[parameter] if parameter >= 0 else call.reads.get(slot)


@functools.lru_cache(maxsize=1024)
def _rounded(number: float, dtype: Any) -> Any:
    return torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype).item()


class Inliner:
    """`read` gives the node for a view, given the slot that holds it, or None for a number."""

    def __init__(
        self,
        graph: Graph,
        call: Call,
        bound: Bound,
        axes: Mapping[Dim, Sequence[int]],
        read: Callable[[View, int | None], int],
    ) -> None:
        self._graph, self._call, self._bound, self._read = graph, call, bound, read
        self._nodes, self._slots = bound.variant.nodes, bound.variant.slots
        self._axes: dict[int, list[int]] = {}
        for (axis, _), own in sorted(axes.items()):
            self._axes.setdefault(axis, []).extend(own)
        self._is_integer = not bound.dtype.is_floating_point
        self._copies: dict[int, int] = {}

    def value(self, slot: int) -> int:
        """In the type of the tensor that it is written to."""
        if self._slots[slot].value < 0:
            raise Opaque
        value = self.copy(self._slots[slot].value)
        is_bool = self._call.writes[slot].dtype == torch.bool
        return self._graph.cast(value, Type.BOOLEAN) if is_bool else value

    def checks(self) -> list[IndexCheck]:
        """With nodes in the place of their slots."""
        found = []
        for check in self._bound.variant.checks:
            when = check.when if check.when < 0 else self.copy(check.when)
            if (when >= 0 and self._graph.number_of(when) == 0) or (
                self._call.is_vjp and check.limit < 0
            ):
                continue
            found.append(
                check._replace(
                    slot=self.copy(self._slots[check.slot].value),
                    limit=check.limit if check.limit < 0 else self.copy(check.limit),
                    argument=self._call.op.name.encode() + b": " + check.argument,
                    when=when,
                )
            )
        return found

    def copy(self, index: int) -> int:
        if index not in self._copies:
            self._copies[index] = self._copied(index, self._nodes[index])
        return self._copies[index]

    def _type(self, type: int) -> int:
        return Type.INTEGER if self._is_integer and type == Type.REAL else type

    def _listed(self, axes: int) -> list[int]:
        return [own for axis in members(axes) for own in self._axes.get(axis, ())]

    def _number(self, number: Any, type: int, is_literal: bool = False) -> int:
        """Usual numbers are compiled in. Others are passed, so that calls share a kernel."""
        is_symbolic = isinstance(number, sympy.Basic)
        if self._is_integer and type == Type.REAL:
            fits = number.is_integer if is_symbolic else abs(number) < _LARGEST_POSITION
            if not fits or (not is_symbolic and number != int(number)):
                raise Opaque
        type = self._type(type)
        if is_symbolic:
            passed = self._graph.attribute(number, Type.INTEGER if number.is_integer else Type.REAL)
            return self._graph.cast(passed, type)
        is_usual = not math.isfinite(number) or (abs(number) <= 8 and number * 4 % 1 == 0)
        if is_literal or is_usual:
            return self._graph.constant(number, type)
        return self._graph.attribute(float(number) if type == Type.REAL else int(number), type)

    def _copied(self, index: int, node: Node) -> int:
        graph = self._graph
        if node.uniform and (number := self._bound.native.value(index)) is not None:
            return self._number(number, node.type, node.kind == Kind.CONSTANT)
        if node.kind == Kind.ATTRIBUTE:
            return self._attribute(node)
        if node.kind == Kind.EXTENT:
            return graph.extent(axis_set(self._listed(node.over)))
        if node.kind == Kind.COORDINATE:
            return graph.position(self._listed(node.axes))
        if node.kind == Kind.LOAD:
            return self._load(node.field, node.type)
        if node.kind == Kind.IDENTITY:
            return self.copy(node.args[0])
        if node.kind == Kind.MAP:
            return self._map(node)
        if node.kind == Kind.REDUCE:
            return self._reduce(node)
        if node.kind == Kind.GATHER:
            return self._gather(node)
        raise Opaque

    def _attribute(self, node: Node) -> int:
        parameter, entry = node.operation[1]
        number = self._call.arguments[parameter]
        number = number[entry] if type(number) is list else number
        if type(number) is not View:
            return self._number(number, node.type)
        return self._graph.cast(self._read(number, None), self._type(node.type))

    def _load(self, slot: int, kind: int) -> int:
        bound, given = self._bound, view_in(self._call, self._bound, slot)
        if given is None:
            return self._number(self._slots[slot].fill, kind, True)
        rounds = bound.dtype.itemsize == 2 and bound.native.rounds_first(slot)
        if type(given) is View and given.buffer.is_number and abs(given.buffer.value) < 2**53:
            given = _rounded(given.buffer.value, given.dtype)
        if type(given) is not View:
            if rounds and isinstance(given, sympy.Basic):
                raise Opaque
            return self._number(_rounded(given, bound.dtype) if rounds else given, kind)
        if rounds and given.dtype not in (bound.dtype, torch.bool):
            raise Opaque
        if self._is_integer and given.dtype.is_floating_point:
            raise Opaque
        return self._graph.cast(self._read(given, slot), self._type(kind))

    def _map(self, node: Node) -> int:
        graph, (primitive, function) = self._graph, node.operation[1]
        if primitive == Primitive.SELECT:
            if (holds := graph.number_of(self.copy(node.args[0]))) is not None:
                return self.copy(node.args[1 if holds else 2])
        elif primitive == Primitive.WINDOW:
            return self._window(node)
        args = [self.copy(arg) for arg in node.args]
        if primitive == Primitive.CAST:
            return graph.cast(args[0], self._type(node.type))
        if primitive == Primitive.ADD and node.type == Type.REAL and not self._is_integer:
            # A product of another call is rounded first, as in eager.
            for side in (0, 1):
                if self._is_loaded(node.args[side]) and graph.nodes[args[side]].applies(
                    Primitive.MUL
                ):
                    return graph.unfused_sum(args[1 - side], args[side])
        result = graph.map(primitive, args, function)
        computes = primitive not in _FOR_INTEGERS and result not in args
        if self._is_integer and node.type == Type.REAL and computes:
            raise Opaque
        return result

    def _is_loaded(self, index: int) -> bool:
        """Also through a factor of 1, such as add's alpha."""
        node = self._nodes[index]
        if node.applies(Primitive.MUL):
            return any(
                self.copy(arg) == self.copy(index) and self._is_loaded(arg) for arg in node.args
            )
        return node.kind == Kind.LOAD

    def _window(self, node: Node) -> int:
        """Its stride, padding and dilation are passed, so that convolutions share kernels."""
        args = [self.copy(arg) for arg in node.args]
        for place in (2, 3, 4):
            number = self._graph.number_of(args[place])
            if number is not None and self._nodes[node.args[place]].kind != Kind.CONSTANT:
                args[place] = self._graph.attribute(int(number), Type.INTEGER, node.args[place])
        return self._graph.map(Primitive.WINDOW, args)

    def _reduce(self, node: Node) -> int:
        fold, terms = node.field, self.copy(node.args[0])
        if fold == Primitive.AT_MAX and node.args[0] == node.args[1]:
            fold = Primitive.MAX
        over = axis_set(self._listed(node.over))
        if fold in (Primitive.AT_MAX, Primitive.MUL) or (
            self._is_integer and node.type == Type.REAL
        ):
            raise Opaque
        return self._graph.reduce(fold, terms, over)

    def _gather(self, node: Node) -> int:
        graph, gathered = self._graph, list(members(node.over))
        source = self.copy(node.args[0])
        indices = {}
        for axis, index in zip(gathered, node.args[1:], strict=False):
            own = self._listed(1 << axis)
            if not own and not self._bound.native.extents(axis):
                continue
            if len(own) != 1 or not graph.nodes[source].axes >> own[0] & 1:
                raise Opaque
            indices[own[0]] = self.copy(index)
        if not indices:
            return source
        if graph.nodes[source].kind != Kind.LOAD:
            raise Opaque
        return graph.gather(source, indices, [self.copy(a) for a in node.args[1 + len(gathered) :]])
