"""The backend's settings."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Options:
    # True prints each program. A folder gets a drawing of each too.
    explain: bool | str | os.PathLike[str] = False
    # A fallback is an error.
    strict: bool = False
    # It compiles a kernel for each group that can be fused, however little that saves.
    fuse_all: bool = False


def read_options(given: Mapping[str, Any]) -> Options:
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := sorted(set(given) - set(known)):
        raise ValueError(f"halograd: options: has no {unknown[0]!r}, only {', '.join(known)}")
    setting = os.environ.get("HALOGRAD_EXPLAIN", "")
    return Options(**{"explain": {"": False, "0": False, "1": True}.get(setting, setting), **given})
