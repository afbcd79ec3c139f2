"""The derivatives of one op, without PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from halograd import _registry
from halograd._hosts import NUMPY, host_for
from halograd._op import Op, unpacked


def _is_array(value: object) -> bool:
    return hasattr(value, "dtype") or not (value is None or isinstance(value, (int, float)))


class _Call:
    """An op's arguments, and the arrays among them as the flat list that the extension uses."""

    def __init__(
        self, op: Callable[..., Any] | str, args: Sequence[Any], kwargs: dict[str, Any], saves: bool
    ) -> None:
        found = _registry.find(op) if isinstance(op, str) else op
        if not isinstance(found, Op):
            raise TypeError(f"{op!r} is not one of halograd's ops")
        self.op = found._native
        host, self.arguments = found._bind(args, kwargs)
        self.parameters = self.op.parameters
        for position, parameter in enumerate(self.parameters):
            value = self.arguments[position]
            if parameter.kind not in ("tensor", "dtype"):
                self.arguments[position] = _plain(value)
        if saves and host is NUMPY:
            self.outputs, self.residuals = host.call_for_vjp(self.op, self.arguments)
        else:
            self.outputs, self.residuals = host.call(self.op, self.arguments, False), []

    def arrays_at(self, position: int) -> list[Any]:
        value = self.arguments[position]
        if self.parameters[position].kind != "tensor":
            return []
        if self.parameters[position].is_list:
            return list(value or ())
        return [value] if _is_array(value) else []

    def arrays(self) -> Iterator[tuple[int, Any]]:
        for position in range(len(self.arguments)):
            for array in self.arrays_at(position):
                yield position, array


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's."""
    if isinstance(value, (list, tuple)):
        return [_plain(entry) for entry in value]
    # The extension refuses a masked array, whose list would hold None for what is masked.
    return value.tolist() if hasattr(value, "tolist") and not hasattr(value, "mask") else value


def vjp(
    op: Callable[..., Any] | str, /, *args: Any, **kwargs: Any
) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
    """Runs the op, and gives its results and a function that pulls cotangents back.

    That function takes one cotangent for each output, where None or a missing one counts as zero.
    It gives one entry for each of `args`: a gradient, a list of them for a list, or None where the
    op has no derivative. It reads the arguments and results again, so leave them unchanged. States
    are not updated.
    """
    call = _Call(op, args, kwargs, saves=True)
    if not call.op.has_vjp:
        raise NotImplementedError(f"{call.op.name}: the op has no derivative")

    def pull_back(*cotangents: Any) -> tuple[Any, ...]:
        wanted = [position < len(args) for position, _ in call.arrays()]
        host = host_for(call.arguments, cotangents)
        point = call.op, call.arguments, call.outputs
        flat = iter(host.vjp(*point, [*cotangents], wanted, False, call.residuals))
        gradients = []
        for position in range(len(args)):
            own = [next(flat) for _ in call.arrays_at(position)]
            gradients.append(own if call.parameters[position].is_list else unpacked(own))
        return tuple(gradients)

    return unpacked(call.outputs), pull_back


def jvp(
    op: Callable[..., Any] | str, args: Sequence[Any], tangents: Sequence[Any], /, **kwargs: Any
) -> tuple[Any, Any]:
    """Runs the op, and gives its results and their tangents.

    `tangents` lines up with `args`, and None or a missing one counts as zero. An output that has no
    derivative gets None. States are not updated.
    """
    if not isinstance(args, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp: the arguments and the tangents must be tuples")
    call = _Call(op, args, kwargs, saves=False)
    if len(tangents) > len(args):
        raise ValueError(f"{call.op.name}: has {len(tangents)} tangents for {len(args)} arguments")
    flat: list[Any] = []
    for position, parameter in enumerate(call.parameters):
        count = len(call.arrays_at(position))
        given = tangents[position] if position < len(tangents) else None
        own = [None] * count if given is None else list(given) if parameter.is_list else [given]
        if len(own) != count:
            raise ValueError(
                f"{call.op.name}: {parameter.name}: has {len(own)} tangents for {count} arrays"
            )
        flat += own
    host = host_for(call.arguments, flat)
    return unpacked(call.outputs), unpacked(host.jvp(call.op, call.arguments, call.outputs, flat))
