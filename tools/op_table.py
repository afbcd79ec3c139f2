"""`./dev op-table`: writes docs/ops.md from the registry."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tools.build import build
from tools.process import run_quietly
from tools.project import BUILD, ROOT

_FLOATS = ("f16", "bf16", "f32", "f64")
_INTEGERS = "u8 i8 i16 i32 i64"
_INTRODUCTION = """\
# Ops

`./dev op-table` writes this page. The ops have ATen's names, arguments and semantics, with
[a few differences](conformance.md#differences-from-aten). An argument or output with no type is a
`Tensor`. Unless the last column says otherwise, an op takes f16, bf16, f32 and f64, and its VJP and
JVP are [derived](command.md#list). Under `accelerate()`,
[more of ATen's ops](pytorch.md#ops-in-parts) run as calls of these.

| Op | Notes |
|---|---|
"""


def page(command: Path) -> str:
    rows = []
    for op in json.loads(run_quietly([command, "list", "--json"], "cannot list the ops")):
        signature = op["signature"].replace("Tensor ", "")
        rows.append(f"| `{signature}` | {'; '.join(_notes(op))} |\n")
    return _INTRODUCTION + "".join(rows)


def _notes(op: dict[str, Any]) -> Iterator[str]:
    others = [dtype for dtype in op["dtypes"] if dtype not in _FLOATS]
    if others:
        named = " ".join(others).replace(_INTEGERS, "integers").replace(" ", ", ")
        yield f"{'only' if others == op['dtypes'] else 'also'} {named}"
    if op["vjp"] is None and op["jvp"] is None:
        yield "no derivative"
    else:
        for kind in ("vjp", "jvp"):
            if op[kind] != "derived":
                yield f"{op[kind] or 'no'} {kind.upper()}"


def run() -> bool:
    build("halograd_cli")
    (ROOT / "docs/ops.md").write_text(page(BUILD / "bin/halograd"))
    return True
