import tempfile
import unittest
from pathlib import Path

from tools.tidy import Unit, fingerprint, select


class UnitTest(unittest.TestCase):
    def test_the_precompiled_header_and_the_output_are_dropped(self):
        precompiled = "-Winvalid-pch -include /b/cmake_pch.hxx"
        command = f"c++ '-I/my clone' {precompiled} -include own.h -o a.o -c a.cpp"
        unit = Unit.parse({"file": "a.cpp", "command": command})
        self.assertEqual(unit.flags, ["-I/my clone", "-include", "own.h"])

    def test_a_folder_that_is_compiled_as_one_gives_its_files(self):
        with tempfile.TemporaryDirectory() as name:
            whole = Path(name) / "Unity/unity_plan_cxx.cxx"
            whole.parent.mkdir()
            whole.write_text('/* generated */\n#include "/a b/x.cpp"\n\n#include "/a b/y.cpp"\n')
            unit = Unit.parse({"file": str(whole), "command": "c++ -c whole"})
        self.assertEqual(unit.files, [Path("/a b/x.cpp"), Path("/a b/y.cpp")])

    def test_each_wanted_file_is_checked_once(self):
        a, b, c, d = map(Path, "abcd")
        units = [Unit([a], "c++", []), Unit([a, b, c], "c++", []), Unit([d], "c++", [])]
        self.assertEqual([unit.files for unit in select(units, [d, c, a])], [[a, c], [d]])


class FingerprintTest(unittest.TestCase):
    def of_clone(self, changes=(), flag="-O2"):
        files = {"src/a.cpp": "source", "a.h": "header", ".clang-tidy": "checks", **dict(changes)}
        with tempfile.TemporaryDirectory() as name:
            root = Path(name)
            (root / "src").mkdir()
            for path, text in files.items():
                (root / path).write_text(text)
            return fingerprint([f"-I{root}", flag], [root / "src/a.cpp", root / "a.h"], root)

    def test_another_clone_with_other_unrelated_files_shares_the_pass(self):
        self.assertEqual(self.of_clone(), self.of_clone({"unrelated.h": "edited"}))

    def test_whatever_can_change_the_verdict_changes_it(self):
        for path in ("src/a.cpp", "a.h", ".clang-tidy", "src/.clang-tidy"):
            with self.subTest(path):
                self.assertNotEqual(self.of_clone(), self.of_clone({path: "edited"}))
        self.assertNotEqual(self.of_clone(), self.of_clone(flag="-DOTHER"))
