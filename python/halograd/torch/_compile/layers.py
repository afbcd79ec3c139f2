"""Layers that PyTorch would run in a kernel of its own, which is no op of ours, traced in parts."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from halograd.torch import _recurrent

_IN_PARTS = {torch.gru: _recurrent.gru, torch.lstm: _recurrent.lstm}


class _Layers(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        # A packed sequence has its sizes before the states.
        if func in _IN_PARTS and not kwargs and isinstance(args[3], bool):
            return _IN_PARTS[func](*args)
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def in_parts() -> Iterator[None]:
    """Transformer layers leave their fused path under any such mode."""
    with _Layers():
        yield
