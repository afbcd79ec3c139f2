"""`./dev gpu`: the checks of the GPU kernels that this machine allows."""

from __future__ import annotations

import argparse
import math
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tools import (
    cache,
    gpu_bench,
    gpu_bundle,
    gpu_checks,
    gpu_demo,
    gpu_devices,
    gpu_jobs,
    gpu_oclgrind,
    gpu_packs,
    gpu_ptxas,
    testing,
)
from tools.build import build
from tools.gpu_tally import Tally, excerpt, fail, read_test_cases, skip
from tools.process import DevError, capture, cpu_count
from tools.project import BUILD

# The checks in which CUDA's kernels could differ from OpenCL's, which have the same schedules.
_OF_THE_BACK_END = (
    "values",
    "forms",
    "whole vectors",
    "unaligned",
    "NaN and infinity",
    "in place",
    "bad arguments",
)


@dataclass(frozen=True)
class Scope:
    names: list[str]  # Of the ops to check. If it is empty, all or a sample.
    is_full: bool

    def ops(self, device: str, *targets: str) -> list[gpu_packs.Op]:
        _build(*gpu_packs.targets(device), *targets)
        ops = gpu_packs.find_ops(self.names)
        return gpu_packs.of_each_pattern(ops, device) if self.is_sample() else ops

    def is_sample(self) -> bool:
        return not (self.is_full or self.names)

    def effort(self) -> list[str]:
        return [] if self.is_full else ["--small"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"run only these, of {', '.join(PARTS)}")
    add("--op", action="append", default=[], metavar="NAME", help="only this op; may be repeated")
    add("--full", action="store_true", help="all parts, ops and samples")
    add("--bundle", type=Path, metavar="DIR", help="only pack the CUDA checks for another machine")
    add("--python", type=Path, help=f"for the bundle, if that machine's is not {gpu_bundle.PYTHON}")


def run(given: argparse.Namespace) -> bool:
    if unknown := set(given.parts) - set(PARTS):
        raise DevError(f"there is no part {min(unknown)}; there are {', '.join(PARTS)}")
    if given.bundle:
        if given.parts or given.op or given.full:
            raise DevError("--bundle takes no parts and no option but --python")
        return gpu_bundle.write(given.bundle.resolve(), given.python and given.python.absolute())
    if given.python:
        raise DevError("--python goes only with --bundle")
    chosen = given.parts or (_OF_SINGLE_OPS if given.op else PARTS if given.full else _QUICK)
    return run_parts({name: PARTS[name] for name in chosen}, Scope(given.op, given.full))


def run_parts(parts: Mapping[str, Callable[[Scope], Tally]], scope: Scope) -> bool:
    total = Tally()
    rows = []
    for name, part in parts.items():
        print(f"\n== {name}", flush=True)
        start = time.monotonic()
        try:
            tally = part(scope)
        except DevError as error:
            tally = fail(f"{name}: {error}")
        rows.append(f"{name:<12} {time.monotonic() - start:5.0f} s  {tally}")
        total += tally
    print("", *rows, total, sep="\n")
    return not total.failed


def _build(*targets: str) -> None:
    build(*targets, with_test_libraries=True)


def _test_program(name: str, variables: Mapping[str, str]) -> Tally:
    _build(name)
    result = capture([BUILD / "tests" / name], env=variables)
    return read_test_cases(name, result.stdout, result.returncode)


def _opencl(scope: Scope) -> Tally:
    if why := gpu_devices.why_no_opencl():
        return skip(why)
    ops = scope.ops("opencl")
    # Unoptimized tiles lose more time running than they save compiling.
    optimized = [op for op in ops if scope.is_full or "contraction" in " ".join(op.patterns())]
    others = [op for op in ops if op not in optimized]
    total = Tally()
    for chosen in (optimized, others):
        device = gpu_devices.opencl_for_checks(is_optimized=chosen is optimized)
        total += gpu_devices.check(device, chosen, scope.effort())
    return total


def _api(_: Scope) -> Tally:
    if why := gpu_devices.why_no_opencl():
        return skip(why)
    _build("halograd_library_opencl_pack")
    variables = {**gpu_devices.opencl().variables, "HALOGRAD_TEST_DEVICE": "opencl"}
    programs = ("device_tests", "late_allocation_tests")
    return sum((_test_program(name, variables) for name in programs), Tally())


def _demo(_: Scope) -> Tally:
    if why := gpu_devices.why_no_opencl():
        return skip(why)
    _build("fashion_mnist", "halograd_library_opencl_pack")
    return gpu_demo.run(gpu_devices.opencl())


def _tuner(_: Scope) -> Tally:
    if why := gpu_devices.why_no_opencl():
        return skip(why)
    _build("halograd_cli", "halograd_library_opencl_pack")
    variables = {**gpu_devices.opencl().variables, "HG_BUILD": str(BUILD)}
    tests = [sys.executable, "-m", "unittest", "tests/tuning/test_devices.py"]
    result = capture(tests, env=variables)
    return fail(f"the tuner:\n{excerpt(result.stdout)}") if result.returncode else Tally(passed=1)


def _oclgrind(scope: Scope) -> Tally:
    if not shutil.which("oclgrind"):
        return skip("there is no oclgrind on PATH; Debian has it")
    return gpu_oclgrind.run(scope.ops("opencl"), takes_each_kernel=not scope.is_sample())


def _ptxas(scope: Scope) -> Tally:
    try:
        ptxas = gpu_ptxas.find()
    except DevError as error:
        return skip(f"there is no ptxas: {error}")
    ops = scope.ops("cuda")
    # A kernel is named after the first op of its file that needs it.
    starts = tuple(f"hgk_{op.name}_" for op in ops) if scope.names or scope.is_sample() else ""
    sources = [path for pack in gpu_packs.PACKS for path in pack.sources("cuda")]
    if not sources:
        return fail("the build has left no PTX")
    sources = [path for path in sources if path.name.startswith(starts)]
    return gpu_ptxas.assemble(ptxas, sources, cache.root() / "ptxas-passes")


def _host(_: Scope) -> Tally:
    return _test_program("cuda_host_tests", {}) + _test_program("no_driver_tests", {})


def _interpreter(scope: Scope) -> Tally:
    ops = scope.ops("cuda", "driver_double")
    chosen = _OF_THE_BACK_END if scope.is_sample() else []
    only = [word for name in chosen for word in ("--only", name)]
    return gpu_devices.check(gpu_devices.interpreter(), ops, [*scope.effort(), *only])


def _torch(_: Scope) -> Tally:
    _build("halograd_library_cuda_pack", "driver_double")
    python, variables = testing.prepare_python([])
    variables |= {**gpu_devices.interpreter().variables, "HALOGRAD_TEST_CUDA_DOUBLE": "1"}
    result = capture(
        [python, "-m", "pytest", "-q", "tests/python/test_torch_cuda.py"], env=variables
    )
    return read_test_cases("test_torch_cuda.py", result.stdout, result.returncode)


def _bundle(_: Scope) -> Tally:
    """A short rehearsal on the double. It takes build/, to spare compiling all kernels again."""
    python, _variables = testing.prepare_python([])
    _build(*gpu_bundle.TARGETS, "driver_double")
    # One of the API's tests is of the cache.
    variables = {**gpu_devices.interpreter().variables, "HALOGRAD_DEVICE_CACHE": "1"}
    variables["PYTHON"] = str(python)
    total = Tally()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        gpu_bundle.pack_up(BUILD, python, folder)
        for verb, *names in (("check", "relu", "bilinear_warp", "api"), ("bench", "relu/small")):
            result = capture([folder / "run", verb, "--double", *names], folder, variables)
            last = result.stdout.strip().rpartition("\n")[2]
            if result.returncode != 0 or not last.endswith(" passed, 0 failed, 0 skipped"):
                total += fail(f"the bundle's {verb}:\n{excerpt(result.stdout)}")
            else:
                total += Tally(passed=int(last.split()[0]))
    return total


def _with_no_deadline(name: str, workers: int) -> gpu_jobs.Schedule:
    day = 24 * 3600
    return gpu_jobs.Schedule(BUILD / "gpu-results" / name, workers, day, math.inf)


def _cuda(scope: Scope) -> Tally:
    if why := gpu_devices.why_no_nvidia_gpu():
        return skip(why)
    ops = Scope(scope.names, is_full=True).ops(
        "cuda", gpu_demo.PROGRAM.name, gpu_checks.API_TESTS.name
    )
    jobs = [gpu_checks.op_job(op) for op in gpu_checks.in_order(ops)]
    if not scope.names:
        jobs += [gpu_checks.demo_job(), *gpu_checks.api_jobs()]
    return gpu_jobs.run(jobs, _with_no_deadline("check", cpu_count()))[0]


def _bench(scope: Scope) -> Tally:
    if why := gpu_devices.why_no_nvidia_gpu():
        return skip(why)
    _build(gpu_bench.PROGRAM.name, "halograd_library_cuda_pack")
    return gpu_bench.run(scope.names, _with_no_deadline("bench", 1), "cuda")[0]


PARTS = {
    "opencl": _opencl,
    "api": _api,
    "demo": _demo,
    "tuner": _tuner,
    "oclgrind": _oclgrind,
    "ptxas": _ptxas,
    "host": _host,
    "interpreter": _interpreter,
    "torch": _torch,
    "bundle": _bundle,
    "cuda": _cuda,
    "bench": _bench,
}
_QUICK = [name for name in PARTS if name not in ("demo", "tuner", "bundle")]
_OF_SINGLE_OPS = ("opencl", "oclgrind", "ptxas", "interpreter", "cuda")
