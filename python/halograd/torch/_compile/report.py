"""Tells the user of fallbacks, and on request of all that a program runs."""

from __future__ import annotations

import itertools
import json
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from halograd.torch._backend import FallbackWarning
from halograd.torch._compile.ir import Buffer, Call
from halograd.torch._compile.options import Options
from halograd.torch._compile.sizes import text_of

_programs = itertools.count()


def fall_back(what: str, why: str, options: Options) -> None:
    if options.strict:
        raise NotImplementedError(f"{what} would fall back to PyTorch: {why}")
    warnings.warn(f"{what} falls back to PyTorch: {why}", FallbackWarning, stacklevel=1)


def _kind(call: Call) -> str:
    if call.is_host:
        return "fallback" if call.op.reason else "python"
    return "fused" if call.members else "library"


def describe(call: Call) -> str:
    names = " + ".join(member.name for member in call.members or [call])
    views = (call.members[-1] if call.members else call).writes.values()
    shapes = (
        f"{str(v.dtype).removeprefix('torch.')}[{','.join(map(text_of, v.shape))}]" for v in views
    )
    reason = f" ({call.op.reason})" if call.is_host and call.op.reason else ""
    return f"{names} -> {', '.join(shapes)}{reason}"


def _drawing(calls: Sequence[Call]) -> str:
    """In Graphviz's language, whose strings are JSON's."""
    colours = {"fused": "palegreen", "library": "white", "python": "khaki", "fallback": "salmon"}
    lines = ["digraph program {", "  node [shape=box style=filled]"]
    writers: dict[Buffer, list[int]] = {}
    for index, call in enumerate(calls):
        label = json.dumps(describe(call), ensure_ascii=False)
        lines.append(f"  {index} [label={label} fillcolor={colours[_kind(call)]}]")
        sources = {writer for view in call.inputs for writer in writers.get(view.buffer, ())}
        lines += [f"  {source} -> {index}" for source in sorted(sources)]
        for view in call.writes.values():
            writers.setdefault(view.buffer, []).append(index)
    return "\n".join([*lines, "}\n"])


def tell(title: str, calls: Sequence[Call], folded: int, options: Options) -> None:
    if not options.explain:
        return
    number, kinds = next(_programs), [_kind(call) for call in calls]
    lines = [
        f"halograd: program {number}, {title}: {len(calls)} calls, {kinds.count('fused')} fused, "
        f"{kinds.count('fallback')} fallbacks, and {folded} that run once"
    ]
    lines += [
        f"  {kind:8}  {describe(call)}  {call.source}".rstrip()
        for kind, call in zip(kinds, calls, strict=True)
    ]
    print("\n".join(lines), file=sys.stderr)
    if not isinstance(options.explain, bool):
        Path(options.explain).mkdir(parents=True, exist_ok=True)
        Path(options.explain, f"{os.getpid()}-{number}.dot").write_text(
            _drawing(calls), encoding="utf-8"
        )
