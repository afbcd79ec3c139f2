import os
import shutil
import unittest

from support import BUILD, CMAKE, PREFIX, PROJECTS, ROOT, build_and_test, configure, fresh, run


class Package(unittest.TestCase):
    def test_custom_op_builds_from_a_copy_and_passes_its_checks(self):
        copy = shutil.copytree(ROOT / "examples/custom_op", fresh("custom op source"))
        output = build_and_test(copy, "custom op")
        self.assertRegex(output, r"[1-9]\d* passed, 0 failed")
        self.assertEqual(output.count("gradient: 0.168 -0.024"), 2)

    def test_devices_gives_a_pack_for_each_and_links_their_kernels_in(self):
        build = configure(PROJECTS / "on_devices", "on_devices")
        run(CMAKE, "--build", build, "--parallel", os.cpu_count())
        symbols = run("nm", build / "program")
        for device in ("cuda", "opencl"):
            self.assertTrue((build / f"my_ops.{device}.hgpack").is_file(), device)
            self.assertIn(f"hg_linked_my_ops_{device}", symbols)
        self.assertIn("gradient: 0.168 -0.024", run(build / "program"))

    def test_the_runtime_links_shared_and_static_without_halide(self):
        output = build_and_test(
            PROJECTS / "runtime_only", "runtime_only", CMAKE_DISABLE_FIND_PACKAGE_Halide="ON"
        )
        self.assertEqual(output.count("all right"), 2)

    def test_pkg_config_gives_working_flags(self):
        if not shutil.which("pkg-config"):
            self.skipTest("pkg-config is not installed")
        env = os.environ | {
            "PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig"),
            "LD_LIBRARY_PATH": str(PREFIX / "lib"),
        }
        flags = run("pkg-config", "--cflags", "--libs", "halograd", env=env).split()
        program = PREFIX.parent / "from_pkg_config"
        run("c++", "-std=c++20", PROJECTS / "smoke/smoke.cpp", "-o", program, *flags)
        self.assertIn("all right", run(program, env=env))

    def test_the_demo_with_only_its_own_kernels_is_small(self):
        program = BUILD / "bin/fashion_mnist_small"
        self.assertLess(program.stat().st_size, 2_000_000)
        self.assertNotIn("halograd", run("ldd", program))
        self.assertRegex(run(program, "--epochs", "1"), r"accuracy 0\.[2-9]\d+ after 1 epoch")
