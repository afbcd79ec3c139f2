"""The header, the source and the CMake package of an exported library."""

from __future__ import annotations

import re
import string
from collections.abc import Collection, Sequence
from pathlib import Path

from halograd import _native
from halograd._build import SDK
from halograd.torch._compile.compiler import Offer

_INSTRUCTION_SETS = 3


class _Template(string.Template):
    delimiter = "@"


def _filled(template: str, **values: object) -> str:
    return _Template((SDK / "model" / template).read_text()).substitute(values)


def _in_comment(text: str) -> str:
    return re.sub(r"[^\w \[\](),.:+-]", "?", text, flags=re.ASCII)


def write_header(folder: Path, name: str, signature: Sequence[str]) -> tuple[Path, list[str]]:
    """Gives the names of its functions too."""
    types = (SDK / "runtime" / "include" / "halograd" / "types.h").read_text().partition("\n")[2]
    types = re.sub(r"/\* NOLINT.*\n", "", types)
    lines = "\n".join(f" *   {_in_comment(line)}" for line in signature)
    text = _filled("model.h.in", NAME=name, TYPES=types, SIGNATURE=lines)
    (folder / f"{name}.h").write_text(text)
    return folder / f"{name}.h", re.findall(
        rf"^HG_EXPORT [\w *]*?({name}_\w+)\(", text, re.MULTILINE
    )


def write_package(folder: Path, name: str) -> Path:
    path = folder / f"{name}Config.cmake"
    path.write_text(_filled("Config.cmake.in", NAME=name))
    return path


def write_source(
    folder: Path, name: str, code: bytes, ops: Sequence[tuple[str, Offer]], symbols: Collection[str]
) -> None:
    """library.cpp, whose tables have the kernels that are among `symbols`."""
    lines = [f"int {symbol}_argv(void**);" for symbol in symbols]
    built = {kernel.isa for _, offer in ops for kernel in offer.kernels} or {0}
    data = bytearray(code)
    for index, (op, offer) in enumerate(ops):
        packed, checksum = _native.pack_op_file(offer.descriptor, op)
        known = {
            (kernel.isa, kernel.entry): f"{kernel.symbol}_argv"
            for kernel in offer.kernels
            if kernel.symbol in symbols
        }
        files = []
        for isa in range(_INSTRUCTION_SETS):
            table = f"kernels_{index}_{isa}" if isa in built else "nullptr"
            if isa in built:
                row = ", ".join(
                    known.get((isa, entry), "nullptr") for entry in range(offer.entries)
                )
                lines.append(f"static const hg_kernel {table}[] = {{{row}}};")
            files.append(f"{{hg_data + {len(data)}, {len(packed)}, {checksum}U, {table}, nullptr}}")
        lines.append(f"static const hg_op_file file_{index}[] = {{{', '.join(files)}}};")
        data += packed
    files = [f"file_{index}, " for index in range(len(ops))]
    lines.append(f"static const hg_op_file* const files[] = {{{''.join(files)}nullptr}};")
    (folder / "library.data").write_bytes(data)
    text = _filled(
        "library.cpp.in", NAME=name, TABLES="\n".join(lines), OPS=len(ops), CODE_BYTES=len(code)
    )
    (folder / "library.cpp").write_text(text)
