"""In-place and out= overloads and states under autograd or a tracer: a pure call, then copies."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from halograd.torch import _graph_ops
from halograd.torch._calls import Call, map_tensors, tensors_in
from halograd.torch._host import HOST, resize
from halograd.torch._overload import Overload
from halograd.torch._symbols import example_of


def _states(overload: Overload, call: Call) -> list[torch.Tensor]:
    return tensors_in(call.arguments[index] for index in overload.states)


def check_states(overload: Overload, call: Call) -> None:
    """A parameter may be updated, but what was computed from one may not."""
    if torch.is_grad_enabled() and any(s.grad_fn is not None for s in _states(overload, call)):
        raise NotImplementedError(f"{call.op.name}: autograd cannot follow the update of a state")


def can_overwrite(call: Call) -> bool:
    """Whether autograd can record this call on ordinary tensors with no copy."""
    target = call.arguments[0]
    # For these, PyTorch would find its objections only after the write.
    if target._is_view() or (target.is_leaf and target.requires_grad) or HOST.has_dual_level():
        return False
    tensors = tensors_in(call.arguments)
    if any(t.dtype != target.dtype for t in tensors if t.is_floating_point()):
        return False
    needs = HOST.needs(call.op, call.arguments, [t.requires_grad for t in tensors], False)
    read = itertools.compress(tensors, needs.saved)
    return not any(needs.constant) and not any(torch._C._is_alias_of(t, target) for t in read)


def _keep_saved_inputs(call: Call) -> Call:
    """The copy will overwrite the first argument, which backward may still need."""
    tensors = tensors_in(call.arguments)
    wanted = [tensor.is_floating_point() for tensor in tensors]
    needs = HOST.needs(call.op, example_of(call.arguments), wanted, False)
    target = call.arguments[0]
    # Backward through a tangent needs the old tangent too.
    if not (needs.refusal or HOST.has_dual_level()) and not any(
        s and t is target for s, t in zip(needs.saved, tensors, strict=False)
    ):
        return call
    old = target.clone()
    return call._replace(arguments=map_tensors(lambda t: old if t is target else t, call.arguments))


def _check_destination(name: str, destination: torch.Tensor, result: Any, in_place: bool) -> None:
    if not torch.can_cast(result.dtype, destination.dtype):
        raise RuntimeError(f"{name}: a result of {result.dtype} cannot go into {destination.dtype}")
    if destination.shape == result.shape:
        return
    if in_place:
        raise RuntimeError(
            f"{name}: self: is {list(destination.shape)}, but the result is {list(result.shape)}"
        )
    resize(destination, result.shape, result.stride())


def call_and_copy(overload: Overload, call: Call, destinations: list[Any]) -> list[Any]:
    name = call.op.name
    check_states(overload, call)
    states = _states(overload, call)
    tracked = torch.is_grad_enabled() and any(
        tensor.requires_grad for tensor in tensors_in([*call.arguments, *destinations])
    )
    if tracked and destinations and not overload.in_place:
        raise RuntimeError(
            f"{name}(): functions with out=... arguments don't support automatic "
            "differentiation, but one of the arguments requires grad."
        )
    if destinations:
        kinds = [parameter.kind for parameter in call.op.parameters]
        if "dtype" in kinds and call.arguments[kinds.index("dtype")] is None:
            call.arguments[kinds.index("dtype")] = destinations[0].dtype
    if overload.in_place:
        call = _keep_saved_inputs(call)
    if states and call.op.rereads_state:
        for index in overload.states:
            (call.arguments[index],) = map_tensors(torch.clone, [call.arguments[index]])

    results = _graph_ops.call(call)
    count = len(results) - len(states)
    deliveries = [pair for pair in zip(destinations, results, strict=False) if pair[0] is not None]
    for destination, result in deliveries:
        _check_destination(name, destination, result, overload.in_place)
    for destination, result in deliveries:
        destination.copy_(result)
    for state, value in zip(states, results[count:], strict=True):
        if value is not None:
            state.detach().copy_(value)
    return destinations or results[:count]
