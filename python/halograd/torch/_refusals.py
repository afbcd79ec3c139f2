"""Calls that our ops could compute, but that ATen refuses. In PyTorch they are refused too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


def _is_bool(value: Any) -> bool:
    return isinstance(value, bool) or getattr(value, "dtype", None) == torch.bool


def _div(dividend: Any, divisor: Any, rounding_mode: Any) -> None:
    if rounding_mode is not None and _is_bool(dividend) and _is_bool(divisor):
        raise NotImplementedError("div: rounding_mode: is not implemented for bool")


def _lerp(start: torch.Tensor, end: torch.Tensor, weight: Any) -> None:
    if end.dtype != start.dtype:
        raise RuntimeError(f"lerp: end: must be {start.dtype}, not {end.dtype}")
    if isinstance(weight, torch.Tensor) and weight.dim() > 0 and weight.dtype != start.dtype:
        raise RuntimeError(f"lerp: weight: must be {start.dtype}, not {weight.dtype}")


def _addcdiv(_: Any, dividend: torch.Tensor, divisor: torch.Tensor, _value: Any) -> None:
    if not any(x.is_floating_point() or x.is_complex() for x in (dividend, divisor)):
        raise RuntimeError("addcdiv: tensor1: or tensor2 must be floating")


def _hardtanh(x: torch.Tensor, low: Any, high: Any) -> None:
    if x.dtype == torch.uint8 and (low <= -1 or high <= -1):
        name = "min_val" if low <= -1 else "max_val"
        raise RuntimeError(f"hardtanh: {name}: must not be negative for an unsigned dtype")


def _vector_norm(x: torch.Tensor, _ord: Any, _dim: Any, _keepdim: Any, dtype: Any) -> None:
    if dtype is None:
        return
    if not (x.is_floating_point() or x.is_complex()):
        raise RuntimeError(f"linalg_vector_norm: self: must be floating, not {x.dtype}")
    if torch.promote_types(x.dtype, dtype) != dtype:
        raise RuntimeError(f"linalg_vector_norm: dtype: {dtype} cannot hold {x.dtype}")


def _batch_norm(x: torch.Tensor, *others: Any) -> None:
    training = others[4]
    # A symbolic size counts as other than 0, and asking would add a guard.
    if training and any(type(extent) is int and extent == 0 for extent in x.shape):
        raise RuntimeError("native_batch_norm: input: must have an element in training")


# By the library's names. Each takes the op's arguments.
CHECKS: dict[str, Callable[..., None]] = {
    "_native_batch_norm_legit": _batch_norm,
    "addcdiv": _addcdiv,
    "div": _div,
    "hardtanh": _hardtanh,
    "lerp": _lerp,
    "linalg_vector_norm": _vector_norm,
    "native_batch_norm": _batch_norm,
}
