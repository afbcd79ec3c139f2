"""A library keeps only buffers from call to call, so no other attribute may matter."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from halograd.torch._compile.ir import Call, Unsupported, View, leaves
from halograd.torch._compile.saving import read_by
from halograd.torch._compile.simplify import needed_calls
from halograd.torch._compile.tracer import Tracer

# By path, what each attribute holds.
Snapshot = dict[str, list[Any]]


@contextlib.contextmanager
def restored(module: Any) -> Iterator[None]:
    originals = {each: dict(vars(each)) for each in module.modules()}
    values = (value for own in originals.values() for value in own.values())
    containers = [(value, copy.copy(value)) for value in values if type(value) in (list, dict)]
    try:
        yield
    finally:
        for each, own in originals.items():
            vars(each).clear()
            vars(each).update(own)
        for container, content in containers:
            container.clear()
            (container.extend if type(content) is list else container.update)(content)


def snapshot(module: Any) -> Snapshot:
    return {
        f"{name}.{key}".lstrip("."): [
            x for x in tree_leaves(value) if isinstance(x, (Tensor, int, float))
        ]
        for name, each in module.named_modules()
        for key, value in vars(each).items()
        if key not in ("_parameters", "_buffers", "_modules", "_flat_weights")
    }


def changed_since(before: Snapshot, module: Any) -> Snapshot:
    def marks(values: Sequence[Any]) -> list[Any]:
        return [id(x) if isinstance(x, Tensor) else repr(x) for x in values]

    return {p: now for p, now in snapshot(module).items() if marks(now) != marks(before.get(p, ()))}


def _outline(calls: Sequence[Call]) -> list[Any]:
    def of(value: Any) -> Any:
        return (
            (value[1:], value.buffer.is_number and value.buffer.value)
            if type(value) is View
            else value
        )

    return [(call.name, [repr(of(x)) for x in leaves(call.arguments)]) for call in calls]


def check_second_call(
    module: Any,
    changed: Snapshot,
    tracer: Tracer,
    first: Sequence[Call],
    forward: Callable[[], Any],
) -> None:
    """`first` are the calls of the forward pass that has changed those attributes."""
    before, count = snapshot(module), len(tracer.calls)
    forward()
    second, again = tracer.calls[count:], changed_since(before, module)
    read = set(read_by(second))
    holds_tensors = any(isinstance(x, Tensor) for values in changed.values() for x in values)
    for path, values in changed.items():
        tensors = [x for x in values if isinstance(x, Tensor)]
        used = read.intersection(tracer.view(tracer.fake_of(x)).buffer for x in tensors)
        # A table that it computes once, from constants, may as well be computed in each call.
        matters = bool(used) and (
            path in again or bool(used & tracer.inputs) or bool(read_by(needed_calls(first, used)))
        )
        if not tensors and not holds_tensors:
            matters = _outline(first) != _outline(second)
        # A count may matter only much later.
        if matters or (path in again and not tensors):
            raise Unsupported(f"it changes the attribute {path}, which must be a buffer")
