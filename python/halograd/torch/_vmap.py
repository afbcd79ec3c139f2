"""Batching. An elementwise op takes the batch as one more dimension, and the runtime takes the
others through it in one call.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from halograd._native import Spec
from halograd.torch import _batches, _graph_ops
from halograd.torch._autograd import has_tangent
from halograd.torch._calls import map_tensors, tensors_in
from halograd.torch._graph_ops import call_by_name, decode, decode_results, encode


def _all_tensors(request: Sequence[Any]) -> list[Any]:
    found: list[Any] = []
    map_tensors(found.append, request)
    return found


def _in_front(tensors: Sequence[Any], dims: Sequence[Any], batch: Any) -> list[Any]:
    return [
        tensor.expand(batch, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
        for tensor, dim in zip(tensors, dims, strict=True)
    ]


def _at_once(op: Any, request: list[Any], batch: Any) -> list[Any] | None:
    """The request's tensors have the batch in front, and its Specs lack it."""

    def shape_of(value: Any) -> list[Any]:
        return list(value.shape if isinstance(value, Spec) else value.shape[1:])

    inputs = tensors_in(request[1])
    # A tensor of no dimensions has less say in the dtype than it would have with the batch.
    if not all(map(shape_of, inputs)) and len({x.dtype for x in inputs} - {torch.bool}) > 1:
        return None
    rank = max(len(shape_of(value)) for value in _all_tensors(request))

    def lift(value: Any) -> Any:
        shape = [batch, *[1] * (rank - len(shape_of(value))), *shape_of(value)]
        if not isinstance(value, Spec):
            return value.view(shape)
        return Spec(value.dtype, shape, torch._prims_common.make_contiguous_strides_for(shape))

    results = decode_results(op(*encode(map_tensors(lift, request))))
    if op is not _graph_ops.VJP:
        return results
    return [
        g if g is None else g.view([batch, *shape_of(x)])
        for g, x in zip(results, inputs, strict=True)
    ]


def _in_turn(op: Any, outline: str, tensors: list[Any], sizes: list[Any], batch: Any) -> list[Any]:
    """For tensors on which PyTorch must see each call."""
    rounds = [decode_results(op(outline, [t[i] for t in tensors], sizes)) for i in range(batch)]
    return [
        None if parts[0] is None else call_by_name("cat", [part[None] for part in parts])
        for parts in zip(*rounds, strict=True)
    ]


def _batched(op: Any, outline: str, tensors: list[Any], sizes: list[Any], batch: Any) -> list[Any]:
    request = decode(outline, tensors, sizes)
    results = _at_once(op, request, batch) if request[0].is_elementwise else None
    if results is not None:
        return results
    if batch == 0:
        zeros = [tensor.new_zeros([1, *tensor.shape[1:]]) for tensor in tensors]
        return [r if r is None else r[:0] for r in _batched(op, outline, zeros, sizes, 1)]
    # The runtime takes integers to f32, whatever PyTorch's default is.
    needs_default = torch.get_default_dtype() != torch.float32 and not any(
        tensor.is_floating_point() for tensor in tensors
    )
    if needs_default or _is_traced(tensors) or _is_in_forward_mode(tensors):
        return _in_turn(op, outline, tensors, sizes, batch)
    return decode_results(_batches.EACH[op](outline, tensors, sizes))


def _is_in_forward_mode(tensors: list[Any]) -> bool:
    """Around this vmap. No other transform can be entered from a forward rule."""
    outer = [level.key() for level in torch._C._functorch.get_interpreter_stack() or ()]
    if torch._C._functorch.TransformType.Jvp in outer:
        return True
    return not outer and any(map(has_tangent, tensors))


def _is_traced(tensors: list[Any]) -> bool:
    if torch._C._len_torch_dispatch_stack() > 0 or torch.compiler.is_compiling():
        return True
    return any(type(tensor) not in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)


def _rule(
    op: Any, info: Any, dims: Sequence[Any], outline: str, tensors: list[Any], sizes: list[Any]
) -> tuple[list[torch.Tensor], list[int | None]]:
    batch = info.batch_size
    results = _batched(op, outline, _in_front(tensors, dims[1], batch), sizes, batch)
    encoded = _graph_ops.encode_results(results, _graph_ops.device_of(tensors))
    return encoded, [None if result is None else 0 for result in results]


def _rule_of_batch(
    op: Any, info: Any, dims: Sequence[Any], outline: str, tensors: list[Any], sizes: list[Any]
) -> tuple[list[torch.Tensor], list[int | None]]:
    """A batch of batches is one batch."""
    both = _in_front(tensors, dims[1], info.batch_size)
    shape = both[0].shape[:2]
    merged = _batched(op, outline, [tensor.flatten(0, 1) for tensor in both], sizes, shape.numel())
    results = [None if result is None else result.unflatten(0, shape) for result in merged]
    encoded = _graph_ops.encode_results(results, _graph_ops.device_of(tensors))
    return encoded, [None if result is None else 0 for result in results]


def _older_rule(op: Any, outline: str, tensors: list[Any], sizes: list[Any]) -> list[torch.Tensor]:
    """For the vmap behind `is_grads_batched` and `vectorize`, which has one level at a time."""
    level = torch._C._vmapmode_increment_nesting() - 1
    torch._C._vmapmode_decrement_nesting()
    in_front = [torch._remove_batch_dim(tensor, level, 1, 0) for tensor in tensors]
    batch = next((t.shape[0] for t in in_front if t.shape[0] != 1), 1)
    in_front = [tensor.expand(batch, *tensor.shape[1:]) for tensor in in_front]
    results = _batched(op, outline, in_front, sizes, batch)
    return _graph_ops.encode_results(
        [None if result is None else torch._add_batch_dim(result, 0, level) for result in results]
    )


def register() -> None:
    for op, each in _batches.EACH.items():
        of_batch = functools.partial(_rule_of_batch, op)
        torch.library.register_vmap(each, of_batch, lib=_graph_ops.LIBRARY)
        torch.library.register_vmap(op, functools.partial(_rule, op), lib=_graph_ops.LIBRARY)
        _graph_ops.LIBRARY.impl(op, functools.partial(_older_rule, op), "Batched")
