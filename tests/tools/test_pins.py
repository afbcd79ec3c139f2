import re
import unittest

from tools import pins
from tools.project import ROOT


class PinsTest(unittest.TestCase):
    def test_a_wheel_is_built_with_the_tools_that_are_tested(self):
        tested = {f"{name}=={version}" for name, version in pins.WHEELS.items()}
        required = set(re.findall(r'"([\w-]+==[\d.]+)', (ROOT / "pyproject.toml").read_text()))
        self.assertEqual(len(required), 5)
        self.assertEqual(required - tested - set(pins.PYTHON_TESTS), set())

    def test_the_stated_range_of_pytorch_is_the_tested_one(self):
        oldest, newest = (v.rpartition(".")[0] for v in (pins.OLDEST_PYTORCH, pins.NEWEST_PYTORCH))
        self.assertIn(f"PyTorch {oldest} to {newest}", (ROOT / "docs/pytorch.md").read_text())
        self.assertIn(f'"torch>={oldest}"', (ROOT / "pyproject.toml").read_text())
