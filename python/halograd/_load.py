"""halograd.load: ops of one's own."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

from halograd import _pack_cache, _registry

_SOURCE_SUFFIXES = (".cpp", ".cc", ".cxx")
_BEFORE_TEXT = '#include <halograd/dsl.h>\nusing namespace halograd::dsl;\n#line 1 "text"\n'


def load(
    path: str | os.PathLike[str],
    *,
    tuning: str | os.PathLike[str] | None = None,
    cuda: bool = False,
) -> SimpleNamespace:
    """Registers the ops of a C++ file, of C++ text or of a built .hgpack, as attributes.

    Loading an edited file or text replaces its ops.
    They also appear in `halograd.ops`, and in `torch.ops.halograd` once `halograd.torch` is
    imported. A C++ file is built once for each user, which needs a C++20 compiler and the extra
    `halograd[build]`, and raises BuildError if that fails. Either kind of file runs native code.
    `tuning` is a tuning table to build a C++ file with, such as `python -m halograd.tune` writes.
    With `cuda` it also gets kernels for CUDA tensors; a built pack takes those from beside it.
    """
    if isinstance(path, str) and "HG_OP(" in path:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "text.cpp")
            file.write_text(_BEFORE_TEXT + path, encoding="utf-8")
            return _load_source(file, "text", tuning, cuda)
    file = Path(path).resolve(strict=True)
    suffix = Path(path).suffix
    if suffix in _SOURCE_SUFFIXES:
        return _load_source(file, file.as_uri(), tuning, cuda)
    if suffix != ".hgpack":
        raise ValueError(f"load: {path}: must end in {', '.join(_SOURCE_SUFFIXES)} or .hgpack")
    if tuning:
        raise ValueError(f"load: tuning: cannot change {path}, which is built already")
    if cuda and not (beside := file.with_suffix(".cuda.hgpack")).exists():
        raise ValueError(f"load: cuda: {path} is built already, and there is no {beside}")
    return SimpleNamespace(**{op.name: op for op in _registry.load_pack(file)})


def _load_source(
    file: Path, source: str, tuning: str | os.PathLike[str] | None, cuda: bool
) -> SimpleNamespace:
    table = Path(tuning).resolve(strict=True) if tuning else None
    pack = _pack_cache.pack_for(file, table, "cuda" if cuda else None)
    return SimpleNamespace(**{op.name: op for op in _registry.load_pack(pack, source)})
