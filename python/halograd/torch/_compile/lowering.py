"""Turns an ATen call into calls of a program: our op, else others, and else ATen's own kernel."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    UnsupportedOperatorException,
)
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_leaves, tree_map_only

from halograd.torch import _library, _parts, _transformers
from halograd.torch._compile import draws, rewrites
from halograd.torch._compile.emit import Refused, emit_host, emit_op, emit_own, written_arguments
from halograd.torch._compile.ir import DTYPES, Unsupported
from halograd.torch._compile.tracer import Tracer
from halograd.torch._foreach import Foreach
from halograd.torch._handling import is_composite, is_draw
from halograd.torch._interception import COMPUTES_NOTHING
from halograd.torch._overload import Overload
from halograd.torch._schemas import aten_schemas, key_of

aten = torch.ops.aten
Args = Sequence[Any]
Kwargs = Mapping[str, Any]

_CHANGES_MEMORY = {"set_", "resize_", "resize_as_", "_resize_output_"}
_READS_DATA = {"_local_scalar_dense", "_assert_async"}
# Those of _parts that look at no values.
_IN_PARTS = {"convolution", "convolution_backward", "count_nonzero", "count_nonzero.dim_IntList"}
_IN_PARTS |= {"_pdist_forward", "_pdist_backward", "norm.Scalar", "norm.ScalarOpt_dim"}
_IN_PARTS |= _transformers.IN_PARTS.keys()
_FAILURES = (
    Refused,
    DataDependentOutputException,
    DynamicOutputShapeException,
    GuardOnDataDependentSymNode,
)


UNTRACEABLE = (Unsupported, UnsupportedOperatorException, *_FAILURES[1:])


class Lowering:
    """With `draws_in_aten`, random numbers are ATen's. If it is None, all but dropout's are."""

    def __init__(self, draws_in_aten: bool | None) -> None:
        self.rewrites = dict(rewrites.RESULTS)
        self.writers = dict(rewrites.WRITERS)
        if not draws_in_aten:
            self.rewrites.update(draws.DROPOUT)
        if draws_in_aten is False:
            self.rewrites.update(draws.WITHOUT_PYTORCH)
        self._taking_apart: list[Any] = []

    def __call__(self, tracer: Tracer, func: Any, args: Args, kwargs: Kwargs) -> Any:
        if func.namespace == "prim":
            return func(*args, **kwargs)
        if func in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
            result = func(*args)
            if not tracer.knows(result):
                tracer.copy(result, tracer.fake_of(args[0]))
            return result
        args, kwargs = tree_map_only(Tensor, tracer.fake_of, (args, kwargs))
        if rewrite := self.rewrites.get(func):
            with tracer:
                if (result := rewrite(tracer, *args, **kwargs)) is not NotImplemented:
                    return result
        if _is_composite(func):
            with tracer:
                return func.decompose(*args, **kwargs)
        if _computes_nothing(func):
            return _without_computing(tracer, func, args, kwargs)
        server = _library.ATEN.get(key_of(func._schema)) if func.namespace == "aten" else None
        if isinstance(server, Foreach):
            with tracer:
                return server.returned([_single(server, *e) for e in server.entries(args, kwargs)])
        result = _fresh_results(tracer, func, args, kwargs)
        reason = "halograd has no such op"
        for way in self._ways(tracer, func, server):
            before = len(tracer.calls)
            try:
                way(args, kwargs, result)
                return result
            except _FAILURES as refusal:
                reason = str(refusal) or reason
                if written_arguments(func, args, kwargs) and len(tracer.calls) > before:
                    raise Unsupported(f"{func}: {reason}") from None
        is_free = func.namespace == "aten" and (is_draw(func) or func._opname in _READS_DATA)
        counts = func.namespace != "halograd" and not is_free
        emit_host(tracer, func, args, kwargs, result, reason if counts else "")
        return result

    def _ways(self, tracer: Tracer, func: Any, server: Any) -> Iterator[Callable[..., None]]:
        if func.namespace == "halograd":
            yield functools.partial(emit_own, tracer, func)
        if func.namespace not in ("aten", "prims") or is_draw(func):
            return
        if writer := self.writers.get(func):
            yield lambda args, kwargs, result: writer(tracer, result, *args, **kwargs)
        if isinstance(server, Overload):
            yield functools.partial(emit_op, tracer, func, server)
        if func in self._taking_apart:
            return
        key = key_of(func._schema)
        parts = [_parts.BY_US[key]] if key in _IN_PARTS else []
        if func.namespace == "aten" and (functional := _functional_form(func)):
            parts.append(functional)
        elif func in decomposition_table and not func._schema.is_mutable:
            parts.append(decomposition_table[func])
        for function in parts:
            yield functools.partial(self._take_apart, tracer, func, function)

    def _take_apart(
        self, tracer: Tracer, func: Any, function: Any, args: Args, kwargs: Kwargs, result: Any
    ) -> None:
        """It keeps the op whole, rather than run a part of it in ATen."""
        before, symbols = len(tracer.calls), set(tracer.data_symbols)
        self._taking_apart.append(func)
        try:
            with tracer:
                parts = function(*args, **kwargs)
            if any(call.is_host for call in tracer.calls[before:]):
                raise Refused
            pairs = list(zip(tree_leaves(result), tree_leaves(parts), strict=False))
            if not all(_can_fill(*pair) for pair in pairs):
                raise Refused
        except (*_FAILURES, NotImplementedError, AssertionError):
            del tracer.calls[before:]
            tracer.data_symbols = symbols
            raise Refused from None
        finally:
            self._taking_apart.pop()
        for to, part in pairs:
            if to is not None:
                tracer.copy(to, part)


def _can_fill(result: Any, part: Any) -> bool:
    if result is None:
        return True
    are_ours = all(isinstance(x, Tensor) and x.dtype in DTYPES for x in (result, part))
    return are_ours and result.shape == part.shape


@functools.cache
def _is_composite(func: Any) -> bool:
    return torch._C._dispatch_has_kernel(func.name()) and is_composite(func.name())


@functools.cache
def _computes_nothing(func: Any) -> bool:
    if func.namespace not in ("aten", "prims") or func._opname in _READS_DATA:
        return False
    name = func._opname
    return bool(
        func.is_view or COMPUTES_NOTHING.fullmatch(name) or torch.Tag.inplace_view in func.tags
    )


def _without_computing(tracer: Tracer, func: Any, args: Args, kwargs: Kwargs) -> Any:
    if func._opname in _CHANGES_MEMORY:
        raise Unsupported(f"it calls {func}")
    if (
        func._opname in ("as_strided", "as_strided_")
        and tracer.memory(args[0]).first in tracer.inputs
    ):
        is_absolute = len(args) > 3 or kwargs.get("storage_offset") is not None
        if is_absolute or not tracer.view(args[0]).is_whole():
            raise Unsupported("as_strided may reach outside an input")
    result = func(*args, **kwargs)
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor) and not tensor.is_meta and not tracer.knows(tensor):
            tracer.allocate(tensor)
    return result


def _fresh_results(tracer: Tracer, func: Any, args: Args, kwargs: Kwargs) -> Any:
    """A fake kernel may give an argument back, or one tensor twice, where a real one would not."""
    seen: set[int] = set()

    def fresh(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided and (
            tracer.knows(tensor)
            or tensor.untyped_storage()._cdata in seen
            or not tracer.is_dense(tensor)
        ):
            tensor = torch.empty_like(tensor)
        with contextlib.suppress(NotImplementedError):
            seen.add(tensor.untyped_storage()._cdata)
        return tensor

    # ATen picks a convolution's backend by its sizes. That decides only strides, and any will do.
    picks_backend = func in (aten.convolution.default, aten.convolution_backward.default)
    with (
        tracer.fake_mode.shape_env.suppress_guards() if picks_backend else contextlib.nullcontext()
    ):
        result = func(*args, **kwargs)
    # In PyTorch 2.10 the fake logsumexp is always float32.
    if func is aten._scaled_dot_product_flash_attention_for_cpu.default:
        result = result[0], result[1].to(torch.promote_types(result[0].dtype, torch.float32))
    aliases = any(each.alias_info is not None for each in func._schema.returns)
    return result if aliases else tree_map_only(Tensor, fresh, result)


def _single(loop: Foreach, args: Args, kwargs: Kwargs) -> Any:
    schema = loop.single.schema
    packet = getattr(aten, schema.name.partition("::")[2])
    result = getattr(packet, schema.overload_name or "default")(*args, **kwargs)
    is_made_up = loop.single.in_place and not schema.name.endswith("_")
    return args[0].copy_(result) if is_made_up else result


@functools.cache
def _functional_form(func: Any) -> Callable[..., Any] | None:
    """Of an in-place or out= op."""
    schema = func._schema
    outs = {argument.name for argument in schema.arguments if argument.is_out}
    if not outs and not (func._opname.endswith("_") and len(schema.returns) == 1):
        return None

    def inputs(of: Any) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in of.arguments if not a.is_out]

    for other in aten_schemas(func._opname):
        if not other.is_mutable and inputs(other) == inputs(schema):
            packet = getattr(aten, other.name.partition("::")[2])
            pure = getattr(packet, other.overload_name or "default")
            return lambda *args, **kwargs: pure(
                *args, **{k: v for k, v in kwargs.items() if k not in outs}
            )
    return None
