"""What reading a dataset's images costs, in bytes from the store and in passes over a file."""

import io
import random
import zipfile

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile

import icd_pipeline as icd
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.training.data.images import Spool
from support.files import picture, tar_bytes, write_files

IMAGES = [picture(seed) for seed in range(40)]
FILES = {f"{number}.jpg": image for number, image in enumerate(IMAGES)}


@pytest.fixture
def fetched(monkeypatch):
    """The sizes of the requests to memory://, which here reads ahead as a real store does."""
    sizes, whole_file = [], MemoryFileSystem.cat_file
    open_to_write = MemoryFileSystem._open

    def cat_file(self, path, start=None, end=None, **options):
        data = whole_file(self, path, start, end)
        sizes.append(len(data))
        return data

    def open_(self, path, mode="rb", **options):
        if mode != "rb":
            return open_to_write(self, path, mode, **options)
        return AbstractBufferedFile(self, path, mode, **options)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", cat_file)
    monkeypatch.setattr(MemoryFileSystem, "_open", open_)
    return sizes


def packed(name):
    buffer = io.BytesIO()
    if name.endswith("parquet"):
        pq.write_table(pa.table({"image": IMAGES}), buffer, row_group_size=7)
    elif name.endswith("zip"):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, data in FILES.items():
                archive.writestr(member, data)
    else:
        return tar_bytes(FILES, "w:gz" if name.endswith("gz") else "w")
    return buffer.getvalue()


def annotated(name, tmp_path):
    store = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(f"{store}/{name}", packed(name))
    folder = store
    if name.endswith("zip"):  # workers read its members, and they do not share our memory
        folder = write_files(tmp_path / "in", {name: packed(name)})
    icd.annotate(
        f"{folder}/{name}", tmp_path / "out", {"detectors": [], "shard_size": 5}, workers=1
    )
    dataset = Dataset(tmp_path / "out")
    dataset.manifest.source.root = store
    pairs = list(zip(dataset.rows(), IMAGES, strict=True))
    random.Random(0).shuffle(pairs)
    return dataset, [row for row, _ in pairs], [image for _, image in pairs]


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_an_image_that_has_a_place_costs_its_own_bytes(tmp_path, fetched, name):
    dataset, rows, images = annotated(name, tmp_path)
    fetched.clear()
    assert dataset.images(rows[:5]) == images[:5]
    assert 0 < sum(fetched) < 1.1 * sum(map(len, images[:5]))


@pytest.mark.parametrize("name", ["a.tar.gz", "a.parquet"])
def test_other_sources_are_read_once_to_train_and_twice_in_any_order(tmp_path, fetched, name):
    dataset, rows, images = annotated(name, tmp_path)
    fetched.clear()
    spool = Spool(dataset, rows)
    assert [spool.read(row) for row in rows] == images
    assert sum(fetched) == len(packed(name))
    fetched.clear()
    assert [dataset.images([row])[0] for row in rows] == images
    assert sum(fetched) <= 2 * len(packed(name))
