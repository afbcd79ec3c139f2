"""A program: calls on views of buffers.

A write to all of a tensor makes a new buffer, so most have one writer and never change.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from halograd._native import Op
from halograd.torch._calls import find_op
from halograd.torch._compile.sizes import Size, equal, hint, plain, product, symbols_in

# In the order of the runtime's DType.
DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)


class Unsupported(NotImplementedError):
    """The code does something that no program can state."""


def library_op(name: str) -> Op:
    return find_op(f"halograd::{name}")


@dataclasses.dataclass(eq=False)
class Buffer:
    """Its shape and strides are those of the tensor that it was made for."""

    dtype: Any
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    # It is written in parts or several times, has gaps, or is seen in several dtypes.
    is_mutable: bool = False
    # A constant's tensor or number.
    value: Any = None

    @property
    def view(self) -> View:
        return View(self, self.dtype, self.shape, self.strides, 0)

    @property
    def port(self) -> View:
        """A program sees complex numbers as pairs."""
        if not self.dtype.is_complex:
            return self.view
        strides = (*(2 * stride for stride in self.strides), 1)
        return View(self, self.dtype.to_real(), (*self.shape, 2), strides, 0)

    @property
    def bytes(self) -> Size:
        if 0 in self.shape:
            return 0
        reach = sum(
            (size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)
        )
        return plain(
            ((reach + 1) if self.is_mutable else product(self.shape)) * self.dtype.itemsize
        )

    @functools.cached_property
    def typical_bytes(self) -> int:
        return int(hint(self.bytes))

    @property
    def is_number(self) -> bool:
        return isinstance(self.value, (int, float))


class View(NamedTuple):
    buffer: Buffer
    dtype: Any
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size
    # A product's factor that it multiplies as float32.
    widens: bool = False

    def inside_out(self) -> list[int]:
        """Its dimensions of more than one element, by stride."""
        dims = (dim for dim, size in enumerate(self.shape) if size != 1)
        return sorted(dims, key=lambda dim: (hint(self.strides[dim]), -dim))

    def is_dense(self) -> bool:
        expected = 1
        for dim in self.inside_out():
            if not equal(self.strides[dim], expected):
                return 0 in self.shape
            expected *= self.shape[dim]
        return True

    def is_whole(self) -> bool:
        """Whether it has each element of its buffer once."""
        return (
            self.offset == 0
            and self.dtype == self.buffer.dtype
            and self.is_dense()
            and equal(product(self.shape) * self.dtype.itemsize, self.buffer.bytes)
        )

    def lies_as(self, other: View) -> bool:
        """Whether equal positions have equal addresses within the two buffers."""
        return (
            self.dtype == other.dtype
            and self.shape == other.shape
            and equal(self.offset, other.offset)
            and all(equal(self.strides[dim], other.strides[dim]) for dim in self.inside_out())
        )

    def typical_bytes(self) -> int:
        """Of its distinct elements."""
        sizes = (size for size, stride in zip(self.shape, self.strides, strict=True) if stride != 0)
        return int(product(map(hint, sizes)) * self.dtype.itemsize)


def dense_strides(shape: Sequence[Size], inside_out: Iterable[int]) -> tuple[Size, ...]:
    strides: list[Size] = [1] * len(shape)
    stride = 1
    for dim in inside_out:
        strides[dim] = stride
        stride = plain(stride * shape[dim])
    return tuple(strides)


@functools.lru_cache(maxsize=1024)
def _number(dtype: Any, value: Any, _text: str) -> Buffer:
    return Buffer(dtype, (), (), value=value)


def repeated(value: float, dtype: Any, shape: tuple[Size, ...]) -> View:
    # The text tells the two zeros apart.
    return View(_number(dtype, value, repr(value)), dtype, shape, (0,) * len(shape), 0)


@dataclasses.dataclass(eq=False)
class Host:
    """What Python runs between two programs, on the call's arguments."""

    function: Callable[..., Any]
    # Why it counts as a fallback, if it does.
    reason: str = ""
    # It runs in its turn even if nothing reads its results.
    has_effects: bool = False
    # For each result: its view, or the number that it is.
    results: list[Any] = dataclasses.field(default_factory=list)
    binds: frozenset[Any] = frozenset()


@dataclasses.dataclass(eq=False)
class Call:
    """It acts as if it read all before it wrote anything. Passes change only their own copies."""

    name: str
    op: Any
    arguments: list[Any]
    writes: dict[int, View]  # By slot.
    reads: dict[int, View] = dataclasses.field(default_factory=dict)  # Beside the arguments.
    is_vjp: bool = False
    source: str = ""
    checkpoint: int = 0  # The number of the region that backward must compute again.
    # A copy that should vanish, as its source can be written where it goes.
    is_move: bool = False
    # The calls that it has fused.
    members: Sequence[Call] = ()

    @property
    def is_host(self) -> bool:
        return isinstance(self.op, Host)

    @property
    def is_copy(self) -> bool:
        return not self.is_host and not self.is_vjp and self.op is library_op("_to_copy")

    def is_of_library(self, name: str) -> bool:
        """Whether it runs that op forward. A user's op may have the name too."""
        return not self.is_host and not self.is_vjp and self.op.in_library and self.op.name == name

    @property
    def result(self) -> View:
        (view,) = self.writes.values()
        return view

    @functools.cached_property
    def inputs(self) -> list[View]:
        return [*(v for v in leaves(self.arguments) if type(v) is View), *self.reads.values()]

    def symbols(self) -> set[Any]:
        views = [*self.inputs, *self.writes.values()]
        sizes = [s for view in views for s in (*view.shape, *view.strides, view.offset)]
        return symbols_in([*sizes, *leaves(self.arguments)])

    def with_views(
        self, read: Callable[[View], View], written: Callable[[View], View] | None = None
    ) -> Call:
        return dataclasses.replace(
            self,
            arguments=map_leaves(lambda v: read(v) if type(v) is View else v, self.arguments),
            reads={slot: read(view) for slot, view in self.reads.items()},
            writes={s: written(v) for s, v in self.writes.items()} if written else self.writes,
        )


def copy_call(to: View, source: View, place: str = "", is_move: bool = False) -> Call:
    op = library_op("_to_copy")
    return Call("copy", op, [source, to.dtype], {1: to}, source=place, is_move=is_move)


def leaves(value: Any) -> Iterator[Any]:
    if type(value) in (list, dict):
        for entry in value.values() if type(value) is dict else value:
            yield from leaves(entry)
    else:
        yield value


def map_leaves(convert: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is list:
        return [map_leaves(convert, entry) for entry in value]
    if type(value) is dict:
        return {key: map_leaves(convert, entry) for key, entry in value.items()}
    return convert(value)


def dependencies(calls: Sequence[Call]) -> list[set[int]]:
    """For each call, the earlier ones that must stay before it."""
    writers: dict[Any, int] = {}
    readers: dict[Buffer, list[int]] = {}
    needs: list[set[int]] = []
    has_host_sizes = any(call.is_host and call.op.binds for call in calls)
    for index, call in enumerate(calls):
        written: list[Any] = [view.buffer for view in call.writes.values()]
        if call.is_host:
            written += [*call.op.binds, *[Host] * call.op.has_effects]
        read = [view.buffer for view in call.inputs]
        keys = [*read, *written, *(call.symbols() if has_host_sizes else ())]
        needs.append({writers[key] for key in keys if key in writers})
        for buffer in read:
            readers.setdefault(buffer, []).append(index)
        for key in written:
            needs[-1].update(readers.pop(key, ()))
            writers[key] = index
        needs[-1].discard(index)
    return needs
