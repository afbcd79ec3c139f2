"""halograd in PyTorch.

Importing this registers every op as `torch.ops.halograd.<name>.<overload>`, and moves all of
halograd's kernels to PyTorch's threads. `accelerate()` sends ATen's own calls to them.
"""

from halograd import _registry
from halograd.torch import _library
from halograd.torch._accelerate import Stats, accelerate
from halograd.torch._host import synchronize

__all__ = ["Stats", "accelerate", "synchronize"]

_registry.subscribe(_library.register)
