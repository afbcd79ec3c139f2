"""The tensors that an exported model keeps from one call to the next."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any

import torch
from torch import Tensor

from halograd.torch._compile.ir import DTYPES


class Kind(enum.IntEnum):
    """As the runtime's StateCode::Kind."""

    WEIGHT, RESUMED, OWN = range(3)


@dataclasses.dataclass(eq=False)
class State:
    kind: Kind
    names: list[str]
    dtype: Any
    shape: tuple[int, ...]
    # What the weights file holds, or what the library starts from. None for zeros.
    value: Tensor | None = None

    def record(self) -> tuple[Any, ...]:
        initial = b""
        if self.kind is not Kind.WEIGHT and self.value is not None:
            initial = (
                self.value.detach().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
            )
        names = [name.encode() for name in self.names]
        return self.kind, names, DTYPES.index(self.dtype), self.shape, initial.rstrip(b"\0")


def state_of(kind: Kind, names: list[str], value: Tensor) -> State:
    if value.dtype not in DTYPES or not value.is_cpu or value.layout != torch.strided:
        raise ValueError(
            f"export: module: {names[0] if names else 'a buffer'} must be a dense tensor on the "
            f"CPU, of a dtype that halograd has, not {value.dtype} on {value.device}"
        )
    return State(kind, names, value.dtype, tuple(value.shape), value.detach())


@dataclasses.dataclass(eq=False)
class Owned:
    """A parameter or a buffer, which tied weights reach by several paths."""

    tensor: Tensor
    paths: list[str]
    state: State


def _identity(tensor: Tensor) -> Any:
    place = tensor.data_ptr() if tensor.numel() and tensor.is_cpu else id(tensor)
    return place, tensor.dtype, tensor.shape, tensor.stride()


def owned_tensors(module: Any) -> list[Owned]:
    names: dict[Any, list[str]] = {}
    for name, value in module.state_dict(keep_vars=True).items():
        if isinstance(value, Tensor):
            names.setdefault(_identity(value), []).append(name)
    found: dict[Any, Owned] = {}
    everything = (
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    )
    for path, tensor in everything:
        key = _identity(tensor)
        if key not in found:
            state = state_of(
                Kind.WEIGHT if key in names else Kind.OWN, names.get(key, [path]), tensor
            )
            found[key] = Owned(tensor, [], state)
        found[key].paths.append(path)
    return list(found.values())
