"""The memory that is kept for reuse."""

from __future__ import annotations

from collections.abc import Callable

from halograd import _native

caches: list[Callable[[], None]] = []


def release_cached_memory() -> None:
    """Returns to the system the buffers that are kept for reuse."""
    for release in caches:
        release()
    # Last, since it also returns what the others have freed.
    _native.release_cached_memory()
