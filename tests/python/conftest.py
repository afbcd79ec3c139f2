import gc
import os
from collections import Counter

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


def pytest_collection_modifyitems(config, items):
    """The quick suite drops what is marked `full`, and takes every nth case of a `sweep(n)`."""
    if "HALOGRAD_TEST_FULL" in os.environ:
        return
    cases = Counter()
    kept, left_out = [], []
    for item in items:
        sweep = item.get_closest_marker("sweep")
        function = item.nodeid.partition("[")[0]
        is_passed_over = sweep and cases[function] % sweep.args[0]
        cases[function] += 1
        (left_out if is_passed_over or item.get_closest_marker("full") else kept).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept
