"""Recycles the storages of large results, so that a training step meets no page faults.

The runtime's own buffers would do that too, but PyTorch cannot resize a tensor on foreign memory.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from halograd import _native


class _Kept(NamedTuple):
    storage: Any
    address: int

    def is_unused(self) -> bool:
        # The two references are this tuple's and the argument.
        return sys.getrefcount(self[0]) == 2 and torch._C._storage_Use_Count(self[0]._cdata) == 1

    def is_unchanged(self, size: int) -> bool:
        """Its user may have resized it, moved it to shared memory, or pinned it for NumPy."""
        storage = self.storage
        return bool(
            storage.nbytes() == size and storage.resizable() and storage.data_ptr() == self.address
        )


class Storages:
    """Threads need no lock: each takes a list out before it looks at it."""

    def __init__(self) -> None:
        self._by_size: dict[int, list[_Kept]] = {}  # The latest last, as it is likeliest in cache.
        self._peak = 0

    def take(self, size: int) -> Any:
        peers = self._by_size.pop(size, [])
        found = next(self._reusable(peers, size), None) or self._new(size, len(peers))
        storage = found.storage
        self._by_size[size] = [*peers, found]
        return storage

    def release(self) -> None:
        self._by_size.clear()
        self._peak = 0

    @staticmethod
    def _reusable(peers: list[_Kept], size: int) -> Iterator[_Kept]:
        for index in range(len(peers) - 1, -1, -1):
            if peers[index].is_unused() and (kept := peers.pop(index)).is_unchanged(size):
                yield kept

    def _new(self, size: int, peers_in_use: int) -> _Kept:
        used, unused = size * (peers_in_use + 1), 0
        for other, peers in list(self._by_size.items()):
            idle = sum(kept.is_unused() for kept in list(peers))
            used += other * (len(peers) - idle)
            unused += other * idle
        self._peak = max(self._peak, used)
        # Sizes that come and go must not pile up.
        if unused > 2 * self._peak:
            self._drop_unused()
        try:
            storage = torch.UntypedStorage(size, device="cpu")
        except RuntimeError:
            self._drop_unused()
            storage = torch.UntypedStorage(size, device="cpu")
        _native.TorchHost.ask_for_huge_pages(storage.data_ptr(), size)
        return _Kept(storage, storage.data_ptr())

    def _drop_unused(self) -> None:
        for size in list(self._by_size):
            if used := [kept for kept in self._by_size.pop(size, []) if not kept.is_unused()]:
                self._by_size[size] = used
