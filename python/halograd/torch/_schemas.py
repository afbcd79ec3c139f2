"""Finds the schemas under which an op appears: ATen's, or else one from its descriptor."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from halograd._native import Layout, Op, Parameter
from halograd.torch._overload import Mismatch, Overload

_TYPES = {
    "tensor": "Tensor",
    "integer": "SymInt",
    "integers": "SymInt[]",
    "real": "Scalar",
    "flag": "bool",
    "dtype": "ScalarType",
}


def key_of(schema: Any) -> str:
    """As in "add.Tensor" or "relu"."""
    name: str = schema.name.partition("::")[2]
    return f"{name}.{schema.overload_name}" if schema.overload_name else name


@functools.cache
def aten_schemas(name: str) -> list[Any]:
    """The overloads of an op and of its in-place form, less those that only TorchScript has."""
    base = name.removesuffix("_")
    found = [
        s for n in (base, base + "_") for s in torch._C._jit_get_schemas_for_operator(f"aten::{n}")
    ]
    return [schema for schema in found if torch._C._dispatch_has_kernel(f"aten::{key_of(schema)}")]


def _inputs(schema: Any) -> list[tuple[str, str]]:
    return [(a.name, str(a.type)) for a in schema.arguments if not a.is_out]


def _matching(op: Op, schemas: list[Any]) -> Iterator[Overload]:
    for schema in schemas:
        with contextlib.suppress(Mismatch):
            yield Overload(op, schema, op.aten_layout)


def claimed_overloads(op: Op) -> Iterator[Overload]:
    """Those that the op says it serves, with their in-place and out= overloads."""
    for key in op.serves:
        schemas = aten_schemas(key.partition(".")[0])
        for model in (schema for schema in schemas if key_of(schema) == key):
            yield from _matching(op, [s for s in schemas if _inputs(s) == _inputs(model)])


def namesake_overloads(op: Op) -> Iterator[Overload]:
    return _matching(op, aten_schemas(op.name))


def could_be_in_place(overload: Overload) -> bool:
    return overload.op.is_elementwise and not overload.writes_results


def in_place_form(overload: Overload) -> Overload:
    """For loops such as `_foreach_maximum_`, which ATen has without an op for one tensor."""
    head = str(overload.schema).rpartition(" -> ")[0].replace("(Tensor ", "(Tensor(a!) ", 1)
    return Overload(overload.op, torch._C.parse_schema(f"{head} -> Tensor(a!)"), overload.layout)


def _declaration(parameter: Parameter, position: int, with_default: bool) -> str:
    kind = "str" if parameter.words else _TYPES[parameter.kind]
    kind += f"(a{position}!)" * parameter.is_state + "[]" * parameter.is_list
    default = parameter.default
    if not parameter.is_required and default is None and not parameter.is_list:
        kind += "?"
    if not with_default:
        return f"{kind} {parameter.name}"
    if isinstance(default, tuple):
        return f"{kind} {parameter.name}={list(default)}"
    if isinstance(default, float) and default.is_integer():
        default = int(default)
    return f"{kind} {parameter.name}={default!r}"


def own_overload(op: Op) -> Overload:
    """For an op that ATen lacks."""
    parameters = [parameter for parameter in op.parameters if not parameter.is_seed]
    # A schema has no default for a list of tensors.
    required = (i for i, p in enumerate(parameters) if p.is_required or p.is_list)
    last_required = max(required, default=-1)
    declared = [_declaration(p, i, i > last_required) for i, p in enumerate(parameters)]
    if len(parameters) < len(op.parameters):
        declared.append("*, Generator? generator=None")
    results = ", ".join(["Tensor"] * len(op.output_names))
    schema = torch._C.parse_schema(f"halograd::{op.name}({', '.join(declared)}) -> ({results})")
    return Overload(op, schema, Layout.OWN)
