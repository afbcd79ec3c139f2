"""Random ops in the DSL. HG_FIRST_PROGRAM, HG_GRAPHS and HG_PACKS say which, and how many."""

import os
import unittest

from random_program import HEADER, Program
from support import BUILD, CMAKE, IS_FULL, PREFIX, attempt, configure, fresh, run

FIRST = int(os.environ.get("HG_FIRST_PROGRAM", "0"))
GRAPHS = int(os.environ.get("HG_GRAPHS", 200 if IS_FULL else 30))
PACKS = int(os.environ.get("HG_PACKS", 4 if IS_FULL else 1))
PROGRAMS_IN_A_FILE = 200


def report(seed, failure):
    repeat = f"./dev search programs --seed {seed} --count 1"
    return f"\n{failure}\n{Program(seed).text()}repeat with: {repeat}"


def verdicts(seeds):
    """By seed: passed, refused or FAILED, and the reason."""
    folder = fresh("graphs")
    folder.mkdir(parents=True)
    source, library = folder / "programs.cpp", folder / "programs.so"
    found = {}
    for start in range(0, len(seeds), PROGRAMS_IN_A_FILE):
        some = seeds[start : start + PROGRAMS_IN_A_FILE]
        source.write_text(HEADER + "".join(Program(seed).text() for seed in some))
        flags = ["-std=c++20", "-shared", "-fPIC", f"-I{PREFIX}/include"]
        run(os.environ["HG_CXX"], *flags, source, "-o", library)
        lines = run(BUILD / "tests/check_graphs", library).splitlines()
        assert len(lines) == len(some), lines
        found |= {seed: line.split(" ", 1)[1] for seed, line in zip(some, lines)}
    return found


def configure_packs(seeds):
    """Half are in each dtype, and half have random knobs."""
    folder = fresh("programs_source")
    folder.mkdir(parents=True)
    lines = ["cmake_minimum_required(VERSION 3.28)", "project(programs LANGUAGES CXX)"]
    lines.append("find_package(halograd REQUIRED)")
    for seed in seeds:
        (folder / f"p{seed}.cpp").write_text(HEADER + Program(seed).text())
        dtype = "f32" if seed % 2 else "f64"
        options = f"SOURCES p{seed}.cpp DTYPES {dtype}"
        if seed % 4 >= 2:
            table = run(BUILD / "tests/random_table", Program(seed).name)
            (folder / f"p{seed}.txt").write_text(table)
            options += f" TUNING p{seed}.txt"
        lines.append(f"halograd_add_ops(p{seed} {options})")
    (folder / "CMakeLists.txt").write_text("\n".join(lines))
    return configure(folder, "programs")


def failure_of_pack(build, seed):
    pack = ["--pack", build / f"p{seed}.hgpack"]
    for command in (
        [CMAKE, "--build", build, "--target", f"p{seed}_pack"],
        [PREFIX / "bin/halograd", "check", *pack],
        [PREFIX / "bin/halograd", "search", "--calls", 300, *pack],
    ):
        if (result := attempt(*command)).returncode != 0:
            return result.stdout[-2000:]
    return None


class RandomPrograms(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.verdicts = verdicts(range(FIRST, FIRST + max(GRAPHS, PACKS)))
        cls.passed = [seed for seed, verdict in cls.verdicts.items() if verdict == "passed"]

    def test_derived_graphs_agree_with_finite_differences(self):
        refused = [text for text in self.verdicts.values() if text.startswith("refused")]
        print(f"{len(self.passed)} graphs passed, {len(refused)} were refused", *refused, sep="\n")
        for seed, verdict in self.verdicts.items():
            with self.subTest(seed):
                self.assertTrue(seed in self.passed or verdict in refused, report(seed, verdict))
        self.assertLessEqual(len(refused), 1 + len(self.verdicts) // 10)

    def test_kernels_pass_the_generated_checks_and_the_search(self):
        seeds = self.passed[:PACKS]
        build = configure_packs(seeds)
        for seed in seeds:
            with self.subTest(seed):
                if failure := failure_of_pack(build, seed):
                    self.fail(report(seed, failure))
