"""The structs of ops/ir as tuples, and a graph that builds nodes as the compiler's does."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

NONE = -1


class Kind(enum.IntEnum):
    CONSTANT, ZERO, ATTRIBUTE, TRAIT, EXTENT, DIMENSION_EXTENT, RANK, BLOCK_START = range(8)
    LOAD, COORDINATE, MAP, REDUCE, GATHER, SCATTER = range(8, 14)
    IDENTITY = 20


class Type(enum.IntEnum):
    REAL, INTEGER, BOOLEAN = range(3)


class Primitive(enum.IntEnum):
    NONE, ADD, SUB, MUL, DIV, MOD, NEG, MIN, MAX, FUNCTION, LESS, LESS_EQUAL, EQUAL = range(13)
    AND, OR, NOT, SELECT, CAST, WINDOW, AT_MAX = range(13, 20)


class Role(enum.IntEnum):
    INPUT, STATE, OUTPUT, NEW_STATE, COTANGENT, GRADIENT, TANGENT, OUTPUT_TANGENT = range(8)
    TEMPORARY = 8


class Node(NamedTuple):
    operation: tuple[int, tuple[Any, ...]]
    type: int
    axes: int = 0
    over: int = 0
    uniform: bool = False
    args: tuple[int, ...] = ()

    @property
    def kind(self) -> int:
        return self.operation[0]

    @property
    def field(self) -> Any:
        """The first: a number, a parameter, a slot or a primitive."""
        return self.operation[1][0]

    def applies(self, primitive: Primitive) -> bool:
        return self.kind in (Kind.MAP, Kind.REDUCE) and self.field == primitive


class AxisInfo(NamedTuple):
    name: bytes
    min_rank: int = 1
    max_rank: int = 1
    extent: int = NONE
    sized_by: int = NONE
    rank_of: int = NONE
    whole: int = NONE
    picked_by: int = NONE
    picked: int = NONE
    pickers: int = 0
    inserted: bool = False
    rank_is_limit: bool = False
    stretch: int = NONE


class Slot(NamedTuple):
    name: bytes
    role: int
    type: int
    shape: Sequence[tuple[int, Sequence[int]]]
    parameter: int = NONE
    origin: int = NONE
    layout_like: int = NONE
    dtype_like: int = NONE
    joined_along: int = NONE
    value: int = NONE
    present: int = NONE
    fill: float = 0
    broadcasts: bool = False
    differentiable: bool = False
    may_be_wider: bool = False
    converts: bool = False
    may_be_int32: bool = False
    may_be_bytes: bool = False
    samples: Any = ()
    restated: int = NONE
    as_bytes: int = 0
    overwrite: Any = ()
    is_frozen: bool = False


class IndexCheck(NamedTuple):
    slot: int
    limit: int
    argument: bytes
    message: bytes
    when: int
    wraps: bool


def members(axes: int) -> Iterator[int]:
    return (axis for axis in range(axes.bit_length()) if axes >> axis & 1)


def axis_set(axes: Iterable[int]) -> int:
    return sum(1 << axis for axis in set(axes))


def reachable(nodes: Sequence[Node], roots: Iterable[int]) -> list[int]:
    seen, pending = set(), list(roots)
    while pending:
        if (index := pending.pop()) not in seen:
            seen.add(index)
            pending += nodes[index].args
    return sorted(seen)


_TESTS = (Primitive.LESS, Primitive.LESS_EQUAL, Primitive.EQUAL)
_LOGIC = (Primitive.AND, Primitive.OR, Primitive.NOT)


class Graph:
    """It folds what the constants of one call decide."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        # The type and the number of each attribute.
        self.attributes: list[tuple[int, Any]] = []
        self._ids: dict[Any, int] = {}

    def _add(self, node: Node, key: Any = None) -> int:
        index = self._ids.setdefault(key or node, len(self.nodes))
        if index == len(self.nodes):
            self.nodes.append(node)
        return index

    def _derived(self, kind: int, fields: Any, type: int, args: Sequence[int]) -> Node:
        axes, uniform = 0, kind == Kind.MAP
        for arg in args:
            axes |= self.nodes[arg].axes
            uniform &= self.nodes[arg].uniform
        return Node((kind, fields), type, axes, 0, uniform, tuple(args))

    def number_of(self, index: int) -> float | None:
        node = self.nodes[index]
        return float(node.field) if node.kind == Kind.CONSTANT else None

    def constant(self, number: float, type: int) -> int:
        node = Node((Kind.CONSTANT, (float(number),)), type, uniform=True)
        return self._add(node, (type, repr(float(number))))

    def attribute(self, number: Any, type: int, owner: Any = None) -> int:
        """A number that each call passes. Equal ones are one, unless their `owner` differs."""
        key = (Kind.ATTRIBUTE, type, repr(number), owner)
        if key not in self._ids:
            self.attributes.append((type, number))
        node = Node((Kind.ATTRIBUTE, (len(self.attributes) - 1, 0)), type, uniform=True)
        return self._add(node, key)

    def extent(self, axes: int) -> int:
        if not axes:
            return self.constant(1, Type.INTEGER)
        return self._add(Node((Kind.EXTENT, ()), Type.INTEGER, 0, axes, True))

    def position(self, axes: Sequence[int]) -> int:
        """Along the axes together, the first outermost."""
        flat = self.constant(0, Type.INTEGER)
        for axis in axes:
            own = self._add(Node((Kind.COORDINATE, ()), Type.INTEGER, 1 << axis))
            if axis != axes[0]:
                own = self.map(
                    Primitive.ADD, [self.map(Primitive.MUL, [flat, self.extent(1 << axis)]), own]
                )
            flat = own
        return flat

    def load(self, slot: int, type: int, axes: int) -> int:
        return self._add(Node((Kind.LOAD, (slot,)), type, axes))

    def cast(self, value: int, type: int) -> int:
        node, number = self.nodes[value], self.number_of(value)
        if node.type == type:
            return value
        if number is not None and math.isfinite(number) and abs(number) < 2**24:
            return self.constant((number, math.trunc(number), number != 0)[type], type)
        if node.applies(Primitive.CAST) and self.nodes[node.args[0]].type == Type.BOOLEAN:
            return self.cast(node.args[0], type)
        return self._add(self._derived(Kind.MAP, (Primitive.CAST, 0), type, [value]))

    def map(self, primitive: int, args: Sequence[int], function: int = 0) -> int:
        """Operands of arithmetic must have one type."""
        if (folded := self._folded(primitive, args)) is not None:
            return folded
        type = self.nodes[args[-1]].type
        if primitive in (*_TESTS, *_LOGIC):
            type = Type.BOOLEAN
        elif primitive == Primitive.FUNCTION:
            type = Type.REAL
        return self._add(self._derived(Kind.MAP, (primitive, function), type, args))

    def _folded(self, primitive: int, args: Sequence[int]) -> int | None:
        numbers = [self.number_of(arg) for arg in args]
        if primitive == Primitive.SELECT and numbers[0] is not None:
            return args[1 if numbers[0] else 2]
        if primitive == Primitive.NOT and numbers[0] is not None:
            return self.constant(not numbers[0], Type.BOOLEAN)
        if len(args) != 2:
            return None
        for side, number in enumerate(numbers):
            own, other = args[side], args[1 - side]
            if primitive in (Primitive.AND, Primitive.OR) and number is not None:
                return other if bool(number) == (primitive == Primitive.AND) else own
            is_bound = primitive in (Primitive.MIN, Primitive.MAX) and number is not None
            # With no test for NaN, which only the other can be, it is one instruction.
            if (
                is_bound
                and self.nodes[own].type == Type.REAL
                and number == number
                and (number or not side)
            ):
                pair = [own, other] if primitive == Primitive.MIN else [other, own]
                return self.map(Primitive.SELECT, [self.map(Primitive.LESS, pair), own, other])
            if primitive == Primitive.MUL and number in (1, -1):
                return other if number == 1 else self.map(Primitive.NEG, [other])
            if primitive == Primitive.ADD and number == 0 and self.nodes[own].type == Type.INTEGER:
                return other
        if primitive == Primitive.ADD and self.nodes[args[1]].applies(Primitive.NEG):
            return self.map(Primitive.SUB, [args[0], self.nodes[args[1]].args[0]])
        return None

    def unfused_sum(self, a: int, product: int) -> int:
        """As a difference, which no kernel contracts with its product."""
        negated = self.map(Primitive.NEG, [product])
        return self.map(Primitive.SUB, [a, negated])

    def reduce(self, fold: int, terms: int, over: int) -> int:
        """The axes must not be empty."""
        node = self.nodes[terms]
        if node.type == Type.BOOLEAN:
            return self.reduce(fold, self.cast(terms, Type.INTEGER), over)
        if repeated := over & ~node.axes:
            rest = self.reduce(fold, terms, over & node.axes)
            count = self.cast(self.extent(repeated), node.type)
            return self.map(Primitive.MUL, [rest, count]) if fold == Primitive.ADD else rest
        if not over:
            return terms
        return self._add(
            Node((Kind.REDUCE, (fold,)), node.type, node.axes & ~over, over, False, (terms,))
        )

    def gather(self, source: int, indices: Mapping[int, int], fill: Sequence[int]) -> int:
        over = axis_set(indices)
        rest = [*(indices[axis] for axis in sorted(indices)), *fill]
        node = self._derived(Kind.GATHER, (), self.nodes[source].type, rest)
        axes = node.axes | self.nodes[source].axes & ~over
        return self._add(node._replace(axes=axes, over=over, args=(source, *rest)))
