"""Building a pack from a file of ops, with the CMake project in _sdk."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path

SDK = Path(__file__).parent / "_sdk"
_HINT = 'Install the build tools with: pip install "halograd[build]"'
# CMake splits a path at a semicolon and the linker at a comma. The others upset CMake or Ninja.
_UNSAFE_IN_PATHS = re.compile(r'[,;"\\|\n]')
# More than a build writes at once.
_ROOM_FOR_A_BUILD = 32 << 20


class BuildError(RuntimeError):
    """A file of ops did not build. The message holds what the compiler said."""

    __module__ = "halograd"


def cmake_module_path() -> str:
    """The folder for CMAKE_MODULE_PATH, after which `include(HalogradModels)` works."""
    return str(SDK / "cmake")


def build_pack(
    source: Path, folder: Path, tuning: Path | None = None, device: str | None = None
) -> Path:
    """Builds in the empty `folder`, and gives the pack's path. The device's pack lies beside it."""
    pack = re.sub(r"\W", "_", source.stem, flags=re.ASCII) + "_ops"
    # CMake then never meets the user's path, whatever its characters and its suffix.
    wrapper = folder / "source.cpp"
    wrapper.write_bytes(b'#include "' + os.fsencode(source) + b'"\n')
    table = folder / "tuning.txt"
    if tuning:
        table.symlink_to(tuning)
    cmake, halide = _program("cmake"), _halide_settings()
    settings = {
        "PACK": pack,
        "SOURCE": wrapper,
        "TUNING": table if tuning else "",
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_MAKE_PROGRAM": _program("ninja"),
        "CMAKE_DISABLE_FIND_PACKAGE_Halide_Python": "ON",
        **halide,
    }
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    configured = _run([cmake, "-GNinja", "-S", str(SDK), "-B", str(folder), *defines])
    if configured.returncode != 0:
        _blame_the_folders(source, folder, halide.values())
        needs = "a C++20 compiler, CMake 3.28 and Halide 21"
        raise BuildError(f"building {source} needs {needs}. {_HINT}\n{configured.stdout.strip()}")
    targets = ["all", f"{pack}_{device}_pack"] if device else ["all"]
    built = _run([cmake, "--build", str(folder), "--target", *targets])
    log = built.stdout.replace(str(table), str(tuning))
    if built.returncode != 0:
        _blame_the_folders(source, folder, halide.values())
        raise BuildError(f"{source} does not build:\n{_diagnostics(log, wrapper)}")
    for line in log.splitlines():
        if (tuning and line.startswith(f"{tuning}:")) or ": warning: in the op " in line:
            warnings.warn(line, stacklevel=1)
    return folder / f"{pack}.hgpack"


def _blame_the_folders(source: Path, folder: Path, tools: Iterable[Path]) -> None:
    """Raises if they explain a failure. The tools' own messages hide these causes."""
    for path in (folder, SDK, *tools):
        if unsafe := _UNSAFE_IN_PATHS.search(str(path)):
            raise BuildError(
                f"cannot build {source}: the build tools do not take the character "
                f"{unsafe[0]!r} in the path {path}"
            )
    check_room(source, folder.resolve())
    check_room(source, folder.parent)


def check_room(source: Path, folder: Path) -> None:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, _ROOM_FOR_A_BUILD)
    except OSError as error:
        raise failed_write(source, folder, error) from error


def failed_write(source: Path, place: Path | str, error: OSError) -> BuildError:
    return BuildError(f"cannot build {source}: writing to {place} fails: {error.strerror}")


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "NINJA_STATUS": "[step] ", "CLICOLOR_FORCE": "0"},
        text=True,
        errors="replace",
        check=False,
    )


def _diagnostics(log: str, wrapper: Path) -> str:
    """Ninja's log without its progress and its command lines."""
    log = re.sub(r"^FAILED: .*\n.*\n", "", log, flags=re.MULTILINE)
    noise = ("[step] ", "ninja: ")
    lines = log.splitlines()
    return "\n".join(x for x in lines if not x.startswith(noise) and f"{wrapper.name}:1" not in x)


def package_folder(name: str) -> Path | None:
    """Without importing it: Halide's module would load LLVM into this process."""
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _program(name: str) -> str:
    """The environment's own copy comes first, whether or not the environment is activated."""
    wheel = package_folder(name)
    folders = [str(wheel / "data" / "bin")] if wheel else []
    folders += [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    found = shutil.which(name, path=os.pathsep.join(folders))
    if found is None:
        raise BuildError(f"building ops needs {name}. {_HINT}")
    return found


def _halide_settings() -> dict[str, Path]:
    """With Halide_ROOT, or with no wheel, CMake does the search."""
    wheel = None if os.environ.get("Halide_ROOT") else package_folder("halide")  # noqa: SIM112
    package = next(wheel.glob("lib*/cmake/Halide"), None) if wheel else None
    return {"Halide_DIR": package} if package else {}
