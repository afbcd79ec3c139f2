"""Reads torch.export's `dynamic_shapes`, and makes fake inputs of such sizes."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_unflatten

from halograd.torch._compile.sizes import size_of
from halograd.torch._compile.tracer import Tracer

# A number for each root, by its name.
Sample = dict[str, int]

_UNBOUNDED = 2**62
_OTHER_SIZES = (2, 7, 48, 400)
_MOST_COMBINED = 3


@dataclasses.dataclass(frozen=True)
class Root:
    """A size that the caller chooses."""

    name: str
    low: int
    high: int
    example: int
    # With Dim.AUTO it may turn out to be fixed.
    must_vary: bool

    def text(self) -> str:
        upper = f"to {self.high}" if self.high < _UNBOUNDED else "up"
        return f"{self.name} from {max(self.low, 1)} {upper}"


@dataclasses.dataclass(frozen=True)
class Extent:
    root: str
    scale: int = 1
    offset: int = 0


def _refuse(why: str) -> ValueError:
    return ValueError(f"export: dynamic_shapes: {why}")


class Inputs:
    """The tensors among a module's arguments, in the order of the C call."""

    def __init__(self, module: Any, examples: Any, dynamic_shapes: Any) -> None:
        if isinstance(examples, Tensor):
            examples = (examples,)
        if not isinstance(examples, (tuple, list, Mapping)):
            raise TypeError(
                f"export: example_inputs: must be a tuple, not {type(examples).__name__}"
            )
        args, kwargs = (
            ((), dict(examples)) if isinstance(examples, Mapping) else (tuple(examples), {})
        )
        try:
            named = inspect.signature(module.forward).bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"export: example_inputs: {error}") from None
        paths, self._tree = tree_flatten_with_path((args, kwargs))
        self._leaves = [leaf for _, leaf in paths]
        self.examples = [leaf for leaf in self._leaves if isinstance(leaf, Tensor)]
        positional = [*named, *["args"] * len(args)]
        self.names = [
            (path[1].key if kwargs else positional[path[1].idx]) + keystr(path[2:])
            for path, leaf in paths
            if isinstance(leaf, Tensor)
        ]
        if hasattr(dynamic_shapes, "dynamic_shapes"):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
        if isinstance(dynamic_shapes, Mapping):
            order = list(kwargs or named)
            if unknown := set(dynamic_shapes) - set(order):
                raise _refuse(
                    f"has {min(unknown, key=str)!r}, but the arguments are {', '.join(order)}"
                )
            values, dynamic_shapes = (
                [kwargs.get(k, named.get(k)) for k in order],
                [dynamic_shapes.get(k) for k in order],
            )
        else:
            values = [*args, *kwargs.values()]
        self.roots: dict[str, Root] = {}
        specs = zip(self.names, self.examples, _specs(values, dynamic_shapes), strict=True)
        self.shapes = [self._shape(*each) for each in specs]

    def _shape(self, name: str, example: Tensor, spec: Any) -> list[int | Extent]:
        dims = dict(spec if isinstance(spec, Mapping) else enumerate(spec or ()))
        if not all(isinstance(dim, int) and -example.dim() <= dim < example.dim() for dim in dims):
            raise _refuse(f"{name} has {example.dim()} dimensions, and not {list(dims)}")
        dims = {dim % example.dim(): each for dim, each in dims.items()}
        return [
            self._extent(f"{name}.size({d})", n, dims.get(d)) for d, n in enumerate(example.shape)
        ]

    def _extent(self, place: str, size: int, dim: Any) -> int | Extent:
        hint = getattr(getattr(dim, "type", None), "name", None)
        if dim is None or hint == "STATIC" or (isinstance(dim, int) and dim == size):
            return size
        if not hasattr(dim, "min"):
            raise _refuse(f"{place} is {size}, and cannot be {dim!r}")
        root = getattr(dim, "root", dim)
        offset, scale = (dim.fn(0), dim.fn(1) - dim.fn(0)) if root is not dim else (0, 1)
        name = place if hint else root.__name__
        high = _UNBOUNDED if root.max is None else int(min(root.max, _UNBOUNDED))
        own = Root(name, int(root.min or 0), high, (size - offset) // scale, hint != "AUTO")
        if own.example * scale + offset != size or not own.low <= own.example <= own.high:
            raise _refuse(f"{place} is {size} in the example, which does not fit {own.text()}")
        if self.roots.setdefault(name, own).example != own.example:
            raise _refuse(
                f"{name} is both {self.roots[name].example} and {own.example} in the example"
            )
        return Extent(name, scale, offset)

    def typical(self) -> Sample:
        return {name: min(max(root.example, 2), root.high) for name, root in self.roots.items()}

    def samples(self) -> Iterator[Sample]:
        """A trace takes each size to be 2 or more, so sizes of 1 need traces of their own."""
        yield self.typical()
        ones = [name for name, root in self.roots.items() if root.low <= 1]
        counts = range(1, len(ones) + 1) if len(ones) <= _MOST_COMBINED else (1, len(ones))
        for chosen in (each for count in counts for each in itertools.combinations(ones, count)):
            yield {**self.typical(), **dict.fromkeys(chosen, 1)}

    def around(self, sample: Sample) -> list[Sample]:
        """Other sizes, for which other kernels may be best."""
        varying = [root for name, root in self.roots.items() if sample[name] != 1]
        found = [
            {**sample, **{root.name: min(max(size, root.low), root.high) for root in roots}}
            for size in _OTHER_SIZES
            for roots in (varying, *([root] for root in varying))
        ]
        return list({tuple(each.values()): each for each in [sample, *found]}.values())

    def symbols(self, environment: Any, sample: Sample) -> dict[str, Any]:
        def symbol(index: int, root: Root) -> Any:
            source, value = ConstantSource(f"size{index}"), sample[root.name]
            made = environment.create_symbol(value, source, dynamic_dim=DimDynamic.DYNAMIC)
            size = environment.create_symintnode(made, hint=value, source=source)
            if value != 1:
                torch._check(size >= root.low)
                if root.high < _UNBOUNDED:
                    torch._check(size <= root.high)
            return size

        return {root.name: symbol(index, root) for index, root in enumerate(self.roots.values())}

    def fakes(self, tracer: Tracer, symbols: Mapping[str, Any]) -> list[Tensor]:
        made = []
        for example, extents in zip(self.examples, self.shapes, strict=True):
            shape = [
                e if isinstance(e, int) else symbols[e.root] * e.scale + e.offset for e in extents
            ]
            made.append(tracer.new_input(shape, row_major_strides(shape), example.dtype))
        tracer.given_symbols.update(map(size_of, symbols.values()))
        return made

    def arguments(self, tensors: Sequence[Tensor]) -> tuple[Any, Any]:
        remaining = iter(tensors)
        leaves = [next(remaining) if isinstance(leaf, Tensor) else leaf for leaf in self._leaves]
        return tree_unflatten(leaves, self._tree)  # type: ignore[no-any-return]

    def source_of(self, root: str) -> tuple[int, int, int, int]:
        """The input and the dimension that tell it, with their scale and offset."""
        return next(
            (index, dim, extent.scale, extent.offset)
            for index, shape in enumerate(self.shapes)
            for dim, extent in enumerate(shape)
            if isinstance(extent, Extent) and extent.root == root
        )


def row_major_strides(shape: Sequence[Any]) -> list[Any]:
    strides = [1] * len(shape)
    for dim in range(len(shape) - 1, 0, -1):
        strides[dim - 1] = strides[dim] * shape[dim]
    return strides


def _specs(value: Any, spec: Any) -> Iterator[Any]:
    """One for each tensor in `value`."""
    if isinstance(value, Tensor):
        if spec is not None and not isinstance(spec, (Mapping, tuple, list)):
            raise _refuse(f"needs a dict or a tuple for each tensor, not {spec!r}")
        yield spec
    elif isinstance(value, Mapping):
        for key, entry in value.items():
            yield from _specs(entry, spec.get(key) if isinstance(spec, Mapping) else None)
    elif isinstance(value, (tuple, list)):
        if spec is not None and (not isinstance(spec, (tuple, list)) or len(spec) != len(value)):
            raise _refuse(f"must have {len(value)} entries, as the example has")
        for index, entry in enumerate(value):
            yield from _specs(entry, spec and spec[index])
    else:
        yield from (
            None for _, leaf in tree_flatten_with_path(value)[0] if isinstance(leaf, Tensor)
        )
