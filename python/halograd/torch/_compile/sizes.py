"""Sizes are numbers or SymPy expressions. A symbol's name ends with a typical value for it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import sympy
import torch

Size = Any
Values = Mapping[Any, Any]
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# Of a size that depends on data.
_TYPICAL = 1024


def plain(size: Size) -> Size:
    """A number, if it is one."""
    if not isinstance(size, sympy.Basic) or size.free_symbols:
        return size
    if size in (sympy.true, sympy.false):
        return bool(size)
    return int(size) if size.is_integer else float(size)


def renamed(expression: Any, environment: Any) -> Size:
    """One of PyTorch's expressions, in our symbols."""
    hints = getattr(environment, "backed_var_to_val", None)
    hints = environment.var_to_val if hints is None else hints
    key = tuple((symbol, hints.get(symbol, _TYPICAL)) for symbol in expression.free_symbols)
    return _renamed(expression, key)


@functools.lru_cache(maxsize=4096)
def _renamed(expression: Any, hints: tuple[tuple[Any, Any], ...]) -> Size:
    names = {old: sympy.Symbol(f"{old}@{hint}", **old.assumptions0) for old, hint in hints}
    return plain(expression.xreplace(names))


def size_of(value: Any) -> Size:
    return renamed(value.node.expr, value.node.shape_env) if isinstance(value, SYMBOLIC) else value


def symbols_in(sizes: Iterable[Any]) -> set[Any]:
    return {s for size in sizes if isinstance(size, sympy.Basic) for s in size.free_symbols}


def value_of(size: Size, values: Values) -> Any:
    if not isinstance(size, sympy.Basic):
        return size
    if size.is_Symbol:
        return values[size]
    return plain(size.xreplace({s: sympy.sympify(values[s]) for s in size.free_symbols}))


def hint(size: Size) -> Any:
    return size if type(size) is int else _hint(size)


@functools.lru_cache(maxsize=4096)
def _hint(size: Size) -> Any:
    texts = {symbol: symbol.name.rpartition("@")[2] for symbol in symbols_in([size])}
    return value_of(size, {s: int(t) if s.is_integer else float(t) for s, t in texts.items()})


def equal(a: Size, b: Size) -> bool:
    """Whatever the symbols are."""
    return bool(a == b) or (hint(a) == hint(b) and _expanded(a - b) == 0)


_expanded = functools.lru_cache(maxsize=4096)(sympy.expand)


def quotient(a: Size, b: Size) -> Size | None:
    """None unless it is whole, whatever the symbols are."""
    if hint(b) == 0 or hint(a) % hint(b):
        return None
    return a // b if type(a) is int and type(b) is int else _quotient(a, b)


@functools.lru_cache(maxsize=4096)
def _quotient(a: Size, b: Size) -> Size | None:
    numerator, denominator = sympy.fraction(sympy.together(sympy.cancel(sympy.sympify(a) / b)))
    return plain(numerator) if denominator == 1 else None


def product(sizes: Iterable[Size]) -> Size:
    return plain(math.prod(sizes))


def text_of(size: Size) -> str:
    names = {s: sympy.Symbol(s.name.rpartition("@")[0]) for s in symbols_in([size])}
    return str(size.xreplace(names) if names else size)
