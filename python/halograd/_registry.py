"""The ops of this process, and the front ends that want to hear of new ones."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from halograd import _native
from halograd._op import Op

_lock = threading.RLock()
_front_ends: list[Callable[[Sequence[_native.Op]], None]] = []
_announced: dict[str, str] = {}  # The qualified names of users' ops, by their plain ones.


@functools.cache
def _by_qualified_name(name: str) -> Op:
    return Op(_native.find_op(name))


@functools.cache
def find(name: str) -> Op:
    return _by_qualified_name(_native.find_op(name).qualified_name)


def names() -> list[str]:
    return sorted({op.name for op in _native.all_ops()})


def subscribe(register: Callable[[Sequence[_native.Op]], None]) -> None:
    """Calls `register` with all ops so far, and later with those of each new pack."""
    with _lock:
        known = _native.all_ops()
        register(known)
        _announced.update({op.name: op.qualified_name for op in known if not op.in_library})
        _front_ends.append(register)


def load_pack(path: Path, source: str = "") -> list[Op]:
    """Registers the ops of a built pack with every front end, and gives them.

    They replace ops that were built from the same `source`. The file is then named for its bytes.
    """
    with _lock:
        loaded = _native.load_pack(str(path), source, path.stem if source else "")
        find.cache_clear()  # The pack may hide ops of the library.
        new = [op for op in loaded if _announced.get(op.name) != op.qualified_name]
        _announced.update({op.name: op.qualified_name for op in new})
        for register in _front_ends:
            register(new)
        return [find(op.name) for op in loaded]
