"""Registers ops as `torch.ops.halograd`.

Each overload is one composite kernel. On ordinary tensors it runs halograd's kernels at once. For
everything else it is stated in the few ops of _graph_ops, which know about fake tensors, vmap and
derivatives, and in copies for whatever it writes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from halograd import _native
from halograd._native import Op
from halograd.torch import _autograd, _factories, _graph_ops, _schemas, _vmap, _watch, _writes
from halograd.torch._calls import Call, find_op
from halograd.torch._errors import as_in_aten
from halograd.torch._factories import Factory
from halograd.torch._foreach import Foreach, loop_name, match_loop
from halograd.torch._host import HOST, are_ordinary_keys
from halograd.torch._masks import spell_out_masks
from halograd.torch._overload import Overload

Server = Overload | Foreach | Factory

# By keys such as "add.Tensor": all that torch.ops.halograd has, and those that are ATen's too.
OVERLOADS: dict[str, Server] = {}
ATEN: dict[str, Server] = {}
on_change: list[Callable[[], None]] = [find_op.cache_clear]
# Each name's overloads are registered apart, so that a user's op can take the name over.
_FRAGMENTS: dict[str, Any] = {}

_autograd.register()
_vmap.register()


def _call_overload(
    overload: Overload, ordinary: bool, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if ordinary and not (
        (torch.is_grad_enabled() and torch._C._any_requires_grad(*args, **kwargs))
        or HOST.has_dual_level()
    ):
        result = overload.run(args, kwargs, True)
        _watch.count_own(overload.op.name)
        return result
    arguments, layout, destinations = overload.bind(args, kwargs)
    if overload.spread:
        spell_out_masks(overload, arguments)
    call = Call(overload.op, arguments, layout)
    try:
        if ordinary and overload.in_place and not overload.states and _writes.can_overwrite(call):
            return _autograd.call_at_once(call, in_place=True)[0]
        if not ordinary or destinations or (overload.states and overload.op.rereads_state):
            return overload.returned(args, _writes.call_and_copy(overload, call, destinations))
        if overload.states:
            _writes.check_states(overload, call)
        return overload.returned(args, _autograd.call_at_once(call))
    except (RuntimeError, IndexError) as error:
        raise as_in_aten(error) from None


def _call_loop(
    loop: Foreach, ordinary: bool, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[torch.Tensor] | None:
    entries = loop.entries(args, kwargs)
    return loop.returned([_call_overload(loop.single, ordinary, *entry) for entry in entries])


def _call_factory(
    factory: Factory, ordinary: bool, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    result, value = factory.allocate(args, kwargs)
    return _call_overload(factory.fill, ordinary, (result, value), {})


_CALLERS: dict[type, Callable[..., Any]] = {
    Overload: _call_overload,
    Foreach: _call_loop,
    Factory: _call_factory,
}


def _is_replaced(server: Server) -> bool:
    """Whether its op's source has been edited and loaded again."""
    single = server.single if isinstance(server, Foreach) else server
    if isinstance(single, Factory) or single.op.in_library:
        return False
    return _native.find_op(single.op.name).qualified_name != single.op.qualified_name


def _registration(server: Server) -> tuple[Any, ...]:
    return type(server), str(server.schema), isinstance(server, Overload) and server.is_random


@functools.cache
def _keep_entry(key: str) -> None:
    """PyTorch frees an op's entry with its last registration, though callers may hold a handle."""
    _graph_ops.LIBRARY.impl(key, torch.library.fallthrough_kernel, "PrivateUse3")


def _free(name: str) -> dict[str, Server]:
    """Takes all overloads of the name out of torch.ops.halograd, and gives them."""
    keys = [key for key in OVERLOADS if key.partition(".")[0] == name]
    for key in keys:
        _keep_entry(key)
    _FRAGMENTS.pop(name)._destroy()
    return {key: OVERLOADS.pop(key) for key in keys}


def _undefine(key: str) -> None:
    servers = _free(key.partition(".")[0])
    if ATEN.get(key) is servers.pop(key):
        del ATEN[key]
    for server in servers.values():
        _define(server)


def _define(server: Server) -> None:
    key = _schemas.key_of(server.schema)
    if old := OVERLOADS.get(key):
        if not _is_replaced(old):
            return
        if _registration(old) == _registration(server):
            OVERLOADS[key] = server
            if ATEN.get(key) is old:
                ATEN[key] = server
            return
        _undefine(key)
    call = _CALLERS[type(server)]

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        return call(
            OVERLOADS[key],
            are_ordinary_keys(keys, (*args, *kwargs.values()) if kwargs else args),
            args,
            kwargs,
        )

    dispatch_keys = ["CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"]
    tags = [torch.Tag.pt2_compliant_tag]
    if isinstance(server, Overload) and server.is_random:
        dispatch_keys.append("FuncTorchVmapMode")
        tags.append(torch.Tag.nondeterministic_seeded)
    name = key.partition(".")[0]
    if name not in _FRAGMENTS:
        _FRAGMENTS[name] = torch.library.Library("halograd", "FRAGMENT")
    _FRAGMENTS[name].define(str(server.schema).partition("::")[2], tags=tags)
    for dispatch_key in dispatch_keys:
        _FRAGMENTS[name].impl(key, kernel, dispatch_key, with_keyset=True)
    OVERLOADS[key] = server
    if server.schema.name.startswith("aten::"):
        ATEN.setdefault(key, server)


def _give_up(name: str) -> None:
    """Frees a name in torch.ops.halograd. accelerate() goes on using what had it."""
    keys = [key for key in OVERLOADS if key.partition(".")[0] == name]
    servers: list[Any] = [getattr(OVERLOADS[key], "single", OVERLOADS[key]) for key in keys]
    if keys and all(isinstance(s, Factory) or s.op.in_library for s in servers):
        _free(name)


def _define_loops(overloads: Sequence[Overload]) -> None:
    by_name: dict[str, list[Overload]] = {}
    for overload in overloads:
        name = overload.schema.name.partition("::")[2].removesuffix("_")
        by_name.setdefault(name, []).append(overload)
    for name, singles in by_name.items():
        if not (schemas := _schemas.aten_schemas(loop_name(name))):
            continue
        if not any(single.in_place for single in singles):
            singles += [_schemas.in_place_form(s) for s in singles if _schemas.could_be_in_place(s)]
        for schema in schemas:
            if loop := match_loop(schema, singles):
                _define(loop)


def register(ops: Sequence[Op]) -> None:
    if library := [op for op in ops if op.in_library]:
        _register(library)
        _define_factories()
    own = [op for op in ops if not op.in_library]
    for op in own:
        _give_up(op.name)
        _give_up(f"{op.name}_")
    _register(own)
    for key in [key for key, server in OVERLOADS.items() if _is_replaced(server)]:
        _undefine(key)
    for notify in on_change:
        notify()


def _register(ops: Sequence[Op]) -> None:
    claimed = {op: list(_schemas.claimed_overloads(op)) for op in ops}
    namesakes = {op: list(_schemas.namesake_overloads(op)) for op in ops}
    # A claim goes before a namesake.
    overloads = [o for group in (claimed, namesakes) for found in group.values() for o in found]
    for overload in overloads:
        _define(overload)
    _define_loops([o for o in overloads if ATEN.get(_schemas.key_of(o.schema)) is o])
    for op in ops:
        if not namesakes[op]:
            _define(_schemas.own_overload(op))


def _define_factories() -> None:
    if isinstance(fill := ATEN.get("fill_.Scalar"), Overload):
        for key in _factories.KEYS:
            for schema in _schemas.aten_schemas(key.partition(".")[0]):
                if _schemas.key_of(schema) == key:
                    _define(Factory(schema, fill))
