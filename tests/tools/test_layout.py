"""Which folder may include which. docs/architecture.md has the reasons."""

import re
import unittest

from tools.project import ROOT, source_files

# A folder includes only those that come before it in its own list.
SHARED = ["runtime/include", "ops/include", "ops/ir"]
COMPILER = [
    *SHARED,
    *("ops/dsl", "ops/math", "autodiff"),
    *(f"schedules/{name}" for name in ("include", "partition", "tuning", "passes", "lowering")),
    *("schedules/cpu", "schedules/gpu", "schedules", "generators/process", "generators"),
]
RUNTIME = [
    *SHARED,
    *(f"runtime/{name}" for name in ("base", "device", "tensor", "packs", "shapes", "plan")),
    *("runtime/compiled", "runtime/model"),
    *("runtime/call", "runtime/program", "runtime/tape", "runtime/api", "runtime"),
]
TOOLS = [
    *RUNTIME,
    *("schedules/tuning", "generators/process"),
    *("cli/calls", "cli/check", "cli/tuner", "cli", "python/native"),
]
LIBRARY = ["ops/include", "ops/library"]

FREE_OF_HALIDE = ("ops/ir", "ops/dsl", "ops/library", "autodiff", "schedules/partition", "runtime")
WITH_HALIDES_INTERNALS = (
    *("schedules/lowering/", "schedules/passes/"),
    *("ops/math/float_policy.cpp", "ops/math/rare_branch.cpp"),  # They emit calls of intrinsics.
    "ops/include/halograd/plain.h",  # It takes a user's Func apart.
    "generators/halide_generator.cpp",  # Halide has no public interface for generators like ours.
)

SOURCES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in source_files(".h", ".cpp", ".def")
    if path.relative_to(ROOT).parts[0] not in ("tests", "bench", "examples")
}


def folder_of(file):
    return "/".join(file.split("/")[:-1][:2])


def included_by(file):
    roots = ("", "runtime/include/", "ops/include/", "schedules/include/", f"{folder_of(file)}/")
    names = re.findall(r'^#include ["<](.+)[">]', SOURCES[file], re.MULTILINE)
    return [root + name for name in names for root in roots if root + name in SOURCES]


def reached_from(file):
    reached, pending = set(), [file]
    while pending:
        if (header := pending.pop()) not in reached:
            reached.add(header)
            pending += included_by(header)
    return reached


class LayoutTest(unittest.TestCase):
    def test_includes_point_one_way(self):
        self.assertGreater(len(SOURCES), 300)
        for file in SOURCES:
            folder = folder_of(file)
            orders = [order for order in (COMPILER, RUNTIME, TOOLS, LIBRARY) if folder in order]
            with self.subTest(file):
                self.assertTrue(orders, "give this folder its place")
                allowed = orders[0][: orders[0].index(folder) + 1]
                self.assertEqual([h for h in included_by(file) if folder_of(h) not in allowed], [])

    def test_the_graph_its_derivatives_its_partition_and_the_runtime_need_no_halide(self):
        for file in SOURCES:
            if file.startswith((*FREE_OF_HALIDE, "cli", "python")) and file != "ops/dsl/plain.cpp":
                with self.subTest(file):
                    halide = [
                        header
                        for header in reached_from(file)
                        if re.search(r'#include [<"]Halide\.h', SOURCES[header])
                    ]
                    self.assertEqual(halide, [])

    def test_halides_internals_stay_in_the_lowering_and_its_passes(self):
        users = [file for file, text in SOURCES.items() if "Halide::Internal" in text]
        self.assertEqual([f for f in users if not f.startswith(WITH_HALIDES_INTERNALS)], [])
