"""Layers that PyTorch would run in a kernel of its own, which is no op of ours, traced in parts."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from halograd.torch import _recurrent


# Fused from these formulas, backward computes each gate once. The library's ops do so for each.
def _gru_gates(of_input: Tensor, of_state: Tensor, state: Tensor) -> Tensor:
    a, b = of_input.chunk(3, 1), of_state.chunk(3, 1)
    fresh = (a[2] + (a[0] + b[0]).sigmoid() * b[2]).tanh()
    return fresh + (a[1] + b[1]).sigmoid() * (state - fresh)


def _lstm_gates(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    admit, keep, fresh, show = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * fresh.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _recurrent_layers(layers: Any, formula: Any, *args: Any, **kwargs: Any) -> Any:
    # A packed sequence has its sizes before the states.
    if kwargs or not isinstance(args[3], bool):
        return NotImplemented
    # The formula takes longer to trace.
    return layers(*args, combine=formula if torch.is_grad_enabled() else None)


def _bags(
    input: Tensor,
    weight: Tensor,
    offsets: Any = None,
    *rest: Any,
    mode: str = "mean",
    per_sample_weights: Any = None,
    **options: Any,
) -> Any:
    is_usual = (
        not rest
        and options.pop("padding_idx", None) is None
        and not any(value for name, value in options.items() if name != "norm_type")
    )
    if (
        not is_usual
        or mode not in ("sum", "mean")
        or input.dim() != 1 + (offsets is None)
        or weight.dim() != 2
        or weight.itemsize < 4
    ):
        return NotImplemented
    rows = functional.embedding(input, weight)
    if per_sample_weights is not None:
        if mode != "sum" or per_sample_weights.shape != input.shape:
            return NotImplemented
        rows = rows * per_sample_weights[..., None]
    if offsets is None:
        return rows.sum(1) / (torch.sym_max(input.size(1), 1) if mode == "mean" else 1)
    count = input.size(0)
    sizes = offsets.diff(append=offsets.new_full((1,), count))
    # Offsets that do not rise from 0 become an index that is refused.
    starts = offsets.masked_fill((sizes < 0) | (offsets[:1] != 0), count + 1)
    marks = offsets.new_zeros(count + 1).index_add(0, starts, torch.ones_like(starts))
    sums = rows.new_zeros(offsets.size(0), rows.size(1)).index_add(
        0, marks[:count].cumsum(0) - 1, rows
    )
    return sums / sizes.clamp(min=1)[:, None] if mode == "mean" else sums


def _bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Any = None) -> Any:
    if input1.shape[:-1] != input2.shape[:-1] or weight.shape[1:] != (
        input1.size(-1),
        input2.size(-1),
    ):
        return NotImplemented
    halfway = functional.linear(input2, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    product = (halfway * input1.unsqueeze(-2)).sum(-1)
    return product if bias is None else product + bias


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Any:
    return v * (g / torch.norm_except_dim(v, 2, dim)) if v.itemsize >= 4 else NotImplemented


_IN_PARTS: dict[Any, Callable[..., Any]] = {
    torch.gru: functools.partial(_recurrent_layers, _recurrent.gru, _gru_gates),
    torch.lstm: functools.partial(_recurrent_layers, _recurrent.lstm, _lstm_gates),
    functional.embedding_bag: _bags,
    functional.bilinear: _bilinear,
    torch._weight_norm: _weight_norm,
}


class _Layers(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = _IN_PARTS[func](*args, **(kwargs or {})) if func in _IN_PARTS else NotImplemented
        return func(*args, **(kwargs or {})) if result is NotImplemented else result


@contextlib.contextmanager
def in_parts() -> Iterator[None]:
    """Transformer layers leave their fused path under any such mode."""
    with _Layers():
        yield
