"""Calls an exported library through its C interface."""

import ctypes
from pathlib import Path

import torch

_CODES = {
    torch.bool: 6,
    torch.uint8: 1,
    **dict.fromkeys((torch.int8, torch.int16, torch.int32, torch.int64), 0),
    **dict.fromkeys((torch.float16, torch.float32, torch.float64), 2),
    torch.bfloat16: 4,
}
_HEAD = [
    *((name, ctypes.c_int32) for name in ("device_type", "device_id")),
]
_DTYPE = [("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)]


class HgTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *_HEAD,
        ("ndim", ctypes.c_int32),
        *_DTYPE,
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class HgLayout(ctypes.Structure):
    _fields_ = (
        *_HEAD,
        *_DTYPE,
        ("ndim", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 64),
        ("strides", ctypes.c_int64 * 64),
    )


class Refusal(Exception):
    pass


def described(tensors):
    def one(x):
        sizes = [(ctypes.c_int64 * x.dim())(*each) for each in (x.shape, x.stride())]
        return HgTensor(x.data_ptr(), 1, 0, x.dim(), _CODES[x.dtype], 8 * x.itemsize, 1, *sizes, 0)

    return (HgTensor * len(tensors))(*map(one, tensors)), ctypes.c_size_t(len(tensors))


class Exported:
    def __init__(self, folder, name="model", weights=None):
        self.folder, self.name = Path(folder), name
        self.library = ctypes.CDLL(str(self.folder / f"lib{name}.so"))
        self.handle = ctypes.c_void_p()
        header = (self.folder / f"{name}.h").read_text()
        self.output_count = header.count(" *   outputs[")
        self.call(
            "open", bytes(weights or self.folder / f"{name}.safetensors"), ctypes.byref(self.handle)
        )

    def __del__(self):
        self.function("close")(self.handle)

    def function(self, name):
        return getattr(self.library, f"{self.name}_{name}")

    def call(self, function, *arguments):
        if self.function(function)(*arguments) != 0:
            self.function("last_error").restype = ctypes.c_char_p
            raise Refusal(self.function("last_error")().decode(errors="replace"))

    def new_outputs(self, *inputs):
        layouts = (HgLayout * self.output_count)()
        self.call("infer", self.handle, *described(inputs), layouts, ctypes.c_size_t(len(layouts)))
        dtypes = {(code, 8 * dtype.itemsize): dtype for dtype, code in _CODES.items()}
        return [torch.empty(x.shape[: x.ndim], dtype=dtypes[x.code, x.bits]) for x in layouts]

    def run(self, *inputs, outputs=None, function="run"):
        outputs = self.new_outputs(*inputs) if outputs is None else outputs
        self.call(function, self.handle, *described(inputs), *described(outputs))
        return outputs

    def step(self, *inputs, outputs=None):
        return self.run(*inputs, outputs=outputs, function="step")

    def save(self, path):
        self.call("save", self.handle, bytes(path))

    def set_learning_rate(self, group, rate):
        self.call("set_learning_rate", self.handle, group, ctypes.c_double(rate))

    def set_seed(self, seed):
        self.call("set_seed", self.handle, ctypes.c_uint64(seed))
