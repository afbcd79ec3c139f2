"""Notes the calls that accelerate() serves, as `halograd bench` and `halograd tune` take them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from halograd._native import Op, Parameter, Spec
from halograd.torch import _graph_ops, _library
from halograd.torch._foreach import Foreach
from halograd.torch._overload import Overload
from halograd.torch._schemas import key_of
from halograd.torch._switches import OverlappingMode

_DTYPES = {
    torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64",
    torch.int8: "i8", torch.int16: "i16", torch.int32: "i32", torch.int64: "i64",
    torch.uint8: "u8", torch.bool: "bool",
}  # fmt: skip


class Recorder(OverlappingMode):
    """A mode of its own, so that a run that does not record pays nothing for it."""

    def __init__(self, served: Counter[str], fallbacks: Counter[str], lines: Counter[str]) -> None:
        super().__init__()
        self._served, self._fallbacks, self._lines = served, fallbacks, lines

    def __torch_dispatch__(
        self,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name = str(func)
        served, fallbacks = self._served[name], self._fallbacks[name]
        result = func(*args, **(kwargs or {}))
        if func in (_graph_ops.CALL, _graph_ops.VJP):
            op, arguments, *_ = _graph_ops.decode(*args)
            self._lines[_line(op, arguments) + " --forward" * (func is _graph_ops.CALL)] += 1
        elif self._served[name] > served and self._fallbacks[name] == fallbacks:
            # PyTorch's backward passes arrive as calls of their own.
            self._lines.update(f"{line} --forward" for line in _lines_of(func, args, kwargs or {}))
        return result


def write(lines: Counter[str], path: str | os.PathLike[str]) -> None:
    text = "".join(f"{line} --calls {count}\n" for line, count in sorted(lines.items()))
    file = Path(path).resolve()
    partial = file.with_name(f"{file.name}.{os.getpid()}.partial")
    try:
        partial.write_text(f"halograd shapes 1\n{text}")
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _lines_of(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[str]:
    server: Any = _library.ATEN.get(key_of(func._schema))
    calls: list[Any] = [(args, kwargs)]
    if isinstance(server, Foreach):
        server, calls = server.single, list(server.entries(args, kwargs))
    # The work of indexing depends on its masks.
    if isinstance(server, Overload) and not server.spread:
        yield from (_line(server.op, server.bind(*call)[0]) for call in calls)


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
