"""The ops that PyTorch's tracers and transforms see: a call, a VJP and a JVP of any registered op.

None of them writes to an input. Each takes the tensors and the symbolic sizes of a request, and its
`outline`: the rest, as JSON, with markers for those two.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from halograd._native import Layout, Op, Spec
from halograd.torch import _fake
from halograd.torch._calls import Call, Point, find_op
from halograd.torch._host import HOST

LIBRARY = torch.library.Library("halograd", "FRAGMENT")

# A list of results cannot hold None, so an empty tensor stands for it. No op gives this dtype.
_ABSENT = torch.uint16
_TENSOR, _SIZE = "$tensor", "$size"


def _encoded(value: Any, tensors: list[torch.Tensor], sizes: list[Any]) -> Any:
    if value is None or type(value) in (int, float, bool, str):
        return value
    if isinstance(value, (list, tuple)):
        return [_encoded(entry, tensors, sizes) for entry in value]
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return _TENSOR
    if isinstance(value, torch.SymInt):
        sizes.append(value)
        return _SIZE
    if isinstance(value, Spec):
        return {"spec": _encoded([value.dtype, value.shape, value.strides], tensors, sizes)}
    if isinstance(value, torch.dtype):
        return {"dtype": str(value).removeprefix("torch.")}
    if isinstance(value, Layout):
        return {"layout": value.name}
    if isinstance(value, Op):
        return {"op": value.qualified_name}
    if isinstance(value, complex):
        raise NotImplementedError("halograd takes no complex numbers")
    return bool(value) if isinstance(value, torch.SymBool) else float(value)


def encode(request: Sequence[Any]) -> tuple[str, list[torch.Tensor], list[Any]]:
    tensors: list[torch.Tensor] = []
    sizes: list[Any] = []
    return json.dumps(_encoded(request, tensors, sizes)), tensors, sizes


_parse = functools.lru_cache(maxsize=4096)(json.loads)
_READERS: dict[str, Callable[[Any], Any]] = {
    "spec": lambda parts: Spec(*parts),
    "dtype": lambda name: getattr(torch, name),
    "layout": lambda name: Layout[name],
    "op": find_op,
}


def _decoded(value: Any, remaining: Mapping[str, Iterator[Any]]) -> Any:
    if type(value) is list:
        return [_decoded(entry, remaining) for entry in value]
    if type(value) is dict:
        ((kind, content),) = value.items()
        return _READERS[kind](_decoded(content, remaining))
    return next(remaining[value]) if value in remaining else value


def decode(outline: str, tensors: Sequence[torch.Tensor], sizes: Sequence[Any]) -> list[Any]:
    remaining = {_TENSOR: iter(tensors), _SIZE: iter(sizes)}
    return [_decoded(value, remaining) for value in _parse(outline)]


def encode_results(results: Sequence[Any], device: Any = "cpu") -> list[torch.Tensor]:
    return [torch.empty(0, dtype=_ABSENT, device=device) if r is None else r for r in results]


def decode_results(results: Sequence[torch.Tensor]) -> list[Any]:
    return [None if result.dtype == _ABSENT else result for result in results]


def device_of(values: Sequence[Any]) -> Any:
    """A tensor on the CPU may stand for a number beside those of another device."""
    for value in values:
        if isinstance(value, torch.Tensor) and not value.is_cpu:
            return value.device
    return "cpu"


def _define(name: str, run: Callable[..., list[Any]], infer: Callable[..., list[Any]]) -> Any:
    def kernel(outline: str, tensors: list[torch.Tensor], sizes: list[int]) -> list[torch.Tensor]:
        return encode_results(run(*decode(outline, tensors, sizes)))

    def fake(outline: str, tensors: list[torch.Tensor], sizes: list[Any]) -> list[torch.Tensor]:
        device = device_of(tensors)
        specs = infer(*decode(outline, tensors, sizes))
        return encode_results([spec and _fake.empty(spec, device) for spec in specs], device)

    LIBRARY.define(
        f"{name}(str outline, Tensor[] tensors, SymInt[] sizes) -> Tensor[]",
        tags=[torch.Tag.pt2_compliant_tag],
    )
    LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"halograd::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.halograd, name).default


def _unshared_vjp(
    op: Op, arguments: list[Any], outputs: list[Any], cotangents: list[Any], wanted: list[bool]
) -> list[Any]:
    return HOST.vjp(op, arguments, outputs, cotangents, wanted, False, [])


CALL = _define("_call", HOST.run_pure, _fake.call)
VJP = _define("_vjp", _unshared_vjp, _fake.vjp)
JVP = _define("_jvp", HOST.jvp, _fake.jvp)
DIFFERENTIABLE = (CALL, VJP, JVP)


def _real_positions(mask: torch.Tensor) -> list[Any]:
    return HOST.true_positions(mask)


def _fake_positions(mask: torch.Tensor) -> list[torch.Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return [mask.new_empty(count, dtype=torch.int64) for _ in range(mask.dim())]


# With this in front of them, no other op has a shape that depends on values.
LIBRARY.define(
    "_true_positions(Tensor mask) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag, torch.Tag.dynamic_output_shape],
)
for _key in ("CPU", "CUDA"):
    LIBRARY.impl("_true_positions", _real_positions, _key)
torch.library.register_fake("halograd::_true_positions", _fake_positions, lib=LIBRARY)
TRUE_POSITIONS = torch.ops.halograd._true_positions.default
ALL = (*DIFFERENTIABLE, TRUE_POSITIONS)


def describe(func: Any, args: Sequence[Any]) -> str:
    """As in "halograd.relu" or "halograd.relu (vjp)"."""
    if func is TRUE_POSITIONS:
        return str(func.overloadpacket)
    name = f"halograd.{find_op(_parse(args[0])[0]['op']).name}"
    return name if func is CALL else f"{name} ({func._opname[1:]})"


def call(request: Call) -> list[Any]:
    """The outputs, and then the new value of each state's tensor, or None if it stays."""
    return decode_results(CALL(*encode(request)))


def call_by_name(name: str, *arguments: Any) -> Any:
    """Calls an op of the library's."""
    op = find_op(f"halograd::{name}")
    return call(Call(op, [*arguments, *[None] * (len(op.parameters) - len(arguments))]))[0]


def vjp(point: Point, cotangents: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    return decode_results(VJP(*encode([*point, cotangents, wanted])))


def jvp(point: Point, tangents: Sequence[Any]) -> list[Any]:
    return decode_results(JVP(*encode([*point, tangents])))
