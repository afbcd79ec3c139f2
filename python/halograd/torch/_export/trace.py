"""One trace of a module: its forward pass or its whole step, for one range of sizes."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._export.utils import _compiling_state_context
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from halograd.torch._compile import layers
from halograd.torch._compile.executable import Executable
from halograd.torch._compile.host_step import view_of
from halograd.torch._compile.ir import Buffer, Call, Unsupported
from halograd.torch._compile.lowering import UNTRACEABLE, Lowering
from halograd.torch._compile.options import Options
from halograd.torch._compile.saving import choose_saved, read_by, repeatable, with_recomputation
from halograd.torch._compile.simplify import Simplifier, needed_calls
from halograd.torch._compile.sizes import size_of, text_of, value_of
from halograd.torch._compile.tracer import Tracer
from halograd.torch._export import attributes
from halograd.torch._export.optimizers import Update
from halograd.torch._export.quantize import Packed, PackedReads
from halograd.torch._export.shapes import Inputs, Sample, row_major_strides
from halograd.torch._export.states import Owned, State

_NOT_THE_MODELS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[2]}/")


def _line_among(frames: Iterable[tuple[Any, int]]) -> str:
    """The first that is the model's own."""
    for frame, line in frames:
        file = frame.f_code.co_filename
        if frame.f_code is Trace._record.__code__:
            break
        if not file.startswith(_NOT_THE_MODELS) and file != contextlib.__file__:
            return f"{Path(file).name}:{line}"
    return ""


class _ModelTracer(Tracer):
    # The fake tensors of the parameters and the buffers, by the ids of the real ones.
    weights: Mapping[int, Tensor] = {}

    def add(self, call: Call) -> None:
        self.source = _line_among(traceback.walk_stack(sys._getframe()))
        super().add(call)

    def fake_of(self, tensor: Tensor) -> Tensor:
        weight = self.weights.get(id(tensor))
        if weight is not None and weight.requires_grad:
            raise Unsupported("it reaches a trained parameter other than as an attribute")
        return super().fake_of(tensor) if weight is None else weight


def _constant_item(tracer: Tracer, x: Tensor) -> Any:
    """A model may decide by a tensor that follows from constants alone."""
    view = tracer.view(x)
    calls = needed_calls(tracer.calls, [view.buffer])
    if view.buffer.is_number:
        return view.buffer.value
    if not calls or read_by(calls) or any(call.is_host or call.symbols() for call in calls):
        return NotImplemented
    with _disable_current_modes():
        (whole,) = Executable("a constant", calls, [], [view.buffer], Options())([], {})
        return view_of(whole, view, {}).item()


class _OtherPaths(TorchFunctionMode):  # type: ignore[misc]
    """A list or a cache object may hold a weight too."""

    def __init__(self, weights: Mapping[int, Tensor]) -> None:
        super().__init__()
        self._weights = weights

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def swapped(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(swapped, value))
            return self._weights.get(id(value), value)

        return func(*swapped(args), **{key: swapped(v) for key, v in (kwargs or {}).items()})


@contextlib.contextmanager
def _exporting(module: Any, is_training: bool | None) -> Iterator[None]:
    with _compiling_state_context(), attributes.restored(module):
        if is_training is not None:
            module.train(is_training)
        yield


class Subject:
    """What is exported."""

    def __init__(self, module: Any, inputs: Inputs, owned: Sequence[Owned], seed: State) -> None:
        self.module, self.inputs, self.owned, self.seed = module, inputs, owned, seed
        self.packed: Mapping[Owned, Packed] = {}


class Trace:
    """With an `update` it is a step. `is_training` overrides the module's mode."""

    def __init__(
        self, subject: Subject, sample: Sample, update: Update | None, is_training: bool | None
    ) -> None:
        self.sample, self._subject = sample, subject
        environment = ShapeEnv()
        symbols = subject.inputs.symbols(environment, sample)
        self.symbols = {name: size_of(size) for name, size in symbols.items()}
        try:
            record = functools.partial(self._record, environment, symbols, update, is_training)
            # Sizes that have turned out to be equal then have one name throughout.
            if not record(True) or environment.replacements:
                record(False)
        except UNTRACEABLE as error:
            line = _line_among(list(traceback.walk_tb(error.__traceback__))[::-1])
            why = (
                str(error)
                if isinstance(error, Unsupported)
                else "it decides by the values in a tensor"
            )
            raise NotImplementedError(f"export: module: {why}{line and f', at {line}'}") from error
        self.guards = [guard for guard in self._tracer.conditions(0) if guard is not True]
        self.fixed = [
            name
            for name, size in symbols.items()
            if sample[name] != 1 and isinstance(size_of(size), int)
        ]
        for call in self.calls:
            if call.is_host:
                why = call.op.reason or "it needs PyTorch to run"
                raise NotImplementedError(
                    f"export: {call.name}{call.source and f' at {call.source}'}: {why}"
                )

    def _read(self, state: State) -> Tensor:
        if state not in self._fakes:
            self._fakes[state] = self._tracer.new_input(
                state.shape, row_major_strides(state.shape), state.dtype
            )
        return self._fakes[state]

    def _record(
        self,
        environment: Any,
        symbols: Any,
        update: Update | None,
        is_training: bool | None,
        is_first: bool,
    ) -> bool:
        """False if a check has spoilt the trace."""
        subject, lowering = self._subject, Lowering(draws_in_aten=False)
        lowering.rewrites[torch.ops.aten._local_scalar_dense.default] = _constant_item
        tracer = self._tracer = _ModelTracer(
            FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True), lowering
        )
        self._fakes: dict[State, Tensor] = {}
        self._assigned: list[tuple[Tensor, Tensor]] = []
        inputs = subject.inputs.fakes(tracer, symbols)
        self.inputs = [tracer.memory(x).first for x in inputs]
        tracer.seed = self._read(subject.seed)
        reads = PackedReads(tracer, lowering)
        with (
            _exporting(subject.module, is_training),
            torch.inference_mode(False),
            tracer.recording() as calls,
        ):
            with torch.no_grad():
                weights = {
                    each: reads.unpacked(subject.packed[each], self._read, each.tensor.dtype)
                    if each in subject.packed
                    else self._read(each.state)
                    for each in subject.owned
                }
            for each in update.trained if update else ():
                weights[each].requires_grad_()
            for x, example in zip(inputs, subject.inputs.examples, strict=True):
                x.requires_grad_(example.requires_grad)
            tracer.weights = {id(each.tensor): weight for each, weight in weights.items()}
            with torch.enable_grad(), layers.in_parts(), _OtherPaths(tracer.weights):
                before, start = attributes.snapshot(subject.module), len(calls)
                outputs = self._outputs(weights, inputs)
                if is_first and (touched := attributes.changed_since(before, subject.module)):
                    tracer.draws = 0
                    again = functools.partial(self._outputs, weights, inputs)
                    attributes.check_second_call(
                        subject.module, touched, tracer, calls[start:], again
                    )
                    return False
            forward = len(calls)
            gradients = _gradients(outputs[0], weights, update) if update else {}
            with torch.no_grad():
                results = [
                    torch.empty(y.shape, dtype=y.dtype, device="cpu").copy_(y) for y in outputs
                ]
                if update:
                    update.apply(self._read, gradients)
                for buffer, values in [(old, new.clone()) for old, new in self._assigned]:
                    buffer.copy_(values)
                if tracer.draws:
                    tracer.seed.add_(1)
                self.written_inputs = [i for i, x in enumerate(inputs) if tracer.write_back(x)]
                self.written = {
                    state for state, fake in self._fakes.items() if tracer.write_back(fake)
                }
        self.outputs = [tracer.view(y).buffer for y in results]
        self.states = {tracer.memory(fake).first: state for state, fake in self._fakes.items()}
        changed = [
            *(b for b, s in self.states.items() if s in self.written),
            *(self.inputs[i] for i in self.written_inputs),
        ]
        self.results: list[Buffer] = [*self.outputs, *changed, *tracer.assertions]
        self.calls = _simplified(
            calls[:forward],
            calls[forward:],
            self.results,
            [*self.inputs, *self.states],
            bool(update),
        )
        return True

    def _outputs(self, weights: Mapping[Owned, Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        named = {path: weight for each, weight in weights.items() for path in each.paths}
        args, kwargs = self._subject.inputs.arguments(inputs)
        result = torch.func.functional_call(
            self._subject.module, named, args, kwargs, tie_weights=False
        )
        for each, weight in weights.items():
            for new in (named[path] for path in each.paths if named[path] is not weight):
                if new is None or (new.shape, new.dtype) != (weight.shape, weight.dtype):
                    raise Unsupported(f"it changes the shape or the dtype of {each.paths[0]}")
                self._assigned.append((weight, new))
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        if not outputs:
            raise ValueError("export: module: gives no tensor")
        return outputs

    def values(self, sample: Sample) -> dict[Any, int] | None:
        """Of its symbols, if it holds for the sample."""
        values = {
            s: sample[name] for name, s in self.symbols.items() if isinstance(s, sympy.Symbol)
        }
        is_alike = all((sample[name] == 1) == (self.sample[name] == 1) for name in sample)
        return (
            values if is_alike and all(value_of(guard, values) for guard in self.guards) else None
        )

    def text_of(self, size: Any) -> str:
        names = {
            s: sympy.Symbol(f"{name}@")
            for name, s in self.symbols.items()
            if isinstance(s, sympy.Symbol)
        }
        return text_of(size.xreplace(names) if isinstance(size, sympy.Basic) else size)


def _gradients(
    loss: Tensor, weights: Mapping[Owned, Tensor], update: Update
) -> dict[Owned, Tensor]:
    if loss.numel() != 1 or not loss.requires_grad:
        raise ValueError(
            "export: module: with an optimizer its first output must be the loss: one number, "
            f"which depends on the parameters. But it has the shape {list(loss.shape)}"
        )
    found = torch.autograd.grad(loss, [weights[each] for each in update.trained], allow_unused=True)
    return {each: g for each, g in zip(update.trained, found, strict=True) if g is not None}


def _simplified(
    forward: list[Call],
    rest: list[Call],
    results: Sequence[Buffer],
    inputs: Sequence[Buffer],
    is_step: bool,
) -> list[Call]:
    """A step saves or computes again as a compiled backward pass does."""
    simplifier = Simplifier()
    # An input changes at the end, when all that reads it through a copy must have run.
    changed = set(inputs).intersection(results)
    if not is_step:
        return simplifier.run([*forward, *rest], results, changed, False)
    forward = simplifier.run(forward, results, changed, True)
    rest = simplifier.run(rest, results, changed, False)
    earlier = repeatable(forward)
    saved = choose_saved(forward, earlier, rest, (), inputs)
    return needed_calls(
        [*forward, *_renewed(with_recomputation(rest, earlier, {*saved, *inputs}), earlier, saved)],
        results,
    )


def _renewed(calls: Sequence[Call], earlier: Sequence[Call], saved: Sequence[Buffer]) -> list[Call]:
    """Within one program, what is computed again needs buffers of its own."""
    repeated = {view.buffer for call in earlier for view in call.writes.values()}.difference(saved)
    twins = {buffer: copy.copy(buffer) for buffer in repeated}

    def twin(view: Any) -> Any:
        return view._replace(buffer=twins.get(view.buffer, view.buffer))

    return [call.with_views(twin, twin) for call in calls]
