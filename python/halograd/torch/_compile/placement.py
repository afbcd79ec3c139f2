"""Lets calls write where their results end up, and update their operands in place."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from halograd.torch._compile.anatomy import anatomy_of
from halograd.torch._compile.binding import bind
from halograd.torch._compile.ir import Buffer, Call, View


def _may_be_refused(call: Call) -> bool:
    if call.members:
        return any(map(_may_be_refused, call.members))
    if anatomy := anatomy_of(call):
        return anatomy.has_checks
    return not call.is_host and bool(bind(call.op, call.arguments).variant.checks)


def _base_of(call: Call) -> View | None:
    """The operand of which the call changes only some elements."""
    if call.is_host or call.members or call.is_vjp or len(call.writes) != 1:
        return None
    if call.is_copy:
        return call.arguments[0]  # type: ignore[no-any-return]
    variant = bind(call.op, call.arguments).variant
    steps = variant.steps(False, tuple(call.writes))
    return call.arguments[variant.slots[steps[0][1]].parameter] if steps[0][1] >= 0 else None


class Placer:
    def __init__(
        self, calls: Sequence[Call], inputs: Collection[Buffer], results: Collection[Buffer]
    ) -> None:
        self._calls, self._inputs = calls, inputs
        self._fixed = {*inputs, *results}
        self._home: dict[Buffer, Buffer] = {}
        self._uses: dict[Buffer, list[int]] = {}
        for index, call in enumerate(calls):
            for view in (*call.inputs, *call.writes.values()):
                self._uses.setdefault(view.buffer, []).append(index)
            if call.is_host:
                self._fixed.update(view.buffer for view in call.writes.values())
        self._last_check = max((i for i, c in enumerate(calls) if _may_be_refused(c)), default=-1)

    def _found(self, buffer: Buffer) -> Buffer:
        while buffer in self._home:
            buffer = self._home[buffer]
        return buffer

    def _is_temporary(self, buffer: Buffer) -> bool:
        return buffer not in self._fixed and buffer.value is None

    def _unite(self, temporary: Buffer, home: Buffer) -> None:
        self._home[temporary] = home
        self._uses[home] = sorted(self._uses[home] + self._uses.pop(temporary))

    def calls(self) -> list[Call]:
        """A move to an input is placed last, since until then the input has its old values."""
        for index, call in enumerate(self._calls):
            base = _base_of(call)
            if (
                base is None
                or not base.lies_as(call.result)
                or not call.result.is_whole()
                or not base.is_whole()
            ):
                continue
            old, new = self._found(base.buffer), self._found(call.result.buffer)
            if old is new or not self._is_temporary(old):
                continue
            if new in self._inputs:
                self._write_input_early(index, old, new)
            elif self._uses[new][0] == index and (
                self._uses[old][-1] == index or (call.is_move and not old.is_mutable)
            ):
                self._unite(old, new)

        def place(view: View) -> View:
            return view._replace(buffer=self._found(view.buffer))

        placed = (call.with_views(place, place) for call in self._calls)
        return [call for call in placed if not (call.is_copy and call.arguments[0] == call.result)]

    def _write_input_early(self, move: int, value: Buffer, to: Buffer) -> None:
        """A run that is refused must have written no input, unless the copy would cost too much."""
        first = self._uses[value][0]
        if any(first < index != move for index in self._uses[to]) or self._uses[value][-1] > move:
            return
        base = _base_of(self._calls[first])
        if first >= self._last_check or (
            base and base.buffer is to and not self._calls[first].is_copy
        ):
            self._unite(value, to)
