"""Which values forward keeps for backward, and which that computes again: a minimum cut by cost."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import networkx

from halograd.torch._compile.anatomy import Pattern, anatomy_of, cost_of
from halograd.torch._compile.binding import bind
from halograd.torch._compile.ir import Buffer, Call
from halograd.torch._compile.simplify import needed_calls
from halograd.torch._compile.streams import outgrowing

# For each byte: it is read back from memory rather than from a cache, and takes room meanwhile.
_COST_OF_SAVING = 1.5
# Of a value that could else be streamed, so that it is never whole in memory.
_COST_OF_STORING_A_STREAM = 16
_PROHIBITIVE = 1000


def read_by(calls: Sequence[Call]) -> list[Buffer]:
    """The buffers that they read, and that neither they make nor are constants."""
    made = {view.buffer for call in calls for view in call.writes.values()}
    read = (view.buffer for call in calls for view in call.inputs)
    return [buffer for buffer in dict.fromkeys(read) if buffer not in made and buffer.value is None]


def repeatable(calls: Sequence[Call]) -> list[Call]:
    """Those that would give the same results at the end. They write no input."""
    found: list[Call] = []
    changed_later: set[Buffer] = set()
    for call in reversed(calls):
        if not call.is_host and not call.is_move:
            writes = {s: v for s, v in call.writes.items() if not v.buffer.is_mutable}
            for variant in _variants(call, writes):
                if not any(view.buffer in changed_later for view in variant.inputs):
                    found.append(variant)
                    break
        changed_later.update(view.buffer for view in call.writes.values())
    return found[::-1]


def _variants(call: Call, writes: Collection[int]) -> list[Call]:
    """A call that updates a state may be repeated without doing so."""
    outputs = bind(call.op, call.arguments).variant.outputs
    buffers = [[call.writes[s].buffer for s in own] for own in (writes, set(writes) & set(outputs))]
    return [variant for own in buffers for variant in needed_calls([call], own)]


def _fuses(call: Call) -> bool:
    anatomy = anatomy_of(call)
    return anatomy is not None and anatomy.pattern is not Pattern.PRODUCT


def choose_saved(
    forward: Sequence[Call],
    earlier: Sequence[Call],
    backward: Sequence[Call],
    results: Collection[Buffer],
    inputs: Collection[Buffer],
) -> list[Buffer]:
    """`earlier` are the calls that backward may repeat."""
    needed = read_by(backward)
    candidates = needed_calls(earlier, needed, set(inputs))
    streams = outgrowing([*candidates, *backward])
    made = {view.buffer: call for call in candidates for view in call.writes.values()}
    stored, escaping = _stored_anyway(forward), _escaping(forward)
    stored_later = _stored_anyway(backward)
    graph = networkx.DiGraph()
    graph.add_nodes_from(["forward", "backward"])
    for call in candidates:
        if not any(view.buffer in escaping for view in call.writes.values()):
            graph.add_edge("forward", call, capacity=int(_cost_again(call, stored_later, streams)))
        else:
            graph.add_edge("forward", call)
        graph.add_edges_from(
            (view.buffer, call) for view in call.inputs if view.buffer.value is None
        )
    written = {view.buffer for call in forward for view in call.writes.values()}
    buffers = list(dict.fromkeys([*needed, *made, *read_by(candidates)]))
    for buffer in buffers:
        each = _COST_OF_SAVING + (buffer not in stored) if buffer in written else 0
        if buffer in streams:
            each = _COST_OF_STORING_A_STREAM
        # The caller may change a result in place, unless eager would have saved it too.
        is_forbidden = buffer in results and buffer not in needed
        if is_forbidden or (buffer in made and made[buffer].checkpoint and buffer not in escaping):
            each = _PROHIBITIVE
        graph.add_edge(made.get(buffer, "forward"), (buffer,))
        graph.add_edge((buffer,), buffer, capacity=int(each * buffer.typical_bytes) + 1)
    graph.add_edges_from((buffer, "backward") for buffer in needed)
    before, _ = networkx.minimum_cut(graph, "forward", "backward")[1]
    cut = {buffer for buffer in buffers if (buffer,) in before and buffer not in before}
    return read_by(with_recomputation(backward, earlier, cut))


def _cost_again(call: Call, stored: Collection[Buffer], streams: Collection[Buffer]) -> float:
    anatomy = anatomy_of(call)
    if call.checkpoint:
        return 1
    is_streamed = any(view.buffer in streams for view in call.writes.values())
    if not anatomy or (anatomy.pattern is not Pattern.POINTWISE and not is_streamed):
        return cost_of(call) * (1 if anatomy else _PROHIBITIVE)
    written = (v.typical_bytes() for v in call.writes.values() if v.buffer in stored)
    return anatomy.cost + sum(written)


def _stored_anyway(calls: Sequence[Call]) -> set[Buffer]:
    return {v.buffer for c in calls if not _fuses(c) for v in (*c.inputs, *c.writes.values())}


def _escaping(calls: Sequence[Call]) -> set[Buffer]:
    """The results of checkpoints. To repeat their calls would chain all checkpoints together."""
    region = {v.buffer: c.checkpoint for c in calls if c.checkpoint for v in c.writes.values()}
    return {
        v.buffer
        for c in calls
        for v in c.inputs
        if region.get(v.buffer, c.checkpoint) != c.checkpoint
    }


def with_recomputation(
    calls: Sequence[Call], earlier: Sequence[Call], known: Collection[Buffer]
) -> list[Call]:
    """Puts each of the `earlier` calls that they need just before its first reader."""
    repeats = needed_calls(earlier, read_by(calls), known)
    made = {view.buffer: call for call in repeats for view in call.writes.values()}
    order: dict[Call, None] = {}
    for call in calls:
        pending = [call]
        while pending:
            makers = (made.get(view.buffer) for view in pending[-1].inputs)
            if maker := next((each for each in makers if each and each not in order), None):
                pending.append(maker)
            else:
                order[pending.pop()] = None
    return list(order)
