"""Stores the weights of products and embeddings in fewer bits, and has their calls read those."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from halograd.torch._compile.emit import Refused, emit_call
from halograd.torch._compile.ir import Buffer, Call
from halograd.torch._compile.lowering import Lowering
from halograd.torch._compile.tracer import Tracer
from halograd.torch._export.states import Kind, Owned, State, state_of

aten = torch.ops.aten

FORMATS = ("bf16", "int8", "int4")
# A smaller matrix saves little, and is often the one that needs its precision.
_FEWEST_ELEMENTS = 4096
_GROUPS = (64, 32)


@dataclasses.dataclass(eq=False)
class Packed:
    """Its first state has the weight's names. The others are its scales and its offsets."""

    format: str
    # The model multiplies by the weight itself, where a linear layer takes its transpose.
    is_turned: bool
    states: list[State]


def _int8(rows: Tensor) -> list[Tensor]:
    scales = rows.abs().amax(1).clamp(min=torch.finfo(torch.float32).tiny) / 127
    whole = (rows / scales[:, None]).round().clamp(-127, 127)
    # The scale that fits the rounded weights best.
    fitted = (whole * rows).sum(1) / whole.square().sum(1).clamp(min=1)
    return [whole.to(torch.int8), fitted]


def _int4(rows: Tensor, group: int) -> list[Tensor]:
    groups = rows.unflatten(1, (-1, group))
    low, high = groups.aminmax(dim=2, keepdim=True)
    scales = (high - low).clamp(min=torch.finfo(torch.float32).tiny * 15) / 15
    bits = ((groups - low) / scales).round().clamp(0, 15).flatten(1).to(torch.uint8)
    return [bits[:, ::2] + 16 * bits[:, 1::2], scales[..., 0], low[..., 0]]


def _packed(owned: Owned, format: str, is_turned: bool, is_table: bool) -> Packed:
    weight, names = owned.tensor.detach(), owned.state.names
    if not weight.isfinite().all():
        raise ValueError(f"export: weights: {names[0]} is not finite, so it cannot be {format}")
    rows = (weight.t() if is_turned else weight).float()
    group = next((size for size in _GROUPS if rows.size(1) % size == 0), None)
    if format == "int4" and (is_table or group is None):
        format = "int8"
    parts = (
        [rows.bfloat16()]
        if format == "bf16"
        else _int4(rows, group)
        if format == "int4" and group
        else _int8(rows)
    )
    parts[0] = parts[0].t() if is_turned else parts[0]
    suffixes = ("", ".scales", ".offsets")
    states = [
        state_of(Kind.WEIGHT, [name + end for name in names], part)
        for end, part in zip(suffixes, parts, strict=False)
    ]
    return Packed(format, is_turned, states)


def pack_weights(
    format: str, calls: Sequence[Call], weights: Mapping[Buffer, Owned]
) -> dict[Owned, Packed]:
    """`calls` show which of the weights are multiplied, and which way round."""
    turns: dict[Owned, set[bool]] = {}
    tables = set()
    for call in calls:
        if call.is_host or call.op.name not in ("mm", "addmm", "embedding"):
            continue
        is_table = call.op.name == "embedding"
        view = call.arguments[0 if is_table else 1 + (call.op.name == "addmm")]
        owned = weights.get(view.buffer)
        if owned is None or not view.is_whole() or sorted(view.shape) != sorted(owned.state.shape):
            continue
        turns.setdefault(owned, set()).add(not is_table and view.strides[1] == 1)
        tables.update([owned] * is_table)
    return {
        owned: _packed(owned, format, own.pop(), owned in tables)
        for owned, own in turns.items()
        if len(own) == 1
        and owned.tensor.numel() >= _FEWEST_ELEMENTS
        and owned.state.kind is Kind.WEIGHT
        and owned.tensor.dtype in (torch.float32, torch.bfloat16, torch.float16)
    }


class PackedReads:
    """For one trace. Any other use of a weight gets it unpacked, once, when the model opens."""

    def __init__(self, tracer: Tracer, lowering: Lowering) -> None:
        self._tracer = tracer
        self._known: dict[Buffer, tuple[Packed, Tensor, list[Tensor]]] = {}
        lowering.writers[aten.mm.default] = self._multiply
        lowering.writers[aten.addmm.default] = self._multiply_and_add
        lowering.writers[aten.embedding.default] = self._look_up

    def unpacked(self, packed: Packed, read: Callable[[State], Tensor], dtype: Any) -> Tensor:
        parts = [read(state) for state in packed.states]
        parts[0] = parts[0].t().contiguous() if packed.is_turned else parts[0]
        rows = parts[0].float()
        if packed.format == "int8":
            rows = rows * parts[1][:, None]
        elif packed.format == "int4":
            bits = torch.stack([rows % 16, rows // 16], 2).view(*parts[1].shape, -1)
            rows = (bits * parts[1][..., None] + parts[2][..., None]).flatten(1)
        weight = (rows.t() if packed.is_turned else rows).to(dtype).contiguous()
        self._known[self._tracer.view(weight).buffer] = (
            packed,
            weight.t() if packed.is_turned else weight,
            parts,
        )
        return weight

    def _parts_of(self, rows: Tensor) -> tuple[str, list[Tensor]]:
        view = self._tracer.view(rows)
        if view.buffer not in self._known or not view.lies_as(
            self._tracer.view(self._known[view.buffer][1])
        ):
            raise Refused
        packed, _, parts = self._known[view.buffer]
        return packed.format, parts

    def _product(self, x: Tensor, weight: Tensor) -> Tensor:
        format, parts = self._parts_of(weight.t())
        with self._tracer:
            wide = x.float()
            if format == "bf16":
                return wide @ parts[0].float().t()
            result = wide.new_empty(x.size(0), weight.size(1))
        op = "_weight_int8pack_mm" if format == "int8" else "weight_int4_mm"
        emit_call(self._tracer, op, [wide, *parts], [result])
        return result

    def _multiply(self, tracer: Tracer, result: Tensor, x: Tensor, weight: Tensor) -> None:
        tracer.copy(result, self._product(x, weight))

    def _multiply_and_add(
        self,
        tracer: Tracer,
        result: Tensor,
        bias: Tensor,
        x: Tensor,
        weight: Tensor,
        beta: Any = 1,
        alpha: Any = 1,
    ) -> None:
        if (beta, alpha) != (1, 1):
            raise Refused
        product = self._product(x, weight)
        with tracer:
            total = product + bias
        tracer.copy(result, total)

    def _look_up(
        self, tracer: Tracer, result: Tensor, table: Tensor, indices: Tensor, *_options: Any
    ) -> None:
        format, parts = self._parts_of(table)
        with tracer:
            rows = aten.embedding.default(parts[0], indices).float()
            if format == "int8":
                rows = rows * aten.embedding.default(parts[1].unsqueeze(1), indices)
        tracer.copy(result, rows)
