"""Layers that PyTorch would run in a kernel of its own, which is no op of ours, traced in parts."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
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


_IN_PARTS = {torch.gru: (_recurrent.gru, _gru_gates), torch.lstm: (_recurrent.lstm, _lstm_gates)}


class _Layers(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        # A packed sequence has its sizes before the states.
        if func in _IN_PARTS and not kwargs and isinstance(args[3], bool):
            layers, formula = _IN_PARTS[func]
            # It takes longer to trace.
            return layers(*args, combine=formula if torch.is_grad_enabled() else None)
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def in_parts() -> Iterator[None]:
    """Transformer layers leave their fused path under any such mode."""
    with _Layers():
        yield
