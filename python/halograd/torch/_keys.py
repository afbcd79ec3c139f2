"""The dispatch keys at which ATen's calls are intercepted, and how a call goes on from there.

No key is free for us on every version, so a block borrows the one for lazily negated tensors: those
are rare, views skip it, and it is below autograd. Nothing has it unless the thread adds it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

_Key = torch._C.DispatchKey
OF_BLOCKS = _Key.Negative
# Every call of every thread has this one.
OF_PROCESS = _Key.BackendSelect
# For blocks to see an op before autograd takes it apart.
ABOVE_AUTOGRAD = torch._C._dispatch_key_parse("DeferredInit")

_below = torch._C._dispatch_keyset_full_after
ADDED = torch._C.DispatchKeySet(OF_BLOCKS).add(ABOVE_AUTOGRAD).raw_repr()
# Any of these means a tensor that is not dense and on the CPU, a mode, or a tracer.
SPECIAL = (
    _below(OF_BLOCKS).raw_repr() & ~torch._C.DispatchKeySet(_Key.CPU).add(OF_PROCESS).raw_repr()
)


def make_addable() -> Any:
    """Gives what holds the registration."""
    # Ops such as torch.cond dispatch in Python, and refuse a key that they do not know.
    for key in (OF_BLOCKS, ABOVE_AUTOGRAD):
        torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(key)
        for op in torch._ops._higher_order_ops.values():
            op.fallthrough(key)
    library = torch._C._dispatch_library("IMPL", "_", "")
    library.fallback(ABOVE_AUTOGRAD, torch.library.fallthrough_kernel)
    return library


def are_added() -> bool:
    return bool(torch._C._dispatch_tls_is_dispatch_key_included(OF_BLOCKS))


def set_added(is_added: bool) -> None:
    torch._C._dispatch_tls_set_dispatch_key_included(OF_BLOCKS, is_added)
    torch._C._dispatch_tls_set_dispatch_key_included(ABOVE_AUTOGRAD, is_added)


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        for entry in value if type(value) is list else (value,):
            if isinstance(entry, torch.Tensor):
                yield entry


def numbers_for_tensors(func: Any, args: Sequence[Any]) -> list[int]:
    """Where ATen had wrapped a number in a tensor, which Python gets unwrapped."""
    return [
        index
        for index, value in enumerate(args[:2])
        if isinstance(value, (int, float, complex, *torch.types.py_sym_types))
        and str(func._schema.arguments[index].type) == "Tensor"
    ]


def go_on(func: Any, key: Any, keys: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Runs what the dispatcher has below `key`."""
    keys &= _below(key)
    if not numbers_for_tensors(func, args):
        return func._handle.redispatch_boxed(keys, *args, **kwargs)
    # Only this way wraps the numbers again.
    first = keys.remove(_Key.PythonDispatcher).highestPriorityTypeId()
    with torch._C.DisableTorchFunction():
        return func._op_dk(torch._ops.resolve_key(func, first), *args, **kwargs)
