import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from tools import build, toolchain
from tools.process import DevError


class ConfigureTest(unittest.TestCase):
    """With a stand-in for CMake that only saves its variables."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.tree = Path(folder.name)
        self.libraries = self.tree / "libraries"
        self.libraries.mkdir()
        self.variables = {}
        self.cmake_fails = False
        self.cmake = self.patch(build, "run_quietly", mock.Mock(side_effect=self.run_cmake))
        self.find_library = mock.Mock(return_value=self.libraries)
        self.patch(toolchain, "library_package", self.find_library)
        self.patch(toolchain, "program", Path)
        self.patch(toolchain, "halide_package", lambda: Path("halide"))
        self.patch(build, "BUILD", self.tree)
        self.patch(build, "_CONFIGURED", self.tree / "configured")

    def patch(self, module, name, value):
        patch = mock.patch.object(module, name, value)
        self.addCleanup(patch.stop)
        return patch.start()

    def run_cmake(self, command, failure):
        self.variables.update(word[2:].split("=", 1) for word in command[1:] if word[:2] == "-D")
        lines = [f"{name}:STRING={value}\n" for name, value in self.variables.items()]
        (self.tree / "CMakeCache.txt").write_text("".join(lines))
        if self.cmake_fails:
            raise DevError(failure)
        (self.tree / "build.ninja").touch()

    def test_a_plain_build_needs_no_test_library(self):
        build.configure(with_test_libraries=False)
        asked = {call.args[0] for call in self.find_library.call_args_list}
        self.assertEqual(asked, set(toolchain.COMMAND_LIBRARIES))
        self.assertEqual(self.variables["HALOGRAD_BUILD_TESTS"], "OFF")

    def test_switching_verbs_configures_no_more_than_twice(self):
        for with_test_libraries in (False, False, True, False, True):
            build.configure(with_test_libraries)
        self.assertEqual(self.cmake.call_count, 2)
        self.assertEqual(self.variables["HALOGRAD_BUILD_TESTS"], "ON")

    def test_a_failed_set_up_of_the_tests_does_not_break_a_plain_build(self):
        self.cmake_fails = True
        with self.assertRaises(DevError):
            build.configure(with_test_libraries=True)
        self.cmake_fails = False
        build.configure(with_test_libraries=False)
        self.assertEqual(self.variables["HALOGRAD_BUILD_TESTS"], "OFF")

    def test_a_deleted_test_library_does_not_break_a_plain_build(self):
        build.configure(with_test_libraries=True)
        self.libraries.rmdir()
        build.configure(with_test_libraries=False)
        self.assertEqual(self.variables["HALOGRAD_BUILD_TESTS"], "OFF")

    def test_the_extension_stays_on_until_its_python_is_gone(self):
        self.patch(toolchain, "nanobind_package", lambda: self.libraries)
        python = self.tree / "python"
        python.touch()
        build.configure(with_test_libraries=False, python=python)
        build.configure(with_test_libraries=False)
        self.assertEqual(self.variables["HALOGRAD_BUILD_PYTHON"], "ON")
        python.unlink()
        build.configure(with_test_libraries=False)
        self.assertEqual(self.variables["HALOGRAD_BUILD_PYTHON"], "OFF")


@mock.patch.dict(os.environ, Halide_ROOT="")
@mock.patch("tools.wheels.install", mock.Mock(side_effect=DevError("no wheel")))
class NoHalideWheelTest(unittest.TestCase):
    def test_an_installed_copy_is_used(self):
        with mock.patch.object(toolchain, "find_installed", return_value=Path("installed")):
            self.assertEqual(toolchain.halide_package(), Path("installed"))

    def test_the_error_says_what_to_do(self):
        nothing_installed = mock.patch.object(toolchain, "find_installed", return_value=None)
        with nothing_installed, self.assertRaisesRegex(DevError, "no wheel\n.*Halide_ROOT"):
            toolchain.halide_package()
