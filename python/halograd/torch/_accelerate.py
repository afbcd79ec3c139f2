"""Sends ATen's calls to halograd's kernels, below autograd."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack, _pop_mode, _push_mode

from halograd.torch import _fusions, _graph_ops, _library, _shapes
from halograd.torch._dynamo import hide_from_dynamo
from halograd.torch._factories import Factory
from halograd.torch._foreach import Foreach
from halograd.torch._host import CPU_HOST, note_result
from halograd.torch._overload import Overload, type_of
from halograd.torch._schemas import aten_schemas, key_of
from halograd.torch._switches import OverlappingMode

# Views that their schemas do not declare, allocation, and reads of metadata or of one number.
_COMPUTES_NOTHING = re.compile(
    r"_unsafe_view|unsafe_(split|split_with_sizes|chunk)|(new_)?empty(_like|_strided|_permuted)?"
    r"|_efficientzerotensor|resize(_as)?_|_resize_output_|set_|record_stream|_local_scalar_dense"
    r"|sym_\w+|is_(same_size|pinned|set_to|contiguous|coalesced|non_overlapping_and_dense)"
    r"|_has_(same_storage_numel|compatible_shallow_copy_type)|_assert_\w+|_nnz|(sparse|dense)_dim"
)
# Metadata, profiling and communication.
_OTHER_BUSINESS = {"prim", "profiler", "c10d", "_c10d_functional"}
# Every model calls one of these often, and in sizes that follow those of its input.
_LANDMARKS = {"addmm", "bmm", "convolution", "mm"}
_PLAIN = (torch.Tensor,)
_ON_CUDA = "it has a tensor that is not on the CPU"
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@dataclass
class Stats:
    """Calls by op, with names such as "aten.add.Tensor"."""

    served: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[str] = field(default_factory=Counter)
    _calls: Counter[str] | None = field(default=None, repr=False, compare=False)

    def write_shapes(self, path: str | os.PathLike[str]) -> None:
        """Writes the served calls for `halograd tune --shapes`. Needs `record_shapes=True`."""
        if self._calls is None:
            raise RuntimeError("write_shapes needs accelerate(record_shapes=True)")
        _shapes.write(self._calls, path)

    def __str__(self) -> str:
        both = self.served + self.fallbacks
        names = sorted(both, key=lambda name: (-self.fallbacks[name], -both[name], name))
        rows = [
            ("op", "served", "fallbacks"),
            *((name, str(self.served[name]), str(self.fallbacks[name])) for name in names),
            ("total", str(sum(self.served.values())), str(sum(self.fallbacks.values()))),
        ]
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{name:<{width}}  {a:>9}  {b:>9}" for name, a, b in rows)


_Handler = Callable[["_Mode", "_Handling", Sequence[Any], Mapping[str, Any]], Any]


class _Handling:
    """What to do with one of PyTorch's ops."""

    def __init__(self, func: Any) -> None:
        self.func, self.name = func, str(func)
        is_aten = func.namespace == "aten"
        self.server: Any = _library.ATEN.get(key_of(func._schema)) if is_aten else None
        self.is_composite = torch._C._dispatch_has_kernel(func.name()) and (
            func.has_kernel_for_dispatch_key(_COMPOSITE)
            and not func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU)
        )
        self.has_cuda_kernel = self.is_composite and func.has_kernel_for_dispatch_key(
            torch._C.DispatchKey.CUDA
        )
        self.is_neutral = func.namespace in _OTHER_BUSINESS or (
            is_aten
            and self.server is None
            and not self.is_composite
            and (
                func.is_view
                or torch.Tag.inplace_view in func.tags
                or _COMPUTES_NOTHING.fullmatch(func._opname) is not None
            )
        )
        self.is_landmark = func._opname in _LANDMARKS
        self.handle: _Handler = _HANDLERS.get(type(self.server), _Mode.pass_on)
        if is_aten and not self.is_composite and _is_draw(func):
            self.server, self.handle = None, _Mode.draw
        if func in _graph_ops.ALL:
            self.handle = _Mode.count_own


class _Mode(OverlappingMode):
    def __init__(self, stats: Stats, strict: bool) -> None:
        super().__init__()
        self.stats, self.strict = stats, strict

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch's wrappers would slow every call, and import Dynamo. See hide_from_dynamo."""
        return False

    @hide_from_dynamo
    def __torch_dispatch__(
        self,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        op = _handlings.get(func) or _handlings.setdefault(func, _Handling(func))
        if op.is_neutral:
            return func(*args, **kwargs) if kwargs else func(*args)
        if op.server is not None:
            if types and types != _PLAIN:
                return self.pass_on(op, args, kwargs or {}, "it has a tensor subclass")
            if torch._C._len_torch_dispatch_stack() and _is_tracing():
                return self.pass_on(op, args, kwargs or {}, "it is being traced")
        return op.handle(self, op, args, kwargs or {})

    def serve(self, op: _Handling, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            result = op.server.run(args, kwargs, False, CPU_HOST)
        except NotImplementedError as error:
            reason = str(error)
        else:
            self.stats.served[op.name] += 1
            if op.is_landmark:
                note_result(result.nbytes)
            return result
        return self.pass_on(op, args, kwargs, reason)

    def draw(self, op: _Handling, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A seeded run then follows eager's, and so does a checkpoint that runs again outside."""
        if _is_on_cuda(args) or getattr(kwargs.get("device"), "type", None) == "cuda":
            return self.pass_on(op, args, kwargs, _ON_CUDA)
        # Out of training it only computes.
        if op.name.startswith("aten.rrelu") and not any(value is True for value in args):
            return self.pass_on(op, args, kwargs)
        return op.func(*args, **kwargs)

    def serve_loop(self, op: _Handling, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if _is_on_cuda(args[:1]):
            return self.pass_on(op, args, kwargs, _ON_CUDA)
        loop: Foreach = op.server
        results = []
        any_served = False
        for entry, (own_args, own_kwargs) in enumerate(loop.entries(args, kwargs)):
            try:
                # ATen leaves it to the calls inside these ops to count their writes.
                results.append(loop.single.run(own_args, own_kwargs, True, CPU_HOST))
            except NotImplementedError as error:
                reason = str(error)
            else:
                any_served = True
                continue
            # Earlier entries may be written already, so ATen gets this one alone.
            results += self.pass_on(op, *loop.narrowed(args, kwargs, entry), reason) or ()
        if any_served:
            self.stats.served[op.name] += 1
        return loop.returned(results)

    def count_own(self, op: _Handling, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = op.func(*args, **kwargs)
        self.stats.served[_graph_ops.describe(op.func, args)] += 1
        return result

    def pass_on(
        self,
        op: _Handling,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        reason: str = "halograd has no such op",
    ) -> Any:
        if _has_no_data(args, kwargs):
            return op.func(*args, **kwargs)
        if op.is_composite and not (op.has_cuda_kernel and _is_on_cuda(args)):
            # Autograd would have taken it apart, but inference mode skips that.
            _push_mode(self)
            try:
                return op.func._op_dk(_COMPOSITE, *args, **kwargs)
            finally:
                _pop_mode()
        if self.strict:
            raise NotImplementedError(f"{op.name} would fall back to PyTorch: {reason}")
        result = op.func(*args, **kwargs)
        self.stats.fallbacks[op.name] += 1
        return result


_HANDLERS: dict[type, _Handler] = {
    Overload: _Mode.serve,
    Factory: _Mode.serve,
    Foreach: _Mode.serve_loop,
}
_handlings: dict[Any, _Handling] = {}
_library.on_change.append(_handlings.clear)


def _is_draw(func: Any) -> bool:
    """PyTorch's tag for random ops is also on attention and RNNs, which take no generator."""
    return func._opname == "native_dropout" or any(
        type_of(argument) == "Generator"
        for schema in aten_schemas(func._opname)
        for argument in schema.arguments
    )


def _is_on_cuda(args: Sequence[Any]) -> bool:
    """A list goes by its first entry."""
    for value in args:
        if getattr(value[0] if type(value) is list and value else value, "is_cuda", False):
            return True
    return False


def _has_no_data(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Forward AD finds shapes with meta tensors, on which nothing is computed."""
    if (device := kwargs.get("device")) is not None:
        return bool(device.type == "meta")
    return any(isinstance(value, torch.Tensor) and value.is_meta for value in args)


def _is_tracing() -> bool:
    keys = torch._C._TorchDispatchModeKey
    modes = (keys.FAKE, keys.PROXY, keys.FUNCTIONAL)
    return any(torch._C._get_dispatch_mode(key) is not None for key in modes)


def _is_alone() -> bool:
    """Whether accelerate() is active, and no mode of another's expects to see ATen's ops."""
    kinds = {type(mode) for mode in _get_current_dispatch_mode_stack()}
    return kinds - {_shapes.Recorder} == {_Mode}


@contextlib.contextmanager
def accelerate(strict: bool = False, *, record_shapes: bool = False) -> Iterator[Stats]:
    """Runs this thread's ATen calls, backward passes included, on halograd's kernels.

    A call that halograd cannot serve falls back to PyTorch and is counted. With `strict` it raises
    NotImplementedError instead. All calls on CUDA tensors fall back. Views, allocation, reads of
    one number and random draws, which are ATen's own, count as neither. `record_shapes` makes calls
    slower, and lets the stats write them to a file for the tuner.
    """
    _fusions.install(_is_alone)
    stats = Stats()
    recorder: Any = contextlib.nullcontext()
    if record_shapes:
        stats._calls = Counter()
        recorder = _shapes.Recorder(stats.served, stats.fallbacks, stats._calls)
    with _Mode(stats, strict), recorder:
        yield stats
