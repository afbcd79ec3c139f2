"""The extension's handle on PyTorch, and the test for when it may be called directly."""

from __future__ import annotations

import ctypes
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from halograd import _memory, _native
from halograd.torch import _cuda, _keys, _watch
from halograd.torch._storages import Storages

if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"halograd needs PyTorch 2.10 or newer, not {torch.__version__}")


def resize(out: torch.Tensor, shape: Sequence[Any], strides: Sequence[Any]) -> None:
    """Gives an out= tensor the result's shape."""
    if out.numel() != 0:
        warnings.warn(
            f"An output with one or more elements was resized since it had shape {list(out.shape)} "
            f"rather than {list(shape)}. Resize it to zero elements first.",
            stacklevel=2,
        )
    out.resize_(shape)
    if out.stride() != tuple(strides):
        out.as_strided_(shape, strides)


_storages = Storages()
note_result = _storages.note
_memory.caches.append(_storages.release)
# A worker needs less than its parent, and would copy each page that it reused.
os.register_at_fork(after_in_child=_storages.release)
HOST = _native.TorchHost(torch, resize, _storages.take, _cuda)
# For accelerate(), which leaves CUDA tensors to PyTorch.
CPU_HOST = _native.TorchHost(torch, resize, _storages.take, None)


def synchronize(device: torch.device | str | int = "cuda") -> None:
    """Waits for a CUDA device, and raises for the first bad index that halograd has met on it."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        raise ValueError(f"synchronize: device: must be a CUDA device, not {device}")
    HOST.synchronize(_cuda.index_of(device))


def _address_of(function: str) -> int:
    """The lookup goes through the libraries that torch._C has loaded, whichever build those are."""
    found = getattr(ctypes.CDLL(torch._C.__file__), function)
    return ctypes.cast(found, ctypes.c_void_p).value or 0


HOST.use_libtorch(_address_of)

_Key = torch._C.DispatchKey
_ORDINARY = torch._C.DispatchKeySet(_Key.CPU)
for _key in (_Key.BackendSelect, _Key.ADInplaceOrView, _Key.AutogradCPU, _Key.AutocastCPU):
    _ORDINARY = _ORDINARY.add(_key)
for _key in (_Key.CUDA, _Key.AutogradCUDA, _Key.AutocastCUDA):
    _ORDINARY = _ORDINARY.add(_key)

# Any of these dispatch keys means a tensor, mode or transform that must see each op go by.
SPECIAL_KEYS = ~_ORDINARY.raw_repr()


def are_ordinary_keys(keys: Any, values: Iterable[Any]) -> bool:
    """A block of accelerate() adds keys, one of which a tensor may have too."""
    special = keys.raw_repr() & SPECIAL_KEYS
    return not special or (
        not special & ~_keys.ADDED
        and _watch.counts_own_calls()
        and not any(map(torch.Tensor.is_neg, _keys.tensors_in(values)))
    )


def are_ordinary(values: Iterable[Any]) -> bool:
    """Whether kernels may run on these tensors behind the dispatcher's back."""
    if not are_ordinary_keys(torch._C._dispatch_tls_local_include_set(), ()):
        return False
    return not any(
        isinstance(value, torch.Tensor) and torch._C._dispatch_keys(value).raw_repr() & SPECIAL_KEYS
        for value in values
    )
