"""`./dev search`: the searches for faults, for longer than the tests run them."""

from __future__ import annotations

import argparse
from typing import Callable

from tools import toolchain
from tools.build import build, read_cmake_cache
from tools.process import DevError, say, succeeds
from tools.project import BUILD, ROOT

_CORPUS = ROOT / "tests/fuzz/corpus"
_GRAPHS_FOR_A_PACK = 20


def add_arguments(parser: argparse.ArgumentParser, positive: Callable[[str], int]) -> None:
    parts = parser.add_subparsers(required=True, dest="part")

    part = parts.add_parser("calls", help="random calls between guard pages", prefix_chars="+")
    part.add_argument("options", nargs="*", help="for `halograd search`")
    part.set_defaults(run=lambda given: _calls(given.options))

    part = parts.add_parser("programs", help="random ops in the DSL")
    part.add_argument("--count", type=positive, default=40, metavar="N", help="how many to compile")
    part.add_argument("--seed", type=int, default=1000, metavar="N", help="that of the first")
    part.set_defaults(run=lambda given: _programs(given.seed, given.count))

    part = parts.add_parser("parsers", help="libFuzzer on the parsers")
    part.add_argument("names", nargs="*", metavar="NAME", help="all by default")
    part.add_argument("--minutes", type=positive, default=10, metavar="M", help="for each")
    part.add_argument("--seed", type=positive, default=1, metavar="N")
    part.set_defaults(run=lambda given: _parsers(given.names, given.minutes, given.seed))


def _calls(options: list[str]) -> bool:
    build("halograd_cli")
    return succeeds([BUILD / "bin/halograd", "search", *options])


def _programs(first: int, count: int) -> bool:
    build("runtime/all", "halograd_cli", "check_graphs", "random_table", with_test_libraries=True)
    graphs = 1 if count == 1 else count * _GRAPHS_FOR_A_PACK
    amounts = {"HG_FIRST_PROGRAM": str(first), "HG_GRAPHS": str(graphs), "HG_PACKS": str(count)}
    test = ["--test-dir", str(BUILD), "--verbose", "-R", "^random_programs$"]
    return succeeds([toolchain.program("ctest"), *test], amounts)


def _parsers(names: list[str], minutes: int, seed: int) -> bool:
    known = sorted(folder.name for folder in _CORPUS.iterdir())
    if unknown := set(names) - set(known):
        raise DevError(f"there is no fuzzer {min(unknown)}; there are {', '.join(known)}")
    failed = [name for name in names or known if not _fuzz(name, minutes, seed)]
    if failed:
        say(f"to repeat a failure, pass the file that it names to build/tests/fuzz_{failed[0]}")
    return not failed


def _fuzz(name: str, minutes: int, seed: int) -> bool:
    build(f"fuzz_{name}", with_test_libraries=True)
    settings = read_cmake_cache(BUILD / "CMakeCache.txt")
    if settings.get("HALOGRAD_CAN_FUZZ") != "ON":
        raise DevError(
            "fuzzing needs GCC's ASan and libFuzzer, as in Debian's libclang-rt-dev. "
            "Install them, and delete build/CMakeCache.txt"
        )
    found = BUILD / "fuzzed" / name
    found.mkdir(parents=True, exist_ok=True)
    options = [f"-max_total_time={60 * minutes}", f"-seed={seed}", "-timeout=30", "-verbosity=0"]
    options += ["-print_final_stats=1", f"-artifact_prefix={found}-"]
    program = BUILD / f"tests/fuzz_{name}"
    return succeeds([program, *options, found, _CORPUS / name])
