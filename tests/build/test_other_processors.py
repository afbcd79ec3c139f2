import os
import platform
import shutil
import unittest

from support import BUILD, CMAKE, PREFIX, PROJECTS, ROOT, UNOPTIMIZED, attempt, configure, run


@unittest.skipUnless(platform.machine() == "x86_64", "these start from x86-64")
class OtherProcessors(unittest.TestCase):
    def need(self, *programs):
        for program in programs:
            if not shutil.which(program):
                self.skipTest(f"{program} is not installed")

    def smoke_program(self, name, **variables):
        build = configure(
            PROJECTS / "smoke", name, HALOGRAD_HOST_PREFIX=PREFIX, **UNOPTIMIZED, **variables
        )
        run(CMAKE, "--build", build, "--target", "smoke", "--parallel", os.cpu_count())
        return build / "smoke"

    def test_a_portable_build_picks_its_kernels_at_load(self):
        self.need("qemu-x86_64")
        program = self.smoke_program("portable", HALOGRAD_TARGET="portable")
        self.assertIn("%zmm", run("objdump", "-d", program))
        self.assertIn("all right, with FMA", run("qemu-x86_64", "-cpu", "max", program))
        self.assertIn("all right, without FMA", run("qemu-x86_64", "-cpu", "qemu64", program))
        for lacking in ("bmi1,-bmi2", "bmi2", "f16c", "movbe", "abm"):
            found = run("qemu-x86_64", "-cpu", f"max,-{lacking}", program)
            self.assertIn("all right, without FMA", found, lacking)
        self.assertIn("all right", run(program))
        limited = os.environ | {"HALOGRAD_ISA": "baseline"}
        self.assertIn("all right, without FMA", run(program, env=limited))

    def test_a_host_build_refuses_a_lesser_processor(self):
        self.need("qemu-x86_64")
        if "%ymm" not in run("objdump", "-d", BUILD / "runtime/copies.o"):
            self.skipTest("this build has baseline kernels")
        result = attempt("qemu-x86_64", "-cpu", "qemu64", PREFIX / "bin/halograd", "list")
        self.assertEqual(result.returncode, 2)
        self.assertIn("HALOGRAD_TARGET=portable", result.stdout)

    def test_a_cross_build_runs_on_arm(self):
        self.need("qemu-aarch64", "aarch64-linux-gnu-g++")
        program = self.smoke_program(
            "aarch64",
            CMAKE_TOOLCHAIN_FILE=ROOT / "cmake/aarch64-linux-gnu.cmake",
            CMAKE_EXE_LINKER_FLAGS="-static",
        )
        self.assertIn("all right, with FMA", run("qemu-aarch64", program))
