"""Gives the holes in malloc's heap back before they raise the peak of the process.

Tensors that come and go in new sizes leave holes between the plans that the runtime keeps for them.
"""

from __future__ import annotations

import mmap
import time
from pathlib import Path

from halograd import _native

# How far the holes may take the process beyond the most that it has needed.
_SLACK = 1.03
# Page faults let it grow by only a few megabytes in this time.
_SECONDS_BETWEEN_LOOKS = 0.001


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE


class Heap:
    def __init__(self) -> None:
        self._most_needed = 0
        self._next_look = 0.0

    def make_room(self, size: int) -> None:
        if _resident_bytes() + size > self._most_needed * _SLACK:
            _native.release_cached_buffers()
            self._most_needed = max(self._most_needed, _resident_bytes() + size)
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    def watch(self) -> None:
        if time.monotonic() > self._next_look:
            self.make_room(0)
