"""Makes programs of the traces, and from them the runtime's ModelCode and the kernels it needs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sympy

from halograd import _native
from halograd._native import CompiledProgram
from halograd.torch._calls import find_op
from halograd.torch._compile import report
from halograd.torch._compile.code import Code
from halograd.torch._compile.compiler import Compiler, Offer
from halograd.torch._compile.definition import Definition
from halograd.torch._compile.executable import loose_op
from halograd.torch._compile.host_step import constant_tensor
from halograd.torch._compile.ir import Buffer, Call, View, library_op, map_leaves
from halograd.torch._compile.optimize import optimized, place_of, reused_factors, split_constants
from halograd.torch._compile.options import read_options
from halograd.torch._compile.simplify import needed_calls
from halograd.torch._compile.sizes import text_of
from halograd.torch._export.shapes import Inputs
from halograd.torch._export.states import Kind, State, state_of
from halograd.torch._export.trace import Trace
from halograd.torch._host import CPU_HOST

_INPUT, _OUTPUT, _STATE = range(3)


class ModelBuilder:
    """The states that are `written` by no trace are frozen."""

    def __init__(
        self,
        compiler: Compiler,
        inputs: Inputs,
        states: Sequence[State],
        written: Collection[State],
    ) -> None:
        self._compiler, self._inputs, self._written = compiler, inputs, written
        self.states = {state: index for index, state in enumerate(states)}
        # Constants and what is folded, by how they come about, so that traces share them.
        self._derived: dict[Any, State] = {}
        self._ops: dict[Any, int] = {}
        self._calls: dict[Any, list[Call]] = {}
        self._surveys: list[tuple[Any, list[list[int]]]] = []
        self.prologues: list[Any] = []

    def index_of(self, state: State) -> int:
        return self.states.setdefault(state, len(self.states))

    def _number_of(self, call: Call) -> int:
        # Several objects may stand for one op.
        op = call.op if isinstance(call.op, Definition) else find_op(call.op.qualified_name)
        self._calls.setdefault(op, []).append(call)
        return self._ops.setdefault(op, len(self._ops))

    def _constants(self, calls: Sequence[Call], homes: dict[Buffer, State]) -> None:
        for buffer in (view.buffer for call in calls for view in call.inputs):
            if buffer.value is not None and buffer not in homes:
                # A program reads its states by the addresses that it has traced.
                tensor = constant_tensor(buffer)
                state = state_of(Kind.OWN, [], tensor.as_strided([tensor.numel()], [1]))
                homes[buffer] = self._derived.setdefault(repr(state.record()), state)

    def _fold(
        self, once: Sequence[Call], folded: Sequence[Buffer], homes: dict[Buffer, State]
    ) -> None:
        keys: dict[Buffer, Any] = dict(homes)

        def key_of(value: Any) -> Any:
            return (id(keys[value.buffer]), *value[1:]) if type(value) is View else value

        for call in once:
            how = repr(
                (
                    call.op.qualified_name,
                    call.is_vjp,
                    map_leaves(key_of, [call.arguments, call.reads]),
                )
            )
            for slot, view in call.writes.items():
                state = State(Kind.OWN, [], view.dtype, (view.buffer.bytes // view.dtype.itemsize,))
                keys[view.buffer] = self._derived.setdefault((how, slot, *view[1:]), state)
        new = list(
            {keys[buffer]: buffer for buffer in folded if keys[buffer] not in self.states}.values()
        )
        homes.update((buffer, keys[buffer]) for buffer in folded)
        if new:
            calls = needed_calls(once, new)
            given = [buffer for buffer in homes if buffer not in folded]
            calls = optimized(calls, given, new, (), self._compiler, float("inf"))
            code, ports = self._program(calls, [], [], {b: homes[b] for b in (*given, *new)})
            self.prologues.append((code.record, ports))
            self._surveys.append((code.record, [[]]))

    def _program(
        self,
        calls: Sequence[Call],
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        homes: Mapping[Buffer, State],
    ) -> tuple[Code, list[tuple[int, int]]]:
        touched = dict.fromkeys(v.buffer for c in calls for v in (*c.inputs, *c.writes.values()))
        states = [buffer for buffer in touched if buffer in homes]
        ports = [(_INPUT, index) for index in range(len(inputs))]
        ports += [(_STATE, self.index_of(homes[buffer])) for buffer in states]
        ports += [(_OUTPUT, index) for index in range(len(outputs))]
        return Code(calls, [*inputs, *states], outputs, self._number_of), ports

    def add(self, title: str, trace: Trace) -> Any:
        """Gives its TraceCode."""
        homes = dict(trace.states)
        frozen = {buffer for buffer, state in homes.items() if state not in self._written}
        once, rest, folded = split_constants(trace.calls, frozen, set(trace.results))
        self._constants(trace.calls, homes)
        self._fold(once, folded, homes)
        given = [*trace.inputs, *trace.states, *folded]
        reused = reused_factors(rest, trace.states.keys() - frozen)
        kept = {*frozen, *folded, *reused}
        calls = optimized(rest, given, trace.results, kept, self._compiler, 0)
        report.tell(title, calls, len(once), read_options({}))
        code, ports = self._program(calls, trace.inputs, trace.outputs, homes)

        names = {s: name for name, s in trace.symbols.items() if isinstance(s, sympy.Symbol)}
        roots = [(self._inputs.roots[name], symbol) for symbol, name in names.items()]
        less = sympy.LessThan
        conditions = []
        for root, size in roots:
            # Other traces take a size of 1.
            low = root.text() if root.low > 1 else f"{root.name} above 1, given their other sizes"
            conditions += [(less(max(root.low, 2), size, evaluate=False), low)]
            conditions += [(less(size, root.high, evaluate=False), root.text())]
        conditions += [(guard, trace.text_of(guard)) for guard in trace.guards]
        guards = [(code.formulas(condition), text.encode()) for condition, text in conditions]
        if unknown := [size for size in code.formulas.symbols if size not in names]:
            raise NotImplementedError(
                f"export: module: no library can compute {text_of(unknown[0])}"
            )
        samples = filter(None, map(trace.values, self._inputs.around(trace.sample)))
        self._surveys.append(
            (
                code.record,
                [[values[s] for s in code.formulas.symbols] for values in samples] or [[]],
            )
        )
        symbols = [self._inputs.source_of(names[symbol]) for symbol in code.formulas.symbols]
        changing = {(_STATE, self.index_of(homes[buffer])) for buffer in reused}
        repacked = [index for index, port in enumerate(ports) if port in changing]
        return code.record, ports, symbols, guards, trace.written_inputs, repacked

    def _definition(self, op: Any) -> Definition:
        if isinstance(op, Definition):
            return op
        calls = self._calls.get(op, [])
        dtypes = (view.dtype for call in calls for view in (*call.inputs, *call.writes.values()))
        is_narrow = any(dtype.itemsize < 4 for dtype in dtypes)
        return Definition(_native.descriptor_of(op), is_narrow, any(call.is_vjp for call in calls))

    def _offered(self, ops: Sequence[Any]) -> tuple[list[Definition], dict[Definition, str]]:
        definitions = [self._definition(op) for op in ops]
        places = {
            d: place_of(self._calls[op][0]) if op in self._calls else op.name
            for op, d in zip(ops, definitions, strict=True)
        }
        for definition, offer in self._compiler.offers(places).items():
            if offer.refusal:
                raise NotImplementedError(f"export: {places[definition]}: {offer.refusal}")
        return definitions, places

    def finish(self) -> tuple[list[tuple[str, Offer]], dict[str, bytes]]:
        """Each op by its name, and the objects of the kernels that are needed, by their symbols."""
        definitions, _ = self._offered(list(self._ops))
        loose = [loose_op(self._compiler, definition) for definition in definitions]
        taken: set[tuple[int, int]] = set()
        # The planner calls these by name, as when it adds up the pieces of a long sum.
        helpers = {"add"} if any(samples[0] for _, samples in self._surveys) else set()
        for record, samples in self._surveys:
            program = CompiledProgram(CPU_HOST, record, loose, False)
            found = program.survey(samples[0])
            for sample in samples[1:]:
                # The model may have a limit that its dynamic_shapes do not state.
                with contextlib.suppress(RuntimeError, IndexError):
                    found += program.survey(sample)
            taken.update((op, entry) for op, _, entry in found)
            helpers.update(name for op, name, _ in found if op < 0)
        whole = {self._ops.setdefault(library_op(name), len(self._ops)) for name in sorted(helpers)}
        definitions, places = self._offered(list(self._ops))
        offers = self._compiler.offers(places)
        kernels = {
            definition: [
                k for k in offers[definition].kernels if index in whole or (index, k.entry) in taken
            ]
            for index, definition in enumerate(definitions)
        }
        numbers = itertools.count(1)
        names = [
            op.name
            if not isinstance(op, Definition) and op.in_library
            else f"{loose[index].name}_{next(numbers)}"
            for op, index in self._ops.items()
        ]
        ops = [(name, offers[d]) for name, d in zip(names, definitions, strict=True)]
        return ops, self._compiler.objects(kernels, places)
