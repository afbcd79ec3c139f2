"""Records what PyTorch code does to memory, as it runs on fake tensors below autograd."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from halograd.torch._compile.ir import (
    Buffer,
    Call,
    Unsupported,
    View,
    copy_call,
    dense_strides,
    repeated,
)
from halograd.torch._compile.sizes import SYMBOLIC, Size, plain, renamed, size_of, symbols_in

BACKWARD = "backward"

# Gives the results of an ATen call, and records it.
Lower = Callable[["Tracer", Any, Sequence[Any], dict[str, Any]], Any]


@dataclasses.dataclass
class Memory:
    """A storage, and the buffer that holds its present values."""

    storage: Any  # Kept, so that no other takes its address.
    buffer: Buffer
    first: Buffer
    origin: Size  # In bytes.


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, fake_mode: Any, lower: Lower) -> None:
        super().__init__()
        self.fake_mode, self._lower = fake_mode, lower
        self.calls: list[Call] = []
        self.source = ""
        self.checkpoint = 0
        self.is_symbolic = False
        # The symbols that depend on data, or on a float that the caller passes.
        self.data_symbols: set[Any] = set()
        # The tensors that Dynamo has made of floats, and their symbols.
        self.floats: dict[Buffer, Any] = {}
        self.inputs: set[Buffer] = set()
        self.given_symbols: set[Any] = set()
        self.seed: Tensor | None = None
        self.draws = 0
        # Nothing reads these, but the calls that write them check something.
        self.assertions: list[Buffer] = []
        self._memories: dict[int, Memory] = {}
        self._captured: dict[int, tuple[Tensor, Tensor]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return self._lower(self, func, args, kwargs or {})

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Call]]:
        """Gives the list that its calls go to."""
        self.calls = []
        with contextlib.ExitStack() as stack:
            were_tracing = torch._C._autograd._saved_tensors_hooks_set_tracing(True)
            stack.callback(torch._C._autograd._saved_tensors_hooks_set_tracing, were_tracing)
            stack.enter_context(torch.autograd.set_detect_anomaly(False))
            stack.enter_context(self.fake_mode.shape_env.ignore_fresh_unbacked_symbols())
            if self.is_symbolic:
                stack.enter_context(enable_python_dispatcher())
            # A cast that autocast keeps would be taken for a value of another trace.
            stack.callback(torch.clear_autocast_cache)
            with self.fake_mode, self:
                yield self.calls

    def add(self, call: Call) -> None:
        call.source, call.checkpoint = self.source, self.checkpoint
        self.calls.append(call)

    def new_input(self, shape: Sequence[Any], strides: Sequence[Any], dtype: Any) -> Tensor:
        with torch.utils._python_dispatch._disable_current_modes(), self.fake_mode:
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
        self.is_symbolic |= any(isinstance(size, SYMBOLIC) for size in (*shape, *strides))
        view = self.allocate(tensor)
        self.inputs.add(view.buffer)
        self.given_symbols |= symbols_in([*view.shape, *view.strides])
        return tensor

    def fake_of(self, tensor: Tensor) -> Tensor:
        """A real tensor is a constant."""
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) not in self._captured:
            check_plain(tensor)
            with torch.utils._python_dispatch._disable_current_modes():
                value = tensor.detach().clone()
                number = value.item() if value.numel() == 1 and not value.is_complex() else None
            fake = self.new_input(value.shape, value.stride(), value.dtype)
            self.memory(fake).buffer.value = value if number is None else number
            self._captured[id(tensor)] = tensor, fake
        return self._captured[id(tensor)][1]

    def knows(self, tensor: Tensor) -> bool:
        is_strided = tensor.layout == torch.strided
        return is_strided and tensor.untyped_storage()._cdata in self._memories

    @staticmethod
    def is_dense(tensor: Tensor) -> bool:
        return not _buffer_like(tensor).is_mutable

    def memory(self, tensor: Tensor) -> Memory:
        if not self.knows(tensor):
            raise Unsupported("it uses a tensor that no traced op has made")
        return self._memories[tensor.untyped_storage()._cdata]

    def allocate(self, tensor: Tensor) -> View:
        check_plain(tensor)
        buffer = _buffer_like(tensor)
        origin = size_of(tensor.storage_offset()) * tensor.dtype.itemsize
        storage = tensor.untyped_storage()
        self._memories[storage._cdata] = Memory(storage, buffer, buffer, origin)
        return buffer.view

    def view(self, tensor: Tensor) -> View:
        memory, dtype = self.memory(tensor), tensor.dtype
        if tensor.is_conj() or tensor.is_neg():
            raise Unsupported("it has a tensor that is lazily conjugated or negated")
        memory.buffer.is_mutable |= dtype != memory.buffer.dtype
        offset = plain(size_of(tensor.storage_offset()) - memory.origin // dtype.itemsize)
        shape, strides = (tuple(map(size_of, sizes)) for sizes in (tensor.shape, tensor.stride()))
        if self.data_symbols and (
            symbols_in([*shape, *strides, offset]) - self.data_symbols - self.given_symbols
        ):
            raise Unsupported("where one of its views lies depends on data")
        return View(memory.buffer, dtype, shape, strides, offset)

    def written(self, tensor: Tensor, in_place: bool = False) -> View:
        """The view that takes new values. Unless `in_place`, all of a tensor gets a new buffer."""
        if not self.knows(tensor):
            return self.allocate(tensor)
        memory, view = self.memory(tensor), self.view(tensor)
        if memory.buffer.value is not None:
            raise Unsupported("it writes to a tensor that is neither an input nor a buffer")
        # An out= tensor of no elements has just been resized.
        if (in_place or not view.is_whole()) and (memory.buffer.bytes != 0 or 0 in view.shape):
            memory.buffer.is_mutable = True
            return view
        memory.buffer = _buffer_like(tensor)
        return memory.buffer.view

    def copy(self, to: Tensor, source: Tensor) -> None:
        view = self.view(source.expand(to.shape))
        self.add(copy_call(self.written(to), view))

    def fill(self, tensor: Tensor, number: float) -> None:
        to = self.written(tensor)
        self.add(copy_call(to, repeated(number, to.dtype, to.shape)))

    def write_back(self, tensor: Tensor) -> bool:
        """Gives an input its last values, and tells whether it was written."""
        memory = self.memory(tensor)
        if memory.buffer is not memory.first:
            self.source = ""
            self.add(copy_call(memory.first.view, self.view(tensor), is_move=True))
            return True
        return memory.first.is_mutable and any(
            view.buffer is memory.first for call in self.calls for view in call.writes.values()
        )

    def conditions(self, guards_before: int | None) -> list[Any]:
        """What the trace has assumed of sizes that depend on data, and in its latest guards."""
        environment = self.fake_mode.shape_env
        asserts = environment.deferred_runtime_asserts.values()
        found = [renamed(each.expr, environment) for group in asserts for each in group]
        found = [each for each in found if symbols_in([each]) & self.data_symbols]
        guards = [] if guards_before is None else environment.guards[guards_before:]
        return found + [renamed(guard.expr, environment) for guard in guards]


def check_plain(tensor: Tensor) -> None:
    if tensor.device.type != "cpu":
        raise Unsupported("it has a tensor that is not on the CPU")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise Unsupported("it has a tensor that is not strided")


def _buffer_like(tensor: Tensor) -> Buffer:
    shape, strides = (tuple(map(size_of, sizes)) for sizes in (tensor.shape, tensor.stride()))
    buffer = Buffer(tensor.dtype, shape, strides)
    buffer.is_mutable = not buffer.view.is_dense()
    return buffer


def dense_like(view: View) -> Buffer:
    return Buffer(view.dtype, view.shape, dense_strides(view.shape, view.inside_out()))
