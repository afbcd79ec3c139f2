"""Calls an exported library through its C interface, for the benchmarks and the tests."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_CODES = {
    torch.bool: 6,
    torch.uint8: 1,
    **dict.fromkeys((torch.int8, torch.int16, torch.int32, torch.int64), 0),
    **dict.fromkeys((torch.float16, torch.float32, torch.float64), 2),
    torch.bfloat16: 4,
}
_DEVICE = [("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32)]
_DTYPE = [("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)]


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *_DEVICE,
        ("ndim", ctypes.c_int32),
        *_DTYPE,
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Layout(ctypes.Structure):
    _fields_ = (
        *_DEVICE,
        *_DTYPE,
        ("ndim", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 64),
        ("strides", ctypes.c_int64 * 64),
    )


class Refusal(Exception):
    pass


def _described(tensors: Sequence[Tensor]) -> tuple[Any, Any]:
    def one(x: Tensor) -> _Tensor:
        sizes = [(ctypes.c_int64 * x.dim())(*each) for each in (x.shape, x.stride())]
        return _Tensor(x.data_ptr(), 1, 0, x.dim(), _CODES[x.dtype], 8 * x.itemsize, 1, *sizes, 0)

    return (_Tensor * len(tensors))(*map(one, tensors)), ctypes.c_size_t(len(tensors))


class Exported:
    def __init__(self, folder: Path, name: str = "model", weights: Path | None = None) -> None:
        self._name, self._handle = name, ctypes.c_void_p()
        self._library = ctypes.CDLL(str(folder / f"lib{name}.so"))
        self._output_count = (folder / f"{name}.h").read_text().count(" *   outputs[")
        path = bytes(weights or folder / f"{name}.safetensors")
        self._check(self._function("open")(path, ctypes.byref(self._handle)))

    def __del__(self) -> None:
        self._function("close")(self._handle)

    def _function(self, name: str) -> Any:
        return getattr(self._library, f"{self._name}_{name}")

    def _check(self, status: int) -> None:
        if status != 0:
            self._function("last_error").restype = ctypes.c_char_p
            raise Refusal(self._function("last_error")().decode(errors="replace"))

    def call(self, function: str, *arguments: Any) -> None:
        self._check(self._function(function)(self._handle, *arguments))

    def new_outputs(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        layouts = (_Layout * self._output_count)()
        self.call("infer", *_described(inputs), layouts, ctypes.c_size_t(len(layouts)))
        dtypes = {(code, 8 * dtype.itemsize): dtype for dtype, code in _CODES.items()}
        return [torch.empty(x.shape[: x.ndim], dtype=dtypes[x.code, x.bits]) for x in layouts]

    def job(
        self, function: str, inputs: Sequence[Tensor], outputs: list[Tensor] | None = None
    ) -> Callable[[], list[Tensor]]:
        """It describes the tensors once, as a C program would."""
        tensors = (inputs, self.new_outputs(inputs) if outputs is None else outputs)
        described = (*_described(inputs), *_described(tensors[1]))
        call = functools.partial(self._function(function), self._handle, *described)

        def run() -> list[Tensor]:
            self._check(call())
            return tensors[1]

        return run

    def run(self, *inputs: Tensor) -> list[Tensor]:
        return self.job("run", inputs)()

    def step(self, *inputs: Tensor) -> list[Tensor]:
        return self.job("step", inputs)()
