"""Chooses the groups of calls that are inlined into one op."""

from __future__ import annotations

import contextlib
import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from halograd.torch._compile.anatomy import Anatomy, Pattern, anatomy_of
from halograd.torch._compile.axes import Axes, Mismatch
from halograd.torch._compile.inline import view_in
from halograd.torch._compile.ir import Buffer, Call, View, dependencies
from halograd.torch._compile.nodes import members
from halograd.torch._compile.sizes import Size, equal, hint, product
from halograd.torch._compile.streams import outgrowing

# The time to compile a kernel grows faster than its graph.
_MOST_CALLS = 48
_MOST_CALLS_OF_A_STREAM = 160
_MOST_TENSORS = 20
_MOST_AXES = 40
# A longer row leaves the cache between two passes.
_LONGEST_ROW = 1 << 16


class Member:
    """A call, with axes for its loops."""

    def __init__(self, index: int, call: Call, anatomy: Anatomy, axes: Axes) -> None:
        self.index, self.call, self.anatomy = index, call, anatomy
        self.axes = [axes.add(s, loop in anatomy.pinned) for loop, s in enumerate(anatomy.sizes)]
        self.reads = {slot: view_in(call, anatomy.bound, slot) for slot in anatomy.loaded}
        self.walks = {
            slot: {self.axes[loop]: s for loop, s in anatomy.strides(slot, view).items()}
            for slot, view in {**self.reads, **call.writes}.items()
        }


class Group:
    def __init__(self, index: int, call: Call, member: Member | None) -> None:
        self.calls = {index: call}
        self.members = [member] if member else []
        self.before: set[Group] = set()
        self.after: set[Group] = set()
        self.is_stream = False
        # The calls of this group, and those that it waits for, as bits.
        self.own, self.ancestors = 1 << index, 0

    @property
    def product(self) -> Member | None:
        return next((m for m in self.members if m.anatomy.pattern is Pattern.PRODUCT), None)

    def written(self) -> dict[Buffer, tuple[Member, int]]:
        return {v.buffer: (m, slot) for m in self.members for slot, v in m.call.writes.items()}


class Fuser:
    def __init__(self, calls: Sequence[Call], results: Collection[Buffer]) -> None:
        self.axes = Axes()
        self._calls, self._results = calls, results
        self._group_of: list[Group] = []
        self._readers: dict[Buffer, set[int]] = {}
        self._writer: dict[Buffer, int] = {}
        for index, (call, needs) in enumerate(zip(calls, dependencies(calls), strict=True)):
            anatomy = None if call.is_move else anatomy_of(call)
            group = Group(index, call, Member(index, call, anatomy, self.axes) if anatomy else None)
            for other in {self._group_of[need] for need in needs}:
                group.before.add(other)
                other.after.add(group)
                group.ancestors |= other.own | other.ancestors
            self._group_of.append(group)
            for view in call.inputs:
                self._readers.setdefault(view.buffer, set()).add(index)
            self._writer.update((view.buffer, index) for view in call.writes.values())

    def groups(self) -> list[Group]:
        """In an order in which they can run."""
        self._merge_streams()
        # A first merge may show which axes are the same, and so allow one that was refused.
        for index, call in 2 * list(enumerate(self._calls)):
            for view in call.inputs:
                if self._writer.get(view.buffer, index) < index:
                    self._try(self._writer[view.buffer], index, self._check_loops)
        for index, call in enumerate(self._calls):
            group = self._group_of[index]
            if group.product and len(group.calls) == 1 and call.result.buffer in self._readers:
                self._try(index, max(self._readers[call.result.buffer]), self._check_epilogue)
        return self._ordered()

    def outputs(self, group: Group) -> list[tuple[Member, int]]:
        return [
            (member, slot)
            for member in group.members
            for slot, view in member.call.writes.items()
            if self._is_stored(view.buffer, group.calls)
        ]

    def _is_stored(self, buffer: Buffer, inside: Collection[int]) -> bool:
        is_read_outside = any(index not in inside for index in self._readers.get(buffer, ()))
        return buffer.is_mutable or buffer in self._results or is_read_outside

    def _try(self, writer: int, reader: int, check: Callable[[Group, Group], None]) -> None:
        a, b = self._group_of[writer], self._group_of[reader]
        if a is b or not a.members or not b.members or a.is_stream or b.is_stream:
            return
        if len(a.calls) + len(b.calls) > _MOST_CALLS or self._makes_a_cycle([a, b]):
            return
        with contextlib.suppress(Mismatch), self.axes.trial():
            check(a, b)
            self._merge([a, b])

    @staticmethod
    def _makes_a_cycle(groups: Collection[Group]) -> bool:
        own = sum(group.own for group in groups)
        return any(
            other.ancestors & own for g in groups for other in g.before if other not in groups
        )

    def _merge(self, groups: Sequence[Group]) -> Group:
        first = groups[0]
        for other in groups[1:]:
            first.calls.update(other.calls)
            first.members += other.members
            first.own |= other.own
            first.ancestors |= other.ancestors
            for index in other.calls:
                self._group_of[index] = first
            for neighbour in other.before:
                neighbour.after = neighbour.after - {other} | {first}
            for neighbour in other.after:
                neighbour.before = neighbour.before - {other} | {first}
            first.before |= other.before
            first.after |= other.after
        first.members.sort(key=lambda member: member.index)
        first.before -= set(groups)
        first.after -= set(groups)
        first.ancestors &= ~first.own
        bits, pending = first.own | first.ancestors, list(first.after)
        while pending:
            if bits & ~(later := pending.pop()).ancestors:
                later.ancestors |= bits
                pending += later.after
        return first

    def _ordered(self) -> list[Group]:
        waiting = {group: len(group.before) for group in self._group_of}
        ready = [max(group.calls) for group, count in waiting.items() if count == 0]
        heapq.heapify(ready)
        order = []
        while ready:
            order.append(self._group_of[heapq.heappop(ready)])
            for later in order[-1].after:
                waiting[later] -= 1
                if waiting[later] == 0:
                    heapq.heappush(ready, max(later.calls))
        assert len(order) == len(waiting)
        return order

    def _join(self, all_members: Sequence[Member]) -> list[View]:
        """Lines up the axes of each value that passes between them, and gives those values."""
        if len({m.anatomy.arithmetic for m in all_members if not m.anatomy.is_integer}) > 1:
            raise Mismatch
        written: dict[Buffer, tuple[Member, int]] = {}
        passed = []
        for member in sorted(all_members, key=lambda member: member.index):
            if any(
                v.buffer in written and v not in member.reads.values() for v in member.call.inputs
            ):
                raise Mismatch
            for slot, view in member.reads.items():
                if view.buffer in written:
                    self._pass(*written[view.buffer], member, slot)
                    passed.append(view)
            for slot, view in member.call.writes.items():
                if written.setdefault(view.buffer, (member, slot))[0] is not member:
                    raise Mismatch
        self._check_distinct(all_members)
        return passed

    def _pass(self, writer: Member, output: int, reader: Member, slot: int) -> None:
        view = reader.reads[slot]
        if view.buffer.is_mutable or view.offset != 0 or slot in reader.anatomy.gathered:
            raise Mismatch
        # Kernels keep 16-bit values wide. That must not undo a cast, nor decide a comparison.
        is_compared = not all(v.dtype.is_floating_point for v in reader.call.writes.values())
        if view.dtype.itemsize == 2 and (writer.call.is_copy or is_compared):
            raise Mismatch
        self.axes.join(writer.walks[output], reader.walks[slot])

    def _check_distinct(self, all_members: Iterable[Member]) -> None:
        used: set[int] = set()
        for member in all_members:
            leaves = [leaf for axis in member.axes for leaf in self.axes.leaves(axis)]
            used.update(leaves)
            if len(set(leaves)) != len(leaves) or len(used) > _MOST_AXES:
                raise Mismatch

    def _share_reads(self, all_members: Sequence[Member]) -> None:
        """Calls that walk one tensor alike can do so in one loop."""
        first: dict[Buffer, tuple[Member, int]] = {}
        for member in all_members:
            for slot, view in member.reads.items():
                if view.buffer.is_number or slot in member.anatomy.gathered:
                    continue
                other, place = first.setdefault(view.buffer, (member, slot))
                if other is not member and equal(other.reads[place].offset, view.offset):
                    with contextlib.suppress(Mismatch), self.axes.trial():
                        self.axes.join(other.walks[place], member.walks[slot])
                        self._check_distinct(all_members)

    def leaves(self, member: Member, loops: int) -> frozenset[int]:
        found = (leaf for loop in members(loops) for leaf in self.axes.leaves(member.axes[loop]))
        return frozenset(leaf for leaf in found if self.axes.sizes[leaf] != 1)

    def _domain(self, group: Group) -> frozenset[int]:
        return frozenset().union(*(self.leaves(m, m.anatomy.domain) for m in group.members))

    def _reductions(self, group: Group) -> set[frozenset[int]]:
        found = {self.leaves(m, over) for m in group.members for over in m.anatomy.reductions}
        return found - {frozenset()}

    def lead(self, all_members: Iterable[Member]) -> dict[int, Size]:
        """The walk through the largest tensor, by leaves."""
        walks = (self.axes.strides(walk) for m in all_members for walk in m.walks.values())
        return max(walks, key=lambda walk: product(hint(self.axes.sizes[axis]) for axis in walk))

    def _is_row(self, over: Collection[int], all_members: Iterable[Member]) -> bool:
        walk = self.lead(all_members)
        inner = min(
            (a for a in walk if self.axes.sizes[a] != 1), key=lambda a: hint(walk[a]), default=None
        )
        return (
            inner in over and product(hint(self.axes.sizes[axis]) for axis in over) <= _LONGEST_ROW
        )

    def _check_loops(self, a: Group, b: Group) -> None:
        """The two must be one loop nest, and take no more passes over memory than before."""
        both = [*a.members, *b.members]
        if a.product or b.product:
            raise Mismatch
        self._join(both)
        if self._domain(a) != self._domain(b):
            self._share_reads(both)
        domain, of_b = self._domain(a), self._domain(b)
        sums, of_a = self._reductions(b), self._reductions(a)
        if of_b != domain and (sums or domain - of_b not in of_a or not of_b <= domain):
            raise Mismatch
        rows = {over for over in sums | of_a if self._is_row(over, both)}
        both_sums = sums | of_a
        # A sum along the rows and one across them can share a pass.
        crosses = (
            len(both_sums) == 2 and len(rows) == 1 and {domain - over for over in rows} <= both_sums
        )
        if not (sums <= of_a or of_a <= sums or crosses):
            raise Mismatch
        inside = {*a.calls, *b.calls}
        for view, walk in (*self._passed(a, b), *self._passed(b, a)):
            if walk != domain and of_b == domain and domain - walk not in rows:
                raise Mismatch
            # A pass of its own would compute again what is stored anyway.
            if walk == domain and sums - rows and self._is_stored(view.buffer, inside):
                raise Mismatch
        buffers = {v.buffer for m in both for v in (*m.reads.values(), *m.call.writes.values())}
        if (
            sum(
                not x.is_number
                and (
                    x not in self._writer
                    or self._is_stored(x, inside)
                    or self._writer[x] not in inside
                )
                for x in buffers
            )
            > _MOST_TENSORS
        ):
            raise Mismatch

    def _passed(self, a: Group, b: Group) -> Iterator[tuple[View, frozenset[int]]]:
        written = a.written()
        for view in (view for member in b.members for view in member.reads.values()):
            if view.buffer in written:
                writer, slot = written[view.buffer]
                walk = self.axes.strides(writer.walks[slot])
                yield view, frozenset(axis for axis in walk if self.axes.sizes[axis] != 1)

    def _check_epilogue(self, a: Group, b: Group) -> None:
        """A product's kernel has one result, which lies as the product's own would."""
        (member,) = a.members
        inside = {*a.calls, *b.calls}
        stored = [
            (m, s)
            for m in (member, *b.members)
            for s, v in m.call.writes.items()
            if self._is_stored(v.buffer, inside)
        ]
        is_plain = all(
            m.anatomy.pattern is Pattern.POINTWISE and not m.anatomy.pinned for m in b.members
        )
        if not is_plain or len(stored) != 1 or stored[0][0] is member:
            raise Mismatch
        self._join([member, *b.members])
        last, slot = stored[0]
        view = last.call.writes[slot]
        own = self.axes.strides(member.walks[next(iter(member.call.writes))])
        own = {axis: stride for axis, stride in own.items() if self.axes.sizes[axis] != 1}
        walk = self.axes.strides(last.walks[slot])
        if view.dtype != member.call.result.dtype or self._domain(b) != set(own):
            raise Mismatch
        if not all(axis in walk and equal(walk[axis], stride) for axis, stride in own.items()):
            raise Mismatch

    def _merge_streams(self) -> None:
        """The partitioner takes all calls around such values, and runs them block by block."""
        streams = outgrowing(self._calls)
        pending = sorted(streams, key=self._writer.__getitem__)
        while pending:
            inside: set[int] = set()
            reached = [pending[0]]
            for buffer in reached:
                for index in {self._writer[buffer], *self._readers.get(buffer, ())} - inside:
                    inside.add(index)
                    call = self._calls[index]
                    around = (view.buffer for view in (*call.inputs, *call.writes.values()))
                    reached += [
                        other for other in around if other in streams and other not in reached
                    ]
            pending = [buffer for buffer in pending if buffer not in reached]
            if not any(buffer in self._results for buffer in reached):
                self._merge_stream(inside)

    def _merge_stream(self, inside: set[int]) -> None:
        own = sum(1 << index for index in inside)
        before = 0
        for index in inside:
            before |= self._group_of[index].ancestors
        between = (i for i in range(min(inside), max(inside)) if before >> i & 1)
        inside |= {index for index in between if self._group_of[index].ancestors & own}
        groups = list(dict.fromkeys(self._group_of[index] for index in sorted(inside)))
        all_members = [member for group in groups for member in group.members]
        if len(all_members) != len(inside) or len(inside) > _MOST_CALLS_OF_A_STREAM:
            return
        if any(m.anatomy.taps for m in all_members) or not any(
            m.anatomy.reductions for m in all_members
        ):
            return
        with contextlib.suppress(Mismatch), self.axes.trial():
            self._join(all_members)
            self._share_reads(all_members)
            self._merge(groups).is_stream = True
