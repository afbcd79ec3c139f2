"""Runs clang-tidy on the build's compile commands, and remembers what has passed."""

from __future__ import annotations

import hashlib
import json
import re
import shlex
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from tools import cache, pins, pytorch, toolchain
from tools.build import build
from tools.process import capture, cpu_count, run_quietly, say
from tools.project import BUILD, ROOT


@dataclass(frozen=True)
class Unit:
    """Source files of one folder that are compiled as one, and how."""

    files: list[Path]
    compiler: str
    flags: list[str]

    @staticmethod
    def parse(entry: dict[str, str]) -> Unit:
        """Reads an entry of compile_commands.json. clang cannot use GCC's precompiled header."""
        compiler, *words = shlex.split(entry["command"])
        flags = []
        while words:
            word = words.pop(0)
            if word in ("-o", "-c") or (word == "-include" and "cmake_pch" in words[0]):
                words.pop(0)
            elif word not in ("-Winvalid-pch", "-Werror"):
                flags.append(word)
        files = [Path(entry["file"])]
        if files[0].parent.name == "Unity":
            files = list(map(Path, re.findall(r'^#include "(.*)"$', files[0].read_text(), re.M)))
        return Unit([file.resolve() for file in files], compiler, flags)

    def inputs(self) -> list[Path]:
        """The files, and the project's own and generated headers that they include."""
        *others, last = self.files
        included = [word for file in others for word in ("-include", file)]
        rule = run_quietly(
            [self.compiler, *self.flags, "-M", "-MT", "unit", *included, last],
            f"cannot preprocess {last}",
            BUILD,
        )
        paths = [(BUILD / word).resolve() for word in shlex.split(rule.replace("\\\n", ""))[1:]]
        return [path for path in paths if path.is_relative_to(ROOT)]


def check(files: list[Path]) -> bool:
    """Checks those of `files` that the build compiles, and through them the headers."""
    # The runtime's build writes the typed headers that most other files include.
    has_binding = any(file.is_relative_to(ROOT / "python") for file in files)
    python = pytorch.environment().python if has_binding else None
    build("halograd_runtime", with_test_libraries=True, python=python)
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    wanted = select([Unit.parse(entry) for entry in entries], files)
    program = toolchain.program("clang-tidy")
    with ThreadPoolExecutor(cpu_count()) as pool:
        return all(list(pool.map(lambda unit: _check_unit(program, unit), wanted)))


def select(units: list[Unit], files: list[Path]) -> list[Unit]:
    """The units, cut down so that they hold each of `files` once, and the largest first."""
    left = set(files)
    chosen = []
    for unit in sorted(units, key=lambda unit: -len(unit.files)):
        if own := [file for file in unit.files if file in left]:
            chosen.append(replace(unit, files=own))
            left -= set(own)
    return chosen


def fingerprint(flags: list[str], inputs: list[Path], root: Path = ROOT) -> str:
    """Covers all that can change the verdict, but not where the clone lies."""
    configs = {folder / ".clang-tidy" for path in inputs for folder in path.parents}
    paths = sorted(path for path in {*inputs, *configs} if path.is_relative_to(root))
    contents = [(str(p), hashlib.sha256(p.read_bytes()).hexdigest()) for p in paths if p.exists()]
    described = repr((pins.WHEELS["clang-tidy"], flags, contents)).replace(str(root), "")
    return hashlib.sha256(described.encode()).hexdigest()


def _check_unit(program: Path, unit: Unit) -> bool:
    passed = cache.root() / "clang-tidy-passes" / fingerprint(unit.flags, unit.inputs())
    if passed.exists():
        return True
    first = unit.files[0]
    config = next(path for folder in first.parents if (path := folder / ".clang-tidy").exists())
    options = ["--quiet", "--warnings-as-errors=*", f"--config-file={config}"]
    flags = [*unit.flags, "-Wno-unknown-warning-option"]
    # Under this name, clang's analyzer looks into the included sources too.
    with tempfile.NamedTemporaryFile(
        "w", prefix="UnifiedSource", suffix=first.suffix, dir=BUILD
    ) as whole:
        whole.writelines(f'#include "{file}"  // NOLINT\n' for file in unit.files)
        whole.flush()
        result = capture([program, *options, whole.name, "--", *flags], BUILD)
    name = (first.parent if len(unit.files) > 1 else first).relative_to(ROOT)
    if result.returncode != 0:
        say(f"  {name}: failed\n{result.stdout}")
        return False
    say(f"  {name}")
    passed.parent.mkdir(parents=True, exist_ok=True)
    passed.touch()
    return True
