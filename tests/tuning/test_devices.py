"""A device's knobs and its tuner, on OpenCL or else HALOGRAD_TEST_DEVICE. `./dev gpu` runs this.

HG_BUILD names a build tree that has the tests, the command and the library's pack for the device.
"""

import os
import re
import signal
import subprocess
import unittest
from pathlib import Path

from tools.build import read_cmake_cache

BUILD = Path(os.environ["HG_BUILD"])
DEVICE = os.environ.get("HALOGRAD_TEST_DEVICE", "opencl")
KIND = DEVICE.partition(":")[0]
HOME = BUILD / "tests" / "tuning"
TABLE = HOME / "device_table.txt"
HEADER = "halograd tuning 1\n"
COMMAND = (BUILD / "bin" / "halograd", "--pack", HOME / "device_knobs.hgpack", "--device", DEVICE)

LEAST = "block_threads=64 thread_vectors=1 resident_blocks=128 thread_rows=8"
GREATEST = "block_threads=512 thread_vectors=32 resident_blocks=8192 thread_columns=8"


def attempt(*command):
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )


def halograd(verb, *words):
    return (COMMAND[0], verb, *COMMAND[1:], *words)


def build():
    cmake = read_cmake_cache(BUILD / "CMakeCache.txt")["CMAKE_COMMAND"]
    targets = ("device_knobs_pack", f"device_knobs_{KIND}_pack")
    return attempt(cmake, "--build", BUILD, "--target", *targets)


class Devices(unittest.TestCase):
    def setUp(self):
        self.addCleanup(TABLE.write_text, HEADER)
        self.untuned = self.build_with("")

    def build_with(self, rows):
        TABLE.write_text(HEADER + rows)
        return self.rebuild()

    def rebuild(self):
        """Gives the pattern of each kernel, by its symbol."""
        built = build()
        self.assertEqual(built.returncode, 0, built.stdout)
        cache = HOME / "device_knobs.pack" / KIND / "device_ops.cache"
        return {note.stem: note.read_text().partition("\n")[0] for note in cache.glob("*.txt")}

    def expect_right(self, *words):
        result = attempt(*halograd("check", "--dtype", "f32", *words))
        self.assertRegex(result.stdout, r"\n[1-9]\d* passed, 0 failed\n\Z")
        self.assertNotIn("skipped", result.stdout)

    def test_kernels_are_right_at_both_ends_of_each_knob(self):
        for settings in (LEAST, GREATEST, "thread_rows=8 thread_columns=8"):
            with self.subTest(settings):
                kernels = self.build_with(f"{KIND} * * f32 * {settings}\n")
                changed = {kernels[symbol] for symbol in kernels.keys() - self.untuned.keys()}
                if "block_threads" in settings:
                    self.assertEqual(changed, set(self.untuned.values()))
                ops = () if "block_threads" in settings else ("product",)
                checks = ("forms", "tails", "block edges", "whole vectors", "large")
                self.expect_right(*ops, *(f"--only={check}" for check in checks))

    def test_rows_for_other_machines_change_nothing(self):
        other = "cuda" if KIND == "opencl" else "opencl"
        rows = f"cpu * * f32 * task_elements=1024\n{other} * * f32 * block_threads=64\n"
        self.assertEqual(self.build_with(rows), self.untuned)

    def test_a_knob_of_the_cpu_stops_the_build(self):
        TABLE.write_text(f"{HEADER}{KIND} * * f32 * lanes=4\n")
        built = build()
        self.assertNotEqual(built.returncode, 0)
        self.assertIn(f"{TABLE}:2: error: the knob 'lanes' is only for the CPU", built.stdout)

    def test_the_tuner_mends_slow_knobs_and_the_next_build_takes_its_row(self):
        # Each thread then has one vector of a row, and the block spends its time adding them up.
        slow = self.build_with(f"{KIND} energy * f32 * block_threads=512 thread_vectors=1\n")
        call = ("energy", "input=f32[512,2048]", "--forward", "--seconds", "300")
        with subprocess.Popen(
            halograd("tune", *call), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as tuner:
            output = ""
            for line in tuner.stdout:
                output += line
                if ": kept " in line:
                    tuner.send_signal(signal.SIGINT)
        self.assertIn(": kept ", output)
        self.assertNotIn("dropped", output)
        row = rf"^{KIND} +energy/forward +row_reduce +f32 +large +\w+=\d+"
        self.assertRegex(TABLE.read_text(), re.compile(row, re.MULTILINE))
        (added,) = self.rebuild().keys() - slow.keys()
        self.assertIn("energy_forward", added)
        self.expect_right("energy", "--only=large", "--only=forms")
