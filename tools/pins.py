"""The version of everything that gets installed."""

WHEELS = {
    "clang-format": "21.1.8",
    "clang-tidy": "22.1.8",
    "cmake": "4.5.1",
    "halide": "21.0.0",
    "mypy": "1.19.1",  # The last that runs on Python 3.9.
    "nanobind": "3.1.0",
    "ninja": "1.13.2",
    "ruff": "0.17.8",
    "scipy-openblas32": "0.3.30.0.8",
}

# From conda-forge. Without it CMake builds them from sources, which its own files pin.
CLI11 = "2.7.2"
NLOHMANN_JSON = "3.12.0"
CATCH2 = "3.16.0"
GOOGLE_BENCHMARK = "1.9.5"
PTXAS = "13.0.88"  # Only where no CUDA Toolkit is installed.

PYTORCH = "2.14.1"
# The ends of the range that docs/pytorch.md states.
OLDEST_PYTORCH = "2.10.0"
NEWEST_PYTORCH = "2.16.0"
PYTHON = "3.13"  # Of PyTorch's environment from conda-forge.
WHEEL_AUDIT = ["auditwheel==6.8.2", "patchelf==0.19.3.0"]
PROGRAM_BENCHMARKS = ["llvmlite==0.50.0", "onnx==1.24.0", "onnxruntime==1.32.0"]
PYTHON_TESTS = [
    "expecttest==0.3.0",
    "llvmlite==0.50.0",
    "safetensors==0.8.0",
    "pytest==9.2.0",
    "pytest-xdist==3.9.0",
    "scikit-build-core==1.2.1",
]
