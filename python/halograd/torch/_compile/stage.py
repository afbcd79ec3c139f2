"""Traced code as one node of autograd's graph, whose backward is such a node too.

The graph that autograd built on the fake tensors is kept. Any backward pass through it is traced
when it is first asked for: for some outputs alone, for some inputs alone, or to make a graph.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from halograd.torch._compile import replay, report
from halograd.torch._compile.executable import COMPILING, Executable, Symbols
from halograd.torch._compile.host_step import laid_out_as, view_of
from halograd.torch._compile.ir import Buffer, Call, Unsupported, View
from halograd.torch._compile.lowering import UNTRACEABLE
from halograd.torch._compile.options import Options
from halograd.torch._compile.saving import choose_saved, read_by, repeatable, with_recomputation
from halograd.torch._compile.simplify import Simplifier, needed_calls
from halograd.torch._compile.sizes import symbols_in, text_of, value_of
from halograd.torch._compile.tracer import BACKWARD, Tracer
from halograd.torch._dynamo import hide_from_dynamo

Flags = tuple[bool, ...]

_NOT_KEPT = "it needs values that the forward pass has not kept"


class Lineage:
    """What a trace and all its backward passes share."""

    def __init__(self, tracer: Tracer, options: Options) -> None:
        self.tracer, self.options, self.simplifier = tracer, options, Simplifier()
        # The guards from this one on are not among those that Dynamo checks.
        self.guards_before = 0


def as_output(view: View) -> View:
    """The program then gives that very tensor."""
    if view.is_whole():
        view.buffer.shape, view.buffer.strides = view.shape, view.strides
    return view


class _Pass:
    """A backward pass, as it is traced."""

    def __init__(self, stage: Stage, present: Flags, wanted: Flags, makes_graph: bool) -> None:
        tracer = stage.lineage.tracer
        self.present, self.wanted = present, wanted
        known_sizes = set(tracer.data_symbols)
        outputs = [y for y, flag in zip(stage.outputs, present, strict=True) if flag]
        sources = [x for x, flag in zip(stage.sources, wanted, strict=True) if flag]
        with _tracing_backward(tracer):
            with tracer.fake_mode:
                models = [torch.empty_like(y) for y in outputs]
            self.seeds = [tracer.new_input(y.shape, y.stride(), y.dtype) for y in models]
            for seed in self.seeds:
                seed.requires_grad_(makes_graph)
            with tracer.recording() as calls, torch.set_grad_enabled(makes_graph):
                found = torch.autograd.grad(
                    outputs, sources, self.seeds, True, makes_graph, allow_unused=True
                )
                own = (
                    g if g is None else torch.empty_like(x).copy_(g)
                    for x, g in zip(sources, found, strict=True)
                )
                gradients = [next(own) if flag else None for flag in wanted]
        self.conditions = tracer.conditions(None)
        # Another pass may meet the same sizes, and must find them itself.
        sizes, tracer.data_symbols = tracer.data_symbols, known_sizes
        if makes_graph and sizes != known_sizes:
            raise Unsupported("it makes a graph with sizes that depend on data")
        self.has_gradient = [gradient is not None for gradient in gradients]
        self.gradients = [gradient for gradient in gradients if gradient is not None]
        self.seed_buffers = [tracer.memory(seed).first for seed in self.seeds]
        self.results = [as_output(tracer.view(gradient)).buffer for gradient in self.gradients]
        self.calls = stage.lineage.simplifier.run(calls, self.results, (), makes_graph)


@contextlib.contextmanager
def _tracing_backward(tracer: Tracer) -> Iterator[None]:
    """Dynamo may have closed its sizes to new guards. We check those ourselves."""
    environment = tracer.fake_mode.shape_env
    was_frozen, environment.frozen = environment.frozen, False
    tracer.source = BACKWARD
    try:
        with torch._C._DisableAutocast(), torch.inference_mode(False):
            yield
    finally:
        environment.frozen = was_frozen


class _Backward:
    """It takes what its stage has saved, any inputs of that which it needs too, and the seeds."""

    def __init__(self, stage: Stage, traced: _Pass, makes_graph: bool, guards: list[Any]) -> None:
        lineage = stage.lineage
        known = {*stage.saved, *stage.inputs}
        calls = with_recomputation(traced.calls, stage.earlier, known)
        self.traced, self._guards, self._checked = traced, guards, set[Any]()
        given = [*stage.saved, *traced.seed_buffers]
        unchanged = [b for b in stage.inputs if b not in given and b not in stage.written]
        needed = set(read_by(calls))
        if makes_graph:
            sources = [*stage.sources, *traced.seeds]
            views = [buffer.view for buffer in traced.results]
            self.run: Any = Stage(
                lineage, calls, [*given, *unchanged], sources, traced.gradients, views, stage
            )
            self.run.replay = stage.replay and replay.of_backward(
                stage.replay, traced.present, traced.wanted, traced.has_gradient
            )
            needed = self.run.read
        self.extras = [stage.inputs.index(b) for b in unchanged if makes_graph or b in needed]
        self.read_extras = [index for index in self.extras if stage.inputs[index] in needed]
        made = {view.buffer for call in calls for view in call.writes.values()}
        if (needed & stage.made) - {*given, *unchanged, *made}:
            raise Unsupported(_NOT_KEPT)
        if not makes_graph:
            inputs = [*given, *(stage.inputs[index] for index in self.extras)]
            self.run = Executable(
                "backward",
                calls,
                inputs,
                traced.results,
                lineage.options,
                (),
                traced.conditions,
                set(stage.saved).difference(stage.inputs),
            )

    def check(self, symbols: Symbols) -> None:
        key = tuple(symbols.values())
        if not self._guards or key in self._checked:
            return
        for guard in self._guards:
            if symbols_in([guard]) <= symbols.keys() and not value_of(guard, symbols):
                raise Unsupported(f"it was compiled for sizes with {text_of(guard)}")
        self._checked.add(key)


class Stage:
    """Its calls must be simplified. `sources` are the fake tensors that it is differentiable in.

    It takes a tensor for each of `inputs`, and gives one for each of `outputs`, which are `views`.
    """

    def __init__(
        self,
        lineage: Lineage,
        calls: Sequence[Call],
        inputs: Sequence[Buffer],
        sources: Sequence[Tensor],
        outputs: Sequence[Tensor],
        views: Sequence[View],
        parent: Stage | None = None,
        frozen: Collection[Buffer] = (),
    ) -> None:
        self.lineage, self.inputs, self.sources, self.outputs = (
            lineage,
            list(inputs),
            sources,
            outputs,
        )
        self._views = views
        self.replay: replay.Replay | None = None
        self.varies = tuple(bool(sources) and y.grad_fn is not None for y in outputs)
        self.is_differentiable = any(self.varies)
        made = {view.buffer for call in calls for view in call.writes.values()}
        self.written = made.intersection(inputs)
        self.made: set[Buffer] = made | set(inputs) | (parent.made if parent else set())
        self.saved: list[Buffer] = []
        self._passes: dict[tuple[Flags, Flags, bool], _Pass] = {}
        self._backwards: dict[tuple[Flags, Flags, bool], _Backward] = {}
        results = [view.buffer for view in views]
        if self.is_differentiable:
            before = parent.earlier if parent else []
            repeats = {view.buffer for call in before for view in call.writes.values()}
            own = [
                c
                for c in repeatable(calls)
                if not repeats.intersection(v.buffer for v in c.writes.values())
            ]
            self.earlier: list[Call] = [*before, *own]
            calls = self._save(calls, results)
        calls = needed_calls(calls, [*results, *self.saved, *self.written])
        self.read = {*read_by(calls), *set(self.saved).intersection(inputs)}
        self._ports = list(
            dict.fromkeys(b for b in (*results, *self.saved) if b not in self.inputs)
        )
        places = {buffer: index for index, buffer in enumerate([*self.inputs, *self._ports])}
        self._saved_at = [places[buffer] for buffer in self.saved]
        self._results_at = [places[buffer] for buffer in results]
        self._are_ports = [
            view == view.buffer.view
            and view.buffer in self._ports
            and results.index(view.buffer) == index
            for index, view in enumerate(views)
        ]
        title = "backward that makes a graph" if parent else "forward"
        conditions = lineage.tracer.conditions(None)
        self.executable = Executable(
            title,
            calls,
            self.inputs,
            self._ports,
            lineage.options,
            frozen,
            conditions,
            set(self.saved).difference(self.inputs),
        )

    def _save(self, calls: Sequence[Call], results: Sequence[Buffer]) -> list[Call]:
        key = (self.varies, (True,) * len(self.sources), False)
        try:
            self._passes[key] = traced = _Pass(self, *key)
        except RuntimeError as error:
            if isinstance(error, UNTRACEABLE):
                raise
            # As in eager, that is an error only if the pass is run.
            return list(calls)
        chosen = choose_saved(calls, self.earlier, traced.calls, results, self.inputs)
        saved = [buffer for buffer in chosen if buffer in self.made]
        made = {view.buffer for call in calls for view in call.writes.values()}
        more = needed_calls(self.earlier, saved, {*self.inputs, *made})
        known = {*self.inputs, *made, *(v.buffer for c in more for v in c.writes.values())}
        if not known.issuperset([*saved, *read_by(more)]):
            raise Unsupported(_NOT_KEPT)
        self.saved = saved
        return [*calls, *more]

    def forward(self, tensors: list[Tensor], symbols: Symbols) -> tuple[list[Tensor], list[Tensor]]:
        """Gives the outputs, and the tensors to save."""
        found = tensors + self.executable(list(tensors), symbols)
        outputs = [
            found[place] if is_port else view_of(found[place], view, symbols).detach()
            for place, is_port, view in zip(
                self._results_at, self._are_ports, self._views, strict=True
            )
        ]
        return outputs, [found[place] for place in self._saved_at]

    def __call__(
        self,
        tensors: list[Tensor],
        sources: Sequence[Tensor],
        symbols: Symbols,
        written: Sequence[Tensor] = (),
    ) -> Sequence[Tensor]:
        """`written` are the inputs whose versions it counts on."""
        if self.is_differentiable:
            return _Node.apply((self, tensors, symbols, written), *sources)  # type: ignore[no-any-return]
        outputs = self.forward(tensors, symbols)[0]
        if written:
            torch.autograd.graph.increment_version(written)
        return outputs

    def backward_for(self, key: tuple[Flags, Flags, bool]) -> _Backward:
        with COMPILING:
            if key not in self._backwards:
                tracer = self.lineage.tracer
                with torch.utils._python_dispatch._disable_current_modes():
                    traced = self._passes.pop(key, None) or _Pass(self, *key)
                    guards = tracer.conditions(self.lineage.guards_before)
                    self._backwards[key] = _Backward(self, traced, key[2], guards)
            return self._backwards[key]


def _is_wanted(node: Any) -> bool:
    try:
        return node is not None and bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        # It refuses to answer for just those leaves that torch.autograd.grad was asked for.
        return True


def _versions(tensors: Sequence[Tensor]) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def _check_unchanged(
    tensors: Sequence[Tensor], versions: Sequence[int], places: Sequence[int]
) -> None:
    if any(_versions([tensors[place]])[0] != versions[place] for place in places):
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace "
            "operation: an input of a compiled function"
        )


class _Node(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    @hide_from_dynamo
    def forward(ctx: Any, run: tuple[Any, ...], *sources: Tensor) -> tuple[Tensor, ...]:
        stage, tensors, symbols, written = run
        outputs, saved = stage.forward(tensors, symbols)
        if written:
            torch.autograd.graph.increment_version(written)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        ctx.mark_non_differentiable(
            *(y for y, flag in zip(outputs, stage.varies, strict=True) if not flag)
        )
        # Only a rare pass reads these, so to save them would refuse writes that eager allows.
        held = [*tensors, *sources]
        ctx.stage, ctx.symbols, ctx.held, ctx.versions = stage, symbols, held, _versions(held)
        return tuple(outputs)

    @staticmethod
    @hide_from_dynamo
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Any, ...]:
        stage, symbols, saved, held = ctx.stage, ctx.symbols, ctx.saved_tensors, ctx.held
        if held is None:
            raise RuntimeError("Trying to backward through the graph a second time")
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.held = None
        present = tuple(
            g is not None and flag for g, flag in zip(cotangents, stage.varies, strict=True)
        )
        wanted = tuple(_is_wanted(node) for node, _ in ctx.next_functions)
        if not any(present) or not any(wanted):
            return (None,) * (1 + len(wanted))
        makes_graph, count = torch.is_grad_enabled(), len(stage.inputs)
        given = list(itertools.compress(cotangents, present))
        try:
            backward = stage.backward_for((present, wanted, makes_graph))
            backward.check(symbols)
        except UNTRACEABLE as error:
            why = str(error).partition("\n")[0]
            if stage.replay is None:
                raise NotImplementedError(
                    f"halograd cannot compile this backward pass: {why}"
                ) from error
            report.fall_back("a backward pass", why, stage.lineage.options)
            _check_unchanged(held, ctx.versions, range(len(held)))
            inputs = dict(zip(stage.inputs, held, strict=False))
            return None, *replay.gradients(
                stage.replay, inputs, held[count:], symbols, given, present, wanted
            )
        seeds = [
            laid_out_as(g, b.view, symbols)
            for g, b in zip(given, backward.traced.seed_buffers, strict=True)
        ]
        sources = range(count, len(held)) if makes_graph else ()
        _check_unchanged(held, ctx.versions, [*backward.read_extras, *sources])
        tensors = [*saved, *seeds, *(held[index] for index in backward.extras)]
        if makes_graph:
            found = iter(
                backward.run([x.detach() for x in tensors], [*held[count:], *seeds], symbols)
            )
        else:
            del saved
            ctx.maybe_clear_saved_tensors()
            found = iter(backward.run(tensors, symbols))
        return None, *(next(found) if flag else None for flag in backward.traced.has_gradient)
