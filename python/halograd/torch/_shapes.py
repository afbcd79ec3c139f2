"""Notes the calls that accelerate() serves, as `halograd bench` and `halograd tune` take them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from halograd._native import Op, Parameter, Spec
from halograd.torch import _graph_ops
from halograd.torch._overload import Overload

_DTYPES = {
    torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64",
    torch.int8: "i8", torch.int16: "i16", torch.int32: "i32", torch.int64: "i64",
    torch.uint8: "u8", torch.bool: "bool",
}  # fmt: skip


def note(
    lines: Counter[str] | None, overload: Overload, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """PyTorch's backward passes arrive as calls of their own."""
    # The work of indexing depends on its masks.
    if lines is not None and not overload.spread:
        lines[f"{_line(overload.op, overload.bind(args, kwargs)[0])} --forward"] += 1


def note_own(lines: Counter[str] | None, func: Any, args: Sequence[Any]) -> None:
    if lines is not None and func in (_graph_ops.CALL, _graph_ops.VJP):
        op, arguments, *_ = _graph_ops.decode(*args)
        lines[_line(op, arguments) + " --forward" * (func is _graph_ops.CALL)] += 1


def _line(op: Op, arguments: Sequence[Any]) -> str:
    first = next((value for value in arguments if isinstance(value, (torch.Tensor, Spec))), None)
    dtype = torch.float32 if first is None else first.dtype
    words = [op.name]
    for parameter, value in zip(op.parameters, arguments, strict=False):
        if value is not None:
            values = value if parameter.is_list else [value]
            words += [f"{parameter.name}={_text(parameter, each, dtype)}" for each in values]
    return " ".join(words)


def _text(parameter: Parameter, value: Any, dtype: Any) -> str:
    if parameter.kind == "tensor":
        if isinstance(value, (torch.Tensor, Spec)):
            return _tensor_text(value)
        is_wider = isinstance(value, float) and not dtype.is_floating_point
        return f"{_DTYPES[torch.float32 if is_wider else dtype]}[]"
    if parameter.kind == "dtype":
        return _DTYPES[value]
    if parameter.is_seed:
        return "0"
    if isinstance(value, torch.Tensor):
        value = value.item()
    if parameter.words:
        return value if isinstance(value, str) else parameter.words[value]
    if isinstance(value, (list, tuple)):
        return ",".join(str(int(entry)) for entry in value)
    return str(value)


def _tensor_text(value: Any) -> str:
    text = f"{_DTYPES[value.dtype]}[{','.join(map(str, value.shape))}]"
    if isinstance(value, Spec) or value.is_contiguous():
        return text
    return f"{text}:{','.join(map(str, value.stride()))}"
