"""The interpreter exits while daemon threads are inside ops."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CALLS = {
    "call": "ops.mm(a, a)",
    "out": "ops.neg(a, out=b)",
    "dtype": "ops.sum(a[0], dtype='float32')",
    "vjp": "halograd.vjp(ops.mm, a, a)[1](a)",
    "jvp": "halograd.jvp(ops.exp, (a,), (a,))",
    "new shapes": "ops.convolution(numpy.ones((1, 2, count % 99 + 1, 9)), a[:2, :2, None, None])",
}


@pytest.mark.parametrize("call", CALLS)
def test_a_daemon_thread_inside_an_op_does_not_abort_the_exit(call):
    code = f"""
import itertools, threading, time, numpy, halograd
from halograd import ops

class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.05)  # The threads now ask for the GIL of an interpreter that is ending.

def work():
    a, b = numpy.ones((2, 300, 300))
    for count in itertools.count():
        {CALLS[call]}
        started.release()

started = threading.Semaphore(0)
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
for _ in range(20):
    assert started.acquire(timeout=60)
time.slow_to_go = SlowToGo()
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stderr) == (0, "")


OLDER_PYTHON = """
#include "gil.h"

#include <pthread.h>
#include <thread>

// As Python before 3.13.8 behaves in a daemon thread, once it is ending.
PyThreadState* PyEval_SaveThread() { return nullptr; }
void PyEval_RestoreThread(PyThreadState*) { pthread_exit(nullptr); }
PyGILState_STATE PyGILState_Ensure() { pthread_exit(nullptr); }
void PyGILState_Release(PyGILState_STATE) {}

int main() {
  std::thread([]() noexcept { halograd::python::WithoutGil scope; }).detach();
  std::thread([]() noexcept { halograd::python::WithGil scope; }).detach();
  usleep(300000);
}
"""


def test_nor_does_it_where_python_ends_such_threads(tmp_path):
    source, program = tmp_path / "older_python.cpp", tmp_path / "older_python"
    source.write_text(OLDER_PYTHON)
    folders = Path(__file__).parents[2] / "python" / "native", sysconfig.get_path("include")
    options = ["-std=c++20", "-pthread", *(f"-I{folder}" for folder in folders)]
    subprocess.run([os.environ.get("CXX", "c++"), *options, source, "-o", program], check=True)
    assert subprocess.call(program) == 0
