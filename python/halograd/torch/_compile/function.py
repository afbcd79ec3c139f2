"""A function of tensors as a Stage, with the aliases and the writes that eager would show."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from halograd.torch._compile.executable import Symbols
from halograd.torch._compile.host_step import view_of
from halograd.torch._compile.ir import Buffer, Unsupported, View
from halograd.torch._compile.options import Options
from halograd.torch._compile.sizes import SYMBOLIC, size_of, value_of
from halograd.torch._compile.stage import Lineage, Stage, as_output
from halograd.torch._compile.tracer import Tracer
from halograd.torch._host import CPU_HOST
from halograd.torch._overload import SEED_LIMIT

# From the inputs, the stage's outputs and the symbols to one of the function's results.
Recipe = Callable[[Sequence[Tensor], Sequence[Tensor], Symbols], Any]
# The function itself, on real inputs.
InEager = Callable[[Sequence[Tensor], Symbols], Sequence[Any]]


class _Computed(torch.autograd.Function):  # type: ignore[misc]
    """Gives a fake input a history, so that it may be written in place as the real one may."""

    @staticmethod
    def forward(ctx: Any, leaf: Tensor, tracer: Tracer) -> Tensor:
        return tracer.new_input(leaf.shape, leaf.stride(), leaf.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def _layout(tensor: Tensor) -> list[Any]:
    return [*tensor.shape, *tensor.stride(), tensor.storage_offset()]


def _is_plain_view(view: Tensor, base: Tensor) -> bool:
    """A custom Function may give a view of its input, and with it a gradient of its own."""
    node = view.grad_fn
    while node is not None and node is not base.grad_fn:
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            return False
        if getattr(node, "variable", None) is base:
            return True
        node = node.next_functions[0][0] if node.next_functions else None
    return node is not None


class CompiledFunction:
    """`models` are fake tensors like the inputs. Those at the `frozen` places never change."""

    def __init__(
        self,
        tracer: Tracer,
        function: Callable[[list[Tensor]], Sequence[Any]],
        in_eager: InEager,
        models: Sequence[Tensor],
        frozen: Collection[int],
        options: Options,
    ) -> None:
        self._tracer = tracer
        leaves = [self._new_leaf(model) for model in models]
        with torch.enable_grad():
            self._inputs = [
                x if m.is_leaf else _Computed.apply(x, tracer)
                for x, m in zip(leaves, models, strict=True)
            ]
        buffers = [tracer.memory(x).first for x in self._inputs]
        self._places = {buffer: place for place, buffer in enumerate(buffers)}
        before = [(x.grad_fn, x.requires_grad, _layout(x)) for x in self._inputs]
        with tracer.recording() as calls:
            results = list(function(list(self._inputs)))
            # Autograd must see these writes, so the program makes them on copies.
            self._followed = [
                i for i, x in enumerate(self._inputs) if x.grad_fn is not before[i][0]
            ]
            self._outputs = [self._inputs[place].clone() for place in self._followed]
            self._check_inputs(buffers, before)
            written = [place for place, x in enumerate(self._inputs) if tracer.write_back(x)]
        self._recipes = self._find_recipes(results)
        self._written = [place for place in written if place not in self._followed]
        self._written_first = written and [
            *written,
            *(i for i in range(len(buffers)) if i not in written),
        ]
        self._sources = [place for place, x in enumerate(leaves) if x.requires_grad]

        lineage = Lineage(tracer, options)
        views = [self._output_view(y) for y in self._outputs]
        changed = [buffers[place] for place in written]
        is_training = bool(self._sources) and any(y.grad_fn is not None for y in self._outputs)
        # Backward must not come to read an input where eager reads a copy of it.
        fleeting = buffers if is_training else changed
        calls = lineage.simplifier.run(
            calls, [*(view.buffer for view in views), *changed], fleeting, is_training
        )
        self._draws = tracer.seed is not None
        if tracer.seed is not None:
            buffers.append(tracer.memory(tracer.seed).first)
        unchanged = (
            set() if is_training else {buffers[place] for place in frozen}.difference(changed)
        )
        sources = [leaves[place] for place in self._sources]
        self.stage = Stage(lineage, calls, buffers, sources, self._outputs, views, frozen=unchanged)
        has_effects = tracer.draws or any(
            call.is_host and call.op.has_effects and not call.op.binds for call in calls
        )
        places = {id(y): place for place, y in enumerate(results)}
        if not written and not has_effects and all(id(y) in places for y in self._outputs):
            self.stage.replay = functools.partial(
                self._replay, in_eager, [places[id(y)] for y in self._outputs]
            )
        lineage.guards_before = len(tracer.fake_mode.shape_env.guards)

    def _replay(
        self,
        in_eager: InEager,
        places: Sequence[int],
        inputs: Mapping[Buffer, Tensor],
        sources: Sequence[Tensor],
        symbols: Symbols,
    ) -> list[Tensor]:
        given = dict(zip(self._sources, sources, strict=True))
        results = in_eager([given.get(i, inputs[b]) for b, i in self._places.items()], symbols)
        return [results[place] for place in places]

    def _new_leaf(self, model: Tensor) -> Tensor:
        leaf = self._tracer.new_input(model.shape, model.stride(), model.dtype)
        if isinstance(number := getattr(model, "item_memo", None), torch.SymFloat):
            self._tracer.floats[self._tracer.memory(leaf).first] = number
        return leaf.requires_grad_(model.requires_grad)

    def _check_inputs(self, buffers: Sequence[Buffer], before: Sequence[Any]) -> None:
        for place, (x, buffer) in enumerate(zip(self._inputs, buffers, strict=True)):
            layouts = [list(map(size_of, each)) for each in (before[place][2], _layout(x))]
            if self._tracer.memory(x).first is not buffer or layouts[0] != layouts[1]:
                raise Unsupported("it changes the shape or the memory of an input")
            if place in self._followed and not buffer.view.is_dense():
                raise Unsupported("autograd follows a write to an input that has gaps")
            if place not in self._followed and x.requires_grad != before[place][1]:
                raise Unsupported("it changes whether an input requires a gradient")

    def _output_view(self, tensor: Tensor) -> View:
        view, first = self._tracer.view(tensor), self._tracer.memory(tensor).first
        if first.value is not None:
            raise Unsupported("it gives a constant")
        return view._replace(buffer=first) if first in self._places else as_output(view)

    def _find_recipes(self, results: Sequence[Any]) -> list[Recipe]:
        tensors = {id(y): y for y in results if isinstance(y, Tensor)}
        self._memories = [self._tracer.memory(y) for y in tensors.values()]
        known: dict[int, Recipe] = {id(x): _picker(0, i) for i, x in enumerate(self._inputs)}

        def recipe(y: Any) -> Recipe:
            if not isinstance(y, Tensor):
                size = size_of(y)
                if not isinstance(y, (*SYMBOLIC, int, float, str, type(None))):
                    raise Unsupported(f"it gives a {type(y).__name__}")
                return lambda _inputs, _outputs, symbols: value_of(size, symbols)
            if id(y) not in known:
                known[id(y)] = self._new_recipe(y, recipe)
            return known[id(y)]

        return [recipe(y) for y in results]

    def _new_recipe(self, y: Tensor, recipe: Callable[[Tensor], Recipe]) -> Recipe:
        """A view that autograd must know of is taken again, outside the stage."""
        memory, view, base = self._tracer.memory(y), self._tracer.view(y), y._base
        if y.requires_grad and y.grad_fn is None and base is None:
            raise Unsupported("it gives a new tensor that requires a gradient")
        place = self._places.get(memory.first)
        if place is not None and y.grad_fn is None:
            return lambda inputs, _outputs, symbols: view_of(inputs[place].detach(), view, symbols)
        is_shared = place is not None or sum(other is memory for other in self._memories) > 1
        if is_shared and y.grad_fn is not None and base is not None and _is_plain_view(y, base):
            if not self._tracer.view(base).is_whole() and (place is None or 0 in base.stride()):
                raise Unsupported("it gives a view of a tensor that repeats elements")
            if y.dtype != base.dtype:
                raise Unsupported("autograd follows a view of another dtype")
            whole = recipe(base)
            return lambda *values: view_of(whole(*values), view, values[2])
        self._outputs.append(y)
        return _picker(1, len(self._outputs) - 1)

    def may_take(self, inputs: Sequence[Tensor]) -> bool:
        """The trace has taken the inputs to lie apart."""
        if not self._written_first:
            return True
        count = len(self._written) + len(self._followed)
        return not CPU_HOST.any_overlap([inputs[place] for place in self._written_first], count)

    def __call__(self, inputs: list[Tensor], symbols: Symbols) -> list[Any]:
        tensors = list(inputs)
        for place in self._followed:
            tensors[place] = inputs[place].clone()
        if self._draws:
            tensors.append(torch.randint(SEED_LIMIT, (), device="cpu"))
        sources = [tensors[place] for place in self._sources]
        outputs = self.stage(tensors, sources, symbols, [inputs[place] for place in self._written])
        for place, values in zip(self._followed, outputs, strict=False):
            inputs[place].copy_(values)
        return [recipe(inputs, outputs, symbols) for recipe in self._recipes]


def _picker(group: int, index: int) -> Recipe:
    return lambda *values: values[group][index]
