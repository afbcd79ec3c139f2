"""The packs that `./dev gpu` checks: the library's, the examples' and one of its own."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools.process import Command, DevError, cpu_count, run_quietly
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
    Pack("mamba", BUILD / "examples" / "selective_scan"),
    Pack("local_attention", BUILD / "examples" / "windowed_attention"),
    Pack("computed_indices", BUILD / "tests" / "gpu"),
)


@dataclass(frozen=True)
class Op:
    name: str
    pack: Pack

    def check_command(self, device: str, options: Sequence[str]) -> Command:
        return [COMMAND, "check", self.name, "--device", device, *options, *self.pack.options()]

    def patterns(self, device: str = "opencl") -> list[str]:
        """Of each of its kernels."""
        command = [str(COMMAND), "explain", self.name, "--device", device, *self.pack.options()]
        explanation = run_quietly(command, f"cannot explain {self.name}")
        # Only a kernel's line is followed by loops.
        kernel = r"^( +)\S.*: ([a-z ]+)(?:, innermost .*)?\n\1    \S"
        return [pattern for _, pattern in re.findall(kernel, explanation, re.MULTILINE)]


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


@functools.cache
def patterns_by_op(ops: tuple[Op, ...], device: str) -> dict[str, list[str]]:
    with ThreadPoolExecutor(cpu_count()) as pool:
        return dict(zip((op.name for op in ops), pool.map(lambda op: op.patterns(device), ops)))


def of_each_pattern(ops: list[Op], device: str) -> list[Op]:
    """Kernels of one pattern share their schedule, and so most of their faults."""
    chosen = cover(patterns_by_op(tuple(ops), device))
    print("; ".join(f"{pattern}: {name}" for pattern, name in chosen.items()), flush=True)
    return [op for op in ops if op.name in chosen.values()]


def cover(kernels_by_op: Mapping[str, list[str]]) -> dict[str, str]:
    """For each pattern, the op with the fewest kernels of those that have it."""
    chosen: dict[str, str] = {}
    for name in sorted(kernels_by_op, key=lambda name: len(kernels_by_op[name])):
        for pattern in kernels_by_op[name]:
            chosen.setdefault(pattern, name)
    return chosen
