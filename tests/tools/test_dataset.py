import gzip
import hashlib
import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from tools import dataset
from tools.process import DevError

CONTENTS = {name: name.encode() * 50 for name in dataset.SHA256}
LABELS = "train-labels-idx1-ubyte"


class FolderTest(unittest.TestCase):
    def setUp(self):
        self.source = self.new_folder()
        for name, content in CONTENTS.items():
            (self.source / f"{name}.gz").write_bytes(gzip.compress(content))
        self.labels = self.source / f"{LABELS}.gz"

    def new_folder(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def assert_has_the_data(self, folder):
        self.assertEqual({name: (folder / name).read_bytes() for name in CONTENTS}, CONTENTS)


class UnpackTest(FolderTest):
    def assert_refused(self, message):
        with self.assertRaisesRegex(DevError, message):
            dataset.unpack(self.source, self.new_folder())

    def test_plain_and_gzipped_files_may_be_mixed(self):
        self.labels.unlink()
        (self.source / LABELS).write_bytes(CONTENTS[LABELS])
        destination = self.new_folder()
        dataset.unpack(self.source, destination)
        self.assert_has_the_data(destination)

    def test_the_layouts_of_torchvision_and_kaggle(self):
        for layout in (
            "FashionMNIST/raw/{name}",
            "raw/{name}.gz",
            "{dotted}",
            "{dotted}.gz",
            "{name}/{name}",
            "{name}/{dotted}",
        ):
            with self.subTest(layout):
                root, destination = self.new_folder(), self.new_folder()
                files = {}
                for name, content in CONTENTS.items():
                    file = root / layout.format(name=name, dotted=name.replace("-idx", ".idx"))
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(gzip.compress(content) if file.suffix == ".gz" else content)
                    files[name] = file
                self.assertEqual(dataset.unpack(root, destination), files)
                self.assert_has_the_data(destination)

    def test_files_of_two_folders_are_not_mixed(self):
        (self.source / "raw").mkdir()
        self.labels.rename(self.source / "raw" / self.labels.name)
        self.assert_refused(f"has neither {LABELS}")

    def test_a_truncated_file_is_named(self):
        self.labels.write_bytes(self.labels.read_bytes()[:-12])
        self.assert_refused(f"{LABELS}.gz: is truncated")

    def test_a_file_of_another_kind_is_named(self):
        self.labels.write_text("<html>Not found</html>")
        self.assert_refused(f"{LABELS}.gz: is not a valid gzip file")

    def test_a_corrupt_stream_is_named(self):
        self.labels.write_bytes(self.labels.read_bytes()[:10] + b"\xff" * 40)
        self.assert_refused(f"{LABELS}.gz: is not a valid gzip file")

    def test_a_missing_file_is_named(self):
        self.labels.unlink()
        self.assert_refused(f"has neither {LABELS} nor {LABELS}.gz")


class FetchTest(FolderTest):
    """With no installed copy and no apt, and a local folder as the publisher."""

    def setUp(self):
        super().setUp()
        checksums = {name: hashlib.sha256(data).hexdigest() for name, data in CONTENTS.items()}
        for patch in (
            mock.patch.dict(os.environ, XDG_CACHE_HOME=str(self.new_folder())),
            mock.patch.dict(dataset.SHA256, checksums),
            mock.patch.object(dataset, "INSTALLED", self.new_folder()),
            mock.patch.object(dataset, "PUBLISHER", self.source.as_uri()),
            mock.patch("tools.apt.unpack", side_effect=DevError("no apt")),
        ):
            patch.start()
            self.addCleanup(patch.stop)

    def test_the_publisher_is_the_last_resort(self):
        self.assert_has_the_data(dataset.fetch())

    def test_a_damaged_installed_copy_is_passed_over(self):
        for name in CONTENTS:
            (dataset.INSTALLED / name).write_text("other data")
        self.assert_has_the_data(dataset.fetch())

    def test_a_failure_gives_each_reason(self):
        self.labels.write_bytes(gzip.compress(b"other data"))
        with self.assertRaisesRegex(DevError, f"no apt\n  {LABELS}: has the wrong checksum"):
            dataset.fetch()
