"""The programs and libraries that the build and the linters use."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from tools import cache, conda, pins, wheels
from tools.process import DevError, capture, say

# Where the native program lies in each wheel. The wheels' Python launchers only add delay.
_PROGRAMS = {
    "clang-format": ("clang-format", "clang_format/data/bin/clang-format"),
    "clang-tidy": ("clang-tidy", "clang_tidy/data/bin/clang-tidy"),
    "cmake": ("cmake", "cmake/data/bin/cmake"),
    "ctest": ("cmake", "cmake/data/bin/ctest"),
    "ninja": ("ninja", "bin/ninja"),
    "ruff": ("ruff", "bin/ruff"),
}

# By CMake's name: the oldest version that will do, and conda-forge's package.
COMMAND_LIBRARIES = {
    "CLI11": ("2.1", f"cli11={pins.CLI11}"),
    "nlohmann_json": ("3.9", f"nlohmann_json={pins.NLOHMANN_JSON}"),
}
TEST_LIBRARIES = {
    "Catch2": ("3", f"catch2={pins.CATCH2}"),
    "benchmark": ("1.7", f"benchmark={pins.GOOGLE_BENCHMARK}"),
}


def program(name: str) -> Path:
    wheel, path = _PROGRAMS[name]
    return wheels.install(wheel) / path


def halide_package() -> Path:
    """The folder of HalideConfig.cmake: under Halide_ROOT, or the wheel's, or an installed one."""
    if os.environ.get("Halide_ROOT"):  # noqa: SIM112 - CMake spells it so.
        why_no_wheel = "Halide_ROOT is set, so the wheel was not tried."
    else:
        try:
            # Only the C++ library is used, so the wheel for any version of Python will do.
            wheel = wheels.install("halide", "--python-version=3.11")
            return next(wheel.glob("halide/lib*/cmake/Halide"))
        except DevError as error:
            why_no_wheel = str(error)
    installed = find_installed("Halide", "21")
    if installed is None:
        raise DevError(
            f"{why_no_wheel}\nNo installed Halide 21 was found. "
            "Install it, and name its folder in Halide_ROOT or CMAKE_PREFIX_PATH."
        )
    return installed


def nanobind_package() -> Path:
    return wheels.install("nanobind", "--python-version=3.11") / "nanobind" / "cmake"


def library_package(name: str) -> Path | None:
    """The folder of the library's CMake package, or None if CMake has to build it from source."""
    oldest, package = (COMMAND_LIBRARIES | TEST_LIBRARIES)[name]
    installed = find_installed(name, oldest)
    if installed or not conda.find_tool():
        return installed
    try:
        prefix = cache.entry(package.replace("=", "-"), lambda to: conda.create(to, package))
    except DevError as error:
        say(f"{error}\n{name} will be built from source instead.")
        return None
    return next(prefix.glob(f"*/cmake/{name}"))


def find_installed(name: str, version: str) -> Path | None:
    """Asks CMake itself, so that its search paths and variables all apply."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (work / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.28)\n"
            "project(probe C CXX)\n"
            f"find_package({name} {version} CONFIG REQUIRED)\n"
            f'file(WRITE found "${{{name}_DIR}}")\n'
        )
        ninja = f"-DCMAKE_MAKE_PROGRAM={program('ninja')}"
        capture([program("cmake"), "-GNinja", ninja, "-S", work, "-B", work / "build"])
        return Path((work / "found").read_text()) if (work / "found").exists() else None
