"""A case's calls on PyTorch's own ops, which have the same names and arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from bench.peers.case import Call, Case, Job

# Leaves a function as it is, or compiles it.
Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


def job(case: Case, compiler: Compiler) -> Job:
    chain = case.chain()
    if case.mode == "in_place":
        return _in_place(chain[0], case.written)
    forward = compiler(_forward_of(chain))
    if case.mode == "forward":
        return lambda: [forward()]
    variables = [tensor for call in chain for tensor in call.tensors() if tensor.requires_grad]
    cotangents = case.cotangents()
    if case.mode == "backward":
        kept = forward()
        return lambda: torch.autograd.grad(kept, variables, cotangents, retain_graph=True)

    def forward_backward() -> list[torch.Tensor]:
        output = forward()
        return [output, *torch.autograd.grad(output, variables, cotangents)]

    return forward_backward


def _in_place(call: Call, written: list[int]) -> Job:
    op, positional, named = _bind(call, skipped=0)
    results = [tensor for index in written for tensor in call.arguments[index]]

    def run() -> list[torch.Tensor]:
        op(*positional, **named)
        return results

    return run


def _forward_of(chain: list[Call]) -> Callable[[], torch.Tensor]:
    bound = [_bind(call, skipped=min(index, 1)) for index, call in enumerate(chain)]

    def forward() -> torch.Tensor:
        piped: tuple[torch.Tensor, ...] = ()
        for op, positional, named in bound:
            outputs = op(*piped, *positional, **named)
            piped = outputs[:1] if isinstance(outputs, tuple) else (outputs,)
        return piped[0]

    return forward


def _add_rms_norm(
    x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, eps: float
) -> torch.Tensor:
    return functional.rms_norm(x + residual, weight.shape, weight, eps)


def _batch_norm_relu(x: torch.Tensor, *arguments: Any) -> torch.Tensor:
    weight, bias, mean, variance, training, momentum, eps = arguments
    y = functional.batch_norm(x, mean, variance, weight, bias, bool(training), momentum, eps)
    return functional.relu(y)


def _attention(*arguments: Any) -> torch.Tensor:
    *heads, dropout, is_causal = arguments
    return functional.scaled_dot_product_attention(*heads, None, dropout, bool(is_causal))


_CPU_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"

# The ops that ATen lacks, or that take a word where the cases hold its position.
_FORMULAS: dict[str, Callable[..., torch.Tensor]] = {
    "add_rms_norm": _add_rms_norm,
    "batch_norm_relu": _batch_norm_relu,
    "cross_entropy": functional.cross_entropy,
    "gelu": lambda x, form=0: functional.gelu(x, approximate=("none", "tanh")[form]),
    "residual_rms_norm": _add_rms_norm,
    "swiglu": lambda gate, up: functional.silu(gate) * up,
}

# accelerate() would see their parts, and so say nothing about them.
NOT_IN_ATEN = {"add_rms_norm", "batch_norm_relu", "residual_rms_norm", "swiglu"}


class NoPeerError(LookupError):
    """PyTorch has no op for a case's call."""


def _bind(call: Call, skipped: int) -> tuple[Any, list[Any], dict[str, Any]]:
    """The first overload that fits, and its arguments after the first `skipped`."""
    if call.op in _FORMULAS:
        return _FORMULAS[call.op], [items[0] for items in call.arguments], {}
    if call.op == _CPU_ATTENTION and call.tensors()[0].is_cuda:
        return _attention, [items[0] for items in call.arguments], {}
    packet = getattr(torch.ops.aten, call.op, None)
    if packet is None:
        raise NoPeerError(f"ATen has no {call.op}")
    for op in (getattr(packet, name) for name in packet.overloads()):
        parameters = op._schema.arguments[skipped:]
        if _fits(parameters, call.arguments):
            values = [(p, _convert(str(p.type), a)) for p, a in zip(parameters, call.arguments)]
            positional = [value for parameter, value in values if not parameter.kwarg_only]
            return op, positional, {p.name: value for p, value in values if p.kwarg_only}
    raise NoPeerError(f"no overload of ATen's {call.op} takes the case's arguments")


def _fits(parameters: list[Any], arguments: list[Any]) -> bool:
    return (
        len(arguments) <= len(parameters)
        and all(parameter.has_default_value() for parameter in parameters[len(arguments) :])
        and all(
            torch.is_tensor(items[0]) == ("Tensor" in str(parameter.type))
            for parameter, items in zip(parameters, arguments)
            if items
        )
    )


def _convert(schema_type: str, items: list[Any] | None) -> Any:
    if items is None or "List" in schema_type:
        return items
    return bool(items[0]) if schema_type == "bool" else items[0]
