"""An op as a Python function over arrays."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from halograd import _native, _signatures
from halograd._hosts import host_for


class Op:
    """A registered op. It takes NumPy arrays or any DLPack tensors, and gives NumPy arrays.

    If autograd or a transform of PyTorch's follows one of the tensors, it gives tensors.
    """

    def __init__(self, native: _native.Op) -> None:
        self._native = native
        self._parameters = native.parameters
        self._positions = {_signatures.name_of(p): i for i, p in enumerate(self._parameters)}
        self._seeds = [i for i, p in enumerate(self._parameters) if p.is_seed]
        self._required = [i for i, p in enumerate(self._parameters) if p.is_required]
        self.__name__ = self.name = native.name
        self.__doc__ = _signatures.description(native)

    @property
    def __signature__(self) -> inspect.Signature:
        return _signatures.signature(self._native)

    def __repr__(self) -> str:
        return f"<halograd op {self._native.signature}>"

    def __reduce__(self) -> tuple[Any, ...]:
        from halograd._registry import find

        return find, (self._native.qualified_name,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        out = None if "out" in self._positions else kwargs.pop("out", None)
        host, arguments = self._bind(args, kwargs, out)
        if out is None:
            return unpacked(host.call(self._native, arguments, True))
        destinations = list(out) if isinstance(out, (tuple, list)) else [out]
        host.call_into(self._native, arguments, destinations)
        return unpacked(destinations)

    def _bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], others: Any = None
    ) -> tuple[Any, list[Any]]:
        """The host for these and `others`, and each parameter's value: None for its default."""
        count = len(self._parameters)
        if len(args) > count:
            raise TypeError(f"{self.name}: takes {count} arguments at most, not {len(args)}")
        arguments = [*args, *[None] * (count - len(args))]
        for name, value in kwargs.items():
            position = self._positions.get(name)
            if position is None:
                raise TypeError(f"{self.name}: has no argument named {name}")
            if position < len(args):
                raise TypeError(f"{self.name}: {name}: is given twice")
            arguments[position] = value
        host = host_for(others, *arguments)
        for position in self._seeds:
            if arguments[position] is None:
                arguments[position] = host.new_seed()
        for position in self._required:
            if arguments[position] is None:
                raise TypeError(f"{self.name}: {self._parameters[position].name}: is missing")
        return host, arguments


def unpacked(results: Sequence[Any]) -> Any:
    """None for no results, the only one bare, and else a tuple."""
    return tuple(results) if len(results) > 1 else results[0] if results else None
