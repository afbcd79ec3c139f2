"""From simplified calls to those that run: folds constants, fuses where that pays, and places."""

from __future__ import annotations

import collections
from collections.abc import Collection, Sequence

from halograd._build import BuildError
from halograd.torch._compile.anatomy import cost_of, needs_own_kernel
from halograd.torch._compile.compiler import Compiler
from halograd.torch._compile.definition import Definer, Definition
from halograd.torch._compile.fusion import Fuser
from halograd.torch._compile.inline import Opaque
from halograd.torch._compile.ir import Buffer, Call
from halograd.torch._compile.long_sums import with_long_sums
from halograd.torch._compile.placement import Placer
from halograd.torch._compile.shared_heads import with_shared_heads
from halograd.torch._compile.widening import with_narrow_factors

# A kernel takes a second or two to compile, so it must save this share of the program's time.
_LEAST_SHARE = 0.002
# A constant may outgrow what it is computed from by this much.
_MOST_FOLDED_BYTES = 1 << 20
_PRODUCTS = ("mm", "addmm")
_FEWEST_REUSES = 8


def place_of(call: Call) -> str:
    names = ", ".join(member.name for member in call.members or [call])
    return f"{names} in {call.source}" if call.source else names


def split_constants(
    calls: Sequence[Call], frozen: Collection[Buffer], results: Collection[Buffer]
) -> tuple[list[Call], list[Call], list[Buffer]]:
    """The calls that need run only once, the others, and what passes from those to these."""
    once, rest = [], []
    folded: dict[Buffer, None] = {}
    # Else a narrow weight would be kept in float32.
    for call in with_narrow_factors(calls, results):
        read, written = [v.buffer for v in call.inputs], [v.buffer for v in call.writes.values()]
        if (
            not call.is_host
            and all(b in frozen or b in folded or b.value is not None for b in read)
            and not any(b.is_mutable or b in results for b in written)
            and not call.symbols()
            and sum(b.bytes for b in written) <= 4 * sum(b.bytes for b in read) + _MOST_FOLDED_BYTES
        ):
            once.append(call)
            folded.update(dict.fromkeys(written))
        else:
            rest.append(call)
    needed = {view.buffer for call in rest for view in call.inputs}
    return once, rest, [buffer for buffer in folded if buffer in needed]


def reused_factors(calls: Sequence[Call], inputs: Collection[Buffer]) -> set[Buffer]:
    """The inputs that a loop multiplies by so often that each run should pack them first."""
    uses: collections.Counter[Buffer] = collections.Counter()
    written: set[Buffer] = set()
    changing: set[Buffer] = set()
    for call in calls:
        if not call.is_host and call.op.name in _PRODUCTS:
            read = {view.buffer for view in call.inputs}
            uses.update(read)
            changing |= read & written
        written.update(view.buffer for view in call.writes.values())
    return {b for b in inputs if uses[b] >= _FEWEST_REUSES and b not in changing}


def fused(
    calls: Sequence[Call],
    results: Collection[Buffer],
    frozen: Collection[Buffer],
    compiler: Compiler,
    least_gain: float | None,
) -> list[Call]:
    """`least_gain` counts bytes of traffic in a run. If it is None, all is fused that can be."""
    fuser = Fuser(calls, results)
    choices: list[tuple[list[Call], Call | None]] = []
    gains: collections.Counter[Definition] = collections.Counter()
    required: set[Definition] = set()
    for group in fuser.groups():
        members = [group.calls[index] for index in sorted(group.calls)]
        is_required = any(map(needs_own_kernel, members))
        call = None
        is_product = group.product is not None
        if group.members and (len(members) > 1 or is_required or is_product):
            definer = Definer(fuser, group, frozen)
            try:
                call = definer.call()
            except Opaque:
                if is_required:
                    raise
            else:
                gains[call.op] += definer.gain
                required.update([call.op] * is_required)
        choices.append((members, call))
    least = 1 if least_gain is None else max(least_gain, 1, _LEAST_SHARE * sum(map(cost_of, calls)))
    places = {
        c.op: place_of(c) for _, c in choices if c and (gains[c.op] >= least or c.op in required)
    }
    accepted = set(required)
    for op, offer in compiler.offers(places).items():
        if offer.refusal and op in required:
            raise BuildError(f"the kernel for {places[op]} does not compile: {offer.refusal}")
        if not offer.refusal and all(kernel.pattern != "fallback" for kernel in offer.kernels):
            accepted.add(op)
    return [
        each
        for members, call in choices
        for each in ([call] if call and call.op in accepted else members)
    ]


def optimized(
    calls: Sequence[Call],
    inputs: Collection[Buffer],
    results: Collection[Buffer],
    frozen: Collection[Buffer],
    compiler: Compiler,
    least_gain: float | None,
) -> list[Call]:
    """`results` includes the inputs that are written."""
    calls = with_long_sums(with_shared_heads(calls, results), set(results))
    return Placer(
        fused(calls, set(results), frozen, compiler, least_gain), set(inputs), results
    ).calls()
