"""A dispatch mode whose blocks may overlap in several threads.

Entering one sets switches of the whole process. Were each block to restore what it found, the last
to leave could restore what an earlier one had set. So all blocks share one stack of old settings.
"""

from __future__ import annotations

import os
import threading
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
# A mode's attributes are the stacks for PyTorch's own switches, of which one stops torch.compile.
_old_mode_switches = vars(TorchDispatchMode())
_old_fast_paths: list[bool] = []


class OverlappingMode(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        self.__dict__.update(_old_mode_switches)

    def __enter__(self) -> Any:
        with _lock:
            _old_fast_paths.append(torch.backends.mha.get_fastpath_enabled())
            # In inference, PyTorch would run a whole transformer layer as one op.
            torch.backends.mha.set_fastpath_enabled(False)
            return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        with _lock:
            torch.backends.mha.set_fastpath_enabled(_old_fast_paths.pop())
            super().__exit__(*exception)
