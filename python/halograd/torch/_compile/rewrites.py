"""ATen's ops that a program states better than as one call of the op of that name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor import inductor_prims

from halograd.torch._compile.emit import Refused, emit_call
from halograd.torch._compile.ir import DTYPES
from halograd.torch._compile.sizes import SYMBOLIC
from halograd.torch._compile.tracer import BACKWARD, Tracer

aten = torch.ops.aten

# These run traced, and give the results or NotImplemented.
RESULTS: dict[Any, Callable[..., Any]] = {}
# These get the results, and record what fills them. They may raise Refused.
WRITERS: dict[Any, Callable[..., None]] = {}


def rule(table: dict[Any, Any], *ops: Any) -> Callable[[Any], Any]:
    def add(function: Any) -> Any:
        table.update(dict.fromkeys(ops, function))
        return function

    return add


def _require_dtypes(*tensors: Tensor) -> None:
    if any(tensor.dtype not in DTYPES for tensor in tensors):
        raise Refused("halograd lacks the dtype of one of its tensors")


@rule(
    WRITERS, aten.clone.default, aten._to_copy.default, torch.ops.prims.convert_element_type.default
)
def _clone(tracer: Tracer, result: Tensor, x: Tensor, *_args: Any, **_options: Any) -> None:
    _require_dtypes(result, x)
    tracer.copy(result, x)


@rule(WRITERS, aten.copy_.default, aten.copy.default)
def _copy(
    tracer: Tracer, result: Tensor, _old: Tensor, x: Tensor, *_args: Any, **_options: Any
) -> None:
    _clone(tracer, result, x)


def _fill(tracer: Tracer, result: Tensor, value: Any) -> None:
    _require_dtypes(result)
    if isinstance(value, Tensor):
        _clone(tracer, result, value)
    elif isinstance(value, SYMBOLIC):
        model = torch.empty((), dtype=result.dtype)
        tracer.allocate(model)
        emit_call(tracer, "fill", [model.expand(result.shape), value], [result])
    elif isinstance(value, complex):
        raise Refused
    else:
        tracer.fill(result, value)


def _filler(place: int | None, number: int = 0) -> Callable[..., None]:
    def write(tracer: Tracer, result: Tensor, *args: Any, **_options: Any) -> None:
        _fill(tracer, result, number if place is None else args[place])

    return write


for _ops, _write in (
    ((aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero_, aten.zero), _filler(None, 0)),
    ((aten.ones, aten.ones_like, aten.new_ones), _filler(None, 1)),
    ((aten.scalar_tensor,), _filler(0)),
    ((aten.full, aten.full_like, aten.fill_, aten.fill), _filler(1)),
    ((aten.new_full,), _filler(2)),
):
    for _op in _ops:
        for _overload in {"default", "Scalar", "Tensor"}.intersection(_op.overloads()):
            WRITERS[getattr(_op, _overload)] = _write


@rule(WRITERS, aten.cat.default)
def _cat(tracer: Tracer, result: Tensor, parts: Sequence[Tensor], dim: int = 0) -> None:
    """The producers of the parts can then write them in place."""
    _require_dtypes(result, *parts)
    tracer.allocate(result)
    start = 0
    for part in parts:
        if part.dim() == result.dim():
            tracer.copy(result.narrow(dim, start, part.size(dim)), part)
            start += part.size(dim)


@rule(WRITERS, aten.stack.default)
def _stack(tracer: Tracer, result: Tensor, parts: Sequence[Tensor], dim: int = 0) -> None:
    _cat(tracer, result, [part.unsqueeze(dim) for part in parts], dim)


def _put(view: Any, has_base: bool) -> Callable[..., None]:
    def write(
        tracer: Tracer, result: Tensor, first: Tensor, second: Any, *args: Any, **kwargs: Any
    ) -> None:
        part = second if has_base else first
        _require_dtypes(result, part)
        if has_base:
            tracer.copy(result, first)
        else:
            tracer.fill(result, 0)
        tracer.copy(view(result, *args, **kwargs), part)

    return write


for _name, _view in (
    ("slice", aten.slice.Tensor),
    ("select", aten.select.int),
    ("diagonal", aten.diagonal.default),
):
    WRITERS[getattr(aten, f"{_name}_backward").default] = _put(_view, False)
    WRITERS[getattr(aten, f"{_name}_scatter").default] = _put(_view, True)


_put_slice = WRITERS[aten.slice_backward.default]


@rule(WRITERS, aten.slice_backward.default)
def _pad_slice(
    tracer: Tracer,
    result: Tensor,
    g: Tensor,
    shape: Sequence[Any],
    dim: int,
    start: Any,
    end: Any,
    step: Any,
) -> None:
    """A padding fuses with the sum that it is a term of."""
    _require_dtypes(g)
    numbers = (start, end, step, shape[dim])
    if not all(type(number) is int for number in numbers) or step != 1 or 0 in g.shape:
        return _put_slice(tracer, result, g, shape, dim, start, end, step)
    before = slice(start, end).indices(shape[dim])[0]
    pads = [0, 0] * (g.dim() - 1 - dim % g.dim()) + [before, shape[dim] - before - g.size(dim)]
    with tracer:
        padded = aten.constant_pad_nd.default(g, pads, 0) if any(pads) else g
    return tracer.copy(result, padded)


@rule(WRITERS, aten.roll.default)
def _roll(
    tracer: Tracer, result: Tensor, x: Tensor, shifts: Sequence[Any], dims: Sequence[int] = ()
) -> None:
    _require_dtypes(x)
    if len({dim % x.dim() for dim in dims}) != len(shifts) or x.numel() == 0:
        raise Refused
    tracer.allocate(result)
    pairs = [(result, x)]
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.size(dim)
        head = shift % size
        cuts = ((0, size - head, head), (head, 0, size - head))
        pairs = [
            (to.narrow(dim, start, length), part.narrow(dim, origin, length))
            for to, part in pairs
            for start, origin, length in cuts
        ]
    for pair in pairs:
        tracer.copy(*pair)


@rule(WRITERS, aten.adaptive_max_pool2d_backward.default)
def _to_maxima(tracer: Tracer, result: Tensor, g: Tensor, x: Tensor, indices: Tensor) -> None:
    with tracer:
        zeros = g.new_zeros(*x.shape[:-2], x.size(-2) * x.size(-1))
        sums = zeros.scatter_add(-1, indices.flatten(-2), g.flatten(-2)).view(x.shape)
    tracer.copy(result, sums)


def _distance_order(p: float) -> int:
    """The library's variant for it."""
    if isinstance(p, SYMBOLIC):
        raise Refused
    return int(p) if p in (1, 2) else 0


def _in_batch_of(pairs: Tensor, *points: Tensor) -> list[Tensor]:
    return [x.expand(*pairs.shape[:-2], *x.shape[-2:]) for x in points]


@rule(WRITERS, aten._cdist_forward.default)
def _distances(
    tracer: Tracer, result: Tensor, x1: Tensor, x2: Tensor, p: float, _mode: Any
) -> None:
    """The library's is a call of another op, as is that of its backward pass."""
    emit_call(
        tracer, "_distances", [*_in_batch_of(result, x1, x2), p, _distance_order(p)], [result]
    )


@rule(WRITERS, aten._cdist_backward.default)
def _distances_backward(
    tracer: Tracer, result: Tensor, g: Tensor, x1: Tensor, x2: Tensor, p: float, distances: Tensor
) -> None:
    arguments = [g, *_in_batch_of(g, x1, x2), p, distances, _distance_order(p)]
    emit_call(tracer, "_distances_backward", arguments, [result])


@rule(RESULTS, aten._efficientzerotensor.default)
def _zeros(_tracer: Tracer, *args: Any, **options: Any) -> Any:
    return aten.zeros.default(*args, **options)


@rule(RESULTS, aten._conj.default)
def _conjugate(tracer: Tracer, x: Tensor) -> Any:
    """No derivative writes to such a view, so a copy will do unless autograd follows it."""
    is_plain = tracer.source == BACKWARD and not torch.is_grad_enabled()
    return aten._conj_physical.default(x) if is_plain else NotImplemented


@rule(RESULTS, aten.unique_consecutive.default)
def _runs(
    _tracer: Tracer, x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> Any:
    """Its fake kernel gives a wrong shape for a negative `dim`."""
    if dim is None or not -x.dim() <= dim < 0:
        return NotImplemented
    return aten.unique_consecutive.default(x, inverse, counts, dim + x.dim())


@rule(RESULTS, aten._local_scalar_dense.default)
def _item(tracer: Tracer, x: Tensor) -> Any:
    return tracer.floats.get(tracer.memory(x).buffer, NotImplemented)


@rule(RESULTS, aten._assert_scalar.default)
def _assert(_tracer: Tracer, condition: Any, message: str) -> None:
    torch._check(condition, lambda: message)


@rule(RESULTS, aten.rsub.Scalar, aten.rsub.Tensor)
def _rsub(_tracer: Tracer, x: Tensor, other: Any, alpha: Any = 1) -> Any:
    """The library's is a call of another op."""
    if not x.is_floating_point() or isinstance(alpha, SYMBOLIC) or alpha != 1:
        return NotImplemented
    return aten.sub(other, x) if isinstance(other, Tensor) else aten.add(aten.neg(x), other)


@rule(RESULTS, inductor_prims.fma)
def _multiply_and_add(_tracer: Tracer, a: Tensor, b: Any, c: Tensor) -> Any:
    """Dynamo writes addcmul_ so."""
    return a * b + c


def _for_bools(logical: Any) -> Callable[..., Any]:
    def rewrite(_tracer: Tracer, *operands: Any) -> Any:
        are_bools = all(isinstance(x, Tensor) and x.dtype == torch.bool for x in operands)
        return logical(*operands) if are_bools else NotImplemented

    return rewrite


RESULTS[aten.bitwise_and.Tensor] = _for_bools(aten.logical_and.default)
RESULTS[aten.bitwise_or.Tensor] = _for_bools(aten.logical_or.default)
RESULTS[aten.bitwise_not.default] = _for_bools(aten.logical_not.default)


@rule(WRITERS, aten.convolution.default)
def _convolve_sequence(
    tracer: Tracer, result: Tensor, x: Tensor, weight: Tensor, bias: Any, *settings: Any
) -> None:
    """As an image of one row, which has the layouts and the fusions of images."""
    stride, padding, dilation, transposed, extra, groups = settings
    _require_dtypes(x)
    if x.dim() != 3:
        raise Refused
    lists = ([1, *stride], [0, *padding], [1, *dilation], transposed, [0, *extra], groups)
    with tracer:
        image = aten.convolution.default(x.unsqueeze(2), weight.unsqueeze(2), bias, *lists)
    tracer.copy(result, image.squeeze(2))


@rule(WRITERS, aten._native_batch_norm_legit_no_training.default)
def _normalize(
    tracer: Tracer,
    result: Any,
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Tensor,
    variance: Tensor,
    _momentum: float,
    eps: float,
) -> None:
    """In parts, so that the factor of each channel is computed once, or folded if it is frozen."""
    if x.dtype not in (torch.float32, torch.float64) or mean.dtype != x.dtype or x.dim() < 2:
        raise Refused
    shape = [-1, *[1] * (x.dim() - 2)]
    with tracer:
        factor = (variance + eps).rsqrt()
        factor = factor if weight is None else factor * weight
        centered = x - mean.view(shape)
        factor = factor.view(shape)
        y = centered * factor if bias is None else torch.addcmul(bias.view(shape), centered, factor)
    tracer.copy(result[0], y)
    for statistic in result[1:]:
        tracer.fill(statistic, 0)


@rule(WRITERS, aten.native_batch_norm.default, aten._native_batch_norm_legit.default)
def _batch_norm(tracer: Tracer, result: Any, *args: Any) -> None:
    *tensors, is_training, momentum, eps = args
    if is_training:
        raise Refused
    _normalize(tracer, result, *tensors, momentum, eps)


def _masked_put(fill: Any) -> Callable[..., Any]:
    """`x[mask] = number` has no size that depends on data."""

    def rewrite(
        _tracer: Tracer, x: Tensor, indices: Any, value: Tensor, accumulate: bool = False
    ) -> Any:
        *skipped, mask = indices or [None]
        if mask is None or mask.dtype != torch.bool or any(index is not None for index in skipped):
            return NotImplemented
        if accumulate or value.dim() != 0 or x.shape[len(skipped) :][: mask.dim()] != mask.shape:
            return NotImplemented
        return fill(x, mask[(..., *[None] * (x.dim() - len(skipped) - mask.dim()))], value)

    return rewrite


RESULTS[aten.index_put_.default] = _masked_put(aten.masked_fill_.Tensor)
RESULTS[aten.index_put.default] = _masked_put(aten.masked_fill.Tensor)
RESULTS[aten._index_put_impl_.default] = (
    lambda _tracer, x, indices, values, accumulate=False, _unsafe=False: aten.index_put_.default(
        x, indices, values, accumulate
    )
)
