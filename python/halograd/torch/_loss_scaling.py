"""ATen's ops behind torch.amp.GradScaler."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def _check_and_unscale(gradients: Sequence[Tensor], found_inf: Tensor, inverse: Tensor) -> None:
    if any(x.numel() != 1 or x.dtype != torch.float32 for x in (found_inf, inverse)):
        raise NotImplementedError("its scale or its flag is not one float32")
    for gradient in filter(Tensor.numel, gradients):
        if not all(math.isfinite(extreme.item()) for extreme in gradient.aminmax()):
            found_inf.fill_(1)
        gradient.mul_(inverse.item())


def _update_scale(
    scale: Tensor,
    good_steps: Tensor,
    found_inf: Tensor,
    growth: float,
    backoff: float,
    interval: int,
) -> Tensor:
    if found_inf.item():
        good_steps.zero_()
        return scale.copy_(scale.double() * backoff)
    if good_steps.add_(1).item() == interval:
        good_steps.zero_()
        grown = (scale.double() * growth).to(scale.dtype)
        if math.isfinite(grown.item()):
            scale.copy_(grown)
    return scale


def _scaled_step(
    name: str,
    parameters: Sequence[Tensor],
    gradients: Sequence[Tensor],
    *states: Any,
    **options: Any,
) -> None:
    scale, found_inf = options.pop("grad_scale", None), options.pop("found_inf", None)
    if scale is None and found_inf is None:
        raise NotImplementedError("it has no loss scale")
    if found_inf is not None and found_inf.item() == 1:
        return
    if scale is not None:
        torch._foreach_div_(gradients, scale.item())
    getattr(torch.ops.aten, name)(parameters, gradients, *states, **options)


IN_PARTS: dict[str, Callable[..., Any]] = {
    "_amp_foreach_non_finite_check_and_unscale_": _check_and_unscale,
    "_amp_update_scale_": _update_scale,
    **{
        name + overload: functools.partial(_scaled_step, name)
        for name in ("_fused_adam_", "_fused_adamw_", "_fused_sgd_")
        for overload in ("", ".tensor_lr")
    },
}
