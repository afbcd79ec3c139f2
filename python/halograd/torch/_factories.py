"""ATen's constant factories, as an allocation and the op `fill`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from halograd.torch._overload import Overload, is_ordinary_allocation

_aten = torch.ops.aten

# For each factory: what allocates, and the value or the argument that holds it.
_RECIPES: dict[str, tuple[Any, int | str]] = {
    name.format(word): (allocate, value)
    for word, value in (("zeros", 0), ("ones", 1), ("full", "fill_value"))
    for name, allocate in (
        ("{}", _aten.empty.memory_format),
        ("{}_like", _aten.empty_like.default),
        ("new_{}", _aten.new_empty.default),
    )
}
_RECIPES["scalar_tensor"] = (_aten.empty.memory_format, "s")

KEYS = (*_RECIPES, "zeros.out", "ones.out", "full.out")


class Factory:
    def __init__(self, schema: Any, fill: Overload) -> None:
        self.schema, self.fill = schema, fill
        self._name = schema.name.partition("::")[2]
        self._allocate, self._value = _RECIPES[self._name]
        self._names = [argument.name for argument in schema.arguments]

    def allocate(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[torch.Tensor, Any]:
        """The result, not yet filled, and its value."""
        given = {**dict(zip(self._names, args, strict=False)), **kwargs}
        value = given.pop(self._value) if isinstance(self._value, str) else self._value
        for name, option in given.items():
            if option is not None and not is_ordinary_allocation(name, option):
                raise NotImplementedError(f"{self._name}: {name}: cannot be {option}")
        if isinstance(value, complex):
            raise NotImplementedError(f"{self._name}: {self._value}: is complex")
        if (out := given.get("out")) is not None:
            if list(out.shape) != list(given["size"]):
                out.resize_(given["size"])
            return out, value
        if self._name == "full" and given.get("dtype") is None:
            if isinstance(value, (bool, torch.SymBool)):
                given["dtype"] = torch.bool
            elif isinstance(value, (int, torch.SymInt)):
                given["dtype"] = torch.int64
        positional = [given.pop(name) for name in ("self", "size") if name in given]
        return self._allocate(*(positional or [[]]), **given), value
