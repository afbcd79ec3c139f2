"""A call that Python runs between two programs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from halograd.torch._compile.ir import Buffer, Call, View, map_leaves
from halograd.torch._compile.sizes import Values, symbols_in, text_of, value_of


def constant_tensor(buffer: Buffer) -> Tensor:
    if not buffer.is_number:
        return buffer.value
    return torch.full(buffer.shape, buffer.value, dtype=buffer.dtype, device="cpu")


def _numbers(sizes: Iterable[Any], symbols: Values) -> list[int]:
    return [value_of(size, symbols) for size in sizes]


def empty_tensor(view: View, symbols: Values) -> Tensor:
    shape, strides = _numbers(view.shape, symbols), _numbers(view.strides, symbols)
    return torch.empty_strided(shape, strides, dtype=view.dtype, device="cpu")


def laid_out_as(tensor: Tensor, view: View, symbols: Values) -> Tensor:
    """The tensor itself, if it lies as the view does."""
    steps = zip(tensor.shape, tensor.stride(), _numbers(view.strides, symbols), strict=True)
    is_lazy = tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor()
    if not is_lazy and all(size == 1 or own == needed for size, own, needed in steps):
        return tensor
    return empty_tensor(view, symbols).copy_(tensor)


def view_of(whole: Tensor, view: View, symbols: Values) -> Tensor:
    """`whole` is the tensor of the view's buffer."""
    shape, strides = _numbers(view.shape, symbols), _numbers(view.strides, symbols)
    offset = (
        value_of(view.offset, symbols)
        + whole.storage_offset() * whole.itemsize // view.dtype.itemsize
    )
    if view.dtype == whole.dtype:
        return whole.as_strided(shape, strides, offset)
    return whole.new_empty(0, dtype=view.dtype).set_(
        whole.untyped_storage(), offset, shape, strides
    )


class Tensors(dict[Buffer, Tensor]):
    """A buffer that nothing has written is allocated when it is first asked for."""

    def __init__(self, symbols: Values, given: Iterable[tuple[Buffer, Tensor]]) -> None:
        super().__init__(given)
        self._symbols = symbols

    def __missing__(self, buffer: Buffer) -> Tensor:
        return self.setdefault(buffer, empty_tensor(buffer.view, self._symbols))


class HostStep:
    """`conditions` are what the trace has assumed of sizes that depend on data."""

    def __init__(self, call: Call, used: Collection[Buffer], conditions: Sequence[Any]) -> None:
        self._call, self._used = call, used
        self._conditions = [each for each in conditions if symbols_in([each]) & call.op.binds]

    def run(self, tensors: Tensors, symbols: dict[Any, Any], _kept: Any) -> None:
        def real(value: Any) -> Any:
            if type(value) is not View:
                return value_of(value, symbols)
            whole = tensors[value.buffer]
            is_left_out = whole.numel() == 0 and 0 not in _numbers(value.shape, symbols)
            return whole if is_left_out else view_of(whole, value, symbols)

        host = self._call.op
        args, kwargs = map_leaves(real, self._call.arguments)
        results = list(zip(host.results, tree_leaves(host.function(*args, **kwargs)), strict=False))
        # The first result counts, since a real kernel may leave later ones empty.
        for traced, result in results[::-1] if host.binds else ():
            pairs = (
                zip(traced.shape, result.shape, strict=False)
                if type(traced) is View
                else [(traced, result)]
            )
            for size, number in pairs:
                # A bool is traced as a comparison of its symbol with 1.
                symbol = size.args[0] if isinstance(size, sympy.Eq) else size
                if symbol in host.binds:
                    symbols[symbol] = number + 0
        for condition in self._conditions:
            if condition.free_symbols <= symbols.keys() and not value_of(condition, symbols):
                raise RuntimeError(f"{self._call.name}: its result must have {text_of(condition)}")
        for traced, result in results:
            if type(traced) is View and traced.buffer in self._used:
                tensors[traced.buffer] = self._checked(result, traced, symbols)

    def _checked(self, result: Tensor | None, traced: View, symbols: Values) -> Tensor:
        """A real kernel may leave out a gradient, or scratch that only its own backward reads."""
        shape = _numbers(traced.shape, symbols)
        if result is None:
            return empty_tensor(traced.buffer.view, symbols).zero_()
        if result.numel() == 0 and 0 not in shape:
            return result
        if result.numel() == 0:
            return empty_tensor(traced.buffer.view, symbols)
        if (result.dtype, list(result.shape)) != (traced.dtype, shape):
            raise RuntimeError(
                f"{self._call.name}: gives {result.dtype} {list(result.shape)}, but PyTorch traces "
                f"it as {traced.dtype} {shape}"
            )
        return view_of(laid_out_as(result, traced, symbols), traced.buffer.view, symbols).detach()
