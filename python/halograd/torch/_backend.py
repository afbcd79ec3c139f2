"""The backend that torch.compile finds by the name "halograd"."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


class FallbackWarning(UserWarning):
    """A part of a compiled graph runs in PyTorch."""

    __module__ = "halograd.torch"


def backend(
    graph: Any,
    examples: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`mode` is Inductor's, and changes nothing."""
    from halograd.torch._compile.backend import compile_graph

    return compile_graph(graph, examples, options or {})


def register() -> None:
    """Dynamo takes seconds to import. If it comes later, it finds the package's entry point."""
    registry = sys.modules.get("torch._dynamo.backends.registry")
    if registry is not None and "halograd" not in registry._BACKENDS:
        registry.register_backend(backend, "halograd")
