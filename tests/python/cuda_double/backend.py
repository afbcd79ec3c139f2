"""Stands in for PyTorch's CUDA allocator, streams, graphs and kernels.

A kernel waits for the current stream alone, and computes on the CPU.
"""

import contextlib
import ctypes
import functools
from ctypes import byref, c_size_t, c_uint64, c_void_p

import torch
from torch.utils._pytree import tree_leaves, tree_map

_aten = torch.ops.aten
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_CAPSULE_NAME = b"dltensor"
_GLOBAL_CAPTURE, _RELAXED_CAPTURE = 0, 2
_ASSERT_NOT_ZERO = b""".version 7.0 .target sm_80 .address_size 64
  .visible .entry assert_not_zero(.param .u64 flag) {
    .reg .b64 %flag; .reg .b16 %value; .reg .pred %fails;
    ld.param.u64 %flag, [flag];
    ld.global.u8 %value, [%flag];
    setp.eq.u16 %fails, %value, 0;
    @%fails call.uni __assertfail, ();
  }"""
_driver = ctypes.CDLL("libcuda.so.1")
_library = torch.library.Library("aten", "IMPL")
_fallbacks = torch.library.Library("_", "IMPL")
_streams = {}
_exported = []


class _ManagedBytes(ctypes.Structure):
    """DLPack's DLManagedTensor, with its inner structs spelt out."""

    _fields_ = (
        ("data", c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16), ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", c_void_p), ("offset", c_uint64), ("context", c_void_p), ("deleter", c_void_p),
    )  # fmt: skip


def _call(function, *arguments):
    result = getattr(_driver, function)(*arguments)
    if result != 0:
        text = ctypes.c_char_p()
        _driver.cuGetErrorString(result, byref(text))
        raise RuntimeError(f"CUDA error: {text.value.decode()}, in {function}")


@contextlib.contextmanager
def _context(index):
    context = c_void_p()
    _call("cuDevicePrimaryCtxRetain", byref(context), index)
    _call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(context))


@contextlib.contextmanager
def _outside_capture():
    mode = ctypes.c_int(_RELAXED_CAPTURE)
    _call("cuThreadExchangeStreamCaptureMode", byref(mode))
    try:
        yield
    finally:
        _call("cuThreadExchangeStreamCaptureMode", byref(mode))


@contextlib.contextmanager
def other_stream():
    stream = c_void_p()
    with _context(0):
        _call("cuStreamCreate", byref(stream), 0)
    _streams[0] = stream.value
    try:
        yield
    finally:
        del _streams[0]


def current_stream():
    return c_void_p(_streams.get(0))


class Graph:
    """As torch.cuda.CUDAGraph."""

    def __init__(self):
        self.executable = c_void_p()

    def replay(self):
        with _context(0):
            _call("cuGraphLaunch", self.executable, current_stream())


@contextlib.contextmanager
def capture(graph, stream=None):
    """As torch.cuda.graph."""
    synchronize()
    recorded = c_void_p()
    with contextlib.nullcontext() if stream else other_stream(), _context(0):
        stream = current_stream()
        _call("cuStreamBeginCapture_v2", stream, _GLOBAL_CAPTURE)
        try:
            yield
        finally:
            _call("cuStreamEndCapture", stream, byref(recorded))
        _call("cuGraphInstantiateWithFlags", byref(graph.executable), recorded, c_uint64(0))


def synchronize():
    with _context(0):
        _call("cuCtxSynchronize")


@functools.cache
def _assertion_kernel(index):
    module, function = c_void_p(), c_void_p()
    with _context(index), _outside_capture():
        _call("cuModuleLoadDataEx", byref(module), _ASSERT_NOT_ZERO, 0, None, None)
        _call("cuModuleGetFunction", byref(function), module, b"assert_not_zero")
    return function


def _assert_async(flag, message):
    """Like ATen's, it is only queued."""
    assert flag.numel() == flag.element_size() == 1
    assert len(message.encode()) < 255
    index, address = flag.device.index, c_uint64(flag.data_ptr())
    arguments = (c_void_p * 1)(ctypes.addressof(address))
    stream = c_void_p(_streams.get(index))
    with _context(index):
        _call("cuLaunchKernel", _assertion_kernel(index), *[1] * 6, 0, stream, arguments, None)


def _set_storage(tensor, *arguments):
    return _aten.set_.source_Storage_storage_offset.redispatch(_CPU, tensor, *arguments)


def _empty_strided(shape, strides, dtype=None, device=None, **_):
    """Its memory is never freed."""
    dtype, index = dtype or torch.get_default_dtype(), device.index or 0
    size = torch.empty_strided(shape, strides, dtype=dtype, device="meta").untyped_storage().size()
    address = c_uint64()
    with _context(index), _outside_capture():
        _call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
    extent = ctypes.pointer(ctypes.c_int64(size))
    _exported.append(_ManagedBytes(address.value, 2, index, 1, 1, 8, 1, extent))
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
    capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(
        ctypes.addressof(_exported[-1]), _CAPSULE_NAME, None
    )
    memory = torch._C._from_dlpack(capsule)
    typed = _aten.view.dtype.redispatch(_CPU, memory, dtype)
    return _set_storage(typed, memory.untyped_storage(), 0, shape, strides)


def _empty(shape, memory_format=None, **options):
    model = torch.empty(shape, device="meta", memory_format=memory_format)
    return _empty_strided(shape, model.stride(), **options)


def _transfer(function, tensor, local):
    """Of the whole storages."""
    ends = [c_void_p(each.untyped_storage().data_ptr()) for each in (tensor, local)]
    size = tensor.untyped_storage().size()
    stream = c_void_p(_streams.get(tensor.device.index))
    with _context(tensor.device.index):
        if size > 0:
            _call(function, *(ends if "HtoD" in function else ends[::-1]), c_size_t(size), stream)
        _call("cuStreamSynchronize", stream)


def _downloaded(tensor):
    storage = torch.UntypedStorage(tensor.untyped_storage().size())
    local = torch.empty(0, dtype=tensor.dtype)
    local.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    _transfer("cuMemcpyDtoHAsync_v2", tensor, local)
    return local


def _is_ours(value):
    return isinstance(value, torch.Tensor) and value.is_cuda


def _on_cpu(op, *args, **kwargs):
    ours = {id(value): value for value in tree_leaves((args, kwargs)) if _is_ours(value)}
    copies = {key: _downloaded(value) for key, value in ours.items()}
    device = kwargs.get("device") or next(iter(ours.values())).device
    local_args, local_kwargs = tree_map(lambda v: copies.get(id(v), v), (args, kwargs))
    results = op(*local_args, **local_kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
    originals = {id(copy): ours[key] for key, copy in copies.items()}

    def returned(result):
        if not isinstance(result, torch.Tensor):
            return result
        target = originals.get(id(result))
        if target is None:
            if any(result is value for value in args):
                return result
            result = result.contiguous().clone()
            target = _empty_strided(result.shape, result.stride(), result.dtype, device)
        _transfer("cuMemcpyHtoDAsync_v2", target, result)
        return target

    return tree_map(returned, results)


def install():
    _call("cuInit", 0)
    torch.cuda._lazy_init = lambda: None
    torch._C._cuda_getCurrentRawStream = lambda index: _streams.get(index, 0)
    _library.impl("empty_strided", _empty_strided, "CUDA")
    _library.impl("empty.memory_format", _empty, "CUDA")
    _library.impl("set_.source_Storage_storage_offset", _set_storage, "CUDA")
    _library.impl("_assert_async.msg", _assert_async, "CUDA")
    _library.impl("copy_", lambda *args: _on_cpu(_aten.copy_.default, *args), "CUDA")
    for view in (_aten.as_strided.default, _aten.view.default, _aten._reshape_alias.default):
        _library.impl(view, lambda *args, view=view: view.redispatch(_CPU, *args), "CUDA")
    _fallbacks.fallback(_on_cpu, "CUDA")
