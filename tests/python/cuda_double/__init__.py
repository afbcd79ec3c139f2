"""Gives a PyTorch without CUDA tensors on "cuda", in the memory of the driver's double.

There is no way back, so it needs a process of its own.
"""

import atexit
import ctypes
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_BUILT = "HALOGRAD_TEST_CUDA_HOOKS"


def load_hooks():
    """Before PyTorch is imported, which looks for them only once."""
    assert "torch" not in sys.modules
    # The processes that tests start need not compile them again.
    if _BUILT not in os.environ:
        os.environ[_BUILT] = _build_hooks()
    ctypes.CDLL(os.environ[_BUILT])


def _build_hooks():
    # Those of pip's PyTorch and of conda's.
    roots = (Path(importlib.util.find_spec("torch").origin).parent, sys.prefix)
    flags = ["-std=c++20", "-shared", "-fPIC"]
    for root in roots:
        flags += [f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib"]
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    library = Path(folder) / "hooks.so"
    files = [Path(__file__).with_name("hooks.cpp"), "-lc10", "-ltorch_cpu", "-o", library]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, *files], check=True)
    return str(library)
