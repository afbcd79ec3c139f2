"""Tells whether a training loop asks for the same sizes in each step."""

from __future__ import annotations

import torch

_MOST_REPEATS_AWAITED = 8
# For programs with no backward pass. It is more than a large model needs for one forward pass.
_KNOWN_SIZES_AWAITED = 4096
_KNOWN_SIZES_OF_A_PASS = 16


class Steps:
    """Each backward pass starts a step."""

    def __init__(self) -> None:
        self._in_backward = False
        self._sizes: set[int] = set()
        self._last_sizes: set[int] = set()
        self._repeats = self._changes = self._known_in_a_row = 0

    def note(self, size: int) -> None:
        was_in_backward = self._in_backward
        self._in_backward = torch._C._current_graph_task_id() >= 0
        if self._in_backward and not was_in_backward:
            if self._sizes == self._last_sizes:
                self._repeats += 1
            else:
                self._repeats, self._changes = 0, self._changes + 1
            self._last_sizes, self._sizes = self._sizes, set()
        is_known = size in self._sizes or size in self._last_sizes
        self._known_in_a_row = self._known_in_a_row + 1 if is_known else 0
        self._sizes.add(size)

    def vary(self) -> bool:
        return self._known_in_a_row < _KNOWN_SIZES_AWAITED and not self.repeat()

    def may_leave_holes(self) -> bool:
        """Without backward passes only a new size does. Else growth is the kernels' own scratch."""
        return self._changes > 0 or self._known_in_a_row == 0

    def seem_to_infer_alike(self) -> bool:
        return self._changes == 0 and self._known_in_a_row >= _KNOWN_SIZES_OF_A_PASS

    def repeat(self) -> bool:
        """The more often the sizes have changed, the likelier it is that they repeat by chance."""
        awaited = min(max(self._changes - 1, 1), _MOST_REPEATS_AWAITED)
        return self._repeats >= awaited and self._sizes <= self._last_sizes
