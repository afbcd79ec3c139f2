"""The Python in the manual runs."""

import re
import subprocess
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["python.md", "pytorch.md", "compile.md"])
def test_the_first_examples_run(page):
    blocks = re.findall(r"^```python\n(.*?)^```$", (DOCS / page).read_text(), re.M | re.S)
    names = {}
    exec("\n".join(block for block in blocks if "halograd.load" not in block), names)
    assert names["y"].shape[0] == 4


def test_the_exported_example_runs(tmp_path, monkeypatch):
    def first(language):
        return re.search(rf"^```{language}\n(.*?)^```$", text, re.M | re.S)[1]

    text, names = (DOCS / "export.md").read_text(), {}
    monkeypatch.chdir(tmp_path)
    exec(first("python"), names)
    Path("main.c").write_text(first("c"))
    printed = subprocess.run(first("sh") + "./main", shell=True, capture_output=True, check=True)
    expected = names["model"](names["torch"].eye(1, 16))[0, 0].item()
    assert float(printed.stdout) == pytest.approx(expected, abs=1e-5)
