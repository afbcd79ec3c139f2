"""Fashion-MNIST as the unpacked IDX files that the demo reads."""

from __future__ import annotations

import gzip
import hashlib
import http.client
import shutil
import tempfile
import urllib.request
import zlib
from pathlib import Path

from tools import apt, cache
from tools.process import DevError, say

# Of the unpacked files, because Debian compressed them anew.
SHA256 = {
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
}
INSTALLED = Path("/usr/share/datasets/fashion-mnist")
PUBLISHER = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"


def fetch() -> Path:
    """The verified data set in the cache, from the first source that has it."""
    return cache.entry("fashion-mnist", _fill)


def unpack(source: Path, destination: Path) -> dict[str, Path]:
    """Puts the four files in `destination`, from plain or gzipped ones, and gives their origins."""
    origins = _find(source)
    for name, origin in origins.items():
        if origin.suffix == ".gz":
            _gunzip(origin, destination / name)
        else:
            shutil.copyfile(origin, destination / name)
    return origins


def _find(source: Path) -> dict[str, Path]:
    """All four come from one folder, since MNIST's files have the same names."""
    if not source.is_dir():
        raise DevError(f"{source}: is not a folder")
    # torchvision's root holds FashionMNIST/raw.
    folders = [source / part for part in ("", "raw", "FashionMNIST/raw")]
    started = (folder for folder in folders if any(_file_in(folder, name) for name in SHA256))
    folder = next(started, source)
    origins = {}
    for name in SHA256:
        origin = _file_in(folder, name)
        if origin is None:
            raise DevError(f"{folder}: has neither {name} nor {name}.gz")
        origins[name] = origin
    return origins


def _file_in(folder: Path, name: str) -> Path | None:
    """Kaggle's copies have a dot before "idx", and some lie in a folder of their own."""
    spellings = (name, name.replace("-idx", ".idx"))
    candidates = (
        folder / parent / f"{spelling}{suffix}"
        for parent in ("", *spellings)
        for spelling in spellings
        for suffix in ("", ".gz")
    )
    return next((file for file in candidates if file.is_file()), None)


def _gunzip(packed: Path, plain: Path) -> None:
    try:
        with gzip.open(packed) as reader, plain.open("wb") as writer:
            shutil.copyfileobj(reader, writer)
    except EOFError as error:
        raise DevError(f"{packed}: is truncated") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DevError(f"{packed}: is not a valid gzip file ({error})") from error


def _fill(folder: Path) -> None:
    say("Fetching Fashion-MNIST")
    folder.mkdir()
    failures = []
    for source in (_installed_copy, _debian_package, _publisher_files):
        try:
            with tempfile.TemporaryDirectory() as work:
                unpack(source(Path(work)), folder)
            _verify(folder)
            return
        except DevError as error:
            failures.append(f"  {error}")
    raise DevError("\n".join(["cannot fetch Fashion-MNIST:", *failures]))


def _verify(folder: Path) -> None:
    for name, expected in SHA256.items():
        if hashlib.sha256((folder / name).read_bytes()).hexdigest() != expected:
            raise DevError(f"{name}: has the wrong checksum")


def _installed_copy(_work: Path) -> Path:
    return INSTALLED


def _debian_package(work: Path) -> Path:
    apt.unpack("dataset-fashion-mnist", work)
    return work / "usr/share/datasets/fashion-mnist"


def _publisher_files(work: Path) -> Path:
    for name in SHA256:
        url = f"{PUBLISHER}/{name}.gz"
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                (work / f"{name}.gz").write_bytes(response.read())
        except (OSError, http.client.HTTPException) as error:
            raise DevError(f"{url}: {error}") from error
    return work
