"""One use of accelerate() or enable(): its options, its counts, and which is in force."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from halograd._native import DispatchKernel
from halograd.torch._stats import Stats


class Watch:
    def __init__(self, strict: bool, record_shapes: bool, record_times: bool) -> None:
        self.strict, self.record_times = strict, record_times
        self.stats = Stats(_calls=Counter() if record_shapes else None)
        # With none, every call goes through Python, which can record it.
        self.native_counter = None if record_shapes or record_times else self.stats.served

    def count(self, counter: Counter[str], name: str, call: Callable[[], Any]) -> Any:
        """A call that raises does not count."""
        start = time.perf_counter()
        result = call()
        if self.record_times:
            self.stats.seconds[name] += time.perf_counter() - start
        counter[name] += 1
        return result


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.blocks: list[Watch] = []
        self.is_in_aten = False  # What one of ATen's kernels calls is part of that call.


thread = _OfThread()
_open_blocks: list[Watch] = []
_of_process: list[Watch] = []


def open_block(watch: Watch) -> None:
    thread.blocks.append(watch)
    _open_blocks.append(watch)
    DispatchKernel.count_in(watch.native_counter, False)


def close_block(watch: Watch) -> None:
    thread.blocks.remove(watch)
    _open_blocks.remove(watch)
    DispatchKernel.count_in(thread.blocks[-1].native_counter if thread.blocks else None, False)


def of_block() -> Watch | None:
    """Autograd's own threads, such as those for CUDA, inherit a block's keys but not the block."""
    return next(iter(thread.blocks[-1:] or _open_blocks[-1:]), None)


def set_for_process(watch: Watch | None) -> None:
    DispatchKernel.count_in(watch.native_counter if watch else None, True)
    _of_process[:] = [watch] if watch else []


def of_process() -> Watch | None:
    return next(iter(_of_process), None)


def counts_own_calls() -> bool:
    """Whether a block leaves halograd's own ops to count themselves, and records no more."""
    return bool(thread.blocks) and thread.blocks[-1].native_counter is not None


def count_own(op: str, kind: str = "") -> None:
    if watch := thread.blocks[-1] if thread.blocks else of_process():
        watch.stats.served[f"halograd.{op}{kind}"] += 1
