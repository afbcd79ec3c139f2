"""A list of calls as the runtime's ProgramCode."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from halograd.torch._compile.binding import parameters_of
from halograd.torch._compile.ir import DTYPES, Buffer, Call, Unsupported, View
from halograd.torch._compile.nodes import NONE
from halograd.torch._compile.sizes import Size, plain, text_of


class _Kind(enum.IntEnum):
    CONSTANT, SYMBOL, ADD, MUL, DIV, FLOOR_DIV, MOD, MIN, MAX, POW, FLOOR, CEIL, TRUNC = range(13)
    LESS, LESS_EQUAL, EQUAL = range(13, 16)


# By the names of SymPy's and PyTorch's classes.
_KINDS = {
    name: kind
    for kind, names in {
        _Kind.ADD: "Add",
        _Kind.MUL: "Mul And",
        _Kind.DIV: "IntTrueDiv FloatTrueDiv",
        _Kind.FLOOR_DIV: "FloorDiv CleanDiv",
        _Kind.MOD: "Mod PythonMod",
        _Kind.MIN: "Min",
        _Kind.MAX: "Max Or",
        _Kind.POW: "Pow FloatPow PowByNatural",
        _Kind.FLOOR: "floor FloorToInt",
        _Kind.CEIL: "ceiling CeilToInt",
        _Kind.TRUNC: "TruncToInt TruncToFloat",
        _Kind.LESS: "StrictLessThan",
        _Kind.LESS_EQUAL: "LessThan",
        _Kind.EQUAL: "Equality",
    }.items()
    for name in names.split()
}
_INTEGER, _REAL, _BOOL = range(3)


class Formulas:
    """`symbols` lists what the caller must evaluate: symbols, and whatever no formula can state."""

    def __init__(self) -> None:
        self.records: list[tuple[int, float, int, int]] = []
        self.symbols: list[Any] = []
        self._ids: dict[Any, int] = {}

    def _add(self, kind: int, a: int = NONE, b: int = NONE, number: float = 0) -> int:
        self.records.append((kind, number, a, b))
        return len(self.records) - 1

    def __call__(self, size: Size) -> int:
        size = plain(size)
        key = size if isinstance(size, sympy.Basic) else repr(float(size))
        if key not in self._ids:
            self._ids[key] = self._new(size)
        return self._ids[key]

    def _new(self, size: Size) -> int:
        if not isinstance(size, sympy.Basic):
            return self._add(_Kind.CONSTANT, number=float(size))
        name = type(size).__name__
        if name in ("ToFloat", "Identity"):
            return self(size.args[0])
        if name in ("GreaterThan", "StrictGreaterThan"):
            return self(size.reversed)
        if name in ("Not", "Unequality"):
            holds = (
                self(size.args[0])
                if name == "Not"
                else self._add(_Kind.EQUAL, *map(self, size.args))
            )
            return self._add(_Kind.EQUAL, holds, self(0))
        if name == "OpaqueUnaryFn_sqrt":
            return self._add(_Kind.POW, self(size.args[0]), self(0.5))
        if name in _KINDS:
            first, *rest = map(self, size.args)
            return functools.reduce(
                functools.partial(self._add, _KINDS[name]), rest or [NONE], first
            )
        if not size.is_integer:
            raise Unsupported(f"no program can compute {text_of(size)}")
        self.symbols.append(size)
        return self._add(_Kind.SYMBOL, number=len(self.symbols) - 1)


class Code:
    """`number_of` gives the place of a call's op in the program's list."""

    def __init__(
        self,
        calls: Sequence[Call],
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        number_of: Callable[[Call], int],
    ) -> None:
        self.formulas = Formulas()
        self._buffers = {buffer: index for index, buffer in enumerate([*inputs, *outputs])}
        self._views: dict[View, int] = {}
        self._view_records: list[Any] = []
        ports = [self._view(buffer.port) for buffer in list(self._buffers)]
        records = [self._call(call, number_of) for call in calls]
        temporaries = [self.formulas(buffer.bytes) for buffer in list(self._buffers)[len(ports) :]]
        self.record = (
            self.formulas.records,
            self._view_records,
            ports,
            len(inputs),
            temporaries,
            records,
        )

    def _view(self, view: View) -> int:
        if view not in self._views:
            self._views[view] = len(self._views)
            buffer = self._buffers.setdefault(view.buffer, len(self._buffers))
            sizes = [list(map(self.formulas, each)) for each in (view.shape, view.strides)]
            self._view_records.append(
                (buffer, DTYPES.index(view.dtype), *sizes, self.formulas(view.offset))
            )
        return self._views[view]

    def _number(self, number: Any) -> tuple[int, int, int]:
        if isinstance(number, int):
            return _BOOL if isinstance(number, bool) else _INTEGER, NONE, int(number)
        if isinstance(number, sympy.logic.boolalg.Boolean) and not number.is_Symbol:
            return _BOOL, self.formulas(number), 0
        return (
            _INTEGER if getattr(number, "is_integer", None) is True else _REAL,
            self.formulas(number),
            0,
        )

    def _argument(self, value: Any, words: Sequence[str]) -> tuple[Any, ...]:
        if value is None:
            return ()
        if type(value) is View:
            return True, (), self._view(value)
        if isinstance(value, torch.dtype):
            return True, (), NONE, DTYPES.index(value)
        if isinstance(value, str):
            value = words.index(value)
        return True, [self._number(entry) for entry in (value if type(value) is list else [value])]

    def _call(self, call: Call, number_of: Callable[[Call], int]) -> tuple[Any, ...]:
        source = call.source.encode(errors="backslashreplace")
        writes = [(slot, self._view(view)) for slot, view in call.writes.items()]
        if call.is_copy:
            return NONE, (), [(NONE, self._view(call.arguments[0]))], writes, False, source
        words: list[Sequence[str]] = [()] * len(call.arguments)
        if not call.members:
            words = [parameter.words for parameter in parameters_of(call.op)]
        arguments = list(map(self._argument, call.arguments, words))
        reads = [(slot, self._view(view)) for slot, view in call.reads.items()]
        return number_of(call), arguments, reads, writes, call.is_vjp, source
