"""Regroups the sums over many rows that give a weight its gradient."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from halograd.torch._compile.binding import bind
from halograd.torch._compile.ir import Buffer, Call, View, copy_call, dense_strides, library_op

_FEWEST_TERMS = 4
# To copy the factors must cost much less than to write and read the product.
_THINNESS = 4
_LARGEST_SHARED_RESULT = 1 << 18
_SHORTEST_PART = 512


def _turned(view: View) -> View:
    shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (view.shape, view.strides))
    return view._replace(shape=shape, strides=strides)


def _is(call: Call, name: str) -> bool:
    return call.is_of_library(name) and len(call.result.shape) == 2 and not call.symbols()


def _is_sum(call: Call) -> bool:
    return (
        _is(call, "add")
        and call.arguments[2] in (1, None)
        and all(
            type(term) is View
            and (term.shape, term.dtype) == (call.result.shape, call.result.dtype)
            and not term.buffer.is_mutable
            for term in call.arguments[:2]
        )
    )


def _is_thin(call: Call) -> bool:
    return _is(call, "mm") and _THINNESS * call.arguments[0].shape[1] <= min(call.result.shape)


def _as_one(products: Sequence[tuple[Call, View]], to: View) -> tuple[dict[Call, list[Call]], Call]:
    """Gives the copies that take the place of each product."""
    depth = sum(call.arguments[0].shape[1] for call, _ in products)
    stacks = [Buffer(to.dtype, (depth, n), (n, 1), is_mutable=True).view for n in to.shape]
    copies, start = {}, 0
    for call, term in products:
        factors = [_turned(call.arguments[0]), call.arguments[1]]
        parts = factors if term == call.result else factors[::-1]
        copies[call] = [
            copy_call(stack._replace(shape=x.shape, offset=start * x.shape[1]), x, call.source)
            for stack, x in zip(stacks, parts, strict=True)
        ]
        start += parts[0].shape[0]
    model = products[0][0]
    writes = dict.fromkeys(model.writes, to)
    return copies, dataclasses.replace(
        model, arguments=[_turned(stacks[0]), stacks[1]], writes=writes
    )


def _in_parts(call: Call) -> list[Call]:
    """Threads that shared out a small result would each pack most of both long factors."""
    if not _is(call, "mm") or call.result.dtype.itemsize < 4:
        return [call]
    (a, b), to = call.arguments, call.result
    depth = a.shape[1]
    parts = next((n for n in (8, 4, 2) if depth % n == 0 and depth // n >= _SHORTEST_PART), 1)
    is_small = to.shape[0] * to.shape[1] <= _LARGEST_SHARED_RESULT and depth >= 2 * max(to.shape)
    if parts == 1 or not is_small or a.strides[0] != 1 or a.strides[1] == 1 or a.widens or b.widens:
        return [call]

    def cut(x: View) -> View:
        each = depth // parts
        return x._replace(
            shape=(parts, each, x.shape[1]), strides=(each * x.strides[0], *x.strides)
        )

    def call_of(name: str, arguments: list[Any], result: View) -> Call:
        (slot,) = bind(library_op(name), arguments).variant.outputs
        return Call(name, library_op(name), arguments, {slot: result}, source=call.source)

    shape = (parts, *to.shape)
    sums = Buffer(to.dtype, shape, dense_strides(shape, (2, 1, 0))).view
    return [
        call_of("bmm", [_turned(cut(_turned(a))), cut(b)], sums),
        call_of("sum", [sums, [0], False, None], to),
    ]


def with_long_sums(calls: Sequence[Call], results: Collection[Buffer]) -> list[Call]:
    return [each for call in _with_thin_products_joined(calls, results) for each in _in_parts(call)]


def _with_thin_products_joined(calls: Sequence[Call], results: Collection[Buffer]) -> list[Call]:
    """A loop that reuses a weight leaves a sum of them, which can be one product."""
    reads = collections.Counter(view.buffer for call in calls for view in call.inputs)
    makers = {
        call.result.buffer: call
        for call in calls
        if (_is_sum(call) or _is_thin(call))
        and not call.result.buffer.is_mutable
        and call.result.buffer not in results
        and reads[call.result.buffer] == 1
    }
    replaced: dict[Call, list[Call]] = {}
    seen: set[Call] = set()
    for root in (call for call in reversed(calls) if call not in seen and _is_sum(call)):
        sums, products, others = [root], [], []
        for term in (term for each in sums for term in each.arguments[:2]):
            maker = makers.get(term.buffer)
            if maker and _is_sum(maker) and term == maker.result:
                sums.append(maker)
            elif maker and _is_thin(maker) and maker.result in (term, _turned(term)):
                products.append((maker, term))
            else:
                others.append(term)
        seen.update(sums)
        if len(products) < _FEWEST_TERMS or any(term.buffer in results for term in others):
            continue
        like = root.result
        partial = [*(Buffer(like.dtype, like.shape, (like.shape[1], 1)).view for _ in others), like]
        copies, product = _as_one(products[::-1], partial[0])
        additions = [
            dataclasses.replace(root, arguments=[a, b, 1], writes=dict.fromkeys(root.writes, to))
            for a, b, to in zip(partial, others, partial[1:], strict=False)
        ]
        replaced |= {**copies, **{each: [] for each in sums}, root: [product, *additions]}
    return [each for call in calls for each in replaced.get(call, [call])]
