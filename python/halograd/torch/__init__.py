"""halograd in PyTorch.

Importing this registers every op as `torch.ops.halograd.<name>.<overload>`, and moves all of
halograd's kernels to PyTorch's threads. `accelerate()` and `enable()` send ATen's calls to them.
"""

from halograd import _registry
from halograd.torch import _backend, _library
from halograd.torch._accelerate import accelerate, disable, enable
from halograd.torch._backend import FallbackWarning
from halograd.torch._exporting import export
from halograd.torch._host import synchronize
from halograd.torch._stats import Stats

__all__ = ["FallbackWarning", "Stats", "accelerate", "disable", "enable", "export", "synchronize"]

_registry.subscribe(_library.register)
_backend.register()
