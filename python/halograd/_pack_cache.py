"""The packs that halograd.load has built, by all that went into them."""

from __future__ import annotations

import errno
import fcntl
import functools
import hashlib
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from halograd._build import SDK, BuildError, build_pack, check_room, failed_write

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)
_FAILED_WRITES = (errno.EACCES, errno.EDQUOT, errno.EFBIG, errno.ENOSPC, errno.ENOTDIR, errno.EROFS)


def pack_for(source: Path, tuning: Path | None = None, device: str | None = None) -> Path:
    """Builds it, unless this or another process has."""
    key = _key(source, tuning, device)
    entry = cache_root() / "packs" / key
    if pack := _intact_pack(entry, device):
        return pack
    try:
        entry.mkdir(parents=True, exist_ok=True)
        with (entry / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return _intact_pack(entry, device) or _build_into(entry, source, tuning, device)
    except OSError as error:
        if error.errno in _FAILED_WRITES:
            raise failed_write(source, error.filename or entry, error) from error
        # On a full disk, tempfile says only that it has found no folder.
        check_room(source, entry)
        raise


def _build_into(entry: Path, source: Path, tuning: Path | None, device: str | None) -> Path:
    work = entry / "build"
    shutil.rmtree(work, ignore_errors=True)  # A process that was killed may have left it.
    work.mkdir()
    try:
        # Through a link, the tools never meet the cache's path, whatever its characters.
        with tempfile.TemporaryDirectory() as folder:
            link = Path(folder, "build")
            link.symlink_to(work)
            built = work / build_pack(source, link, tuning, device).name
        if _key(source, tuning, device) != entry.name:
            raise BuildError(
                f"{source}{' or its table' if tuning else ''} changed while it was being built"
            )
        files = _with_twin(built, device)
        pack = entry / f"{digest(file.read_bytes() for file in files)}.hgpack"
        for file, name in zip(files, _with_twin(pack, device), strict=True):
            file.replace(name)
        return pack
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _with_twin(pack: Path, device: str | None) -> list[Path]:
    return [pack.with_suffix(f".{device}.hgpack"), pack] if device else [pack]


def _intact_pack(entry: Path, device: str | None) -> Path | None:
    """A pack is named for its bytes, so a damaged one is passed over and built again."""
    for pack in entry.glob("*.hgpack"):
        files = _with_twin(pack, device)
        if pack.stem == digest(file.read_bytes() for file in files if file.exists()):
            return pack
    return None


def cache_root() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache).absolute() / "halograd"


def _key(source: Path, tuning: Path | None, device: str | None) -> str:
    contents = [(device or "cpu").encode(), tuning.read_bytes() if tuning else b""]
    contents += [file.read_bytes() for file in _with_includes(source)]
    return digest([_sdk_and_processor().encode(), os.fsencode(source.name), *contents])


def _with_includes(source: Path) -> list[Path]:
    """Read from the text, so that a pack in the cache loads with no compiler."""
    files = [source]
    for file in files:
        for name in _INCLUDE.findall(file.read_bytes()):
            header = (file.parent / os.fsdecode(name)).resolve()
            if header.is_file() and header not in files:
                files.append(header)
    return files


@functools.cache
def _sdk_and_processor() -> str:
    """Machines may share a home folder, and kernels are built for the one that builds them."""
    walk = os.walk(SDK, followlinks=True)
    files = sorted(Path(folder, name) for folder, _, names in walk for name in names)
    return digest([*processor(), *(file.read_bytes() for file in files)])


def processor() -> list[bytes]:
    fields = rb"^(?:flags|Features|vendor_id|cpu family|model|CPU part)\s*:.*"
    features = re.findall(fields, Path("/proc/cpuinfo").read_bytes(), re.M)
    return [platform.machine().encode(), *sorted(set(features))]


def digest(parts: Iterable[bytes]) -> str:
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part).digest())
    return whole.hexdigest()[:32]
