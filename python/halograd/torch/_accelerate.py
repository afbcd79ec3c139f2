"""Sends ATen's calls to halograd's kernels, below autograd."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from halograd.torch import _fusions, _keys, _watch
from halograd.torch._interception import Kernels
from halograd.torch._stats import Stats

_of_blocks, _of_process = Kernels(_keys.OF_BLOCKS), Kernels(_keys.OF_PROCESS)
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@functools.cache
def _prepare_for_blocks() -> Any:
    """For good, since no call meets these kernels outside a block."""
    _of_blocks.install()
    return _keys.make_addable(), _fusions.install()


@contextlib.contextmanager
def accelerate(
    strict: bool = False, *, record_shapes: bool = False, record_times: bool = False
) -> Iterator[Stats]:
    """Runs this thread's ATen calls, backward passes included, on halograd's kernels.

    A call that halograd cannot serve falls back to PyTorch and is counted. With `strict` it raises
    NotImplementedError instead. All calls on CUDA tensors fall back. Views, allocation, reads of
    one number and random draws, which are ATen's own, count as neither.

    Recording makes calls slower. With `record_shapes` the stats can write them to a file for the
    tuner, and with `record_times` they have each op's time.
    """
    with _lock:
        _prepare_for_blocks()
    watch = _watch.Watch(strict, record_shapes, record_times)
    _watch.open_block(watch)
    _keys.set_added(True)
    try:
        yield watch.stats
    finally:
        _watch.close_block(watch)
        _keys.set_added(bool(_watch.thread.blocks))


def enable(
    strict: bool = False, *, record_shapes: bool = False, record_times: bool = False
) -> Stats:
    """As accelerate(), but for all threads and until disable(). Each call starts new stats."""
    watch = _watch.Watch(strict, record_shapes, record_times)
    with _lock:
        _watch.set_for_process(watch)
        _of_process.install()
    return watch.stats


@atexit.register
def disable() -> None:
    """Ends enable(), if it is in force. Blocks of accelerate() go on."""
    with _lock:
        _watch.set_for_process(None)
        _of_process.remove()
