"""Running programs, and the error that is shown without a traceback."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Union

from tools.project import ROOT

Command = Sequence[Union[str, Path]]


class DevError(Exception):
    """A failure that the user can act on."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def cpu_count() -> int:
    return len(os.sched_getaffinity(0))


def succeeds(command: Command, env: Mapping[str, str] | None = None) -> bool:
    """Runs `command` in the project's root, with `env` added to the environment."""
    words = [str(word) for word in command]
    return subprocess.call(words, cwd=ROOT, env={**os.environ, **(env or {})}) == 0


def capture(
    command: Command, cwd: Path = ROOT, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs `command`, and keeps both of its output streams in `stdout`."""
    return subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )


def run_quietly(command: Command, failure: str, cwd: Path = ROOT) -> str:
    """Gives the output of `command`. If it fails, the error is `failure` and the output's end."""
    result = capture(command, cwd)
    if result.returncode != 0:
        raise DevError("\n".join([f"{failure}:", *result.stdout.strip().splitlines()[-30:]]))
    return result.stdout
