import gc
import os

import pytest

pytest.register_assert_rewrite("conformance")

# Workers that each took all cores would only wait for one another.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

if "HALOGRAD_TEST_CUDA_DOUBLE" in os.environ:
    import cuda_double

    cuda_double.load_hooks()


def pytest_collection_finish():
    # Each full collection would otherwise walk all of PyTorch and of op_db.
    gc.freeze()
