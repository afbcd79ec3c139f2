"""nn.GRU and nn.LSTM with two calls a step, where ATen's parts make a dozen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

States = tuple[Tensor, ...]
# From the inputs' share of the gates, the states, and the weights that are left: the next states.
Step = Callable[[Tensor, States, Sequence[Any]], States]


def _gru_step(combine: Any, gates: Tensor, states: States, weights: Sequence[Any]) -> States:
    return (combine(gates, F.linear(states[0], *weights), states[0]),)


def _lstm_step(combine: Any, gates: Tensor, states: States, weights: Sequence[Any]) -> States:
    hidden, cell = combine(torch.addmm(gates, states[0], weights[0]), states[1])
    return F.linear(hidden, weights[1]) if weights[1:] else hidden, cell


def _start(
    is_gru: bool, x: Tensor, weights: Sequence[Tensor], has_biases: bool
) -> tuple[Tensor, list[Any]]:
    """The inputs' share of all gates, and the weights of a step."""
    of_input, of_state, *rest = weights
    biases = rest[:2] if has_biases else [None, None]
    if is_gru:
        return F.linear(x, of_input, biases[0]), [of_state, biases[1]]
    bias = rest[0] + rest[1] if has_biases else None
    return F.linear(x, of_input, bias), [of_state.t(), *rest[2 * has_biases :]]


def _layers(
    step: Step,
    x: Tensor,
    initial: Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> States:
    x = x.transpose(0, 1) if is_batch_first else x
    directions = 1 + is_bidirectional
    each = len(weights) // (layers * directions)
    last = []
    for layer in range(layers):
        if layer and dropout and is_training:
            x = torch.dropout(x, dropout, True)
        sides = []
        for number in range(layer * directions, (layer + 1) * directions):
            order = -1 if number % directions else 1
            gates, own = _start(len(initial) == 1, x, weights[number * each :][:each], has_biases)
            states, outputs = tuple(state[number] for state in initial), []
            for now in gates.unbind()[::order]:
                states = step(now, states, own)
                outputs.append(states[0])
            sides.append(torch.stack(outputs[::order]))
            last.append(states)
        x = torch.cat(sides, 2) if is_bidirectional else sides[0]
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*last, strict=True))


def gru(x: Tensor, hidden: Tensor, *rest: Any, combine: Any = None) -> States:
    return _layers(
        partial(_gru_step, combine or torch.ops.halograd.gru_gates.default), x, [hidden], *rest
    )


def lstm(x: Tensor, states: Sequence[Tensor], *rest: Any, combine: Any = None) -> States:
    return _layers(
        partial(_lstm_step, combine or torch.ops.halograd.lstm_gates.default), x, states, *rest
    )
