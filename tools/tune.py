"""`./dev tune`: builds the command, and runs `halograd tune` on the library or on a pack."""

from __future__ import annotations

import os
from typing import NoReturn

from tools.build import build
from tools.project import BUILD, ROOT

COMMAND = BUILD / "bin" / "halograd"
TABLE = ROOT / "schedules" / "tuning" / "cpu.txt"


def run(words: list[str]) -> NoReturn:
    build("runtime/all")
    # In this process's place, it gets Ctrl-C itself and has the last word.
    os.execv(COMMAND, [str(COMMAND), "tune", *with_defaults(words)])


def with_defaults(words: list[str]) -> list[str]:
    """Of an option that is given twice the last counts, so the user's own --table wins."""
    if any(word.partition("=")[0] in ("--pack", "--build") for word in words):
        return words
    return ["--build", str(BUILD / "ops" / "halograd_library.pack"), "--table", str(TABLE), *words]
