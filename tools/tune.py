"""`./dev tune`: builds the command, and runs `halograd tune` on the library or on a pack."""

from __future__ import annotations

import os
import re
from typing import NoReturn

from tools.build import build
from tools.project import BUILD, ROOT

COMMAND = BUILD / "bin" / "halograd"
TABLES = ROOT / "schedules" / "tuning"


def run(words: list[str]) -> NoReturn:
    device = device_of(words)
    build("runtime/all", "halograd_cli", *([f"halograd_library_{device}_pack"] if device else []))
    # In this process's place, it gets Ctrl-C itself and has the last word.
    os.execv(COMMAND, [str(COMMAND), "tune", *with_defaults(words)])


def device_of(words: list[str]) -> str | None:
    """The kind of GPU that the last --device names."""
    named = re.findall(r"(?:^| )--device[ =](\w+)", " ".join(words))
    return named[-1] if named and named[-1] in ("cuda", "opencl") else None


def with_defaults(words: list[str]) -> list[str]:
    """Of an option that is given twice the last counts, so the user's own --table wins."""
    if any(word.partition("=")[0] in ("--pack", "--build") for word in words):
        return words
    table = TABLES / ("gpu.txt" if device_of(words) else "cpu.txt")
    return ["--build", str(BUILD / "ops" / "halograd_library.pack"), "--table", str(table), *words]
