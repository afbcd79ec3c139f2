"""Attention reads each head of keys and values once, where a model repeats them for its queries."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from halograd.torch._compile.ir import Buffer, Call, View
from halograd.torch._compile.simplify import needed_calls
from halograd.torch._compile.sizes import equal, plain

_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
_GROUP = 2  # Of the dimensions batch, head, group, key and feature.


def _without_group(view: View) -> View:
    shape, strides = ((*each[:_GROUP], *each[_GROUP + 1 :]) for each in (view.shape, view.strides))
    return view._replace(shape=shape, strides=strides)


def _repeats_heads(call: Call) -> bool:
    if not call.is_copy or len(call.result.shape) != 5 or call.result.buffer.is_mutable:
        return False
    source, to = call.arguments[0], call.result
    return (
        source.dtype == to.dtype
        and source.strides[_GROUP] == 0
        and equal(to.strides[1], to.shape[_GROUP] * to.strides[_GROUP])
    )


def _unrepeated(view: View, copy: Call | None) -> View | None:
    if copy is None:
        return None
    batch, heads, group, *rest = copy.result.shape
    merged = copy.result._replace(
        shape=(batch, plain(heads * group), *rest),
        strides=(copy.result.strides[0], *copy.result.strides[_GROUP:]),
    )
    return _without_group(copy.arguments[0]) if view.lies_as(merged) else None


def with_shared_heads(calls: Sequence[Call], results: Collection[Buffer]) -> list[Call]:
    copies: dict[Buffer, Call] = {}
    changed: dict[Call, Call] = {}
    for call in calls:
        if call.is_of_library(_ATTENTION):
            query, *repeated = call.arguments[:3]
            keys, values = (_unrepeated(view, copies.get(view.buffer)) for view in repeated)
            if keys and values and equal(keys.shape[1], values.shape[1]):
                arguments = [query, keys, values, *call.arguments[3:]]
                changed[call] = dataclasses.replace(call, arguments=arguments)
        if written := {view.buffer for view in call.writes.values() if view.buffer.is_mutable}:
            copies = {b: c for b, c in copies.items() if c.arguments[0].buffer not in written}
        if _repeats_heads(call):
            copies[call.result.buffer] = call
    return needed_calls([changed.get(c, c) for c in calls], results) if changed else list(calls)
