"""The results of calls and derivatives on fake tensors, as Specs.

Sizes follow from the shape rule over symbols. Dtypes and the order of dimensions in memory come
from the code that real calls use, on an example of each size, so that fake and real strides agree.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from halograd._native import Layout, Op, Spec
from halograd.torch._calls import tensors_in
from halograd.torch._host import HOST
from halograd.torch._symbols import Symbols, example_of


def empty(spec: Spec, device: Any) -> torch.Tensor:
    """The Spec's strides are those for an example of its shape."""
    shape = spec.shape
    if all(isinstance(extent, int) for extent in shape):
        return torch.empty_strided(shape, spec.strides, dtype=spec.dtype, device=device)
    example = example_of(shape)
    strides: list[Any] = [0] * len(shape)
    stride = 1
    for dim in sorted(range(len(shape)), key=lambda d: (spec.strides[d], example[d], -d)):
        strides[dim] = stride
        stride = stride * torch.sym_max(shape[dim], 1)
    return torch.empty_strided(shape, strides, dtype=spec.dtype, device=device)


def _dense_like(value: Any) -> Spec:
    example = example_of(value)
    return Spec(value.dtype, value.shape, HOST.dense_strides(example.shape, example.strides))


def call(op: Op, arguments: list[Any], layout: Layout) -> list[Spec | None]:
    symbols = Symbols()
    named = symbols.named(arguments)
    shapes: list[Any] = []
    if symbols:
        # This goes first, since a check may tell what a size that depends on data is.
        shapes, constraints = HOST.shapes(op, named)
        for condition, text in constraints:
            holds = symbols.evaluate(condition)
            torch._check(holds, lambda text=text: f"{op.name}: requires {text}")
    outputs, changes = HOST.layouts(op, example_of(arguments), layout)
    for index, shape in enumerate(shapes):
        if spec := outputs[index]:
            extents = [torch.sym_int(symbols.evaluate(extent)) for extent in shape]
            outputs[index] = Spec(spec.dtype, extents, spec.strides)
    states = tensors_in(a for a, p in zip(arguments, op.parameters, strict=True) if p.is_state)
    return outputs + [
        _dense_like(s) if changed else None for s, changed in zip(states, changes, strict=True)
    ]


def vjp(
    op: Op, arguments: list[Any], outputs: list[Any], cotangents: list[Any], wanted: Sequence[bool]
) -> list[Spec | None]:
    return [
        _dense_like(x) if flag else None
        for x, flag in zip(tensors_in(arguments), wanted, strict=True)
    ]


def jvp(op: Op, arguments: list[Any], outputs: list[Any], tangents: list[Any]) -> list[Spec | None]:
    wanted = [tangent is not None for tangent in tangents]
    constant = HOST.needs(op, example_of(arguments), wanted, False).constant
    return [
        None if y is None or is_constant or not y.dtype.is_floating_point else _dense_like(y)
        for y, is_constant in zip(outputs, constant, strict=True)
    ]
