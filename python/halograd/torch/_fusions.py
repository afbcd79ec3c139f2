"""ATen's ops that autograd would take apart before accelerate() sees them, and that halograd has
in one kernel. Their parts would pass over memory several times."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from halograd.torch import _ctc, _graph_ops, _keys, _recurrent
from halograd.torch._dynamo import hide_from_dynamo
from halograd.torch._host import HOST, SPECIAL_KEYS

# On less, the parts work in the cache, and cost no more than a call that we record ourselves.
_FEWEST_ELEMENTS = 1 << 16
_WIDE_FLOATS = (torch.float32, torch.float64)


def _is_recorded(*tensors: Any) -> bool:
    """A tangent may require a gradient although its primal does not."""
    return bool(
        torch.is_grad_enabled() and (torch._C._any_requires_grad(*tensors) or HOST.has_dual_level())
    )


def _copy_cotangents(results: Sequence[Any], _incoming: Any = None) -> None:
    """A backward pass that makes a graph saves its cotangents, where ATen's parts may not."""
    for node in {result.grad_fn for result in results if result is not None} - {None}:
        node.register_prehook(_copies_if_recorded)
        node.register_hook(_copy_cotangents)


def _copies_if_recorded(cotangents: Sequence[Any]) -> tuple[Any, ...] | None:
    return tuple(map(_copy, cotangents)) if torch.is_grad_enabled() else None


def _copy(tensor: Any) -> Any:
    return None if tensor is None else tensor.clone()


def _call(name: str, *arguments: Any) -> Any:
    result = _graph_ops.call_by_name(name, *arguments)
    _copy_cotangents([result])
    return result


def _rms_norm(x: torch.Tensor, shape: list[int], weight: Any = None, eps: Any = None) -> Any:
    if not x.is_contiguous() or (weight is not None and weight.dtype != x.dtype):
        return None
    # Only then do ATen's parts save these two, rather than what they have computed from them.
    aten_saves = x.requires_grad and x.dtype in _WIDE_FLOATS
    if not aten_saves and _is_recorded(x, weight):
        x, weight = _copy(x), _copy(weight)
    return _call("rms_norm", x, shape, weight, eps)


def _cross_entropy(
    scores: torch.Tensor,
    target: torch.Tensor,
    weight: Any = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0,
) -> Any:
    # Autocast, which would widen the 16-bit dtypes, has not had its turn yet.
    if scores.dtype not in _WIDE_FLOATS or label_smoothing != 0:
        return None
    if scores.dim() != 2 or target.dim() != 1 or target.dtype != torch.int64:
        return None
    if weight is not None and weight.requires_grad:
        return None
    # ATen's parts save the log-probabilities, so the caller may go on to change the scores.
    if _is_recorded(scores):
        scores = _copy(scores)
    return _call("cross_entropy", scores, target, weight, reduction, ignore_index)


_FUSED: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.rms_norm.default: _rms_norm,
    torch.ops.aten.cross_entropy_loss.default: _cross_entropy,
    torch.ops.aten.ctc_loss.IntList: _ctc.ctc_loss,
    torch.ops.aten.ctc_loss.Tensor: _ctc.ctc_loss,
    torch.ops.aten.gru.input: _recurrent.gru,
    torch.ops.aten.lstm.input: _recurrent.lstm,
}
_PAY_AT_ANY_SIZE = (_ctc.ctc_loss, _recurrent.gru, _recurrent.lstm)


def _may_fuse(keys: Any, args: tuple[Any, ...], fewest_elements: int) -> bool:
    tensors = list(_keys.tensors_in(args))
    return (
        not keys.raw_repr() & SPECIAL_KEYS & ~_keys.ADDED
        and all(type(tensor) in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)
        and tensors[0].is_cpu
        and tensors[0].numel() >= fewest_elements
        # A checkpoint must save the same tensors when it runs again, maybe outside accelerate().
        and torch._C._autograd._top_saved_tensors_default_hooks(True) is None
    )


def _kernel(op: Any, fused: Callable[..., Any]) -> Callable[..., Any]:
    fewest_elements = 1 if fused in _PAY_AT_ANY_SIZE else _FEWEST_ELEMENTS

    @hide_from_dynamo
    def kernel(keys: Any, *args: Any) -> Any:
        if _may_fuse(keys, args, fewest_elements):
            # ATen's parts then say what is wrong, or serve what a smaller library lacks.
            with contextlib.suppress(RuntimeError, ValueError, IndexError):
                if (result := fused(*args)) is not None:
                    return result
        return _keys.go_on(op, _keys.ABOVE_AUTOGRAD, keys, args, {})

    return kernel


def install() -> Any:
    """Gives what holds the registrations."""
    library = torch._C._dispatch_library("IMPL", "aten", "")
    for op, fused in _FUSED.items():
        library.impl(op.name(), _keys.ABOVE_AUTOGRAD, _kernel(op, fused), True)
    return library
