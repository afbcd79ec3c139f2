"""Lets a product read a factor in its narrow dtype, rather than a copy of it in float32."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

import torch

from halograd.torch._compile.anatomy import anatomy_of
from halograd.torch._compile.ir import Buffer, Call, View
from halograd.torch._compile.simplify import needed_calls, relocated

_NARROW = (torch.int8, torch.uint8, torch.float16, torch.bfloat16)


def _is_widening(call: Call) -> bool:
    if not call.is_copy or call.result.buffer.is_mutable:
        return False
    source = call.arguments[0]
    is_stored = not source.buffer.is_mutable and not source.buffer.is_number
    return is_stored and source.dtype in _NARROW and call.result.dtype == torch.float32


def with_narrow_factors(calls: Sequence[Call], results: Collection[Buffer]) -> Sequence[Call]:
    casts = {
        call.result.buffer: call
        for call in calls
        if _is_widening(call) and call.arguments[0].buffer not in results
    }
    if not casts:
        return calls

    def narrowed(call: Call) -> Call:
        anatomy, arguments = anatomy_of(call), list(call.arguments)
        if not anatomy or anatomy.taps or call.is_vjp:
            return call
        for place in (anatomy.bound.variant.slots[slot].parameter for slot in anatomy.factors):
            view: View = arguments[place]
            if cast := casts.get(view.buffer):
                source = cast.arguments[0]
                if moved := relocated(view, cast.result, source._replace(dtype=view.dtype)):
                    arguments[place] = moved._replace(dtype=source.dtype, widens=True)
        return (
            call if arguments == call.arguments else dataclasses.replace(call, arguments=arguments)
        )

    return needed_calls([narrowed(call) for call in calls], results)
