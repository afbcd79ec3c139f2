"""What `./dev wheel` runs in a new environment."""

import ctypes
import importlib.util
import sys
import tempfile

import numpy

import halograd

if sys.argv[1] == "base":
    assert importlib.util.find_spec("torch") is None
    assert halograd.ops.relu(numpy.array([-1.0, 2.0])).tolist() == [0, 2]
    sys.exit()

import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.LayerNorm(256))
x = torch.randn(100, 64, requires_grad=True)
if sys.argv[1] == "compile":
    compiled = torch.compile(model, backend="halograd", options={"strict": True, "fuse_all": True})
    gradients = (torch.autograd.grad(f(x).sin().sum(), x) for f in (compiled, model))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
else:
    import halograd.torch

    with tempfile.TemporaryDirectory() as folder:
        halograd.torch.export(model, (x,), folder)
        weights, handle = f"{folder}/model.safetensors".encode(), ctypes.c_void_p()
        assert ctypes.CDLL(f"{folder}/libmodel.so").model_open(weights, ctypes.byref(handle)) == 0
