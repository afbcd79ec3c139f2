"""The axes of calls that are fused. Two are one if they step alike through a tensor that the calls
share, and one splits in two where a view has reshaped it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from halograd.torch._compile.sizes import Size, equal, hint, quotient


class Mismatch(Exception):
    pass


class Axes:
    def __init__(self) -> None:
        self.sizes: list[Size] = []
        self._pinned: set[int] = set()  # These cannot split.
        # What an axis has become, outermost first.
        self._parts: dict[int, tuple[int, ...]] = {}

    def add(self, size: Size, is_pinned: bool = False) -> int:
        self.sizes.append(size)
        if is_pinned:
            self._pinned.add(len(self.sizes) - 1)
        return len(self.sizes) - 1

    def leaves(self, axis: int) -> list[int]:
        if axis not in self._parts:
            return [axis]
        return [leaf for part in self._parts[axis] for leaf in self.leaves(part)]

    def strides(self, strides: Mapping[int, Size]) -> dict[int, Size]:
        """The same by leaves."""
        found = {}
        for axis, stride in strides.items():
            for leaf in self.leaves(axis)[::-1]:
                found[leaf] = stride
                stride = stride * self.sizes[leaf]
        return found

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """A Mismatch takes back all that was joined inside."""
        count = len(self._parts)
        try:
            yield
        except Mismatch:
            while len(self._parts) > count:
                self._parts.popitem()
            raise

    def join(self, a: Mapping[int, Size], b: Mapping[int, Size]) -> None:
        """Takes two walks through one tensor, as strides by axis."""
        while True:
            walks = [self._inside_out(a), self._inside_out(b)]
            pair = next(((x, y) for x, y in zip(*walks, strict=False) if x[0] != y[0]), None)
            steps = zip(*walks, strict=False)
            if pair is None:
                if len(walks[0]) != len(walks[1]) or not all(equal(x[1], y[1]) for x, y in steps):
                    raise Mismatch
                return
            (x, of_x), (y, of_y) = sorted(pair, key=lambda step: hint(self.sizes[step[0]]))
            outer = quotient(self.sizes[y], self.sizes[x])
            if outer is None or not equal(of_x, of_y) or (outer != 1 and y in self._pinned):
                raise Mismatch
            if outer != 1:
                self._parts[y] = (self.add(outer), x)
            elif y in self._pinned or (x not in self._pinned and y < x):
                self._parts[x] = (y,)
            else:
                self._parts[y] = (x,)

    def _inside_out(self, strides: Mapping[int, Size]) -> list[tuple[int, Size]]:
        steps = self.strides(strides)
        if len(steps) != sum(len(self.leaves(axis)) for axis in strides):
            raise Mismatch
        moving = (step for step in steps.items() if self.sizes[step[0]] != 1)
        return sorted(moving, key=lambda step: hint(step[1]))
