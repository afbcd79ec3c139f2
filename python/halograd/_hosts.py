"""Chooses what runs a call of halograd.ops: the extension on arrays, or PyTorch's autograd."""

from __future__ import annotations

import secrets
import sys
from collections.abc import Iterable
from typing import Any

from halograd import _native


class _NumPyHost(_native.NumPyHost):
    @staticmethod
    def new_seed() -> int:
        return secrets.randbits(63)


NUMPY = _NumPyHost()


def host_for(*values: Any) -> Any:
    """An array would drop what PyTorch follows: a gradient, a tangent or a transform."""
    torch = sys.modules.get("torch")
    # Another thread may be half-way through importing it.
    tensor_type = getattr(torch, "Tensor", None)
    if tensor_type is None or not _any_followed(torch, tensor_type, values):
        return NUMPY
    return _followed_host(torch)


def _any_followed(torch: Any, tensor_type: Any, values: Iterable[Any]) -> bool:
    for value in values:
        if isinstance(value, (list, tuple)):
            if _any_followed(torch, tensor_type, value):
                return True
        elif issubclass(type(value), tensor_type) and (
            value.requires_grad
            or torch._C._are_functorch_transforms_active()
            or torch.autograd.forward_ad.unpack_dual(value).tangent is not None
        ):
            return True
    return False


def _followed_host(torch: Any) -> Any:
    # The first import makes tensors that outlive the caller's transform or mode.
    with torch._C._DisableFuncTorch(), torch._C._DisableTorchDispatch():
        from halograd.torch import _followed

    return _followed
