"""`./dev test`: the tests of these tools, of the C++ library and of the Python package."""

from __future__ import annotations

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools import pins, pytorch, toolchain
from tools.build import build, configure
from tools.process import Command, capture, cpu_count, say, succeeds
from tools.project import BUILD

# With this variable the sweeps take every case, and the slow tests run too.
_FULL = "HALOGRAD_TEST_FULL"
_ONE_THREAD = {"OMP_NUM_THREADS": "1"}
# What leans most on PyTorch's internals: dispatch, symbolic sizes, autograd and its transforms.
_SHORT_SUITE = [
    *(f"tests/python/test_torch_{name}.py" for name in ("accelerate", "docs", "fusions", "ops")),
    *(
        f"tests/python/test_{name}.py"
        for name in ("compile", "export", "followed_tensors", "random")
    ),
    # All but the last are slow, and that expects the usual version's choice of calls to refuse.
    "-k=not (inductor or imported_first or checkpoint_draws or pytorchs_threads"
    " or models_train or cache_survives or although)",
]


def run(part: str | None, options: list[str], is_full: bool) -> bool:
    """Runs one part, whose runner gets `options`, or all parts."""
    if is_full or "--full" in options:
        os.environ[_FULL] = "1"
    if part is not None:
        return PARTS[part]([option for option in options if option != "--full"])
    parts = [name for name in PARTS if name != "versions" or _FULL in os.environ]
    configure(with_test_libraries=True, python=pytorch.environment().python)
    failed = [name for name in parts if not PARTS[name]([])]
    say(f"tests failed: {', '.join(failed)}" if failed else "all tests passed")
    return not failed


def run_python(words: list[str], requirements: list[str]) -> bool:
    python, variables = prepare_python(requirements)
    return succeeds([python, *words], variables)


def prepare_python(requirements: list[str]) -> tuple[Path, dict[str, str]]:
    """The Python of the tests, and the variables with which it imports the built halograd."""
    environment = pytorch.environment().with_packages("pytest", pins.PYTHON_TESTS)
    if requirements:
        environment = environment.with_packages("requirements", requirements)
    build("halograd_python", python=environment.python)
    variables = environment.with_modules(BUILD / "python").variables() | _build_tools()
    return environment.python, variables


def _build_tools() -> dict[str, str]:
    """Stands in for the extra `halograd[build]`, which halograd.load needs."""
    folders = [str(toolchain.program(name).parent) for name in ("cmake", "ninja")]
    return {
        "PATH": os.pathsep.join([*folders, os.environ.get("PATH", os.defpath)]),
        "Halide_ROOT": str(toolchain.halide_package()),
    }


def _tools(options: list[str]) -> bool:
    discover = ["-m", "unittest", "discover", "--buffer", "-s", "tests/tools"]
    return succeeds([sys.executable, *discover, *options])


def _cpp(options: list[str]) -> bool:
    build(with_test_libraries=True)
    settings: list[str | Path] = ["--test-dir", BUILD, "--output-on-failure", "--no-tests=error"]
    if _FULL not in os.environ:
        settings.append("--label-exclude=full")
    return succeeds([toolchain.program("ctest"), *settings, f"-j{cpu_count()}", *options])


def _python(options: list[str]) -> bool:
    # Each worker imports PyTorch's samples anew, which only pays for the whole suite.
    workers = [f"--numprocesses={min(cpu_count(), 8)}", "--dist=loadgroup"]
    return run_python(["-m", "pytest", *(options or workers)], [])


def _versions(options: list[str]) -> bool:
    """The short suite on the oldest and the newest PyTorch, side by side."""
    build("halograd_python", python=pytorch.environment().python)

    def passes(version: str) -> bool:
        environment = pytorch.other_version(version).with_packages("pytest", pins.PYTHON_TESTS)
        variables = environment.with_modules(BUILD / "python").variables() | _build_tools()
        pytest: Command = [environment.python, "-m", "pytest", "--quiet", "-p", "no:cacheprovider"]
        result = capture(
            [*pytest, *(options or _SHORT_SUITE)], env=variables | _ONE_THREAD | {_FULL: "1"}
        )
        say(f"With PyTorch {version}:\n{result.stdout}")
        return result.returncode == 0

    with ThreadPoolExecutor() as pool:
        return all(list(pool.map(passes, (pins.OLDEST_PYTORCH, pins.NEWEST_PYTORCH))))


PARTS = {"tools": _tools, "cpp": _cpp, "python": _python, "versions": _versions}
