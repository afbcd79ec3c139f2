"""The graph's ops on a whole batch, which is every tensor's first dimension."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch
from torch.autograd.function import _SingleLevelFunction

from halograd._native import Spec
from halograd.torch import _graph_ops
from halograd.torch._autograd import below_autograd
from halograd.torch._calls import map_tensors
from halograd.torch._graph_ops import decode, decode_results, device_of, encode_results
from halograd.torch._host import HOST


def _natively(op: Any, outline: str, tensors: list[Any], sizes: list[Any]) -> list[Any]:
    """The runtime goes through the batch, on the plan of its first entry."""
    batch = len(tensors[0])

    def lift(value: Any) -> Any:
        is_spec = isinstance(value, Spec)
        return Spec(value.dtype, [batch, *value.shape], [0, *value.strides]) if is_spec else value

    first = decode_results(op(outline, [tensor[0] for tensor in tensors], sizes))
    results = [None if part is None else _with_room(part, batch) for part in first]
    request = map_tensors(lift, decode(outline, tensors, sizes))
    if op is _graph_ops.CALL:
        HOST.call_for_each(request[0], request[1], results, batch)
    else:
        for_each: Any = HOST.vjp_for_each if op is _graph_ops.VJP else HOST.jvp_for_each
        for_each(*request, results, batch)
    return encode_results(results, device_of(tensors))


def _with_room(first: torch.Tensor, batch: int) -> torch.Tensor:
    whole = first.new_empty([batch, *first.shape])
    whole[0] = first
    return whole


def _spread(values: Sequence[Any], places: Sequence[bool], others: Sequence[Any]) -> list[Any]:
    remaining = iter(values)
    return [next(remaining) if own else other for own, other in zip(places, others, strict=True)]


class _Each(_SingleLevelFunction):  # type: ignore[misc]
    """Its gradients are a batch of those of one entry. It has no forward mode."""

    @staticmethod
    def forward(ctx: Any, entry: Callable[..., Any], run: Callable[[], Any], *tensors: Any) -> Any:
        results = run()
        ctx.entry = entry
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        moves, given = ctx.needs_input_grad[2:], [g is not None for g in cotangents]
        if not any(given):
            return (None,) * (2 + len(moves))

        def pull_back(tensors: Sequence[Any], seeds: list[Any]) -> Any:
            def results(*own: Any) -> list[Any]:
                return [*compress(ctx.entry(_spread(own, moves, tensors)), given)]

            return torch.func.vjp(results, *compress(tensors, moves))[1](seeds)

        found = torch.vmap(pull_back)(ctx.saved_tensors, [*compress(cotangents, given)])
        return None, None, *_spread(found, moves, [None] * len(moves))


def _followed(op: Any, keys: Any, outline: str, tensors: list[Any], sizes: list[Any]) -> list[Any]:
    run = below_autograd(EACH[op], keys, (outline, tensors, sizes))
    with torch._functorch.utils.enable_single_level_autograd_function():
        results = _Each.apply(lambda own: op(outline, own, sizes), run, *tensors)
    return encode_results(results, device_of(tensors))


def _define(op: Any) -> Any:
    name = f"{op.name().removeprefix('halograd::')}_each"
    library = _graph_ops.LIBRARY
    library.define(f"{name}(str outline, Tensor[] tensors, SymInt[] sizes) -> Tensor[]")
    library.impl(name, functools.partial(_natively, op), "CompositeExplicitAutograd")
    library.impl(name, functools.partial(_followed, op), "Autograd", with_keyset=True)
    return getattr(torch.ops.halograd, name).default


EACH = {op: _define(op) for op in _graph_ops.DIFFERENTIABLE}
