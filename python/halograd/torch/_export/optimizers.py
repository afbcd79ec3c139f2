"""torch.optim's updates as traced code, with learning rates and counts of steps as states."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from halograd.torch._export.states import Kind, Owned, State, state_of

Group = Mapping[str, Any]
# Gives the fake tensor of a state.
Read = Callable[[State], Tensor]

_SUPPORTED = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)


class Update:
    def __init__(self, optimizer: Any, owned: Sequence[Owned], max_grad_norm: float | None) -> None:
        if type(optimizer) not in _SUPPORTED:
            raise TypeError(
                f"export: optimizer: must be SGD, Adam or AdamW, not {type(optimizer).__name__}"
            )
        self._optimizer, self._max_grad_norm = optimizer, max_grad_norm
        self._groups: list[Group] = optimizer.param_groups
        self.learning_rates = [
            state_of(
                Kind.RESUMED,
                [f"optimizer.param_groups.{index}.lr"],
                torch.tensor(float(group["lr"]), dtype=torch.float64),
            )
            for index, group in enumerate(self._groups)
        ]
        by_id = {id(each.tensor): each for each in owned}
        if not all(id(p) in by_id for group in self._groups for p in group["params"]):
            raise ValueError("export: optimizer: has a parameter that is not the module's")
        # Each with the number of its group.
        self.trained = {
            by_id[id(p)]: index
            for index, group in enumerate(self._groups)
            for p in group["params"]
            if p.requires_grad
        }
        if not self.trained:
            raise ValueError("export: optimizer: none of its parameters requires a gradient")
        self._states: dict[str, State] = {}
        # What the optimizer has gathered so far, which the first weights file then holds.
        self.history: dict[State, Tensor] = {}
        self._moments: dict[Owned, dict[str, State]] = {}
        self._counters: dict[Owned, State] = {}
        self._name_states()

    def _state(self, name: str, dtype: Any, shape: Sequence[int], so_far: Tensor | None) -> State:
        if name not in self._states:
            self._states[name] = State(Kind.RESUMED, [name], dtype, tuple(shape))
            if so_far is not None:
                self.history[self._states[name]] = so_far
        return self._states[name]

    def _name_states(self) -> None:
        """Parameters that have taken as many steps share their counter."""
        counters: dict[tuple[int, float], State] = {}
        for each, index in self.trained.items():
            known, group = self._optimizer.state.get(each.tensor, {}), self._groups[index]
            prefix = f"optimizer.state.{each.state.names[0]}"
            keys = ["momentum_buffer"] * bool(group.get("momentum"))
            keys += ["exp_avg", "exp_avg_sq"] * ("betas" in group) + ["max_exp_avg_sq"] * group.get(
                "amsgrad", False
            )
            self._moments[each] = {
                key: self._state(
                    f"{prefix}.{key}", each.tensor.dtype, each.tensor.shape, known.get(key)
                )
                for key in keys
            }
            steps = float(known.get("step", known.get("momentum_buffer") is not None))
            if (index, steps) not in counters:
                so_far = torch.tensor(steps, dtype=torch.float64) if steps else None
                counters[index, steps] = self._state(f"{prefix}.step", torch.float64, (), so_far)
            self._counters[each] = counters[index, steps]

    def apply(self, read: Read, gradients: Mapping[Owned, Tensor]) -> None:
        if self._max_grad_norm is not None:
            squares = [(g.float() * g.float()).sum() for g in gradients.values()]
            factor = (self._max_grad_norm / (torch.stack(squares).sum().sqrt() + 1e-6)).clamp(max=1)
            gradients = {each: g * factor for each, g in gradients.items()}

        @functools.cache
        def counted(counter: State) -> Tensor:
            return read(counter).add_(1)

        for each, gradient in gradients.items():
            group, rate = (
                self._groups[self.trained[each]],
                read(self.learning_rates[self.trained[each]]),
            )
            moments = {key: read(state) for key, state in self._moments[each].items()}
            update = _adam if "betas" in group else _sgd
            descent = -gradient if group.get("maximize") else gradient
            update(group, read(each.state), descent, moments, rate, counted(self._counters[each]))


def _like(parameter: Tensor, number: Tensor) -> Tensor:
    return number if parameter.dtype == torch.float64 else number.float()


def _sgd(
    group: Group, p: Tensor, g: Tensor, moments: Mapping[str, Tensor], rate: Tensor, step: Tensor
) -> None:
    if group["weight_decay"]:
        g = g.add(p, alpha=float(group["weight_decay"]))
    if momentum := group["momentum"]:
        velocity = moments["momentum_buffer"]
        # It starts from zero, so only a dampening sets the first step apart.
        share = _like(p, 1 - group["dampening"] * (step > 1).double()) if group["dampening"] else 1
        velocity.mul_(momentum).add_(g * share)
        g = g.add(velocity, alpha=momentum) if group["nesterov"] else velocity
    p.sub_(g * _like(p, rate))


def _adam(
    group: Group, p: Tensor, g: Tensor, moments: Mapping[str, Tensor], rate: Tensor, step: Tensor
) -> None:
    first, second = map(float, group["betas"])
    decay = float(group["weight_decay"])
    if decay and group["decoupled_weight_decay"]:
        p.mul_(_like(p, 1 - rate * decay))
    elif decay:
        g = g.add(p, alpha=decay)
    mean = moments["exp_avg"].lerp_(g, 1 - first)
    square = moments["exp_avg_sq"].mul_(second).addcmul_(g, g, value=1 - second)
    if group["amsgrad"]:
        square = moments["max_exp_avg_sq"].copy_(torch.maximum(moments["max_exp_avg_sq"], square))
    scale = square.sqrt() * _like(p, (1 - second**step).rsqrt()) + group["eps"]
    p.sub_(mean * _like(p, rate / (1 - first**step)) / scale)
