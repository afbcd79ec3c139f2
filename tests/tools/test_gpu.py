import contextlib
import io
import shutil
import tempfile
import unittest
from pathlib import Path

from tools import gpu, gpu_bundle, gpu_demo, gpu_oclgrind, gpu_packs, gpu_ptxas
from tools.gpu_tally import Tally, read_counts, read_test_cases, skip
from tools.process import DevError

PTXAS = shutil.which("ptxas")


def ptx(live_values):
    """All values are loaded before any is stored, so that each needs a register."""
    lines = [".version 7.0", ".target sm_80", ".address_size 64"]
    lines += [".visible .entry copy(.param .u64 p) {", ".reg .b64 %a;", ".reg .b32 %r<999>;"]
    lines += ["ld.param.u64 %a, [p];"]
    lines += [f"ld.volatile.global.u32 %r{i}, [%a+{4 * i}];" for i in range(live_values)]
    lines += [f"st.volatile.global.u32 [%a], %r{i};" for i in range(live_values)]
    return "\n".join([*lines, "ret;", "}", ""])


class CountsTest(unittest.TestCase):
    def test_a_command_s_counts_are_read(self):
        self.assertEqual(
            read_counts("op", "op: ...\n2 skipped\n7 passed, 1 failed\n", 1), Tally(7, 1, 2)
        )
        self.assertEqual(read_counts("op", "7 passed, 0 failed\n", 0), Tally(7))

    def test_a_crash_is_a_failure_before_or_after_the_counts(self):
        self.assertEqual(read_counts("op", "op: ", -11), Tally(failed=1))
        self.assertEqual(read_counts("op", "7 passed, 0 failed\n", -11), Tally(failed=1))

    def test_the_summaries_of_catch2_and_pytest_are_read(self):
        for output, status, tally in (
            ("All tests passed (9 assertions in 3 test cases)", 0, Tally(3)),
            (
                "test cases: 4 | 2 passed | 1 failed | 1 skipped\nassertions: 9 | 8 passed",
                42,
                Tally(2, 1, 1),
            ),
            ("test cases: 1 | 1 skipped", 4, Tally(skipped=1)),
            ("All tests passed (9 assertions in 3 test cases)", -11, Tally(failed=1)),
            ("1 failed, 8 passed, 2 warnings in 3.10s", 1, Tally(8, 1)),
            ("1 skipped, 2 errors in 3.10s", 1, Tally(failed=1)),
            ("No tests ran", 0, Tally(failed=1)),
        ):
            with self.subTest(output):
                self.assertEqual(read_test_cases("tests", output, status), tally)

    def test_the_last_line_sums_all_parts_though_one_cannot_be_built(self):
        def broken(_):
            raise DevError("the build failed")

        parts = {"a": broken, "b": lambda _: Tally(5), "c": lambda _: skip("no GPU")}
        with contextlib.redirect_stdout(io.StringIO()) as output:
            self.assertFalse(gpu.run_parts(parts, gpu.Scope([], is_full=False)))
        self.assertEqual(output.getvalue().splitlines()[-1], "5 passed, 1 failed, 1 skipped")


class OclgrindTest(unittest.TestCase):
    CLEAN = "opencl:0 is Oclgrind Simulator\nsum: 1 of 1 checks hold\n1 passed, 0 failed\n"

    def test_a_report_fails_though_the_values_are_right(self):
        report = "\nRead-write data race at local memory address 0x10\n\tKernel: sum\n\t\n"
        self.assertEqual(gpu_oclgrind.judge("sum", self.CLEAN, 0), Tally(1))
        self.assertEqual(gpu_oclgrind.judge("sum", report + self.CLEAN, 0), Tally(1, 1))

    def test_another_device_does_not_pass_for_it(self):
        output = self.CLEAN.replace("Oclgrind Simulator", "pthread")
        self.assertEqual(gpu_oclgrind.judge("sum", output, 0), Tally(failed=1))

    def test_each_pattern_gets_its_simplest_op(self):
        kernels = {"norm": ["rows", "columns", "map"], "sum": ["rows", "map"], "neg": ["map"]}
        self.assertEqual(gpu_packs.cover(kernels), {"map": "neg", "rows": "sum", "columns": "norm"})

    @unittest.skipUnless(shutil.which("oclgrind-kernel"), "needs Oclgrind")
    def test_the_planted_faults_are_found(self):
        self.assertEqual(gpu_oclgrind.finds_planted_faults(), Tally(2))


@unittest.skipUnless(PTXAS, "needs ptxas on PATH")
class PtxasTest(unittest.TestCase):
    def test_spills_and_errors_fail_though_the_file_has_passed_before(self):
        with tempfile.TemporaryDirectory() as folder:
            source, passes = Path(folder, "kernel.src"), Path(folder, "passes")
            for text, tally in (
                (ptx(8), Tally(passed=2)),
                (ptx(400), Tally(failed=2)),
                (ptx(400), Tally(failed=2)),
                (ptx(8).replace("ret;", "return;"), Tally(failed=2)),
            ):
                source.write_text(text)
                self.assertEqual(gpu_ptxas.assemble(Path(PTXAS), [source], passes), tally)


class DemoTest(unittest.TestCase):
    def test_every_step_must_be_there_and_close(self):
        def printed(*losses):
            return "".join(f"step {step}: loss {loss}\n" for step, loss in enumerate(losses, 1))

        for last, passes in (([1.0001], 1), ([1.01], 0), (["nan"], 0), ([], 0)):
            with self.subTest(last):
                tally = gpu_demo.compare(printed(5, 4, 3, 2, 1), printed(5, 4, 3, 2, *last))
                self.assertEqual(tally, Tally(passes, 1 - passes))


class BundleTest(unittest.TestCase):
    def test_a_large_or_occupied_folder_is_refused(self):
        with tempfile.TemporaryDirectory() as name:
            with Path(name, "pack").open("wb") as file:
                file.truncate(gpu_bundle.MOST_BYTES)
            with self.assertRaisesRegex(DevError, "under 50"):
                gpu_bundle.require_small(Path(name))
            with self.assertRaisesRegex(DevError, "not an empty folder"):
                gpu_bundle.write(Path(name))
