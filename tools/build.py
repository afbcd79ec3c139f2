"""Configuring and building the one build tree that all verbs share."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from tools import cache, toolchain
from tools.process import DevError, cpu_count, run_quietly, say, succeeds
from tools.project import BUILD

_TEST_OPTIONS = ("HALOGRAD_BUILD_TESTS", "HALOGRAD_BUILD_BENCHMARKS")
# CMake saves its variables even when it fails, so they alone do not show that it finished.
_CONFIGURED = BUILD / ".configured"


def build(*targets: str, with_test_libraries: bool = False, python: Path | None = None) -> None:
    """`python` is the interpreter for which to build the extension."""
    configure(with_test_libraries, python)
    if not succeeds([toolchain.program("ninja"), "-C", BUILD, f"-j{cpu_count()}", *targets]):
        raise DevError("the build failed")


def configure(with_test_libraries: bool, python: Path | None = None) -> None:
    """Runs CMake, unless the build tree already has the wanted settings."""
    current = read_cmake_cache(BUILD / "CMakeCache.txt") if _CONFIGURED.exists() else {}
    wanted = _tool_settings() | _test_settings(current, with_test_libraries)
    wanted |= _packages(_missing(current, toolchain.COMMAND_LIBRARIES))
    wanted |= _python_settings(current, python)
    if wanted.items() <= current.items() and (BUILD / "build.ninja").exists():
        return
    say("Configuring build/")
    _CONFIGURED.unlink(missing_ok=True)
    # Halide's helper package must be looked up again, beside the Halide that is now in use.
    forget = "-UHalideHelpers_DIR"
    define = [f"-D{name}={value}" for name, value in wanted.items()]
    run_quietly([toolchain.program("cmake"), "--preset=release", forget, *define], "CMake failed")
    _CONFIGURED.touch()


def read_cmake_cache(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    return dict(re.findall(r"^(\w+):\w+=(.*)$", path.read_text(), re.MULTILINE))


def _tool_settings() -> dict[str, str]:
    settings = {
        "CMAKE_MAKE_PROGRAM": str(toolchain.program("ninja")),
        "Halide_DIR": str(toolchain.halide_package()),
        # Halide would look for Python's development headers, which only the extension needs.
        "CMAKE_DISABLE_FIND_PACKAGE_Halide_Python": "ON",
        "HALOGRAD_DOWNLOAD_DIR": str(cache.root() / "downloads"),
    }
    if strict := os.environ.get("HALOGRAD_WARNINGS_AS_ERRORS"):
        settings["HALOGRAD_WARNINGS_AS_ERRORS"] = strict
    return settings


def _python_settings(current: dict[str, str], python: Path | None) -> dict[str, str]:
    if python is None:
        # As with the tests, it stays on for as long as what it needs is there.
        paths = [current.get(name, "") for name in ("Python_EXECUTABLE", "nanobind_DIR")]
        is_set_up = all(path and Path(path).exists() for path in paths)
        return {} if is_set_up else {"HALOGRAD_BUILD_PYTHON": "OFF"}
    return {
        "HALOGRAD_BUILD_PYTHON": "ON",
        "Python_EXECUTABLE": str(python),
        "nanobind_DIR": str(toolchain.nanobind_package()),
    }


def _test_settings(current: dict[str, str], needed: bool) -> dict[str, str]:
    missing = _missing(current, toolchain.TEST_LIBRARIES)
    if not needed:
        # Switching the tests off would make Ninja forget that they are up to date.
        return dict.fromkeys(_TEST_OPTIONS, "OFF") if missing else {}
    return dict.fromkeys(_TEST_OPTIONS, "ON") | _packages(missing)


def _missing(current: dict[str, str], libraries: Iterable[str]) -> list[str]:
    packages = {name: current.get(f"{name}_DIR", "") for name in libraries}
    # NOTFOUND means that CMake built the library from source.
    return [
        name
        for name, folder in packages.items()
        if not (folder.endswith("-NOTFOUND") or (folder and Path(folder).is_dir()))
    ]


def _packages(libraries: Iterable[str]) -> dict[str, str]:
    found = {name: toolchain.library_package(name) for name in libraries}
    return {f"{name}_DIR": str(package) for name, package in found.items() if package}
