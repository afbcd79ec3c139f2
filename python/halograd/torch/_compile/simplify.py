"""Drops calls that are not needed or are repeated, reads through copies, and chooses layouts."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from halograd._native import Layout
from halograd.torch._compile.anatomy import Pattern, anatomy_of
from halograd.torch._compile.binding import bind
from halograd.torch._compile.ir import Buffer, Call, View, copy_call, dense_strides, repeated
from halograd.torch._compile.sizes import Size, equal, hint, plain, quotient

_CHANNELS_LAST = (1, 3, 2, 0)
# Their vectors lie along the channels.
_WANT_CHANNELS_LAST = ("convolution", "convolution_backward", "grid_sampler_2d_backward")
# These gradients end in the layouts of their inputs.
_NO_IMAGES = (b"grad_weight", b"grad_grid")


def needed_calls(
    calls: Sequence[Call], wanted: Iterable[Buffer], known: Collection[Buffer] = ()
) -> list[Call]:
    """With only the writes that are needed, and without the tensors that those do not read."""
    live, kept = set(wanted), []
    for call in reversed(calls):
        writes = {
            slot: view
            for slot, view in call.writes.items()
            if view.buffer in live and view.buffer not in known and 0 not in view.shape
        }
        if not writes and not (call.is_host and call.op.has_effects):
            continue
        if not call.is_host and not call.members:
            call = _without_unread(call, writes)
        live.update(view.buffer for view in call.inputs)
        kept.append(call)
    return kept[::-1]


def _without_unread(call: Call, writes: dict[int, View]) -> Call:
    variant = bind(call.op, call.arguments).variant
    read = {slot for slots, _ in variant.steps(call.is_vjp, tuple(writes)) for slot in slots}
    is_checked = any(check.limit < 0 for check in variant.checks)
    arguments = list(call.arguments)
    for index, slot in variant.slot_of.items():
        view = arguments[index]
        is_unread = type(view) is View and slot not in read and not view.buffer.is_number
        if is_unread and view.dtype.is_floating_point and not is_checked:
            arguments[index] = repeated(0, view.dtype, view.shape)
    reads = {slot: view for slot, view in call.reads.items() if slot in read}
    if (len(writes), len(reads)) == (len(call.writes), len(call.reads)) and all(
        a is b for a, b in zip(arguments, call.arguments, strict=True)
    ):
        return call
    return dataclasses.replace(call, arguments=arguments, reads=reads, writes=writes)


def relocated(view: View, old: View, new: View) -> View | None:
    """`old` is all of the view's buffer, and `new` has its values. None if no strides will do."""
    if new.lies_as(old._replace(offset=new.offset)):
        return view._replace(buffer=new.buffer, offset=plain(view.offset + new.offset))
    # Dimensions that continue each other in both count as one: their size and their two strides.
    runs: list[list[Size]] = []
    for dim in old.inside_out():
        if runs and equal(new.strides[dim], runs[-1][0] * runs[-1][2]):
            runs[-1][0] *= old.shape[dim]
        else:
            runs.append([old.shape[dim], old.strides[dim], new.strides[dim]])
    reach: list[Size] = [0] * len(runs)

    def moved(step: Size, count: Size) -> Size | None:
        index = max((i for i, run in enumerate(runs) if hint(run[1]) <= hint(step)), default=None)
        if index is None or (steps := quotient(step, runs[index][1])) is None:
            return None
        reach[index] += steps * count
        return plain(steps * runs[index][2])

    strides = [
        0 if size == 1 or s == 0 else moved(s, size - 1)
        for size, s in zip(view.shape, view.strides, strict=True)
    ]
    offset, rest = new.offset, view.offset
    if type(rest) is not int:
        return None
    for _, stride, _ in runs[::-1]:
        if rest >= hint(stride):
            if type(stride) is not int:
                return None
            offset += moved(rest - rest % stride, 1)
            rest %= stride
    slack = [plain(run[0] - 1 - used) for run, used in zip(runs, reach, strict=True)]
    if any(s is None for s in strides) or not all(
        equal(s, 0) or (type(s) is int and s > 0) for s in slack
    ):
        return None
    return View(new.buffer, view.dtype, view.shape, tuple(strides), plain(offset))


def _key(value: Any) -> Any:
    if type(value) is list:
        return tuple(map(_key, value))
    return value if type(value) is View else (type(value), repr(value))


def _is_channels_last(view: View) -> bool:
    return len(view.shape) == 4 and view.inside_out()[:1] == [1] and 0 not in view.strides[1:]


class Simplifier:
    """It remembers where values have moved, for the backward passes that are traced later."""

    def __init__(self) -> None:
        self._homes: dict[Buffer, tuple[View, View]] = {}

    def run(
        self,
        calls: Sequence[Call],
        results: Collection[Buffer],
        fleeting: Collection[Buffer],
        keeps_all: bool,
    ) -> list[Call]:
        """`results` stay where they are. Nothing more is read from `fleeting` buffers.

        With `keeps_all` no value is dropped, since a backward pass may need it.
        """
        self._results, self._fleeting = set(results), {*results, *fleeting}
        self._calls: list[Call] = []
        self._twins: dict[Buffer, View] = {}
        self._made: set[Buffer] = set()
        self._paddings: dict[View, Call] = {}
        seen: dict[Any, Call] = {}
        wanted = [v.buffer for c in calls for v in c.writes.values()] if keeps_all else results
        for call in needed_calls(calls, wanted):
            call = call.with_views(lambda view, call=call: self._read(view, call))  # type: ignore[misc]
            is_free = not call.is_host and all(self._may_move(v) for v in call.writes.values())
            if is_free and call.is_copy and self._reads_through(call):
                continue
            call = self._padded_once(call)
            # Draws that shared their positions would fuse with each other, and not with their uses.
            is_shared = call.name != "_positions"
            if is_free and is_shared and not any(view.buffer.is_mutable for view in call.inputs):
                key = (
                    call.op,
                    call.is_vjp,
                    call.checkpoint,
                    _key(call.arguments),
                    *call.reads.items(),
                    *call.writes,
                )
                if twin := seen.get(key):
                    for slot, view in call.writes.items():
                        self._homes[view.buffer] = view, twin.writes[slot]
                    continue
                call = seen[key] = self._laid_out(call)
            elif is_free:
                call = self._laid_out(call)
            call.is_move |= call.is_copy and self._is_move(call)
            self._made.update(view.buffer for view in call.writes.values())
            self._calls.append(call)
        return self._calls if keeps_all else needed_calls(self._calls, results)

    def _padded_once(self, call: Call) -> Call:
        """Slices of several dimensions leave a padding for each in backward."""
        if call.is_host or call.is_vjp or call.op.name != "constant_pad_nd":
            return call
        source, pads, value = call.arguments
        if not all(type(pad) is int and pad >= 0 for pad in pads):
            return call
        if (inner := self._paddings.get(source)) and repr(inner.arguments[2]) == repr(value):
            pairs = itertools.zip_longest(pads, inner.arguments[1], fillvalue=0)
            source = inner.arguments[0]
            call = dataclasses.replace(call, arguments=[source, list(map(sum, pairs)), value])
        if self._may_move(call.result) and not (
            source.buffer.is_mutable or source.buffer in self._fleeting
        ):
            self._paddings[call.result] = call
        return call

    def _may_move(self, view: View) -> bool:
        return not view.buffer.is_mutable and view.buffer not in self._results

    def _is_move(self, call: Call) -> bool:
        source, to = call.arguments[0], call.result
        return (
            source.buffer in self._made
            and source.buffer not in self._results
            and not to.buffer.is_mutable
            and source.is_whole()
            and source.lies_as(to)
        )

    def _read(self, view: View, call: Call) -> View:
        if view.buffer not in self._homes:
            return view
        old, new = self._homes[view.buffer]
        # ATen's kernels may choose by strides, and other libraries' may insist on them.
        moved = None if call.is_host and not new.lies_as(old) else relocated(view, old, new)
        if moved is not None:
            return moved
        if view.buffer not in self._twins:
            twin = self._twins[view.buffer] = Buffer(old.dtype, old.shape, old.strides).view
            self._calls.append(
                dataclasses.replace(copy_call(twin, new, call.source), checkpoint=call.checkpoint)
            )
            self._made.add(twin.buffer)
        return view._replace(buffer=self._twins[view.buffer].buffer)

    def _reads_through(self, call: Call) -> bool:
        source, to = call.arguments[0], call.result
        if source.dtype != to.dtype or source.buffer.is_mutable or source.buffer in self._fleeting:
            return False
        # A copy that turns the innermost dimension is better made once.
        inner = to.inside_out()[:1]
        turns = inner and source.strides[inner[0]] != 1 and not source.buffer.is_number
        if turns and not (_is_channels_last(source) and source.is_dense()):
            return False
        self._homes[to.buffer] = to, source
        return True

    def _laid_out(self, call: Call) -> Call:
        """Some ops want channels innermost, and what is computed from their results follows."""
        anatomy, variant = anatomy_of(call), bind(call.op, call.arguments).variant
        follows = (
            anatomy and anatomy.pattern is not Pattern.PRODUCT
        ) or call.op.aten_layout == Layout.IMAGE
        leads = call.op.name in _WANT_CHANNELS_LAST
        if not leads and not (follows and any(map(_is_channels_last, call.inputs))):
            return call
        if call.is_copy and call.arguments[0].dtype == call.result.dtype:
            return call
        others = [v for s, v in call.writes.items() if variant.slots[s].name in _NO_IMAGES]

        def place(view: View) -> View:
            if len(view.shape) != 4 or _is_channels_last(view) or view in others:
                return view
            new = Buffer(view.dtype, view.shape, dense_strides(view.shape, _CHANNELS_LAST)).view
            self._homes[view.buffer] = view, new
            return new

        return call.with_views(lambda view: view, place)
