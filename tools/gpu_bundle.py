"""`./dev gpu --bundle`: the CUDA checks and the benchmark, for a machine with only a driver."""

from __future__ import annotations

import shutil
import tarfile
import tempfile
from pathlib import Path

from tools import cache, conda, gpu_bench, gpu_checks, gpu_demo, pins, toolchain, wheels
from tools.build import configure, read_cmake_cache
from tools.gpu_packs import COMMAND, PACKS, targets
from tools.process import DevError, cpu_count, run_quietly, say, succeeds
from tools.project import BUILD, ROOT

MOST_BYTES = 50_000_000
PYTHON = "3.12"
TARGETS = (
    *targets("cuda"),
    *(program.name for program in (gpu_bench.PROGRAM, gpu_checks.API_TESTS, gpu_demo.PROGRAM)),
    "halograd_native",
)
_TREE = ROOT / "build-bundle"
_ANY_X86 = "x86-64-linux"
_SOURCES = (
    "bench/__init__.py",
    "bench/peers/*.py",
    "tools/*.py",
    "python/halograd/**/*.py",
    "tests/python/conftest.py",
    "tests/python/cuda_double/*.*",
    gpu_checks.TORCH_TESTS,
)


def write(folder: Path, python: Path | None = None) -> bool:
    """`python` has the version of the GPU machine's."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise DevError(f"{folder}: is not an empty folder")
    if python is None:
        packages = (f"python={PYTHON}", "pip")
        prefix = cache.entry(f"python-{PYTHON}", lambda to: conda.create(to, *packages))
        python = prefix / "bin" / "python"
    elif not python.is_file():
        raise DevError(f"{python}: is not a file")
    _build_for_any_processor(python)
    pack_up(_TREE, python, folder)
    return True


def pack_up(tree: Path, python: Path, folder: Path) -> None:
    """From a tree in which TARGETS are built. Unpacked, they would be too large."""
    with tempfile.TemporaryDirectory() as contents:
        _gather(tree, python, Path(contents))
        say("Compressing")
        folder.mkdir(parents=True, exist_ok=True)
        with tarfile.open(folder / "contents.tar.xz", "w:xz", preset=1) as archive:
            archive.add(contents, "contents")
    shutil.copy(ROOT / "tests" / "gpu" / "bundle" / "run", folder)
    print(f"{folder} has {require_small(folder) / 1e6:.1f} MB. On the GPU machine, start its `run`")


def _build_for_any_processor(python: Path) -> None:
    """In a tree of its own, since build/ holds kernels for this machine's processor alone."""
    configure(with_test_libraries=True)
    found = read_cmake_cache(BUILD / "CMakeCache.txt")
    shared = (
        *("CMAKE_MAKE_PROGRAM", "CMAKE_DISABLE_FIND_PACKAGE_Halide_Python", "Halide_DIR"),
        *("HALOGRAD_DOWNLOAD_DIR", "HALOGRAD_WARNINGS_AS_ERRORS"),
        *(f"{name}_DIR" for name in toolchain.COMMAND_LIBRARIES | toolchain.TEST_LIBRARIES),
    )
    settings = {name: found[name] for name in shared} | {
        "HALOGRAD_TARGET": _ANY_X86,
        "HALOGRAD_BUILD_PYTHON": "ON",
        "Python_EXECUTABLE": str(python),
        "nanobind_DIR": str(toolchain.nanobind_package()),
    }
    say(f"Configuring {_TREE.name}/")
    define = [f"-D{name}={value}" for name, value in settings.items()]
    # Afresh, or CMake would keep the headers of an earlier Python.
    cmake = [str(toolchain.program("cmake")), "--preset=all", "--fresh", "-B", str(_TREE)]
    run_quietly([*cmake, *define], "CMake failed")
    if not succeeds([toolchain.program("ninja"), "-C", _TREE, f"-j{cpu_count()}", *TARGETS]):
        raise DevError("the build failed")


def _gather(tree: Path, python: Path, contents: Path) -> None:
    """Lays the files out as in the project, so that its tools find them."""

    def copy(file: Path, place: Path) -> Path:
        (contents / place).parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(file, contents / place))

    def copy_built(file: Path) -> Path:
        return copy(tree / file.relative_to(BUILD), file.relative_to(ROOT))

    for pattern in _SOURCES:
        for file in ROOT.glob(pattern):
            copy(file, file.relative_to(ROOT))
    copy_built(BUILD / "halograd.cuda.hgpack")
    for pack in PACKS:
        for device in ("", ".cuda") if pack.is_loaded else ():
            copy_built(pack.folder / f"{pack.target}{device}.hgpack")

    ask = "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))"
    suffix = run_quietly([python, "-c", ask], f"cannot run {python}").strip()
    extension = Path("python", "halograd", f"_native{suffix}")
    programs = (COMMAND, gpu_bench.PROGRAM, gpu_checks.API_TESTS, gpu_demo.PROGRAM)
    code = [
        *map(copy_built, (*programs, BUILD / "libhalograd.so")),
        copy(tree / extension, extension),
    ]
    # Not the packs, whose seals cover all their bytes.
    run_quietly(["strip", *code], "cannot strip the programs")

    pytest = next(pin for pin in pins.PYTHON_TESTS if pin.startswith("pytest=="))
    modules = cache.entry(
        f"{pytest}{suffix}",
        lambda to: wheels.pip_install(to, [pytest], "--no-compile", python=python),
    )
    shutil.copytree(modules, contents / "python", dirs_exist_ok=True)


def require_small(folder: Path) -> int:
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    if size >= MOST_BYTES:
        raise DevError(
            f"{folder}: has {size / 1e6:.1f} MB, and must stay under {MOST_BYTES / 1e6:.0f}"
        )
    return size
