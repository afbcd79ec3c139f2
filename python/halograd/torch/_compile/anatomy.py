"""What the passes need to know of a call: its loops, how it walks its tensors, and its cost."""

from __future__ import annotations

import enum
import weakref
from typing import Any

import torch

from halograd.torch._compile.binding import Bound, bind, parameters_of
from halograd.torch._compile.inline import Dim, Inliner, Opaque, view_in
from halograd.torch._compile.ir import Call, View
from halograd.torch._compile.nodes import Graph, Kind, Node, Primitive, Type, members, reachable
from halograd.torch._compile.sizes import Size, hint, product, quotient

# Costs count in bytes of memory traffic, for each element.
_COST_OF_ARITHMETIC = 0.1
_COST_OF_FUNCTION = 2.0
_COST_OF_A_DRAW = 16.0


class Pattern(enum.Enum):
    POINTWISE = enum.auto()
    REDUCTION = enum.auto()
    # A contraction or a window, whose kernel takes only pointwise work on its result.
    PRODUCT = enum.auto()


def type_of(dtype: Any) -> Type:
    if dtype == torch.bool:
        return Type.BOOLEAN
    return Type.INTEGER if dtype in (torch.int32, torch.int64) else Type.REAL


class Anatomy:
    """Its loops are numbered. Only a product has those of one element."""

    def __init__(self, call: Call, bound: Bound) -> None:
        self.bound = bound
        self.arithmetic = torch.float64 if bound.dtype == torch.float64 else torch.float32
        self.is_integer = not bound.dtype.is_floating_point
        if self.is_integer and bound.dtype not in (torch.bool, torch.int64):
            raise Opaque
        views = {slot: view_in(call, bound, slot) for slot in range(len(bound.variant.slots))}
        views = {slot: v for slot, v in {**views, **call.writes}.items() if type(v) is View}
        self._placements = {slot: bound.native.placement(slot) for slot in views}
        self._sizes = self._find_sizes(views)
        if self._study(call, list(self._sizes)) is not Pattern.PRODUCT:
            gathered = {self.dims[loop] for loop in self.pinned}
            dims = [dim for dim, size in self._sizes.items() if size != 1 or dim in gathered]
            if self._study(call, dims) is Pattern.PRODUCT:
                raise Opaque

    def _find_sizes(self, views: dict[int, View]) -> dict[Dim, Size]:
        axes = range(len(self.bound.variant.axes))
        extents = self.bound.native.extents
        sizes = {(axis, i): size for axis in axes for i, size in enumerate(extents(axis))}
        for _ in range(2):
            for slot, view in views.items():
                for parts, size in zip(
                    self._placements[slot][::-1], view.shape[::-1], strict=False
                ):
                    known = [sizes[dim] for dim in parts if sizes.get(dim) is not None]
                    open_ = [dim for dim in parts if dim[0] >= 0 and sizes[dim] is None]
                    if len(open_) == 1 and size != 1:
                        sizes[open_[0]] = quotient(size, product(known))
        if len(sizes) > 32 or any(size is None or size == 0 for size in sizes.values()):
            raise Opaque
        return sizes

    def _study(self, call: Call, dims: list[Dim]) -> Pattern:
        self.dims, self.sizes = dims, [self._sizes[dim] for dim in dims]
        loops = {dim: loop for loop, dim in enumerate(dims)}
        # By slot, the loops of each of its dimensions.
        self.terms = {
            slot: [[loops[dim] for dim in parts if dim in loops] for parts in placement]
            for slot, placement in self._placements.items()
        }
        graph = Graph()
        self.loaded: set[int] = set()

        def read(view: View, slot: int | None) -> int:
            if slot is None:
                return graph.load(-1, type_of(view.dtype), 0)
            self.loaded.add(slot)
            axes = sum(1 << loop for term in self.terms[slot] for loop in term)
            return graph.load(slot, type_of(view.dtype), axes)

        inliner = Inliner(graph, call, self.bound, {d: [loop] for d, loop in loops.items()}, read)
        values = [inliner.value(slot) for slot in call.writes]
        self.has_checks = bool(inliner.checks())
        self._classify(call, graph.nodes, [graph.nodes[i] for i in reachable(graph.nodes, values)])
        return self.pattern

    def _classify(self, call: Call, nodes: list[Node], used: list[Node]) -> None:
        gathers = [node for node in used if node.kind == Kind.GATHER]
        sums = [node for node in used if node.kind == Kind.REDUCE]
        windows = [node for node in used if node.applies(Primitive.WINDOW)]
        # Their producers must store them.
        self.gathered = {nodes[node.args[0]].field for node in gathers}
        self.taps = {loop for node in windows for loop in members(nodes[node.args[1]].axes)}
        self.pinned = {loop for node in gathers for loop in members(node.over)}
        self.pinned.update(loop for node in windows for loop in members(node.axes))
        self.reductions = {node.over for node in sums}
        self.domain = 0
        for slot in call.writes:
            self.domain |= sum(1 << loop for term in self.terms[slot] for loop in term)
        for over in self.reductions:
            self.domain |= over
        self.cost = sum(self._cost_of(node, call) for node in used if not node.uniform)
        self.pattern = Pattern.REDUCTION if sums else Pattern.POINTWISE
        self.factors: list[int] = []
        if not any(_is_product(nodes, node) for node in sums) and not windows:
            return
        if len(sums) != 1 or len(call.writes) != 1 or self.is_integer:
            raise Opaque
        self.pattern = Pattern.PRODUCT
        terms = nodes[sums[0].args[0]]
        for factor in (nodes[arg] for arg in terms.args) if terms.kind == Kind.MAP else [terms]:
            load = nodes[factor.args[0]] if factor.kind == Kind.GATHER else factor
            if load.kind != Kind.LOAD:
                raise Opaque
            self.factors.append(load.field)
        # The library's kernels multiply 16-bit pairs where they can.
        if self.bound.dtype.itemsize == 2:
            raise Opaque

    def _cost_of(self, node: Node, call: Call) -> float:
        if node.kind not in (Kind.MAP, Kind.GATHER):
            return 0
        is_slow = node.applies(Primitive.FUNCTION) or node.applies(Primitive.DIV)
        each = _COST_OF_FUNCTION if is_slow else _COST_OF_ARITHMETIC
        if is_slow and call.op.name == "_uniform":
            each = _COST_OF_A_DRAW
        return float(each * product(hint(self.sizes[loop]) for loop in members(node.axes)))

    def strides(self, slot: int, view: View) -> dict[int, Size]:
        """By loop. It lacks those along which the view is broadcast."""
        found = {}
        for loops, size, stride in zip(
            self.terms[slot][::-1], view.shape[::-1], view.strides[::-1], strict=False
        ):
            for loop in loops[::-1]:
                if self.sizes[loop] == 1 or loop in self.pinned or (size != 1 and stride != 0):
                    found[loop] = stride if size != 1 else 0
                stride = stride * self.sizes[loop]
        return found


def _is_product(nodes: list[Node], total: Node) -> bool:
    terms = nodes[total.args[0]]
    if not total.applies(Primitive.ADD) or not terms.applies(Primitive.MUL):
        return False
    a, b = (nodes[arg].axes for arg in terms.args)
    return bool(a & ~b and b & ~a and not total.over & ~(a & b))


_KNOWN: weakref.WeakKeyDictionary[Call, Anatomy | None] = weakref.WeakKeyDictionary()
_MOST_ALIKE = 4096
_ALIKE: dict[Any, Anatomy | None] = {}


def _outline(value: Any) -> Any:
    if type(value) is View:
        return value.dtype, value.shape, value.buffer.is_number and repr(value.buffer.value)
    return tuple(map(_outline, value)) if type(value) is list else value


def anatomy_of(call: Call) -> Anatomy | None:
    """None for a call that cannot be fused."""
    if call.is_host or call.members:
        return None
    if call not in _KNOWN:
        bound = bind(call.op, call.arguments)
        placed = [*call.reads.items(), *call.writes.items()]
        key = (bound, call.is_vjp, _outline(call.arguments), *((s, _outline(v)) for s, v in placed))
        if len(_ALIKE) == _MOST_ALIKE:
            _ALIKE.clear()
        try:
            _KNOWN[call] = _ALIKE[key] if key in _ALIKE else Anatomy(call, bound)
        except Opaque:
            _KNOWN[call] = None
        _ALIKE[key] = _KNOWN[call]
    return _KNOWN[call]


def cost_of(call: Call) -> float:
    anatomy = anatomy_of(call)
    traffic = sum(view.typical_bytes() for view in (*call.inputs, *call.writes.values()))
    return traffic + (anatomy.cost if anatomy else 2 * traffic)


def needs_own_kernel(call: Call) -> bool:
    """The library's takes numbers by value, and the factors of a product in one dtype."""
    if call.is_host or call.members:
        return False
    kinds = (parameter.kind for parameter in parameters_of(call.op))
    return any(
        type(argument) is View and (kind != "tensor" or argument.widens)
        for argument, kind in zip(call.arguments, kinds, strict=True)
    )
