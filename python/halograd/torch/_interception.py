"""Puts kernels for ATen's ops into PyTorch's dispatcher. Views and composites get none."""

from __future__ import annotations

import concurrent.futures.thread
import functools
import re
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from halograd._native import DispatchKernel
from halograd.torch import _graph_ops, _keys, _library, _parts, _watch
from halograd.torch._dynamo import hide_from_dynamo
from halograd.torch._factories import Factory
from halograd.torch._handling import Args, Kwargs, handling_of, is_composite

# Views that their schemas do not declare, allocation, and reads of metadata or of one number.
COMPUTES_NOTHING = re.compile(
    r"_unsafe_view|unsafe_(split|split_with_sizes|chunk)|(new_)?empty(_like|_strided|_permuted)?"
    r"|_efficientzerotensor|resize(_as)?_|_resize_output_|set_|record_stream|_local_scalar_dense"
    r"|sym_\w+|is_(same_size|pinned|set_to|contiguous|coalesced|non_overlapping_and_dense)"
    r"|_has_(same_storage_numel|compatible_shallow_copy_type)|_assert_\w+|_nnz|(sparse|dense)_dim"
    r"|_nested_tensor_(size|strides|storage_offsets)"
)
_Key = torch._C.DispatchKey
_NESTED = torch._C.DispatchKeySet(_Key.NestedTensorCPU).raw_repr()
_WAITING = {"threading", "queue", "selectors", "socket"}
_POOL_WORKER = concurrent.futures.thread._worker.__code__
_PLAIN = ((), (torch.Tensor,))


def _op_named(name: str) -> Any:
    namespace, _, key = name.partition("::")
    op, _, overload = key.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), op), overload or "default")


@functools.cache
def _computes(name: str) -> bool:
    """Whether the op is one of ATen's that has a kernel of its own, or that halograd serves."""
    namespace, _, key = name.partition("::")
    if namespace != "aten":
        return False
    if server := _library.ATEN.get(key):
        # A factory allocates, and then makes a call that is served.
        return not isinstance(server, Factory)
    op = key.partition(".")[0]
    if is_composite(name) or COMPUTES_NOTHING.fullmatch(op) or _parts.BY_ATEN.fullmatch(op):
        return key in _parts.BY_US
    func = _op_named(name)
    return not func.is_view and torch.Tag.inplace_view not in func.tags


def _is_tracing(keys: Any) -> bool:
    modes = torch._C._TorchDispatchModeKey
    return keys.has(_Key.Functionalize) or any(
        torch._C._get_dispatch_mode(mode) is not None
        for mode in (modes.FAKE, modes.PROXY, modes.FUNCTIONAL)
    )


class _Kernel:
    """For one op at one key."""

    def __init__(self, name: str, key: Any) -> None:
        self.name, self.key = name, key
        self.native = DispatchKernel(self._call, _keys.SPECIAL, key == _keys.OF_PROCESS)
        self._negates: Any = None
        if key == _keys.OF_BLOCKS and not _falls_through(name, key):
            self._negates = torch._C._dispatch_get_computed_kernel_for_dispatch_key(name, key)

    @functools.cached_property
    def func(self) -> Any:
        return _op_named(self.name)

    @hide_from_dynamo
    def _call(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        in_aten = functools.partial(self._in_aten, keys)
        if self.key == _keys.OF_PROCESS:
            watch = _watch.of_process()
        else:
            watch = _watch.of_block() if _keys.are_added() else None
        if watch is None:
            return in_aten(args, kwargs)
        op = handling_of(self.func)
        special = keys.raw_repr() & _keys.SPECIAL
        if not special or (op.takes_nested and not special & ~_NESTED):
            if self.native.shortcut is None:
                self.native.shortcut = op.shortcut()
            return op.handle(watch, in_aten, args, kwargs)
        if _is_tracing(keys):
            return in_aten(args, kwargs)
        if not keys.has(_Key.Python) or self.key == _keys.OF_PROCESS:
            return op.handle(watch, in_aten, args, kwargs, _what_is_special(args, kwargs))
        if torch._C._len_torch_dispatch_stack():
            return _Beneath(watch).run(in_aten, args, kwargs)
        return op.handle(watch, in_aten, args, kwargs, "it has a tensor subclass")

    def _in_aten(self, keys: Any, args: Args, kwargs: Kwargs) -> Any:
        negated = self._negates and [
            x for x in _keys.tensors_in((*args, *kwargs.values())) if x.is_neg()
        ]
        if not negated:
            return _keys.go_on(self.func, self.key, keys, args, kwargs)
        args = list(args)
        for index in _keys.numbers_for_tensors(self.func, args):
            dtype = torch.result_type(negated[0], args[index])
            args[index] = torch.tensor(args[index], dtype=dtype, device="cpu")
        return self._negates.call_boxed(keys, *args, **kwargs)


def _what_is_special(args: Args, kwargs: Kwargs) -> str:
    if not all(tensor.is_cpu for tensor in _keys.tensors_in((*args, *kwargs.values()))):
        return "it has a tensor that is not on the CPU"
    return "it has a tensor that is not dense, real and on the CPU"


def _falls_through(name: str, key: Any) -> bool:
    return bool(
        torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
        and torch._C._dispatch_kernel_for_dispatch_key_is_fallthrough(name, key)
    )


class _Beneath(TorchDispatchMode):  # type: ignore[misc]
    """Serves the calls that others' dispatch modes make, which skip the key of blocks."""

    def __init__(self, watch: _watch.Watch) -> None:
        super().__init__()
        self._watch = watch

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch's wrapper would import Dynamo."""
        return False

    def run(self, call: Any, args: Args, kwargs: Kwargs) -> Any:
        others = [_pop_mode() for _ in range(torch._C._len_torch_dispatch_stack())][::-1]
        for mode in (self, *others):
            _push_mode(mode)
        try:
            return call(args, kwargs)
        finally:
            for _ in (self, *others):
                _pop_mode()
            for mode in others:
                _push_mode(mode)

    @hide_from_dynamo
    def __torch_dispatch__(
        self, func: Any, types: Sequence[type], args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        def in_aten(args: Args, kwargs: Kwargs) -> Any:
            return func(*args, **kwargs)

        if func not in _graph_ops.ALL and not _computes(func.name()):
            return in_aten(args, kwargs or {})
        refusal = "" if types in _PLAIN else "it has a tensor subclass"
        return handling_of(func).handle(self._watch, in_aten, args, kwargs or {}, refusal)


def _may_others_be_in_pytorch() -> bool:
    """A thread that is idle waits in the standard library."""
    return any(
        frame.f_globals.get("__name__") not in _WAITING and frame.f_code is not _POOL_WORKER
        for thread, frame in sys._current_frames().items()
        if thread != threading.get_ident()
    )


class Kernels:
    """All the kernels at one key."""

    def __init__(self, key: Any) -> None:
        self._key = key
        self._kernels: dict[str, _Kernel] = {}
        self._libraries: list[Any] = []
        _library.on_change.append(self._forget_shortcuts)

    def _names(self) -> Iterator[str]:
        names = filter(_computes, torch._C._dispatch_get_all_op_names())
        if self._key == _keys.OF_BLOCKS:
            return iter([*names, *(func.name() for func in _graph_ops.ALL)])
        # What has a kernel there picks a device, and then makes calls that are served.
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
        return (name for name in names if not has_kernel(name, self._key))

    def install(self) -> None:
        if self._libraries:
            return
        libraries = {
            namespace: torch._C._dispatch_library("IMPL", namespace, "")
            for namespace in ("aten", "halograd")
        }
        self._libraries = list(libraries.values())
        self._kernels = self._kernels or {name: _Kernel(name, self._key) for name in self._names()}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Warning only once for all operators")
            for name, kernel in self._kernels.items():
                libraries[name.partition("::")[0]].impl(name, self._key, kernel.native, True)

    def remove(self) -> None:
        """The dispatcher would fail a call that is under way, so beside one the kernels stay."""
        if self._libraries and not _may_others_be_in_pytorch():
            for library in self._libraries:
                library.reset()
            self._libraries = []

    def _forget_shortcuts(self) -> None:
        for kernel in self._kernels.values():
            kernel.native.shortcut = None
