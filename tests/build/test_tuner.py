"""A user of the installed package tunes a pack, and builds it again."""

import json
import os
import signal
import subprocess
import sys
import unittest
from pathlib import Path

from support import CMAKE, PREFIX, PROJECTS, attempt, configure, fresh, run

HEADER = "halograd tuning 1\n"
CUBE = ("cube", "input=f32[512]", "--forward")


class Tuner(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.home = fresh("tuned table")
        cls.home.mkdir(parents=True)
        cls.table = cls.home / "table.txt"
        cls.table.touch()
        cls.build = configure(PROJECTS / "tuned", "tuned", TABLE=cls.table)
        cls.command = [PREFIX / "bin/halograd", "tune", "--pack", cls.build / "tuned.hgpack"]

    def setUp(self):
        self.untuned = self.build_with("")

    def build_with(self, rows):
        self.table.write_text(HEADER + rows)
        return self.rebuild()

    def rebuild(self):
        """Gives the compiled kernels, each with the time at which it was compiled."""
        run(CMAKE, "--build", self.build)
        objects = (self.build / "tuned.pack/ops.cache").glob("*.o")
        return {(path.stem, path.stat().st_mtime_ns) for path in objects}

    def new_kernels(self, kernels):
        return sorted(name[4:].rpartition("_")[0] for name, _ in kernels - self.untuned)

    def tune_until_a_winner(self, plan, *options):
        """Interrupts the tuner then, and gives its output."""
        planted = self.home / "planted.pack"
        planted.mkdir(exist_ok=True)
        linker = f"link {sys.executable}\nlink {Path(__file__).with_name('planting_linker.py')}\n"
        (planted / "tuner.txt").write_text(
            linker + (self.build / "tuned.pack/tuner.txt").read_text()
        )
        scratch = fresh("tuner_scratch")
        scratch.mkdir()
        variables = {
            "PLAN": json.dumps(dict(enumerate(plan))),
            "TMPDIR": str(scratch),
            "HALOGRAD_NUM_THREADS": "1",
        }
        with subprocess.Popen(
            [*self.command, *CUBE, "--build", planted, "--seconds", "600", *options],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as tuner:
            output = ""
            for line in tuner.stdout:
                output += line
                if ": kept " in line:
                    tuner.send_signal(signal.SIGINT)
        self.assertEqual(tuner.returncode, 130, output)
        self.assertEqual(list(scratch.iterdir()), [])
        return output

    def test_a_row_recompiles_only_its_kernels_and_serves_only_its_class(self):
        small, large = run(self.build / "calls").split()
        kernels = self.build_with("cpu total/forward * f32 small lanes=2 accumulators=2\n")
        self.assertEqual(self.new_kernels(kernels), ["total_forward_f32_small"])
        self.assertLess(self.untuned, kernels)
        tuned_small, tuned_large = run(self.build / "calls").split()
        self.assertNotEqual(tuned_small, small)
        self.assertEqual(tuned_large, large)

        self.build_with("cpu total/forward * f32 * lanes=2 accumulators=2\n")
        self.assertEqual(run(self.build / "calls").split()[0], tuned_small)
        self.assertNotEqual(run(self.build / "calls").split()[1], large)

    def test_a_bad_row_stops_the_build_and_the_tuner(self):
        self.table.write_text(HEADER + "\ncpu cube * f32 * lanes=3\n")
        for command in ((CMAKE, "--build", self.build), (*self.command, *CUBE)):
            result = attempt(*command)
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(f"{self.table}:3: error: lanes cannot be '3'", result.stdout)

    def test_bad_candidates_cost_only_themselves_and_an_interrupt_keeps_the_winner(self):
        other = "cuda  cube  *  f16  *  warps=4  # Mine.\n"
        self.table.write_text(HEADER + other)
        faults = {
            "crash": "it crashes: Segmentation fault",
            "hang": "it does not finish",
            "exit": "it ends the process",
            "wrong": "its result is wrong for cube",
            "wrong at other sizes": "its result is wrong at other sizes",
            "no link": "compiling fails",
        }
        output = self.tune_until_a_winner(["usual", *faults, "slow", "fast once", *["fast"] * 9])
        lines = output.splitlines()
        for line, cause in zip(lines, faults.values()):
            self.assertRegex(line, f"^cube/forward elementwise f32 small: dropped .*: {cause}")
        self.assertEqual(output.count(": kept "), 1, output)
        self.assertIn("interrupted; ", lines[-1])

        winner = lines[len(faults)].partition("kept ")[2].partition(",")[0]
        _, row, kept = self.table.read_text().splitlines()
        self.assertEqual(row.split()[1:], f"cube/forward elementwise f32 small {winner}".split())
        self.assertEqual(kept.split(), other.split())
        self.assertEqual(self.new_kernels(self.rebuild()), ["cube_forward_f32_small"])

    def test_a_second_run_goes_on_where_the_first_stopped(self):
        def dropped():
            self.table.write_text(HEADER)
            output = self.tune_until_a_winner(["usual", "crash", "fast"], "--any-shape")
            return output.partition(": dropped ")[2].partition(":")[0]

        self.assertNotEqual(dropped(), dropped())

    def test_a_win_that_does_not_repeat_is_not_kept_and_earlier_results_go_first(self):
        rows = [f"cpu/arm64/m{n} cube * f32 * task_elements={1024 << n}\n" for n in (0, 1)]
        self.table.write_text(HEADER + "".join(rows))
        self.tune_until_a_winner(["usual", "fast once", "fast"], "--any-op", "--any-shape")
        (new,) = (row for row in self.table.read_text().splitlines()[1:] if "cube" not in row)
        self.assertEqual(new.split()[1:], ["*", "elementwise", "f32", "*", "task_elements=2048"])

    def test_the_budget_ends_a_search_over_a_file_of_calls(self):
        calls = self.home / "calls.txt"
        calls.write_bytes(b"\xef\xbb\xbftheirs x=f32[4]\r\n\r\ntotal input=f32[99] --calls 2\r\n")
        output = run(*self.command, "--shapes", calls, "--seconds", 1)
        self.assertIn("left out, as this build lacks them: theirs", output)
        self.assertRegex(output, r"total/forward \w+ f32 small: \d+ tried")

        calls.write_text("cube input=f32[4]\ncube input=f32[N]\n")
        result = attempt(*self.command, "--shapes", calls)
        self.assertIn(f"{calls}:2: error: cube: input: needs numbers", result.stdout)
