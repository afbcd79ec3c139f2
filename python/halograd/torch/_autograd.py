"""Derivatives of every order, in both modes.

A call's first derivatives are halograd's VJP and JVP kernels. Both are linear in their seeds, and
only a derivative of one of those with respect to its point needs the composite VJP.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.function import _SingleLevelFunction

from halograd._native import Host
from halograd.torch import _graph_ops, _watch
from halograd.torch._calls import Call, Point, hollow, spec_of, tensors_in, with_tensors
from halograd.torch._host import HOST, are_ordinary
from halograd.torch._symbols import example_of
from halograd.torch._trace import Replay

_Run = Callable[[], list[Any]]


def _needs(point: Point, wanted: list[bool], ask_composite: bool = False) -> Host.Needs:
    return HOST.needs(point.op, example_of(point.arguments), wanted, ask_composite)


def has_tangent(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.is_floating_point()
        and torch._unpack_dual(value, 0).tangent is not None
    )


class _Call(_SingleLevelFunction):  # type: ignore[misc]
    """Takes the call's tensors, and last (call, what runs it, whether it is in place).

    Ordinary tensors need no dispatcher, and so nothing to run them.
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Any, ...]:
        call, run, in_place = inputs[-1]
        wanted = ctx.needs_input_grad
        results, specs, saved, constants, refusal = (
            _record(call, run, inputs, wanted)
            if run
            else HOST.record(call.op, call.arguments, call.layout, inputs, wanted, in_place)
        )
        if not run:
            _watch.count_own(call.op.name)
        if in_place:
            ctx.mark_dirty(inputs[0])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        if constants:
            ctx.mark_non_differentiable(*constants)
        if run or HOST.has_dual_level():
            ctx.save_for_forward(*inputs[:-1], *results)
        # The graph must hold tensors only through save_for_backward().
        ctx.record = call.op, hollow(call.arguments), specs, refusal
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        op, arguments, specs, refusal = ctx.record
        if refusal:
            raise NotImplementedError(refusal)
        wanted = [*ctx.needs_input_grad[:-1]]
        # Only a cotangent is sure to tell the device of the gradients.
        if cotangents[0] is None and all(cotangent is None for cotangent in cotangents):
            return (None,) * (len(wanted) + 1)
        saved = ctx.saved_tensors  # The residuals come last.
        values = [s if v is None else v for v, s in zip(saved, specs, strict=False)]
        point = Point(op, with_tensors(arguments, values), values[len(wanted) :])
        seeds = [*cotangents[: len(point.outputs)]]
        if torch.is_grad_enabled() or HOST.has_dual_level() or not are_ordinary(values + seeds):
            return *_graph_ops.vjp(point, seeds, wanted), None
        _watch.count_own(op.name, " (vjp)")
        return *HOST.vjp(*point, seeds, wanted, True, [*saved[len(specs) :]]), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        op, arguments, specs, _ = ctx.record
        values = ctx.saved_tensors
        # PyTorch turns forward mode off here, which would hide this from an outer jvp().
        with torch.autograd.forward_ad._set_fwd_grad_enabled(True):
            primals = [_primal(value) for value in values[: len(specs)]]
            point = Point(op, with_tensors(arguments, primals), primals[len(tangents) - 1 :])
            return *_graph_ops.jvp(point, tangents[:-1]), *[None] * (len(values) - len(specs))


def _record(
    call: Call, run: _Run, inputs: Sequence[Any], wanted: Sequence[bool]
) -> tuple[tuple[Any, ...], list[Any], list[Any], list[Any], str]:
    """As HOST.record(), for any tensors. The results end with the new values of the states."""
    results = run()
    needs = HOST.needs(call.op, example_of(call.arguments), [*wanted], False)
    # New states have no entry in these.
    values = list(zip([*inputs[:-1], *results], needs.saved, strict=False))
    constant = zip(results, itertools.chain(needs.constant, itertools.repeat(True)), strict=False)
    return (
        tuple(results),
        [None if kept else spec_of(value) for value, kept in values],
        [value if kept else None for value, kept in values],
        [result for result, flag in constant if flag and result is not None],
        needs.refusal,
    )


def _primal(value: Any) -> Any:
    return torch._unpack_dual(value, 0).primal if has_tangent(value) else value


class _Derivative:
    """A VJP or a JVP at a point, as a linear function of its seeds."""

    def __init__(self, point: Point, seeds: list[Any], wanted: list[bool] | None) -> None:
        self.is_vjp = wanted is not None
        self.wanted = [seed is not None for seed in seeds] if wanted is None else wanted
        needs = _needs(point, self.wanted, ask_composite=True)
        if needs.refusal:
            raise NotImplementedError(needs.refusal)
        self.composite, self.constant = needs.composite, needs.constant
        self.kept = [
            k and isinstance(v, torch.Tensor)
            for k, v in zip(needs.saved, point.values(), strict=True)
        ]
        self.outline = point.with_values([spec_of(value) for value in point.values()])

    def point_at(self, kept: Sequence[Any]) -> Point:
        """The derivative depends only on the values that the VJP reads."""
        specs = self.outline.values()
        return self.outline.with_values(
            [s if v is None else v for v, s in zip(kept, specs, strict=True)]
        )

    def replay(self, kept: Sequence[Any], cotangents: Sequence[Any]) -> Replay:
        if not self.composite:
            raise NotImplementedError(
                f"{self.outline.op.name}: has no second derivative, for want of a composite VJP"
            )
        return Replay(self.point_at(kept), cotangents, self.wanted)

    def by_replay(self, kept: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
        if self.is_vjp:
            return self.replay(kept, seeds).gradients()
        # The VJP is linear in its cotangents, and its transpose at any of them is the JVP.
        device = _graph_ops.device_of([*seeds, *kept])
        zeros = [
            None
            if y is None or constant or not y.dtype.is_floating_point
            else torch.zeros((), dtype=y.dtype, device=device).expand(y.shape)
            for y, constant in zip(self.outline.outputs, self.constant, strict=True)
        ]
        varies = [zero is not None for zero in zeros]
        found = self.replay(kept, zeros).pull_back(seeds, [False] * len(kept), varies)[len(kept) :]
        return [
            zero if tangent is None else tangent for tangent, zero in zip(found, zeros, strict=True)
        ]

    def pull_back(
        self, kept: Sequence[Any], seeds: Sequence[Any], incoming: list[Any], varies: list[bool]
    ) -> list[Any]:
        """The gradients of the point's values and then of the seeds."""
        of_point, of_seeds = varies[: len(kept)], varies[len(kept) :]
        if self.is_vjp and (self.composite or any(of_point)):
            return self.replay(kept, seeds).pull_back(incoming, of_point, of_seeds)
        found: list[Any] = [None] * len(kept)
        if any(of_point):
            replay = self.replay(kept, incoming)
            found = replay.pull_back(seeds, of_point, [False] * len(incoming))[: len(kept)]
        if not any(of_seeds):
            return found + [None] * len(seeds)
        if not self.is_vjp:
            return found + _graph_ops.vjp(self.point_at(kept), incoming, of_seeds)
        tangents = _graph_ops.jvp(self.point_at(kept), incoming)
        return found + [
            tangent if flag else None for tangent, flag in zip(tangents, of_seeds, strict=True)
        ]


class _Linear(_SingleLevelFunction):  # type: ignore[misc]
    """Takes the derivative, what runs it, the whole point, its kept values, and the seeds."""

    @staticmethod
    def forward(ctx: Any, derivative: _Derivative, run: _Run, point: Point, *values: Any) -> Any:
        ctx.set_materialize_grads(False)
        ctx.derivative = derivative
        ctx.save_for_backward(*values)
        ctx.save_for_forward(*(v if isinstance(v, torch.Tensor) else None for v in point.values()))
        return tuple(run())

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        values, count = ctx.saved_tensors, len(ctx.derivative.kept)
        varies = [*ctx.needs_input_grad[3:]]
        found = ctx.derivative.pull_back(values[:count], values[count:], [*incoming], varies)
        return None, None, None, *found

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        derivative = ctx.derivative
        seeds = tangents[3 + len(derivative.kept) :]
        with torch.autograd.forward_ad._set_fwd_grad_enabled(True):
            point = derivative.point_at([_primal(value) for value in ctx.saved_tensors])
            if derivative.is_vjp:
                return tuple(_graph_ops.vjp(point, seeds, derivative.wanted))
            return tuple(_graph_ops.jvp(point, seeds))


def call_at_once(call: Call, in_place: bool = False) -> Any:
    """Runs and records a call on ordinary tensors."""
    return _Call.apply(*tensors_in(call.arguments), (call, None, in_place))


def below_autograd(op: Any, keys: Any, encoded: Sequence[Any]) -> _Run:
    """A Function turns both modes off, but torch.func's outer levels need them as they were."""
    modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def run() -> list[Any]:
        with (
            torch.set_grad_enabled(modes[0]),
            torch.autograd.forward_ad._set_fwd_grad_enabled(modes[1]),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            results = op.redispatch(keys & torch._C._after_autograd_keyset, *encoded)
        return _graph_ops.decode_results(results)

    return run


def _apply(op: Any, run: _Run, request: list[Any]) -> Any:
    if op is _graph_ops.CALL:
        call = Call(*request)
        return _Call.apply(*tensors_in(call.arguments), (call, run, False))
    point, seeds = Point(*request[:3]), request[3]
    dtypes = [output.dtype for output in point.outputs if output is not None]
    if op is _graph_ops.JVP and dtypes and not any(dtype.is_floating_point for dtype in dtypes):
        return [None] * len(point.outputs)
    derivative = _Derivative(point, seeds, request[4] if op is _graph_ops.VJP else None)
    kept = [
        value if keep else None for value, keep in zip(point.values(), derivative.kept, strict=True)
    ]
    if HOST.has_dual_level() and any(has_tangent(value) for value in kept):
        return derivative.by_replay(kept, seeds)
    return _Linear.apply(derivative, run, point, *kept, *seeds)


def _kernel(op: Any, keys: Any, *encoded: Any) -> list[torch.Tensor]:
    run = below_autograd(op, keys, encoded)
    with torch._functorch.utils.enable_single_level_autograd_function():
        results = _apply(op, run, _graph_ops.decode(*encoded))
    return _graph_ops.encode_results(results, _graph_ops.device_of(encoded[1]))


def register() -> None:
    for op in _graph_ops.DIFFERENTIABLE:
        _graph_ops.LIBRARY.impl(op, functools.partial(_kernel, op), "Autograd", with_keyset=True)
