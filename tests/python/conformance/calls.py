"""A call with its arguments, and what can be observed of it: values and derivatives."""

import contextlib
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch.autograd import forward_ad
from torch.testing._internal.common_utils import noncontiguous_like
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_map

from halograd.torch import _keys

REFUSALS = (RuntimeError, IndexError, ValueError, TypeError)
NARROW_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
# The first seeds of the patterns; each further tensor takes the next.
COTANGENT_SEED, SECOND_COTANGENT_SEED, TANGENT_SEED = 100, 200, 300


def is_dense(value):
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def leaves(tree):
    """As pytree's tree_leaves, which would take a third of the suite's time."""
    if isinstance(tree, (list, tuple)):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return leaves(list(tree.values())) if isinstance(tree, dict) else [tree]


def tensors_in(tree):
    return [leaf for leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


def _memory_of(tensor):
    return tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)


@contextlib.contextmanager
def unwatched():
    """Keeps the tests' own work from modes, and out of accelerate()'s counts."""
    were_added = _keys.are_added()
    _keys.set_added(False)
    try:
        with no_dispatch():
            yield
    finally:
        _keys.set_added(were_added)


def copy_of(tensor, dtype=None):
    """A copy with the same strides, and the same neighbours in memory."""
    tensor = tensor.detach()
    if not is_dense(tensor) or tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
        return tensor.to(dtype=dtype, copy=True)
    memory = _memory_of(tensor).to(dtype=dtype, copy=True)
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


def pattern_like(tensor, seed):
    """Uneven values that every floating dtype holds exactly, so that dtypes can be compared."""
    with unwatched():
        generator = torch.Generator().manual_seed(seed)
        steps = torch.randint(-64, 64, tensor.shape, generator=generator)
        return ((2 * steps + 1) / 64).to(tensor.dtype)


def summary(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    text = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if not is_dense(value):
        return f"{text} {value.layout}"
    if not value.is_contiguous():
        text += f" strides={list(value.stride())}"
    return f"{text}={value.tolist()}" if 0 < math.prod(value.shape) <= 4 else text


@dataclass(frozen=True)
class Call:
    function: Callable
    args: tuple = ()
    kwargs: dict = field(default_factory=dict)
    # Picks the outputs whose derivatives are well defined.
    for_derivatives: Callable = lambda outputs: outputs

    def __call__(self):
        return self.function(*self.args, **self.kwargs)

    def __str__(self):
        args, kwargs = tree_map(summary, (self.args, self.kwargs))
        words = [*map(str, args), *(f"{name}={text}" for name, text in kwargs.items())]
        return f"({', '.join(words)})".replace("'", "")

    def tensors(self):
        return tensors_in((self.args, self.kwargs))

    def map(self, change, kind=torch.Tensor):
        def visit(value):
            # tree_map would turn a torch.Size into a tuple.
            if type(value) in (list, tuple):
                return type(value)(map(visit, value))
            if isinstance(value, dict):
                return {name: visit(entry) for name, entry in value.items()}
            return change(value) if isinstance(value, kind) else value

        with unwatched():
            return replace(self, args=visit(self.args), kwargs=visit(self.kwargs))

    def copy(self):
        return self.map(lambda tensor: copy_of(tensor).requires_grad_(tensor.requires_grad))

    def detached(self):
        return self.map(copy_of)

    def noncontiguous(self):
        return self.map(lambda tensor: noncontiguous_like(tensor) if is_dense(tensor) else tensor)

    def neighbour(self, seed):
        """The same call, with each floating element moved by two steps of its dtype at most."""
        generator = torch.Generator().manual_seed(seed)

        def moved(tensor):
            result = copy_of(tensor)
            if is_dense(result) and result.dtype in NARROW_FLOATS:
                memory = _memory_of(result)
                steps = torch.randint(-1, 2, memory.shape, generator=generator)
                memory.copy_(memory.double() * (1 + steps.double() * torch.finfo(memory.dtype).eps))
            return result.requires_grad_(tensor.requires_grad)

        return self.map(moved)

    def in_float64(self):
        def wider(dtype):
            return torch.float64 if dtype in NARROW_FLOATS else dtype

        widened = self.map(lambda t: copy_of(t, wider(t.dtype)).requires_grad_(t.requires_grad))
        return widened.map(wider, torch.dtype)


def values(call):
    """The results, and the arguments afterwards."""
    call = call.detached()
    return {"output": call(), "argument": call.tensors()}


def gradients(call):
    """For the arguments that require one."""
    call = call.copy()
    outputs = call.for_derivatives(call())
    return {"gradient": _pull_back(outputs, _variables(call), COTANGENT_SEED)}


def second_gradients(call):
    """The gradients of the gradients, with respect to the arguments and to the cotangents."""
    call = call.copy()
    variables = _variables(call)
    outputs = _variables_in(call.for_derivatives(call()))
    cotangents = [pattern_like(y, seed).requires_grad_() for seed, y in enumerate(outputs)]
    first = torch.autograd.grad(
        outputs, variables, cotangents, create_graph=True, allow_unused=True
    )
    return {"second gradient": _pull_back(first, variables + cotangents, SECOND_COTANGENT_SEED)}


def tangents(call):
    """Of the floating outputs, for a tangent on each argument that requires a gradient."""
    seeds = itertools.count(TANGENT_SEED)

    def dual(tensor):
        if not tensor.requires_grad:
            return copy_of(tensor)
        with unwatched():
            # A tangent takes its primal's strides, so no two elements may share memory.
            primal = tensor.detach().clone() if 0 in tensor.stride() else copy_of(tensor)
        return forward_ad.make_dual(primal, pattern_like(tensor, next(seeds)))

    with forward_ad.dual_level():
        outputs = tensors_in(call.for_derivatives(call.map(dual)()))
        pairs = [forward_ad.unpack_dual(y) for y in outputs if y.is_floating_point()]
        found = [_or_zeros(tangent, primal) for primal, tangent in pairs]
    with unwatched():
        # Some of ATen's tangents of no dimensions come out as float64.
        cast = [t if t.dim() else t.to(y.dtype) for t, (y, _) in zip(found, pairs, strict=True)]
    return {"tangent": cast}


def _variables_in(tree):
    return [tensor for tensor in tensors_in(tree) if tensor.requires_grad]


def _variables(call):
    return _variables_in((call.args, call.kwargs))


def _pull_back(outputs, variables, seed):
    # Seeds go by position, so that an output that is constant on one side only shifts no other.
    seeded = [(y, seed + i) for i, y in enumerate(leaves(outputs)) if _variables_in(y)]
    found = [None] * len(variables)
    if seeded and variables:
        cotangents = [pattern_like(y, own_seed) for y, own_seed in seeded]
        found = torch.autograd.grad(
            [y for y, _ in seeded], variables, cotangents, allow_unused=True
        )
    return [_or_zeros(gradient, x) for gradient, x in zip(found, variables, strict=True)]


def _or_zeros(derivative, primal):
    with unwatched():
        is_zero = derivative is None or derivative._is_zerotensor()
        return torch.zeros_like(primal) if is_zero else derivative.detach()
