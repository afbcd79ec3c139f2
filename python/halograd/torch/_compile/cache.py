"""What the compiler has made, on disk, by all that went into it.

An entry starts with a hash of its content and appears by a rename, so a damaged or half-written
one is only made again. A cache that cannot be written costs time, and nothing else.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from halograd._pack_cache import cache_root

_DEFAULT_MEGABYTES = 512
_HASH_BYTES = 32


def _folder() -> Path:
    return cache_root() / "programs"


def read(key: str) -> bytes | None:
    path = _folder() / key
    try:
        content = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        path.touch()
    body = content[_HASH_BYTES:]
    return body if content[:_HASH_BYTES] == _seal(key, body) else None


def _seal(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def write(key: str, body: bytes) -> None:
    with contextlib.suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
        handle, partial = tempfile.mkstemp(dir=_folder())
        with os.fdopen(handle, "wb") as file:
            file.write(_seal(key, body) + body)
        Path(partial).replace(_folder() / key)


def trim() -> None:
    """Deletes what has been unused longest."""
    text = os.environ.get("HALOGRAD_CACHE_MB", str(_DEFAULT_MEGABYTES))
    if not text.isdecimal():
        raise ValueError(f"HALOGRAD_CACHE_MB: must be a whole number, not {text!r}")
    entries = []
    for path in _folder().glob("*"):
        with contextlib.suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    room = int(text) << 20
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(OSError):
                path.unlink()
