"""Runs stages again in eager, for a backward pass that no program can state."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from halograd.torch._compile.executable import Symbols
from halograd.torch._compile.ir import Buffer

# From a stage's inputs, its sources and the symbols to its outputs.
Replay = Callable[[Mapping[Buffer, Tensor], Sequence[Tensor], Symbols], Sequence[Any]]


def _gradients(
    outputs: Sequence[Any],
    sources: Sequence[Tensor],
    seeds: Sequence[Any],
    present: Sequence[bool],
    wanted: Sequence[bool],
    makes_graph: bool,
) -> list[Tensor | None]:
    pairs = zip(itertools.compress(outputs, present), seeds, strict=True)
    varying = [(y, seed) for y, seed in pairs if y is not None and y.requires_grad]
    found = iter(
        torch.autograd.grad(
            [y for y, _ in varying],
            list(itertools.compress(sources, wanted)),
            [seed for _, seed in varying],
            create_graph=makes_graph,
            allow_unused=True,
        )
    )
    return [next(found) if flag else None for flag in wanted]


def of_backward(
    forward: Replay, present: Sequence[bool], wanted: Sequence[bool], has_gradient: Sequence[bool]
) -> Replay:
    """Its sources are forward's, and then the seeds."""

    def replay(inputs: Mapping[Buffer, Tensor], sources: Sequence[Tensor], symbols: Symbols) -> Any:
        own, seeds = sources[: len(wanted)], sources[len(wanted) :]
        found = _gradients(forward(inputs, own, symbols), own, seeds, present, wanted, True)
        return list(itertools.compress(found, has_gradient))

    return replay


def gradients(
    replay: Replay,
    inputs: Mapping[Buffer, Tensor],
    sources: Sequence[Tensor],
    symbols: Symbols,
    seeds: Sequence[Any],
    present: Sequence[bool],
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    makes_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases of their own, since one source may be computed from another, or be another.
        own = [x.view_as(x) for x in sources]
        outputs = replay(inputs, own, symbols)
    return _gradients(outputs, own, seeds, present, wanted, makes_graph)
