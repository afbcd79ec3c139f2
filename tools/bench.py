"""`./dev bench`: sets up the peers, and starts the comparison in their environment."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from bench.peers import groups, results
from tools import cache, pins, pytorch, toolchain, wheels
from tools.build import build
from tools.process import DevError, cpu_count, run_quietly, succeeds
from tools.project import BUILD, ROOT

PROGRAM = BUILD / "bench" / "halograd_bench"
_OPTIONAL = (results.ACCELERATED, results.COMPILED, results.OPENBLAS)


def add_arguments(parser: argparse.ArgumentParser, positive: Callable[[str], int]) -> None:
    add = parser.add_argument
    add("filter", nargs="?", default="", metavar="FILTER", help="parts of names, joined by commas")
    add("--group", type=_some_of(groups.GROUPS), default=[], help=", ".join(groups.GROUPS))
    add("--without", type=_some_of(_OPTIONAL), default=[], help=", ".join(_OPTIONAL))
    add("--rounds", type=positive, metavar="N", help="turns of each contender")
    add("--compile-models", action="store_true", help="make torch.compile a peer of the models")
    add("--json", type=Path, default=PROGRAM.with_name("results.json"), metavar="FILE")
    add("--chart", type=Path, default=PROGRAM.with_name("chart.svg"), metavar="FILE")
    add("--keep", action="store_true", help="keep the JSON file's other cases, and report them too")


def run(given: argparse.Namespace) -> bool:
    peers = pytorch.environment()
    if results.ACCELERATED in given.without:
        build("halograd_bench", with_test_libraries=True)
    else:
        build("halograd_bench", "halograd_python", with_test_libraries=True, python=peers.python)
        peers = peers.with_modules(BUILD / "python")
    cases = select(groups.listed_cases(PROGRAM), given.filter, given.group)
    if any(case.startswith("user/") for case in cases):
        build("everyday_ops_pack", "mamba_pack", with_test_libraries=True)
    if any(case.startswith(("whole/", "formula/")) for case in cases):
        peers = peers.with_packages("onnx", pins.PROGRAM_BENCHMARKS)
    if any(case.startswith(("network/", "whole/", "formula/")) for case in cases):
        requirements = ROOT / "examples" / "distilgpt2" / "requirements.txt"
        peers = peers.with_packages("requirements", requirements.read_text().split())
    variables = peers.variables() | _fair_settings()
    variables["Halide_ROOT"] = str(toolchain.halide_package())
    if peers.conda_prefix:
        # Without the preload, this build's torch.compile silently emits scalar code.
        variables["LD_PRELOAD"] = str(peers.conda_prefix / "lib" / "libsleef.so")
    command: list[str | Path] = [peers.python, "-m", "bench.peers", PROGRAM, *cases]
    command += ["--json", given.json.resolve(), "--chart", given.chart.resolve()]
    command += [f"--without={name}" for name in given.without]
    command += [f"--rounds={given.rounds}"] if given.rounds else []
    command += ["--keep"] if given.keep else []
    command += ["--compile-models"] if given.compile_models else []
    if results.OPENBLAS not in given.without and any(case.startswith("mm/") for case in cases):
        library = next(wheels.install("scipy-openblas32").rglob("libscipy_openblas*.so"))
        command += ["--openblas", library]
    agreed = succeeds(command, variables)
    if "rest" in given.group and not given.filter:
        uncovered = run_quietly([PROGRAM, "--uncovered"], "cannot list the ops").split()
        print(f"\nOps with no case of their own: {', '.join(uncovered)}")
    return agreed


def select(cases: list[groups.Listed], name_filter: str, wanted_groups: list[str]) -> list[str]:
    """With no groups, a filter searches all but `scaling`, and no filter takes all but `rest`."""
    left_out = "scaling" if name_filter and "scaling" not in name_filter else "rest"
    wanted_groups = wanted_groups or [group for group in groups.GROUPS if group != left_out]
    names = [case.name for case in cases if case.group in wanted_groups]
    chosen = [name for name in names if any(part in name for part in name_filter.split(","))]
    if not chosen:
        raise DevError(
            "\n  ".join([f"no case has '{name_filter}' in its name. There are:", *names])
        )
    return chosen


def _some_of(choices: tuple[str, ...]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        known = {choice.lower(): choice for choice in choices}
        for word in text.split(","):
            if word.lower() not in known:
                raise argparse.ArgumentTypeError(f"'{word}' is none of {', '.join(choices)}")
        return [known[word] for word in text.lower().split(",")]

    return parse


def _fair_settings() -> dict[str, str]:
    threads = os.environ.get("HALOGRAD_NUM_THREADS") or str(cpu_count())
    return {
        **{f"{pool}_NUM_THREADS": threads for pool in ("HALOGRAD", "OMP", "MKL", "OPENBLAS")},
        # Freed memory stays mapped, so that page faults are not part of the peers' times.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(1 << 36),
        "TORCHINDUCTOR_CACHE_DIR": str(cache.root() / "inductor"),
        # Idle compiler processes would compete with the contenders.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # OpenBLAS takes its AVX2 kernels on a processor that is newer than itself.
        **({"OPENBLAS_CORETYPE": "SkylakeX"} if _has_avx512() else {}),
    }


def _has_avx512() -> bool:
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= flags
