import subprocess
import sys
from pathlib import Path

RELEASE = Path(__file__).resolve().parents[1] / "compatibility/0.1"
# The source of that release's compiled pack.
SOURCE = """\
#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(scaled_square) {
  const Tensor x = op.input("self", {op.axes("S")});
  const Scalar factor = op.real("factor", 1);
  op.output("out", factor * x * x);
}
"""


def test_a_program_for_release_0_1_runs_with_its_op_rebuilt(tmp_path):
    source = tmp_path / "old.cpp"
    source.write_text(SOURCE)
    command = [sys.executable, RELEASE / "program.py", source]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
