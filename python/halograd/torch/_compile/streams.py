"""Finds values that dwarf all that they come from, such as scores, logits and distances."""

from __future__ import annotations

from collections.abc import Sequence

from halograd.torch._compile.anatomy import anatomy_of
from halograd.torch._compile.ir import Buffer, Call

_DWARFS = 8
# Below this, a value stays in the caches whole.
_FEWEST_ELEMENTS = 1 << 21


def _elements(buffer: Buffer) -> int:
    return int(buffer.typical_bytes // buffer.dtype.itemsize)


def outgrowing(calls: Sequence[Call]) -> set[Buffer]:
    """Those that calls which can be fused both write and read."""
    # For each, the elements of the largest ordinary tensor behind it.
    origins: dict[Buffer, int] = {}
    for call in calls:
        sizes = (
            origins.get(v.buffer) or v.typical_bytes() // v.dtype.itemsize for v in call.inputs
        )
        origin = max(sizes, default=0)
        for view in call.writes.values() if anatomy_of(call) else ():
            is_large = _elements(view.buffer) >= max(_DWARFS * origin, _FEWEST_ELEMENTS)
            if is_large and not view.buffer.is_mutable:
                origins[view.buffer] = max(origin, 1)
    stored = {view.buffer for call in calls if not anatomy_of(call) for view in call.inputs}
    return set(origins) - stored
