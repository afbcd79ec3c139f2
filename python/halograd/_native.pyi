"""The extension. Arguments are lists with one entry for each of an op's parameters.

Flags, gradients and tangents are flat: one entry for each tensor among the arguments, in order.
"""

import enum
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Literal

class Spec:
    dtype: Any
    shape: Sequence[Any]
    strides: Sequence[Any]
    def __init__(self, dtype: Any, shape: Sequence[Any], strides: Sequence[Any], /) -> None: ...

class Parameter:
    name: str
    kind: Literal["tensor", "integer", "integers", "real", "flag", "dtype"]
    is_list: bool
    is_required: bool
    is_state: bool
    is_seed: bool
    words: tuple[str, ...]
    default: bool | int | float | str | tuple[int, ...] | None

class Op:
    name: str
    qualified_name: str
    in_library: bool
    signature: str
    parameters: list[Parameter]
    output_names: tuple[str, ...]
    dtypes: list[str]
    serves: tuple[str, ...]
    has_vjp: bool
    has_jvp: bool
    is_elementwise: bool
    aten_layout: Layout
    rereads_state: bool

class Layout(enum.Enum):
    OWN = ...
    AS_DEFINED = ...
    ROW_MAJOR = ...
    CHANNELS_LAST = ...
    ELEMENTWISE = ...
    ELEMENTWISE_REVERSED = ...
    LIKE_FIRST = ...
    LIKE_SECOND = ...
    IMAGE = ...
    CONVOLUTION = ...
    PADDED = ...
    STACKED = ...
    INDEXED = ...

class CallKind(enum.Enum):
    OP = ...
    VJP = ...
    FULL = ...
    PERMUTE = ...
    RESHAPE = ...
    EXPAND = ...
    NARROW = ...
    CONVERT = ...

class Program:
    inputs: list[int]
    gradients: list[int]
    outputs: list[int]
    cotangents: list[int]
    numbers: list[tuple[int, Any, Any]]
    def pull_back(
        self, results: list[int], sources: list[int], /
    ) -> tuple[list[int], list[int]]: ...
    def finish(self, results: Sequence[int], /) -> int: ...
    def call(
        self, index: int, /
    ) -> tuple[CallKind, str, list[Any], list[int], list[int], list[int], list[int]]: ...

class TuneOptions:
    calls: list[str]
    shapes: list[str]
    packs: list[str]
    table: str
    device: str
    seconds: int
    any_op: bool
    any_shape: bool
    cold: bool

class Host:
    class Needs:
        saved: list[bool]
        constant: list[bool]
        refusal: str
        composite: bool

    def needs(
        self, op: Op, arguments: list[Any], wanted: list[bool], ask_composite: bool, /
    ) -> Needs: ...
    def call_for_each(
        self, op: Op, arguments: list[Any], results: list[Any], size: int, /
    ) -> None: ...
    def vjp_for_each(
        self,
        op: Op,
        arguments: list[Any],
        outputs: list[Any],
        cotangents: list[Any],
        wanted: list[bool],
        results: list[Any],
        size: int,
        /,
    ) -> None: ...
    def jvp_for_each(
        self,
        op: Op,
        arguments: list[Any],
        outputs: list[Any],
        tangents: list[Any],
        results: list[Any],
        size: int,
        /,
    ) -> None: ...
    def vjp(
        self,
        op: Op,
        arguments: list[Any],
        outputs: list[Any],
        cotangents: list[Any],
        wanted: list[bool],
        may_alias: bool,
        residuals: list[Any],
        /,
    ) -> list[Any]: ...
    def jvp(
        self, op: Op, arguments: list[Any], outputs: list[Any], tangents: list[Any], /
    ) -> list[Any]: ...
    def shapes(
        self, op: Op, arguments: list[Any], /
    ) -> tuple[list[list[Any] | None], list[tuple[Any, str]]]: ...
    def trace_vjp(
        self, op: Op, arguments: list[Any], wanted: list[bool], has_cotangent: list[bool], /
    ) -> Program: ...

class NumPyHost(Host):
    def call(self, op: Op, arguments: list[Any], writes_states: bool, /) -> list[Any]: ...
    def call_for_vjp(self, op: Op, arguments: list[Any], /) -> tuple[list[Any], list[Any]]: ...
    def call_into(self, op: Op, arguments: list[Any], out: list[Any], /) -> None: ...
    def take(self, op: Op, name: str, array: Any, written: bool, /) -> Any: ...

class TorchHost(Host):
    def __init__(
        self,
        torch: ModuleType,
        resize: Callable[..., None],
        recycled: Callable[[int], Any],
        cuda: ModuleType | None,
        /,
    ) -> None: ...
    @staticmethod
    def use_libtorch(address_of: Callable[[str], int], /) -> None: ...
    @staticmethod
    def ask_for_huge_pages(address: int, size: int, /) -> None: ...
    def has_dual_level(self) -> bool: ...
    def synchronize(self, index: int, /) -> None: ...
    def dense_strides(self, shape: Sequence[int], strides: Sequence[int], /) -> tuple[int, ...]: ...
    def layouts(
        self, op: Op, arguments: list[Any], layout: Layout, /
    ) -> tuple[list[Spec | None], list[bool]]: ...
    def run(
        self, op: Op, arguments: list[Any], layout: Layout, counts_writes: bool, /
    ) -> list[Any]: ...
    def record(
        self,
        op: Op,
        arguments: list[Any],
        layout: Layout,
        inputs: tuple[Any, ...],
        wanted: tuple[bool, ...],
        in_place: bool,
        /,
    ) -> tuple[tuple[Any, ...], list[Spec | None], list[Any], list[Any], str]: ...
    def true_positions(self, mask: Any, /) -> list[Any]: ...
    def run_pure(self, op: Op, arguments: list[Any], layout: Layout, /) -> list[Any]: ...
    def run_into(
        self,
        op: Op,
        arguments: list[Any],
        layout: Layout,
        destinations: list[Any],
        in_place: bool,
        counts_writes: bool,
        /,
    ) -> None: ...

class Shortcut:
    def __init__(
        self, host: TorchHost, overload: Any, name: str, note_bytes: Callable[[int], None] | None, /
    ) -> None: ...

class DispatchKernel:
    shortcut: Shortcut | None
    def __init__(
        self, in_python: Callable[..., Any], special_keys: int, for_all_threads: bool, /
    ) -> None: ...
    @staticmethod
    def count_in(counter: dict[str, int] | None, for_all_threads: bool, /) -> None: ...

def all_ops() -> list[Op]: ...
def find_op(name: str, /) -> Op: ...
def load_pack(path: str, source: str, tag: str, /) -> list[Op]: ...
def version() -> str: ...
def release_cached_memory() -> None: ...
def release_cached_buffers() -> None: ...
def tune(options: TuneOptions, /) -> int: ...
def thread_count() -> int: ...
def set_thread_count(count: int, /) -> None: ...
