"""torch.compile's backend: takes Dynamo's graph, and gives what runs it."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
import torch._inductor.config
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from halograd.torch._compile import layers, report
from halograd.torch._compile.executable import COMPILING
from halograd.torch._compile.function import CompiledFunction
from halograd.torch._compile.ir import Unsupported
from halograd.torch._compile.lowering import UNTRACEABLE, Lowering
from halograd.torch._compile.options import Options, read_options
from halograd.torch._compile.sizes import SYMBOLIC, size_of, symbols_in, value_of
from halograd.torch._compile.tracer import Tracer, check_plain
from halograd.torch._host import HOST, SPECIAL_KEYS

_CHECKPOINT = "tag_activation_checkpoint"
_TRACEABLE_OPERATORS = {_CHECKPOINT, "autograd_function_apply"}
_regions = itertools.count(1)


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """Tells the tracer which node it is in."""

    def __init__(self, module: Any, tracer: Tracer, attributes: Mapping[str, Tensor]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._tracer, self._attributes = tracer, attributes

    def run_node(self, node: Any) -> Any:
        frames = (node.meta.get("stack_trace") or "").split('File "')[1:]
        own = [frame for frame in frames if "/torch/nn/" not in frame.partition("\n")[0]] or frames
        place = own[-1].partition(", in ")[0].replace('", line ', ":") if own else ""
        self._tracer.source = f"node {node.name} at {place}" if place else f"node {node.name}"
        return super().run_node(node)

    def get_attr(self, target: str, args: Any, kwargs: Any) -> Any:
        return self._attributes[target] if target in self._attributes else self.fetch_attr(target)

    def call_module(self, target: str, args: Any, kwargs: Any) -> Any:
        prefix = f"{target}."
        own = {
            k.removeprefix(prefix): v for k, v in self._attributes.items() if k.startswith(prefix)
        }
        return torch.func.functional_call(self.fetch_attr(target), own, args, kwargs)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if getattr(target, "__name__", "") != _CHECKPOINT:
            return target(*args, **kwargs)
        outer = self._tracer.checkpoint
        self._tracer.checkpoint = outer or next(_regions)
        try:
            return _Interpreter(args[0], self._tracer, {}).run(*args[1:])
        finally:
            self._tracer.checkpoint = outer


def _attribute_names(graph: Any) -> list[str]:
    """Of the tensors that the graph holds, rather than takes."""
    names = []
    for node in graph.graph.nodes:
        if node.op in ("get_attr", "call_module"):
            value = operator.attrgetter(node.target)(graph)
            if isinstance(value, Tensor):
                names.append(node.target)
            elif node.op == "call_module":
                owned = (*value.named_parameters(), *value.named_buffers())
                names += [f"{node.target}.{name}" for name, _ in owned]
    return list(dict.fromkeys(names))


def _check_graph(graph: Any, tensors: Sequence[Tensor]) -> None:
    for module in graph.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            is_operator = isinstance(node.target, torch._ops.HigherOrderOperator)
            if is_operator and node.target.__name__ not in _TRACEABLE_OPERATORS:
                raise Unsupported(f"it calls {node.target.__name__}")
    for tensor in tensors:
        check_plain(tensor)
        if type(tensor) not in (Tensor, torch.nn.Parameter, FakeTensor) or (
            not isinstance(tensor, FakeTensor)
            and torch._C._dispatch_keys(tensor).raw_repr() & SPECIAL_KEYS
        ):
            raise Unsupported("it has a tensor that is subclassed, transformed or lazily negated")
    if HOST.has_dual_level():
        raise Unsupported("it runs under forward-mode AD")


def _symbol_readers(arguments: Sequence[Any]) -> dict[Any, Callable[[Sequence[Any]], Any]]:
    """Where in the graph's arguments each symbol can be read."""
    readers: dict[Any, Callable[[Sequence[Any]], Any]] = {}
    for place, value in enumerate(arguments):
        if not isinstance(value, Tensor):
            readers[size_of(value)] = operator.itemgetter(place)
            continue
        if isinstance(number := getattr(value, "item_memo", None), torch.SymFloat):
            readers[size_of(number)] = functools.partial(_ask, place, "item", ())
        for method, dim in itertools.product(("size", "stride"), range(value.dim())):
            size = size_of(getattr(value, method)(dim))
            readers.setdefault(size, functools.partial(_ask, place, method, (dim,)))
    return {size: reader for size, reader in readers.items() if isinstance(size, sympy.Symbol)}


def _ask(place: int, method: str, args: tuple[int, ...], arguments: Sequence[Any]) -> Any:
    return getattr(arguments[place], method)(*args)


def _fakes(fake_mode: Any, values: Sequence[Any]) -> list[Any]:
    """With the symbols that Dynamo has given them."""
    context = torch._guards.TracingContext.try_get()

    def fake(tensor: Tensor) -> Any:
        # So are the inputs of the pieces that DistributedDataParallel cuts a graph into.
        if isinstance(tensor, FakeTensor):
            return tensor
        if context is None or tensor not in context.tensor_to_context:
            return fake_mode.from_tensor(tensor, static_shapes=True)
        symbolic = context.tensor_to_context[tensor]
        return fake_mode.from_tensor(
            tensor, static_shapes=False, symbolic_context=symbolic, source=symbolic.tensor_source
        )

    return [fake(value) if isinstance(value, Tensor) else value for value in values]


def _is_weight(node: Any, value: Any) -> bool:
    marks = node.meta.get("tensor_dict", {})
    return isinstance(value, torch.nn.Parameter) or bool(marks.get("_dynamo_static_input_type"))


def _compiled(graph: Any, examples: Sequence[Any], options: Options) -> Callable[..., Any]:
    names = _attribute_names(graph)
    getters = [operator.attrgetter(name) for name in names]
    values = [*examples, *(get(graph) for get in getters)]
    places = [place for place, value in enumerate(values) if isinstance(value, Tensor)]
    _check_graph(graph, [values[place] for place in places])
    if not all(isinstance(value, (Tensor, *SYMBOLIC, int, float)) for value in values):
        raise Unsupported("it takes an object that is neither a tensor nor a number")
    context = torch._guards.TracingContext.try_get()
    environment = context.fake_mode.shape_env if context else ShapeEnv()
    dynamos_mode = context.fake_mode if context else FakeTensorMode(shape_env=environment)
    fakes = _fakes(dynamos_mode, values)
    readers = _symbol_readers(fakes)
    sizes = [size_of(s) for p in places for s in (*fakes[p].shape, *fakes[p].stride())]
    if not symbols_in(sizes) <= readers.keys():
        raise Unsupported("one of its sizes is no argument's")

    lowering = Lowering(True if torch._inductor.config.fallback_random else None)
    tracer = Tracer(FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True), lowering)
    tracer.given_symbols.update(readers)
    tracer.is_symbolic = any(symbol.is_integer for symbol in readers)

    def run_graph(tensors: list[Tensor]) -> Any:
        given = dict(zip(places, tensors, strict=True))
        arguments = [given.get(place, value) for place, value in enumerate(values)]
        attributes = dict(zip(names, arguments[len(examples) :], strict=True))
        was_enabled = torch.is_grad_enabled()
        try:
            with layers.in_parts():
                results = _Interpreter(graph, tracer, attributes).run(*arguments[: len(examples)])
            modes.append(torch.is_grad_enabled())
        except RuntimeError as error:
            # Eager either needs real tensors here, or raises its own error.
            raise Unsupported(f"{tracer.source}: {error}") from error
        finally:
            torch._C._set_grad_enabled(was_enabled)
        return results

    def in_eager(tensors: Sequence[Tensor], symbols: Mapping[Any, Any]) -> Any:
        given = dict(zip(places, tensors, strict=True))
        arguments = [
            given.get(place, value_of(size, symbols)) for place, size in enumerate(numbers)
        ]
        attributes = dict(zip(names, arguments[count:], strict=True))
        with torch.autocast("cpu", *autocast), torch.set_grad_enabled(was_enabled):
            return torch.func.functional_call(graph, attributes, tuple(arguments[:count]))

    count = len(examples)
    numbers = [None if isinstance(value, Tensor) else size_of(value) for value in values]
    autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")
    modes: list[bool] = []
    frozen: list[int] = []
    if torch._inductor.config.freezing and not torch.is_grad_enabled():
        nodes = graph.graph.find_nodes(op="placeholder")
        frozen = [
            i for i, p in enumerate(places) if p >= len(nodes) or _is_weight(nodes[p], values[p])
        ]
    was_enabled = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(was_enabled):
        function = CompiledFunction(
            tracer, run_graph, in_eager, [fakes[p] for p in places], frozen, options
        )
    last_mode = modes[0] if modes[0] != was_enabled else None
    needs_grad = function.stage.is_differentiable and not was_enabled

    # Nothing replaces the graph's own attributes, unlike those of the user's modules.
    own_attributes = None if any("." in name for name in names) else values[count:]

    def run(*arguments: Any) -> Any:
        given = [*arguments, *(own_attributes or (get(graph) for get in getters))]
        tensors = [given[place] for place in places]
        if not function.may_take(tensors):
            report.fall_back(
                "a graph", "it writes to an input that shares memory with another", options
            )
            return graph(*arguments)
        symbols = {symbol: read(given) for symbol, read in readers.items()}
        if needs_grad:
            with torch.enable_grad():
                results = function(tensors, symbols)
        else:
            results = function(tensors, symbols)
        if last_mode is not None:
            torch._C._set_grad_enabled(last_mode)
        return results

    run.function = function  # type: ignore[attr-defined]
    return run


def compile_graph(
    graph: Any, examples: Sequence[Any], options: Mapping[str, Any]
) -> Callable[..., Any]:
    settings = read_options(options)
    try:
        with COMPILING:
            return _compiled(graph, examples, settings)
    except UNTRACEABLE as error:
        report.fall_back("a graph", str(error).partition("\n")[0], settings)
        return graph.forward  # type: ignore[no-any-return]
