"""A list of calls, ready to run in this process: native programs, and Python between them."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from halograd import _native
from halograd._native import CompiledProgram, KeptStages, Op
from halograd.torch._compile import loader, report
from halograd.torch._compile.code import Code
from halograd.torch._compile.compiler import Compiler
from halograd.torch._compile.definition import Definition
from halograd.torch._compile.host_step import HostStep, Tensors, constant_tensor
from halograd.torch._compile.ir import Buffer, Call, dependencies
from halograd.torch._compile.optimize import optimized, place_of, reused_factors, split_constants
from halograd.torch._compile.options import Options
from halograd.torch._compile.sizes import hint, value_of
from halograd.torch._errors import as_in_aten
from halograd.torch._host import CPU_HOST

Symbols = dict[Any, Any]

# About two microseconds. Below it no caller would notice.
_LEAST_GAIN = 32768
_LEAST_PIECE = 4 << 20  # In bytes that are saved.
_MOST_PIECES = 16
# Tracing and compiling use PyTorch's and our own shared state.
COMPILING = threading.RLock()
_host_compiler = functools.cache(Compiler)
_LOOSE_OPS: dict[Definition, Op] = {}


def loose_op(compiler: Compiler, definition: Definition) -> Op:
    offer = compiler.offers({definition: ""})[definition]
    return _native.loose_op(offer.descriptor, offer.entries)


class _Program:
    def __init__(
        self, calls: Sequence[Call], inputs: list[Buffer], outputs: list[Buffer], recycles: bool
    ) -> None:
        self.calls, self.inputs, self.outputs = calls, inputs, outputs
        self._ops: dict[Any, int] = {}
        code = Code(
            calls, inputs, outputs, lambda call: self._ops.setdefault(call.op, len(self._ops))
        )
        self._symbols = code.formulas.symbols
        self._has_complex = any(buffer.dtype.is_complex for buffer in (*inputs, *outputs))
        for op in self._ops:
            if isinstance(op, Definition) and op not in _LOOSE_OPS:
                _LOOSE_OPS[op] = loose_op(_host_compiler(), op)
        self.native = CompiledProgram(
            CPU_HOST, code.record, [_LOOSE_OPS.get(op, op) for op in self._ops], recycles
        )

    def entries(self) -> list[tuple[Definition, int]]:
        """The kernels of its own that it needs."""
        ops = list(self._ops)
        if not any(isinstance(op, Definition) for op in ops):
            return []
        taken = self.native.survey([hint(symbol) for symbol in self._symbols])
        return [
            (ops[op], entry)
            for op, _, entry in taken
            if op >= 0 and isinstance(ops[op], Definition)
        ]

    def run_on(
        self, inputs: list[Tensor], symbols: Symbols, kept: KeptStages | None
    ) -> list[Tensor]:
        if self._has_complex:
            inputs = [torch.view_as_real(x.detach()) if x.is_complex() else x for x in inputs]
        try:
            found = self.native.run(
                inputs, [value_of(size, symbols) for size in self._symbols], kept
            )
        except IndexError as error:
            raise as_in_aten(error) from None
        if self._has_complex:
            pairs = zip(found, self.outputs, strict=True)
            return [
                torch.view_as_complex(y).detach() if b.dtype.is_complex else y for y, b in pairs
            ]
        return found

    def run(self, tensors: Tensors, symbols: Symbols, kept: KeptStages | None) -> None:
        outputs = self.run_on([tensors[buffer] for buffer in self.inputs], symbols, kept)
        tensors.update(zip(self.outputs, outputs, strict=True))


def _in_stretches(calls: Sequence[Call]) -> list[list[Call]]:
    """Even ones are Python's and odd ones native, and there are as few as can be."""
    if not any(call.is_host for call in calls):
        return [[], list(calls)]
    levels: list[int] = []
    for call, needs in zip(calls, dependencies(calls), strict=True):
        level = max((levels[need] for need in needs), default=0)
        levels.append(level + (level % 2 == call.is_host))
    stretches: list[list[Call]] = [[] for _ in range(max(levels) + 1)]
    for call, level in zip(calls, levels, strict=True):
        stretches[level].append(call)
    return stretches


def _in_pieces(calls: Sequence[Call], saved: Collection[Buffer]) -> list[list[Call]]:
    """One arena for all would stay whole while those tensors pile up, and none could be freed."""
    last_use = {buffer: call for call in calls for buffer in _touched([call]) if buffer in saved}
    enough = max(_LEAST_PIECE, sum(buffer.typical_bytes for buffer in last_use) / _MOST_PIECES)
    pieces: list[list[Call]] = [[]]
    passed = 0
    for call in calls:
        if passed >= enough:
            pieces, passed = [*pieces, []], 0
        pieces[-1].append(call)
        passed += sum(b.typical_bytes for b in _touched([call]) if last_use.get(b) is call)
    return pieces


def _touched(calls: Sequence[Call]) -> list[Buffer]:
    return list(dict.fromkeys(v.buffer for c in calls for v in (*c.inputs, *c.writes.values())))


def _compile_kernels(programs: Sequence[_Program]) -> None:
    compiler = _host_compiler()
    places = {c.op: place_of(c) for p in programs for c in p.calls if isinstance(c.op, Definition)}
    needed = {pair for program in programs for pair in program.entries()}
    kernels = {
        op: [k for k in offer.kernels if (op, k.entry) in needed]
        for op, offer in compiler.offers(places).items()
    }
    new = {op: [k for k in own if not loader.is_loaded(k.symbol)] for op, own in kernels.items()}
    for symbol, code in compiler.objects(new, places).items():
        loader.load(symbol, code)
    for op, own in kernels.items():
        for kernel in own:
            _native.set_kernel(_LOOSE_OPS[op], kernel.entry, loader.address_of(kernel.symbol))


class _Steps:
    def __init__(
        self,
        calls: Sequence[Call],
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        conditions: Sequence[Any] = (),
        saved: Collection[Buffer] = (),
    ) -> None:
        self._outputs = outputs
        constants = [buffer for buffer in _touched(calls) if buffer.value is not None]
        self._constants = [constant_tensor(buffer) for buffer in constants]
        self._given = [*inputs, *constants]
        self._steps: list[Any] = []
        pieces = [
            piece
            for level, stretch in enumerate(_in_stretches(calls))
            for piece in (_in_pieces(stretch, saved) if level % 2 else [[call] for call in stretch])
            if piece
        ] or [[]]
        last_use = {
            buffer: index for index, piece in enumerate(pieces) for buffer in _touched(piece)
        }
        last_use.update(dict.fromkeys(outputs, len(pieces)))
        self._is_one_program = len(pieces) == 1 and not any(call.is_host for call in pieces[0])
        known = set(self._given)
        for index, piece in enumerate(pieces):
            touched = _touched(piece)
            if self._is_one_program:
                self._steps.append(_Program(piece, self._given, list(outputs), not saved))
            elif piece[0].is_host:
                used = {buffer for buffer in touched if last_use[buffer] > index}
                self._steps.append(HostStep(piece[0], used, conditions))
            else:
                made = [b for b in touched if b not in known and last_use[b] > index]
                self._steps.append(
                    _Program(piece, [b for b in touched if b in known], made, not saved)
                )
            known.update(touched)
        self._released: list[list[Buffer]] = [[] for _ in range(len(pieces) + 1)]
        for buffer, index in last_use.items():
            self._released[index].append(buffer)
        self.programs = [step for step in self._steps if isinstance(step, _Program)]

    def run(self, inputs: list[Tensor], symbols: Symbols, kept: KeptStages | None) -> list[Tensor]:
        """It may empty the list."""
        if self._is_one_program:
            return self.programs[0].run_on(inputs + self._constants, symbols, kept)
        tensors = Tensors(symbols, zip(self._given, inputs + self._constants, strict=True))
        inputs.clear()
        with torch.no_grad(), torch._C._DisableAutocast():
            for step, released in zip(self._steps, self._released, strict=False):
                step.run(tensors, symbols, kept)
                for buffer in released:
                    tensors.pop(buffer, None)
            return [tensors[buffer] for buffer in self._outputs]


def _marks(weights: Sequence[Tensor]) -> list[Any]:
    """They change when a weight does, other than through `.data`."""
    try:
        return [*map(Tensor.data_ptr, weights), *map(operator.attrgetter("_version"), weights)]
    except RuntimeError:
        return [(x.data_ptr(), x.is_inference() or x._version) for x in weights]


class Executable:
    """It takes a tensor for each of `inputs`, and gives one for each of `outputs`.

    `saved` pass from a forward pass to its backward pass. That frees them on the way, if the list
    that it is given was all that held them.
    """

    def __init__(
        self,
        title: str,
        calls: Sequence[Call],
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        options: Options,
        frozen: Collection[Buffer] = (),
        conditions: Sequence[Any] = (),
        saved: Collection[Buffer] = (),
    ) -> None:
        for call in calls:
            if call.is_host and call.op.reason:
                report.fall_back(call.name, call.op.reason, options)
        written = {view.buffer for call in calls for view in call.writes.values()}
        results = {*outputs, *written.intersection(inputs)}
        once, rest, folded = split_constants(calls, frozen, results)
        self._frozen = [index for index, buffer in enumerate(inputs) if buffer in frozen]
        weights = [inputs[index] for index in self._frozen]
        compiler, given = _host_compiler(), [*inputs, *folded]
        least_gain = None if options.fuse_all else _LEAST_GAIN
        reused = set() if frozen else reused_factors(rest, inputs)
        self._packs_in_each_run = bool(reused)
        rest = optimized(rest, given, results, {*frozen, *folded, *reused}, compiler, least_gain)
        once = optimized(once, weights, folded, (), compiler, float("inf"))
        self._once, self._steps = (
            _Steps(once, weights, folded),
            _Steps(rest, given, outputs, conditions, saved),
        )
        _compile_kernels([*self._once.programs, *self._steps.programs])
        self.programs = self._steps.programs
        # The weights, what tells that they are unchanged, and what has been made of them.
        self._made: tuple[Any, ...] = (None, None, [], None)
        report.tell(title, rest, len(once), options)

    def __call__(self, inputs: list[Tensor], symbols: Symbols) -> list[Tensor]:
        weights = [inputs[index] for index in self._frozen]
        marks = _marks(weights)
        _, known, folded, kept = self._made
        if marks != known:
            self._made = (None, None, [], None)
            folded, kept = self._once.run(list(weights), {}, None), KeptStages()
            self._made = ([x.untyped_storage() for x in weights], marks, folded, kept)
        inputs += folded
        return self._steps.run(inputs, symbols, KeptStages() if self._packs_in_each_run else kept)
