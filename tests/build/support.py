"""Paths from ctest, and the steps of building a CMake project."""

import os
import shutil
import subprocess
from pathlib import Path

PROJECTS = Path(__file__).resolve().parent / "projects"
ROOT = PROJECTS.parents[2]
BUILD = Path(os.environ["HG_BUILD"])
SCRATCH = Path(os.environ["HG_SCRATCH"])
PREFIX = SCRATCH / "prefix"
CMAKE = os.environ["HG_CMAKE"]
IS_FULL = "HALOGRAD_TEST_FULL" in os.environ
# For projects that build all of halograd again. The kernels are optimized all the same.
UNOPTIMIZED = {"CMAKE_BUILD_TYPE": "Debug", "CMAKE_CXX_FLAGS_DEBUG": "-O0"}


def attempt(*command, **options):
    return subprocess.run(
        [str(word) for word in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
        **options,
    )


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout[-6000:]}"
    return result.stdout


def fresh(name):
    folder = SCRATCH / name
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def configure(source, name, **variables):
    build = fresh(name)
    variables.setdefault("CMAKE_PREFIX_PATH", PREFIX)
    variables["CMAKE_MAKE_PROGRAM"] = os.environ["HG_MAKE"]
    defines = [f"-D{key}={value}" for key, value in variables.items()]
    run(CMAKE, "-S", source, "-B", build, "-G", os.environ["HG_GENERATOR"], *defines)
    return build


def build_and_test(source, name, **variables):
    build = configure(source, name, **variables)
    run(CMAKE, "--build", build, "--parallel", os.cpu_count())
    return run(os.environ["HG_CTEST"], "--test-dir", build, "--verbose", "--no-tests=error")
