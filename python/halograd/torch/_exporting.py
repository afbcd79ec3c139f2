"""The entry to exporting, which loads the tracer only when it is called."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch


def export(
    module: torch.nn.Module,
    example_inputs: Sequence[Any] | Mapping[str, Any],
    directory: str | os.PathLike[str],
    *,
    name: str = "model",
    dynamic_shapes: Any = None,
    optimizer: torch.optim.Optimizer | None = None,
    target: Literal["host", "portable", "aarch64"] = "host",
    max_grad_norm: float | None = None,
    weights: Literal["bf16", "int8", "int4"] | None = None,
    tuning: str | os.PathLike[str] | None = None,
) -> None:
    """Writes the module as a C library, with its header, its weights and a CMake package.

    `dynamic_shapes` is torch.export's. With an `optimizer`, the module's first output is the loss,
    and the library takes training steps too. `weights` stores large matrices in fewer bits.
    """
    from halograd.torch._export.export import export as write_library

    table = tuning or os.environ.get("HALOGRAD_TUNING")
    write_library(
        *(module, example_inputs, Path(directory), name, dynamic_shapes, optimizer, target),
        *(max_grad_norm, weights, Path(table) if table else None),
    )
