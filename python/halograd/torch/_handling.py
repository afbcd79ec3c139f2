"""What happens to an intercepted call that the extension's shortcut has not taken."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from halograd._native import Shortcut
from halograd.torch import _graph_ops, _keys, _library, _parts, _shapes, _transformers, _watch
from halograd.torch._foreach import Foreach
from halograd.torch._host import CPU_HOST, note_result
from halograd.torch._overload import Overload, type_of
from halograd.torch._schemas import aten_schemas, key_of
from halograd.torch._watch import Watch

# Every model calls one of these often, and in sizes that follow those of its input.
_LANDMARKS = {"addmm", "bmm", "convolution", "mm"}
_ON_CUDA = "it has a tensor that is not on the CPU"
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

Args = Sequence[Any]
Kwargs = Mapping[str, Any]
# Runs a call of the op as PyTorch would.
InAten = Callable[[Args, Kwargs], Any]


def is_composite(name: str) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return has_kernel(name, _COMPOSITE) and not has_kernel(name, torch._C.DispatchKey.CPU)


class Handling:
    def __init__(self, func: Any) -> None:
        self.func, self.name = func, str(func)
        is_aten = func.namespace == "aten"
        key = key_of(func._schema)
        self.server: Any = _library.ATEN.get(key) if is_aten else None
        self.in_parts = _parts.BY_US.get(key) if is_aten else None
        self.takes_nested = key in _transformers.IN_PARTS
        self.is_composite = is_composite(func.name())
        self.is_draw = is_aten and (self.server or not self.is_composite) and is_draw(func)
        self.note = note_result if func._opname in _LANDMARKS else None

    def shortcut(self) -> Shortcut | None:
        server = self.server
        if not isinstance(server, Overload) or server.is_random or self.is_draw:
            return None
        return Shortcut(CPU_HOST, server, self.name, self.note)

    def handle(
        self, watch: Watch, in_aten: InAten, args: Args, kwargs: Kwargs, refusal: str = ""
    ) -> Any:
        """With a `refusal`, halograd's kernels must not have the call."""
        if _has_no_data(args, kwargs):
            return _apart(in_aten, args, kwargs)
        if self.func in _graph_ops.ALL:
            return self._count_own(watch, in_aten, args, kwargs)
        if self.is_draw:
            return self._draw(watch, in_aten, args, kwargs)
        is_plain = not refusal
        if is_plain and isinstance(self.server, Overload):
            try:
                return self._serve(watch, args, kwargs)
            except NotImplementedError as error:
                refusal = str(error)
        if is_plain and self.in_parts:
            try:
                return self.in_parts(*args, **kwargs)
            except NotImplementedError as error:
                refusal = refusal or str(error)
        if not refusal and isinstance(self.server, Foreach):
            return self._serve_loop(watch, in_aten, args, kwargs)
        return self._fall_back(watch, in_aten, args, kwargs, refusal or "halograd has no such op")

    def _serve(self, watch: Watch, args: Args, kwargs: Kwargs) -> Any:
        server = self.server
        if server.op.name == "index_put" and (as_fill := _as_masked_fill(server, args, kwargs)):
            server, args, kwargs = as_fill
        run = functools.partial(server.run, args, kwargs, False, CPU_HOST)
        result = watch.count(watch.stats.served, self.name, run)
        if self.note and isinstance(result, torch.Tensor):
            self.note(result.nbytes)
        _shapes.note(watch.stats._calls, server, args, kwargs)
        return result

    def _serve_loop(self, watch: Watch, in_aten: InAten, args: Args, kwargs: Kwargs) -> Any:
        if _is_on_cuda(args[:1]):
            return self._fall_back(watch, in_aten, args, kwargs, _ON_CUDA)
        loop: Foreach = self.server
        results: list[Any] = []
        refused: list[tuple[int, str]] = []

        def run_entries() -> None:
            for entry, call in enumerate(loop.entries(args, kwargs)):
                try:
                    # ATen leaves it to the calls inside these ops to count their writes.
                    results.append(loop.single.run(*call, True, CPU_HOST))
                except NotImplementedError as error:
                    refused.append((entry, str(error)))
                    # Earlier entries may be written already, so ATen gets this one alone.
                    alone = loop.narrowed(args, kwargs, entry)
                    results.extend(self._fall_back(watch, in_aten, *alone, str(error)) or ())
                else:
                    _shapes.note(watch.stats._calls, loop.single, *call)

        served = watch.stats.served
        watch.count(served, self.name, run_entries)
        if len(refused) == len(args[0]):
            served.subtract([self.name])
            if not served[self.name]:
                del served[self.name]
        return loop.returned(results)

    def _count_own(self, watch: Watch, in_aten: InAten, args: Args, kwargs: Kwargs) -> Any:
        name = _graph_ops.describe(self.func, args)
        result = watch.count(watch.stats.served, name, lambda: _apart(in_aten, args, kwargs))
        _shapes.note_own(watch.stats._calls, self.func, args)
        return result

    def _draw(self, watch: Watch, in_aten: InAten, args: Args, kwargs: Kwargs) -> Any:
        """A seeded run then follows eager's, and so does a checkpoint that runs again outside."""
        if _is_on_cuda(args) or getattr(kwargs.get("device"), "type", None) == "cuda":
            return self._fall_back(watch, in_aten, args, kwargs, _ON_CUDA)
        # Out of training it only computes.
        if self.name.startswith("aten.rrelu") and not any(value is True for value in args):
            return self._fall_back(watch, in_aten, args, kwargs, "halograd has no such op")
        return _apart(in_aten, args, kwargs)

    def _fall_back(
        self, watch: Watch, in_aten: InAten, args: Args, kwargs: Kwargs, why: str
    ) -> Any:
        if self.is_composite and not _is_on_cuda(args):
            # Autograd would have taken it apart, but inference mode skips that.
            return in_aten(args, kwargs)
        if _watch.thread.is_in_aten or _is_pytorchs_own_work():
            return _apart(in_aten, args, kwargs)
        if watch.strict:
            raise NotImplementedError(f"{self.name} would fall back to PyTorch: {why}")
        return watch.count(watch.stats.fallbacks, self.name, lambda: _apart(in_aten, args, kwargs))


handling_of = functools.cache(Handling)
_library.on_change.append(handling_of.cache_clear)


def _apart(in_aten: InAten, args: Args, kwargs: Kwargs) -> Any:
    """Keeps the calls that ATen's kernel makes out of a block, and out of the fallbacks."""
    thread = _watch.thread
    was_in_aten, were_added = thread.is_in_aten, _keys.are_added()
    thread.is_in_aten = True
    _keys.set_added(False)
    try:
        return in_aten(args, kwargs)
    finally:
        thread.is_in_aten = was_in_aten
        _keys.set_added(were_added)


def _as_masked_fill(put: Overload, args: Args, kwargs: Kwargs) -> tuple[Any, Args, Kwargs] | None:
    """`x[mask] = number` needs no list of positions."""
    x, indices, value, *rest = args
    fill = _library.ATEN.get("masked_fill_.Tensor")
    if fill is None or not put.in_place or kwargs or any(rest[:1]) or value.dim() != 0:
        return None
    mask, skipped = indices[-1] if indices else None, len(indices) - 1
    if mask is None or mask.dtype != torch.bool or any(i is not None for i in indices[:-1]):
        return None
    if value.dtype != x.dtype or mask.dim() == 0 or x.shape[skipped:][: mask.dim()] != mask.shape:
        return None
    if torch._C._is_alias_of(x, value) or torch._C._is_alias_of(x, mask):
        return None
    return fill, (x, mask[(..., *[None] * (x.dim() - skipped - mask.dim()))], value), {}


def _is_pytorchs_own_work() -> bool:
    """It is compiling, or printing a tensor, for which it switches torch.func off."""
    is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
    keys = torch._C.DispatchKey
    return torch._guards.CompileContext.try_get() is not None or (
        is_excluded(keys.FuncTorchDynamicLayerFrontMode) and not is_excluded(_keys.OF_BLOCKS)
    )


def is_draw(func: Any) -> bool:
    """PyTorch's tag for random ops is also on attention and RNNs, which take no generator."""
    return func._opname == "native_dropout" or any(
        type_of(argument) == "Generator"
        for schema in aten_schemas(func._opname)
        for argument in schema.arguments
    )


def _is_on_cuda(args: Args) -> bool:
    """A list goes by its first entry."""
    for value in args:
        if getattr(value[0] if type(value) is list and value else value, "is_cuda", False):
            return True
    return False


def _has_no_data(args: Args, kwargs: Kwargs) -> bool:
    """Forward AD finds shapes with meta tensors, on which nothing is computed."""
    if (device := kwargs.get("device")) is not None:
        return bool(device.type == "meta")
    return any(isinstance(value, torch.Tensor) and value.is_meta for value in args)
