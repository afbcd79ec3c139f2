"""Recycles the storages of large results, so that a training step meets few page faults.

The runtime's own buffers would do that too, but PyTorch cannot resize a tensor on foreign memory.
Steps that repeat keep all their storages. Else what is kept must not raise the process's peak.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from halograd import _native
from halograd.torch._dynamo import hide_from_dynamo
from halograd.torch._heap import Heap
from halograd.torch._steps import Steps

# How far unused storages may take us beyond the most that was needed at once.
_SLACK = 1.05
# One pass of a model takes fewer storages.
_TURNS_OF_A_PASS = 2048


class _Kept(NamedTuple):
    storage: Any
    address: int
    size: int
    turn: int

    def is_unused(self) -> bool:
        # The two references are this tuple's and the argument.
        return sys.getrefcount(self[0]) == 2 and torch._C._storage_Use_Count(self[0]._cdata) == 1

    def is_unchanged(self) -> bool:
        """Its user may have resized it, moved it to shared memory, or pinned it for NumPy."""
        storage = self.storage
        return bool(
            storage.resizable()
            and storage.nbytes() == self.size
            and storage.data_ptr() == self.address
        )


class Storages:
    """Threads need no lock: each takes a list out before it looks at it."""

    def __init__(self) -> None:
        self._by_size: dict[int, list[_Kept]] = {}  # The latest last, as it is likeliest in cache.
        self._steps = Steps()
        self._turns = itertools.count()
        self._heap, self._most_used = Heap(), 0
        self._dropped: dict[int, int] = {}  # By size, the turn of the last storage.
        self._regretted = 0  # Bytes that were dropped, and soon needed again.

    @hide_from_dynamo
    def take(self, size: int) -> Any:
        self._steps.note(size)
        peers = self._by_size.pop(size, [])
        storage = next(self._reusable(peers), None)
        self._by_size.setdefault(size, []).extend(peers)
        if storage is None:
            storage = self._new(size)
        kept = _Kept(storage, storage.data_ptr(), size, next(self._turns))
        self._by_size.setdefault(size, []).append(kept)
        return storage

    @hide_from_dynamo
    def note(self, size: int) -> None:
        """For results of any size, since the small ones leave holes too."""
        self._steps.note(size)
        if self._steps.vary() and self._steps.may_leave_holes():
            self._heap.watch()

    def release(self) -> None:
        self._by_size.clear()
        self._dropped, self._regretted = {}, 0
        self._heap, self._most_used = Heap(), 0

    @staticmethod
    def _reusable(peers: list[_Kept]) -> Iterator[Any]:
        for index in range(len(peers) - 1, -1, -1):
            if peers[index].is_unused() and (kept := peers.pop(index)).is_unchanged():
                yield kept.storage

    def _new(self, size: int) -> Any:
        # Inference has no steps to compare, so it learns from what it misses.
        waited = next(self._turns) - self._dropped.pop(size, -_TURNS_OF_A_PASS)
        regrets = waited < _TURNS_OF_A_PASS and self._steps.seem_to_infer_alike()
        self._regretted = self._regretted + size if regrets else 0
        self._make_room(size, keeps_all=self._steps.repeat())
        if self._steps.vary() and not regrets:
            self._heap.make_room(size)
        try:
            storage = torch.UntypedStorage(size, device="cpu")
        except RuntimeError:
            self.release()
            storage = torch.UntypedStorage(size, device="cpu")
        _native.TorchHost.ask_for_huge_pages(storage.data_ptr(), size)
        return storage

    def _make_room(self, size: int, keeps_all: bool) -> None:
        """Drops what cannot serve again, and then what has waited longest."""
        used: list[_Kept] = []
        unused: list[_Kept] = []
        for other in list(self._by_size):
            for kept in self._by_size.pop(other, ()):
                if not kept.is_unused():
                    used.append(kept)
                elif kept.is_unchanged():
                    unused.append(kept)
        needed = size + sum(kept.size for kept in used)
        self._most_used = max(self._most_used, needed)
        room = self._most_used * _SLACK - needed + min(self._regretted, 2 * self._most_used)
        for kept in sorted(unused, key=lambda kept: -kept.turn):
            if keeps_all or kept.size <= room:
                room -= kept.size
                used.append(kept)
            else:
                self._dropped[kept.size] = kept.turn
        if len(self._dropped) > _TURNS_OF_A_PASS:
            self._dropped = {}
        for kept in sorted(used, key=lambda kept: kept.turn):
            self._by_size.setdefault(kept.size, []).append(kept)
