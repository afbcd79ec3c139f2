import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_a_program_for_release_0_1_runs_with_a_pack_of_its_format(tmp_path):
    release = ROOT / "tests/compatibility/0.1"
    library, pack = tmp_path / "old.so", tmp_path / "old.hgpack"
    for command in (
        ["cc", "-shared", "-fPIC", release / "pack.c", "-o", library],
        [sys.executable, release / "seal.py", library, pack],
        [sys.executable, release / "program.py", pack],
    ):
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
