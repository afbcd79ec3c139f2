"""Generated kernels and derivatives for ops with ATen's semantics.

The ops are in `halograd.ops`. `import halograd.torch` brings them to PyTorch.
"""

from halograd import _native, ops
from halograd._build import BuildError, cmake_module_path
from halograd._derivatives import jvp, vjp
from halograd._load import load
from halograd._memory import release_cached_memory
from halograd._native import set_thread_count, thread_count
from halograd._op import Op

__version__ = _native.version()
__all__ = [
    "BuildError",
    "Op",
    "cmake_module_path",
    "jvp",
    "load",
    "ops",
    "release_cached_memory",
    "set_thread_count",
    "thread_count",
    "vjp",
]
