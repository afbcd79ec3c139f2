import os
import subprocess
import sys
import tempfile
import unittest
from unittest import mock

from tools.project import ROOT


def dev(*words):
    command = [sys.executable, ROOT / "dev", *words]
    with tempfile.TemporaryDirectory() as elsewhere:
        return subprocess.run(command, cwd=elsewhere, capture_output=True, text=True, check=False)


class BadUseTest(unittest.TestCase):
    def test_each_mistake_gets_a_message_and_no_traceback(self):
        for words, message in (
            ((), "required: verb"),
            (("deploy",), "invalid choice"),
            (("demo", "--epochs", "0"), "whole number from 1 up"),
            (("demo", "--data", "nowhere"), "nowhere: is not a folder"),
            (("demo", "--data", "."), "has neither"),
            (("search",), "required: part"),
            (("search", "parsers", "json"), "there is no fuzzer json"),
            (("test", "rust"), "invalid choice"),
            (("gpu", "metal"), "there is no part metal"),
            (("gpu", "ptxas", "--bundle", "out"), "takes no parts"),
            (("python", "nowhere.py"), "nowhere.py: is not a file"),
            (("lint", "nowhere"), "no source file"),
        ):
            with self.subTest(words):
                result = dev(*words)
                self.assertNotEqual(result.returncode, 0)
                self.assertIn(message, result.stderr)
                self.assertNotIn("Traceback", result.stderr)

    def test_a_character_that_the_build_tools_do_not_take_is_named(self):
        for character in ",;:":
            with tempfile.TemporaryDirectory(character) as folder:
                with mock.patch.dict(os.environ, XDG_CACHE_HOME=folder):
                    result = dev("build")
                self.assertIn(f"character '{character}' in the cache's path", result.stderr)
