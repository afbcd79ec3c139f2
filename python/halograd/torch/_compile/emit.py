"""Records one call of a registered op, or one that Python runs between two programs."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from halograd._native import Op, Spec
from halograd.torch import _graph_ops
from halograd.torch._compile.anatomy import anatomy_of, needs_own_kernel
from halograd.torch._compile.binding import Bound, bind, parameters_of
from halograd.torch._compile.ir import (
    DTYPES,
    Buffer,
    Call,
    Host,
    Unsupported,
    View,
    copy_call,
    dense_strides,
    library_op,
    repeated,
)
from halograd.torch._compile.nodes import Role
from halograd.torch._compile.sizes import SYMBOLIC, equal, hint, product, size_of, symbols_in
from halograd.torch._compile.tracer import Tracer
from halograd.torch._handling import is_draw
from halograd.torch._overload import Overload, is_written

Args = Sequence[Any]
Kwargs = Mapping[str, Any]

# They update their running statistics, although their schemas do not say so.
_WRITE_STATISTICS = {"native_batch_norm", "batch_norm_update_stats"}


class Refused(Exception):
    """This way cannot state the call. Nothing has been written."""


def traced(tracer: Tracer, value: Any) -> Any:
    if isinstance(value, Tensor):
        return tracer.view(value)
    if isinstance(value, (list, tuple)):
        return [traced(tracer, entry) for entry in value]
    if isinstance(value, dict):
        return {key: traced(tracer, entry) for key, entry in value.items()}
    if isinstance(value, Spec):
        return repeated(0, value.dtype, tuple(map(size_of, value.shape)))
    return size_of(value)


def _as_tensor(tracer: Tracer, value: Any) -> Any:
    """A float that comes from data may differ in each call, so no plan can hold it."""
    if not isinstance(value, sympy.Basic):
        return value
    if not any(not symbol.is_integer for symbol in value.free_symbols):
        return value
    for buffer, number in tracer.floats.items():
        if size_of(number) == value:
            return buffer.view
    view = Buffer(torch.float64, (), ()).view
    host = Host(lambda x: torch.tensor(x, dtype=torch.float64, device="cpu"), results=[view])
    tracer.add(Call("a float", host, [[value], {}], {0: view}))
    return view


def _bound(tracer: Tracer, op: Op, given: Args, serves_aten: bool) -> tuple[list[Any], Bound]:
    arguments = [_as_tensor(tracer, value) for value in traced(tracer, given)]
    for argument, parameter in zip(arguments, parameters_of(op), strict=True):
        if type(argument) is list and any(type(entry) is View for entry in argument):
            raise Refused(f"{op.name}: {parameter.name}: is a list of tensors")
        is_index = parameter.name.startswith("indices") and type(argument) is View
        if is_index and argument.dtype in (torch.bool, torch.uint8):
            raise Refused(
                f"{op.name}: indices: a mask picks a number of elements that depends on data"
            )
    try:
        bound = bind(op, arguments, serves_aten)
    except (RuntimeError, IndexError, TypeError) as error:
        raise Refused(str(error)) from None
    for index, (argument, parameter) in enumerate(zip(arguments, parameters_of(op), strict=True)):
        if (
            type(argument) is View
            and parameter.kind == "tensor"
            and index not in bound.variant.slot_of
        ):
            raise Refused(f"{op.name}: {parameter.name}: is a tensor that is read as a number")
    return arguments, bound


def _shape_of(bound: Bound, slot: int) -> list[Any]:
    """With None for what is symbolic."""
    extents = [
        [1 if axis < 0 else bound.native.extents(axis)[index] for axis, index in parts]
        for parts in bound.native.placement(slot)
    ]
    return [None if None in own else product(own) for own in extents]


def _record(tracer: Tracer, call: Call, bound: Bound, results: Mapping[int, Tensor]) -> None:
    """A result of another dtype than the op gives, as in place, goes through a copy."""
    for slot, tensor in results.items():
        shape = [size_of(size) for size in tensor.shape]
        own = _shape_of(bound, slot)
        if len(own) != len(shape) or any(
            a not in (None, hint(b)) for a, b in zip(own, shape, strict=True)
        ):
            raise Refused(f"{call.op.name}: its result has another shape than ATen's")
        if bound.variant.slots[slot].value < 0:
            raise Refused
        dtype = bound.dtype_of(slot)
        if tensor.dtype not in DTYPES or (dtype != tensor.dtype and not tracer.knows(tensor)):
            raise Refused(f"{call.op.name}: its result is {dtype}, but ATen's is {tensor.dtype}")
        strides = dense_strides(shape, range(len(shape))[::-1])
        call.writes[slot] = Buffer(dtype, tuple(shape), strides).view
    if needs_own_kernel(call) and not _can_take_tensors(call, bound):
        raise Refused(f"{call.op.name}: one of its numbers is a tensor")
    call = call.with_views(lambda view: view, lambda view: view)
    tracer.add(call)
    for slot, tensor in results.items():
        if call.writes[slot].dtype == tensor.dtype:
            call.writes[slot] = tracer.written(tensor)
        else:
            tracer.add(copy_call(tracer.written(tensor), call.writes[slot]))


def _can_take_tensors(call: Call, bound: Bound) -> bool:
    """No kernel checks a requirement."""
    pairs = zip(call.arguments, parameters_of(call.op), strict=True)
    has_reals = any(
        type(a) is View and a.dtype.is_floating_point and p.kind != "tensor" for a, p in pairs
    )
    is_open = any(bound.native.value(node) is None for node in bound.variant.conditions)
    return anatomy_of(call) is not None and not (has_reals and is_open)


def _outputs(bound: Bound, results: Sequence[Any]) -> dict[int, Tensor]:
    found = {}
    for slot, tensor in zip(bound.variant.outputs, results, strict=False):
        present = bound.variant.slots[slot].present
        if tensor is not None and (present < 0 or bound.native.value(present)):
            found[slot] = tensor
    return found


def _new_states(bound: Bound, op: Op, tensors: Args) -> dict[int, Tensor]:
    """`tensors` has an entry for each parameter."""
    slots = {index: bound.variant.slot_of.get(index, -1) for index in range(len(tensors))}
    new = {
        index: bound.variant.derived.get((Role.NEW_STATE, slot)) for index, slot in slots.items()
    }
    return {
        slot: tensors[i] for i, slot in new.items() if slot is not None and tensors[i] is not None
    }


def emit_call(tracer: Tracer, name: str, arguments: Args, results: Sequence[Any]) -> None:
    """Of the library's op, into tensors that the caller has made."""
    op = library_op(name)
    given = [*arguments, *[None] * (len(parameters_of(op)) - len(arguments))]
    views, bound = _bound(tracer, op, given, False)
    _record(tracer, Call(name, op, views, {}), bound, _outputs(bound, results))


def emit_op(
    tracer: Tracer, func: Any, overload: Overload, args: Args, kwargs: Kwargs, result: Any
) -> None:
    if overload.is_random:
        raise Refused
    try:
        given, _, destinations = overload.bind(args, kwargs)
    except NotImplementedError as error:
        raise Refused(str(error)) from None
    arguments, bound = _bound(tracer, overload.op, given, True)
    tensors = destinations or ([] if overload.returns_self else tree_leaves(result))
    results = _outputs(bound, tensors)
    unwritten = [t for t in tensors if t is not None and not any(t is r for r in results.values())]
    # ATen's fake kernels give statistics even where the real ones give none.
    for slot, tensor in list(results.items()):
        if _shape_of(bound, slot) == [0] and tensor.dim() == 1 and not destinations:
            unwritten.append(results.pop(slot))
    results.update(_new_states(bound, overload.op, given))
    _record(tracer, Call(func._opname, overload.op, arguments, {}), bound, results)
    for tensor in unwritten:
        tracer.fill(tensor, 0)


def emit_own(tracer: Tracer, func: Any, args: Args, kwargs: Kwargs, result: Any) -> None:
    """Of halograd._call and halograd._vjp."""
    if func not in (_graph_ops.CALL, _graph_ops.VJP):
        raise Refused
    op, given, *rest = _graph_ops.decode(*args)
    arguments, bound = _bound(tracer, op, given, False)
    results = _graph_ops.decode_results(result)
    if func is _graph_ops.CALL:
        found = iter(results[len(bound.variant.outputs) :])
        is_state = [
            p.is_state and a is not None for a, p in zip(given, parameters_of(op), strict=True)
        ]
        states = [next(found) if flag else None for flag in is_state]
        tensors = {**_outputs(bound, results), **_new_states(bound, op, states)}
        _record(tracer, Call(op.name, op, arguments, {}), bound, tensors)
    else:
        _emit_vjp(
            tracer, Call(f"{op.name} (vjp)", op, arguments, {}, is_vjp=True), bound, rest, results
        )
    for tensor in result:
        if not tracer.knows(tensor):
            tracer.allocate(tensor)


def _emit_vjp(tracer: Tracer, call: Call, bound: Bound, seeds: Args, results: Args) -> None:
    variant = bound.variant
    for slot, output, cotangent in zip(variant.outputs, *seeds[:2], strict=True):
        if isinstance(output, Tensor):
            call.reads[slot] = tracer.view(output)
        if cotangent is not None:
            call.reads[variant.derived[Role.COTANGENT, slot]] = tracer.view(cotangent)
    places = [index for index, argument in enumerate(call.arguments) if type(argument) is View]
    gradients = {
        variant.derived.get((Role.GRADIENT, variant.slot_of.get(index, -1)), -1): gradient
        for index, gradient in zip(places, results, strict=True)
        if gradient is not None
    }
    if -1 in gradients or not all(variant.steps(True, (slot,)) for slot in gradients):
        raise Refused
    # That of an input which broadcasts is summed afterwards.
    full = {slot: _with_full_shape(bound, call, slot, seeds, g) for slot, g in gradients.items()}
    _record(tracer, call, bound, full)
    for slot, gradient in gradients.items():
        if full[slot] is not gradient:
            with tracer:
                summed = full[slot].sum_to_size(gradient.shape)
            tracer.copy(gradient, summed)


def _with_full_shape(bound: Bound, call: Call, slot: int, seeds: Args, gradient: Tensor) -> Tensor:
    if not bound.variant.slots[slot].broadcasts:
        return gradient
    shape = _shape_of(bound, slot)
    for output, cotangent in zip(bound.variant.outputs, seeds[1], strict=True):
        if cotangent is not None and bound.native.placement(output) == bound.native.placement(slot):
            shape = list(cotangent.shape)
    if any(size is None for size in shape):
        raise Refused
    pairs = itertools.zip_longest(map(size_of, shape), map(size_of, gradient.shape), fillvalue=-1)
    return gradient if all(equal(*pair) for pair in pairs) else gradient.new_empty(shape)


def written_arguments(func: Any, args: Args, kwargs: Kwargs) -> list[Tensor]:
    given = {**dict(zip((a.name for a in func._schema.arguments), args, strict=False)), **kwargs}
    names = [argument.name for argument in func._schema.arguments if is_written(argument)]
    if func._opname in _WRITE_STATISTICS:
        names += ["running_mean", "running_var"]
    return [t for name in names for t in tree_leaves(given.get(name)) if isinstance(t, Tensor)]


def emit_host(
    tracer: Tracer, func: Any, args: Args, kwargs: Kwargs, result: Any, reason: str
) -> None:
    written = [tracer.written(t, True) for t in written_arguments(func, args, kwargs)]
    if any(
        view.buffer in tracer.inputs and view.buffer.bytes == 0 != product(view.shape)
        for view in written
    ):
        raise Unsupported("it resizes an input")
    arguments = [traced(tracer, args), traced(tracer, dict(kwargs))]
    results = []
    for each in tree_leaves(result):
        if isinstance(each, Tensor):
            if tracer.knows(each) and not func._schema.is_mutable:
                raise Unsupported(f"{func} gives a view")
            results.append(None if tracer.knows(each) else tracer.allocate(each))
        else:
            results.append(size_of(each) if isinstance(each, SYMBOLIC) else None)
    views = [each for each in results if type(each) is View]
    sizes = [*results, *(size for view in views for size in view.shape)]

    unbacked = {s for s in symbols_in(sizes) if s.name.startswith(("u", "zuf"))}
    binds = frozenset(unbacked - tracer.data_symbols - tracer.given_symbols)
    tracer.data_symbols |= binds
    tracer.is_symbolic |= bool(binds)
    is_pure = func.namespace in ("aten", "prims", "halograd") and func._schema.returns
    has_effects = not is_pure or bool(binds) or (func.namespace == "aten" and is_draw(func))
    host = Host(func, reason, has_effects, results, binds)
    tracer.add(Call(str(func), host, arguments, dict(enumerate([*views, *written]))))
