"""The packs that `./dev gpu` checks: the library's and the examples'."""

from __future__ import annotations

import functools
import json
import re
from dataclasses import dataclass
from pathlib import Path

from tools.process import DevError, run_quietly
from tools.project import BUILD

COMMAND = BUILD / "bin" / "halograd"


@dataclass(frozen=True)
class Pack:
    target: str
    folder: Path
    is_loaded: bool = True  # The command has the library's ops built in.

    def targets(self, device: str) -> list[str]:
        own = f"{self.target}_pack" if self.is_loaded else "halograd_cli"
        return [own, f"{self.target}_{device}_pack"]

    def options(self) -> list[str]:
        return ["--pack", str(self.folder / f"{self.target}.hgpack")] if self.is_loaded else []

    def sources(self, device: str) -> list[Path]:
        """Each kernel's PTX or OpenCL C."""
        return sorted((self.folder / f"{self.target}.pack" / device).glob("*.cache/*.src"))


PACKS = (
    Pack("halograd_library", BUILD / "ops", is_loaded=False),
    Pack("my_ops", BUILD / "examples" / "custom_op"),
    Pack("own_schedule", BUILD / "examples" / "own_schedule"),
    Pack("plain_halide", BUILD / "examples" / "plain_halide"),
)


@dataclass(frozen=True)
class Op:
    name: str
    pack: Pack

    def patterns(self) -> list[str]:
        """Of each of its OpenCL kernels."""
        known = _known_patterns()
        command = [str(COMMAND), "explain", self.name, "--device", "opencl", *self.pack.options()]
        explanation = run_quietly(command, f"cannot explain {self.name}")
        found = re.findall(r": ([a-z ]+)(?:, innermost .*)?$", explanation, re.MULTILINE)
        return [pattern for pattern in found if pattern in known]


@functools.cache
def _known_patterns() -> set[str]:
    return {
        source.with_suffix(".txt").read_text().partition("\n")[0]
        for pack in PACKS
        for source in pack.sources("opencl")
    }


def targets(device: str) -> list[str]:
    return [target for pack in PACKS for target in pack.targets(device)]


def find_ops(names: list[str]) -> list[Op]:
    """Those that are named, or all. Their packs must be built."""
    ops = []
    for pack in PACKS:
        listing = run_quietly([COMMAND, "list", "--json", *pack.options()], "cannot list the ops")
        ops += [Op(entry["name"], pack) for entry in json.loads(listing)]
    if unknown := set(names) - {op.name for op in ops}:
        raise DevError(f"there is no op named {min(unknown)}")
    return [op for op in ops if not names or op.name in names]
