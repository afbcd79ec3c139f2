"""One schema of PyTorch's, served by one registered op. Their arguments are matched by name."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch

from halograd._native import Layout, Op, Parameter, TorchHost
from halograd._op import unpacked
from halograd.torch import _cuda
from halograd.torch._errors import as_in_aten
from halograd.torch._host import HOST

SEED_LIMIT = 2**63 - 1

# What an op may lack although it is not at its default: none of these changes the values.
_NEUTRAL = {
    "layout",
    "device",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "unsafe",
    "generator",
}

# The schema types that can feed each kind of parameter, with Optional taken off.
_FEEDS = {
    "tensor": {"Tensor", "number", "float", "int"},
    "integer": {"int", "str", "bool"},
    "integers": {"int", "List[int]", "List[bool]"},
    "real": {"Tensor", "number", "float", "int"},
    "flag": {"bool"},
    "dtype": {"int"},
}


def type_of(argument: Any) -> str:
    text = str(argument.type)
    return text[len("Optional[") : -1] if text.startswith("Optional[") else text


def is_written(argument: Any) -> bool:
    return argument.alias_info is not None and argument.alias_info.is_write


@functools.cache
def _parameters(op: Op) -> list[Parameter]:
    return op.parameters


def draw_seed(generator: torch.Generator | None) -> torch.Tensor:
    """As a tensor, so that compiled graphs draw it anew and vmap's rules for randomness apply."""
    if generator is None:
        return torch.randint(SEED_LIMIT, (), device="cpu")
    return torch.randint(SEED_LIMIT, (), generator=generator, device="cpu")


class Mismatch(Exception):
    """The op cannot serve the schema."""


class Overload:
    """The extension's Shortcut reads its public attributes too."""

    # Values of neutral arguments that are never refused on the CPU, with the layouts they ask for.
    USUAL_OPTIONS: ClassVar[dict[Any, Layout | None]] = {
        torch.preserve_format: Layout.LIKE_FIRST,
        torch.contiguous_format: Layout.ROW_MAJOR,
        **dict.fromkeys([torch.strided, torch.device("cpu"), False]),
    }

    def __init__(self, op: Op, schema: Any, layout: Layout) -> None:
        self.op, self.schema, self.layout = op, schema, layout
        declared = schema.arguments
        self.positions = {argument.name: index for index, argument in enumerate(declared)}
        # The entry past the end stands for whatever the schema lacks.
        self.defaults = [argument.default_value for argument in declared] + [None]
        self._absent = len(declared)
        parameters = _parameters(op)

        returned = len(schema.returns)
        self._outs = [index for index, argument in enumerate(declared) if argument.is_out]
        self.returns_self = returned == 1 and not self._outs and is_written(schema.returns[0])
        self.in_place = self.returns_self and not parameters[0].is_state
        self.destinations = [0] if self.in_place else self._outs
        self.writes_results = self.in_place or bool(self._outs)
        if (
            len(op.output_names) != returned - (self.returns_self and not self.in_place)
            or len(self._outs) not in (0, returned)
            or any(str(result.type) != "Tensor" for result in schema.returns)
        ):
            raise Mismatch
        inputs = {argument.name: argument for argument in declared if not argument.is_out}

        # The position of a list of indices, and the first and the count of its parameters.
        self.spread: tuple[int, int, int] | None = None
        self.sources = [self._source_of(parameter, inputs) for parameter in parameters]
        self._seeds = [index for index, parameter in enumerate(parameters) if parameter.is_seed]
        self.is_random = bool(self._seeds)
        self.states = [index for index, parameter in enumerate(parameters) if parameter.is_state]
        self._find_spread(parameters, inputs)

        used = {*self.sources, *(self.spread or ())[:1]}
        lacking = [a for name, a in inputs.items() if self.positions[name] not in used]
        self.lacking = [self.positions[argument.name] for argument in lacking]
        self._neutral = [(a.name, self.positions[a.name]) for a in lacking if a.name in _NEUTRAL]
        self.neutral_positions = [position for _, position in self._neutral]
        self._fixed = [self._fixed_value(a) for a in lacking if a.name not in _NEUTRAL]

    def _source_of(self, parameter: Parameter, inputs: Mapping[str, Any]) -> int:
        argument = inputs.get(parameter.name)
        if argument is None:
            if parameter.is_required and not parameter.is_seed:
                raise Mismatch
            return self._absent
        feeds = {"List[Tensor]"} if parameter.is_list else _FEEDS[parameter.kind]
        if type_of(argument) not in feeds:
            raise Mismatch
        return self.positions[parameter.name]

    def _find_spread(self, parameters: Sequence[Parameter], inputs: Mapping[str, Any]) -> None:
        """A list `x` of optional tensors spreads over the parameters x0, x1 and so on."""
        for name, argument in inputs.items():
            if str(argument.type) != "List[Optional[Tensor]]":
                continue
            places = [i for i, p in enumerate(parameters) if re.fullmatch(rf"{name}\d+", p.name)]
            if places:
                self.spread = (self.positions[name], places[0], len(places))

    def _fixed_value(self, argument: Any) -> tuple[str, int, Any]:
        if not argument.has_default_value() and not str(argument.type).startswith("Optional["):
            raise Mismatch
        return argument.name, self.positions[argument.name], argument.default_value

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], Layout, list[Any]]:
        """The op's arguments, the layout of its results, and the tensors that receive them."""
        values = [*args, *self.defaults[len(args) :]]
        for name, value in kwargs.items():
            values[self.positions[name]] = value
        arguments = [values[source] for source in self.sources]
        layout = self.layout
        for name, position, default in self._fixed:
            value = values[position]
            if value is not default and (default is None or value != default):
                raise NotImplementedError(f"{self.op.name}: {name}: must be {default}")
        generator = None
        for name, position in self._neutral:
            if (value := values[position]) is None:
                continue
            if name == "memory_format":
                layout = _requested_layout(self.op.name, value, values[0].dim())
            elif name == "generator":
                generator = value
            elif not (
                _is_own_device(value, args)
                if name == "device"
                else is_ordinary_allocation(name, value)
            ):
                raise NotImplementedError(f"{self.op.name}: {name}: cannot be {value}")
        if self.spread:
            position, first, count = self.spread
            if len(values[position]) > count:
                raise NotImplementedError(f"{self.op.name}: takes {count} indices at most")
            arguments[first : first + len(values[position])] = values[position]
        for index in self._seeds:
            if arguments[index] is None:
                arguments[index] = draw_seed(generator)
        return arguments, layout, [values[position] for position in self.destinations]

    def returned(self, args: Sequence[Any], results: Sequence[Any]) -> Any:
        return args[0] if self.returns_self else unpacked(results)

    def run(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        counts_writes: bool,
        host: TorchHost = HOST,
    ) -> Any:
        """Runs the kernels on ordinary tensors, with no regard for derivatives."""
        arguments, layout, results = self.bind(args, kwargs)
        try:
            if results:
                host.run_into(self.op, arguments, layout, results, self.in_place, counts_writes)
            else:
                results = host.run(self.op, arguments, layout, counts_writes)
        except (RuntimeError, IndexError) as error:
            raise as_in_aten(error) from None
        return args[0] if self.returns_self else unpacked(results)


def _requested_layout(name: str, memory_format: torch.memory_format, rank: int) -> Layout:
    if (usual := Overload.USUAL_OPTIONS.get(memory_format)) is not None:
        return usual
    needed = 4 if memory_format == torch.channels_last else 5
    if rank != needed:
        raise RuntimeError(
            f"{name}: memory_format: {memory_format} needs rank {needed}, not {rank}"
        )
    return Layout.CHANNELS_LAST


def _is_own_device(device: torch.device, args: Sequence[Any]) -> bool:
    """An op runs where its first tensor is, or else on the CPU. It moves nothing."""
    if args and isinstance(args[0], torch.Tensor) and args[0].is_cuda:
        return bool(device.type == "cuda" and _cuda.index_of(device) == args[0].device.index)
    return bool(device.type == "cpu")


def is_ordinary_allocation(name: str, value: Any) -> bool:
    if name == "device":
        return value.type in ("cpu", "cuda")
    if name == "layout":
        return bool(value == torch.strided)
    return name != "pin_memory" or not value
