"""Exported libraries in C programs."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from embedding import models

import halograd

pytestmark = pytest.mark.xdist_group("export")

HERE = Path(__file__).with_name("embedding")
NAMES = ("first", "second")
COUNTING = "-Wl,--wrap=malloc,--wrap=aligned_alloc,--wrap=_Znwm"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_host(printed):
    """Gives its counts of allocations at first and later."""
    first, second, at_first, later, loops = map(float, printed.split())
    model, losses = models.Network(), []
    optimizer = models.new_optimizer(model)
    for _ in range(5):
        optimizer.zero_grad()
        losses.append(model(models.example()))
        losses[-1].backward()
        optimizer.step()
    assert [first, second] == pytest.approx([losses[0].item(), losses[-1].item()], rel=1e-4)
    assert loops > 0
    return at_first, later


def build_and_run(folder, target, compiler, suffix, *launcher):
    for name in NAMES:
        models.export(folder, name, target)
    flags = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I.", COUNTING]
    libraries = [f"lib{name}.{suffix}" for name in NAMES]
    run(compiler, *flags, HERE / "host.c", *libraries, "-lstdc++", "-lm", "-o", "host", cwd=folder)
    weights = [f"{name}.safetensors" for name in NAMES]
    return check_host(run(*launcher, "./host", *weights, cwd=folder, env={"LD_LIBRARY_PATH": "."}))


def test_two_static_libraries_allocate_only_in_their_first_calls(tmp_path):
    at_first, later = build_and_run(tmp_path, "host", "cc", "a")
    assert at_first > 0
    assert later == 0


@pytest.mark.parametrize("target", ["host", pytest.param("portable", marks=pytest.mark.full)])
def test_two_shared_libraries_need_nothing_of_ours_and_show_only_their_names(target, tmp_path):
    folder = tmp_path / 'a "folder" with $odd; é'
    build_and_run(folder, target, "cc", "so")
    for suffix, flag in (("so", "--dynamic"), ("a", "--extern-only")):
        symbols = run("nm", flag, "--defined-only", "-j", folder / f"libfirst.{suffix}").split()
        assert symbols and all(name.startswith("first_") or name.endswith(":") for name in symbols)
    needed = [x for x in run("readelf", "-d", folder / "libfirst.so").splitlines() if "NEEDED" in x]
    system = ("libc.", "libm.", "libstdc++.", "libgcc_s.", "libdl.", "libpthread.", "ld-linux")
    assert all(any(name in line for name in system) for line in needed)


@pytest.mark.full
def test_aarch64_runs_under_qemu(tmp_path):
    qemu = shutil.which("qemu-aarch64")
    if not qemu or not shutil.which("aarch64-linux-gnu-g++"):
        pytest.skip("it needs qemu-user and g++-aarch64-linux-gnu")
    build_and_run(
        tmp_path, "aarch64", "aarch64-linux-gnu-gcc", "so", qemu, "-L", "/usr/aarch64-linux-gnu"
    )


def test_cmake_exports_one_model_and_finds_another(tmp_path):
    models.export(tmp_path / "second", "second")
    (tmp_path / "CMakeLists.txt").write_text(f"""
cmake_minimum_required(VERSION 3.28)
project(host C)
include(HalogradModels)
halograd_add_model(first SCRIPT "{HERE}/models.py" ARGS first)
find_package(second REQUIRED PATHS second)
add_executable(host "{HERE}/host.c")
target_link_libraries(host PRIVATE first second::second stdc++ {COUNTING})
""")
    settings = [
        f"-DCMAKE_MODULE_PATH={halograd.cmake_module_path()}",
        f"-DPython_EXECUTABLE={sys.executable}",
    ]
    run("cmake", "-GNinja", "-S.", "-Bbuild", *settings, cwd=tmp_path)
    assert "Exporting" in run("ninja", "-Cbuild", cwd=tmp_path)
    assert "no work" in run("ninja", "-Cbuild", cwd=tmp_path)
    weights = ["build/first.model/first.safetensors", "second/second.safetensors"]
    check_host(run("build/host", *weights, cwd=tmp_path))
