"""States a group of calls as one op, such as a user could have written, and the call of that."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from halograd import _native
from halograd.torch._compile.anatomy import type_of
from halograd.torch._compile.fusion import Fuser, Group, Member
from halograd.torch._compile.inline import Inliner
from halograd.torch._compile.ir import Buffer, Call, View
from halograd.torch._compile.nodes import (
    NONE,
    AxisInfo,
    Graph,
    IndexCheck,
    Kind,
    Role,
    Slot,
    Type,
    axis_set,
    members,
)
from halograd.torch._compile.sizes import Size, equal, hint, product

_TENSOR, _INTEGER, _REAL, _DTYPE = 0, 1, 3, 5
_AXES, _PRODUCT = 0, 1
# Loops up to these lengths are compiled for their length.
_MOST_FIXED = 4
_MOST_FIXED_TAPS = 7
# A kernel counts what it has packed in 32 bits, and pads a narrow matrix to whole vectors.
_MOST_PACKED_BYTES = 1 << 28
# What a call costs beside its work, in bytes of traffic.
_COST_OF_A_CALL = 2048

Walk = Mapping[int, Size]


@dataclasses.dataclass(frozen=True)
class Definition:
    """An op as the compiler takes it."""

    descriptor: bytes
    takes_narrow_dtypes: bool
    has_vjp: bool = False


class Definer:
    def __init__(self, fuser: Fuser, group: Group, frozen: Collection[Buffer]) -> None:
        self._fuser, self._group, self._frozen = fuser, group, frozen
        self._product = None if group.is_stream else group.product
        self._number = {leaf: number for number, leaf in enumerate(self._ordered_leaves())}
        self._sizes = [fuser.axes.sizes[leaf] for leaf in self._number]
        self._graph = Graph()
        self._slots: list[Slot] = []
        self._views: list[View] = []
        self._walks: list[Walk] = []
        self._loads: dict[Any, int] = {}
        self._values: dict[Buffer, int] = {}
        floating = [m.anatomy.arithmetic for m in group.members if not m.anatomy.is_integer]
        self._arithmetic = floating[0] if floating else torch.float32
        # The bytes of traffic that it saves.
        self.gain = _COST_OF_A_CALL * (len(group.members) - 1)

    def _ordered_leaves(self) -> list[int]:
        """Outermost first. The schedules of a product count on its op's own order."""
        axes, all_members = self._fuser.axes, self._group.members
        first = [self._product] if self._product else []
        leaves = [x for m in (*first, *all_members) for axis in m.axes for x in axes.leaves(axis)]
        if self._product:
            return list(dict.fromkeys(leaves))
        lead = self._fuser.lead(all_members)
        return sorted(dict.fromkeys(leaves), key=lambda x: (x in lead, -hint(lead.get(x, 0))))

    def _walk(self, member: Member, slot: int) -> dict[int, Size]:
        walk = self._fuser.axes.strides(member.walks[slot])
        return {self._number[leaf]: stride for leaf, stride in walk.items()}

    def _axes_of(self, member: Member, loop: int) -> list[int]:
        return [self._number[leaf] for leaf in self._fuser.axes.leaves(member.axes[loop])]

    def _terms(self, member: Member, slot: int, walk: dict[int, Size]) -> list[list[int]]:
        """Around a product, the walk also gets its axes of one element, so that loops merge."""
        main = self._product
        if member is main and slot in main.anatomy.factors and main.anatomy.taps:
            terms = [
                [a for x in t for a in self._axes_of(main, x)] for t in main.anatomy.terms[slot]
            ]
            for axis in (axis for term in terms for axis in term):
                walk.setdefault(axis, 0)
            return [term for term in terms if term]
        if main and not (member is main and slot in main.anatomy.factors):
            full = self._walk(main, next(iter(main.call.writes)))
            if all(axis in walk or self._sizes[axis] == 1 for axis in full):
                walk.update((axis, 0) for axis in full if axis not in walk)
        if member is main and slot in main.anatomy.factors:
            for loops in main.anatomy.terms[slot]:
                for axis in (axis for loop in loops for axis in self._axes_of(main, loop)):
                    walk.setdefault(axis, 0)
        return [[a] for a in sorted(walk, key=lambda a: a if main else (-hint(walk[a]), a))]

    def _add_slot(self, view: View, walk: Walk, terms: list[list[int]], **fields: Any) -> int:
        shape = tuple(product(self._sizes[axis] for axis in term) for term in terms)
        moving = [[axis for axis in term if self._sizes[axis] != 1] for term in terms]
        strides = tuple(walk[term[-1]] if term else 0 for term in moving)
        self._views.append(view._replace(shape=shape, strides=strides))
        self._walks.append(walk)
        own = [(_PRODUCT if len(term) > 1 else _AXES, term) for term in terms]
        name = b"tensor%d" % len(self._slots)
        self._slots.append(Slot(name, type=type_of(view.dtype), shape=own, **fields))
        return len(self._slots) - 1

    def _read(self, member: Member, view: View, slot: int | None) -> int:
        if view.buffer in self._values:
            self.gain += view.typical_bytes()
            return self._values[view.buffer]
        walk = {} if slot is None else self._walk(member, slot)
        terms = [] if slot is None else self._terms(member, slot, walk)
        key = (view.buffer, view.dtype, view.offset, *sorted(walk.items()))
        if key not in self._loads:
            is_packed = member is self._product and slot in member.anatomy.factors
            is_frozen = is_packed and view.buffer in self._frozen and view.dtype == self._arithmetic
            is_frozen &= view.typical_bytes() <= _MOST_PACKED_BYTES
            self.gain += 2 * view.typical_bytes() * is_frozen
            self._loads[key] = self._add_slot(
                *(view, walk, terms),
                role=Role.INPUT,
                parameter=len(self._slots),
                converts=view.dtype.itemsize == 1 and view.dtype != torch.bool,
                may_be_int32=True,
                is_frozen=is_frozen,
            )
        return self._graph.load(self._loads[key], type_of(view.dtype), axis_set(walk))

    def call(self) -> Call:
        """Its op is a Definition."""
        graph, group = self._graph, self._group
        values: dict[tuple[Member, int], int] = {}
        checks: list[IndexCheck] = []
        for member in group.members:
            axes = {
                dim: self._axes_of(member, loop) for loop, dim in enumerate(member.anatomy.dims)
            }
            inliner = Inliner(
                graph,
                member.call,
                member.anatomy.bound,
                axes,
                functools.partial(self._read, member),
            )
            own = {slot: inliner.value(slot) for slot in member.call.writes}
            checks += inliner.checks()
            for slot, view in member.call.writes.items():
                values[member, slot] = graph.cast(own[slot], type_of(view.dtype))
                self._values[view.buffer] = values[member, slot]
                self.gain += view.typical_bytes()
            self.gain += _unused_bytes(member)
        inputs = list(self._views)
        for member, slot in self._fuser.outputs(group):
            view, walk = member.call.writes[slot], self._walk(member, slot)
            walk.update(
                (a, 0) for a in members(graph.nodes[values[member, slot]].axes) if a not in walk
            )
            terms = self._terms(member, slot, walk)
            self._add_slot(view, walk, terms, role=Role.OUTPUT, value=values[member, slot])
            self.gain -= view.typical_bytes()
        writes = dict(list(enumerate(self._views))[len(inputs) :])
        name = "_".join(dict.fromkeys(member.call.op.name.strip("_") for member in group.members))
        descriptor = self._descriptor(name[:48], len(inputs), checks)
        is_narrow = any(
            view.dtype.itemsize < 4 and view.dtype != torch.bool for view in self._views
        )
        calls = [member.call for member in group.members]
        arguments = [*inputs, *(number for _, number in graph.attributes), self._arithmetic]
        source = (self._product or group.members[-1]).call.source
        return Call(
            name, Definition(descriptor, is_narrow), arguments, writes, source=source, members=calls
        )

    def _stretches(self) -> list[int]:
        """Neighbouring axes share a number if they continue each other in all tensors."""
        if self._product:
            taps = {
                a for loop in self._product.anatomy.taps for a in self._axes_of(self._product, loop)
            }
            return [axis if axis in taps else NONE for axis in range(len(self._sizes))]
        if self._group.is_stream:
            return [NONE] * len(self._sizes)
        numbers = [0] * len(self._sizes)
        for inner in range(1, len(numbers)):
            continues = all(
                equal(walk.get(inner - 1, 0), walk.get(inner, 0) * self._sizes[inner])
                for walk in self._walks
            )
            numbers[inner] = numbers[inner - 1] + (not continues)
        return numbers

    def _descriptor(self, name: str, inputs: int, checks: Sequence[IndexCheck]) -> bytes:
        graph, stretches = self._graph, self._stretches()
        most = _MOST_FIXED_TAPS if self._product else _MOST_FIXED
        axes = []
        for axis, (size, stretch) in enumerate(zip(self._sizes, stretches, strict=True)):
            is_fixed = type(size) is int and size <= most and stretches.count(stretch) == 1
            is_fixed &= stretch != NONE and size != 1
            extent = (
                graph.constant(size, Type.INTEGER)
                if is_fixed
                else graph.attribute(size, Type.INTEGER, -1 - axis)
            )
            axes.append(AxisInfo(b"axis%d" % axis, extent=extent, stretch=stretch))
        slots = list(self._slots)
        placed = []
        for check in dict.fromkeys(checks):
            placed.append(check._replace(slot=len(slots)))
            kind = graph.nodes[check.slot].type
            slots.append(Slot(b"verdict", Role.TEMPORARY, kind, [], value=check.slot))
        parameters = [(slot.name, _TENSOR) for slot in slots[:inputs]]
        for index, (kind, _) in enumerate(graph.attributes):
            parameters.append((b"number%d" % index, _REAL if kind == Type.REAL else _INTEGER))
        parameters.append((b"dtype", _DTYPE))
        nodes = [
            node._replace(operation=(node.kind, (inputs + node.field, 0)))
            if node.kind == Kind.ATTRIBUTE
            else node
            for node in graph.nodes
        ]
        variant: Any = ([], axes, nodes, slots, [], placed)
        arithmetics = [int(self._arithmetic == torch.float64)]
        # It takes no integers, takes floats, and lets its inputs differ in dtype.
        return _native.pack_descriptor(
            (name.encode(), parameters, [], [variant], 0, True, True, arithmetics)
        )


def _unused_bytes(member: Member) -> int:
    """The library's kernel may compute the outputs that are not wanted too."""
    outputs = member.anatomy.bound.variant.outputs
    if member.call.is_vjp or not member.anatomy.taps:
        return 0
    return (len(outputs) - 1) * 4 * member.call.result.typical_bytes()
