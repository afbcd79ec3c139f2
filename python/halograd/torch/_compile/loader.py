"""Links kernels into this process with LLVM's own linker, so that it needs no toolchain."""

from __future__ import annotations

import functools
from typing import Any

from halograd import _native
from halograd._build import BuildError
from halograd.torch._compile.compiler import INSTALL

# By symbol. Plans hold their addresses, so they stay for good.
_LOADED: dict[str, Any] = {}


@functools.cache
def _linker() -> tuple[Any, Any]:
    try:
        from llvmlite import binding
    except ImportError:
        raise BuildError(f"compiling a graph needs llvmlite. {INSTALL}") from None
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.JITLibraryBuilder, binding.create_lljit_compiler(
        use_jit_link=True, suppress_errors=True
    )


def is_loaded(symbol: str) -> bool:
    return symbol in _LOADED


def load(symbol: str, code: bytes) -> None:
    new_builder, linker = _linker()
    builder = (
        new_builder().add_object_img(code).add_current_process().export_symbol(f"{symbol}_argv")
    )
    for name, address in _native.kernel_hooks().items():
        builder.import_symbol(name, address)
    _LOADED[symbol] = builder.link(linker, symbol)


def address_of(symbol: str) -> int:
    return int(_LOADED[symbol][f"{symbol}_argv"])
