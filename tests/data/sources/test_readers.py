import sys
import zipfile

import pytest

import icd_pipeline as icd
from icd_pipeline.data.samples import as_dataset, read_samples
from icd_pipeline.data.sources import readers
from support.files import picture, write_shards

COMIC_READER = """
import zipfile

from icd_pipeline.data.sources.entries import Entry
from icd_pipeline.data.sources.source import Reader


class ComicReader(Reader):
    suffixes = (".cbz",)

    def entries(self, root, name, settings, head=None):
        with zipfile.ZipFile(root / name) as archive:
            for member in archive.namelist():
                yield Entry(name, member, archive.read(member), b"zipped")
"""
RECIPE = {"size": 64, "test_share": 0.3, "inject": {"qr": {"share": 0.5}}}


def test_a_new_kind_of_source_is_one_file(tmp_path, monkeypatch):
    images = [picture(seed) for seed in range(3)]
    with zipfile.ZipFile(tmp_path / "photos.cbz", "w") as archive:
        for index, image in enumerate(images):
            archive.writestr(f"{index}.jpg", image)
    with pytest.raises(icd.IcdError, match="not a tar"):
        list(read_samples(tmp_path / "photos.cbz"))

    (tmp_path / "comics.py").write_text(COMIC_READER)
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(tmp_path)])
    try:
        icd.annotate(tmp_path / "photos.cbz", tmp_path / "out", {"detectors": []}, workers=1)
        found = [(sample.caption, sample.image) for sample in read_samples(tmp_path / "out")]
    finally:
        sys.modules.pop(f"{readers.__name__}.comics", None)
    assert found == [("zipped", image) for image in images]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("ours")
    write_shards(root / "source", 2, 10)
    icd.build(root / "source", root / "built", RECIPE, workers=1)
    icd.annotate(root / "source", root / "annotated", {"detectors": []}, workers=1)
    icd.annotate(root / "built", root / "both", {"detectors": []}, workers=1)
    return root


def test_annotations_give_the_images_and_captions_of_their_source(root):
    def read(name):
        return [(sample.caption, sample.image) for sample in read_samples(root / name)]

    assert len(read("source")) == 20 and read("annotated") == read("source")
    assert as_dataset(root / "source") is None and len(as_dataset(root / "annotated")) == 20


@pytest.mark.parametrize("name", ["built", "both"])
def test_a_dataset_gives_its_stored_boxes_and_splits(root, name):
    def read(source, **options):
        samples = read_samples(source, **options)
        return {
            sample.image: (sample.caption, sample.injected, sample.held_out) for sample in samples
        }

    train, test = read(f"{root}/built/*[0-9].tar"), read(f"{root}/built/test/*.tar")
    assert test and any(injected for _, injected, _ in train.values())
    assert read(root / name) == train | test
    assert read(root / name, splits=["test"]) == test


def test_annotations_whose_source_lost_a_file_say_so(tmp_path):
    write_shards(tmp_path / "source", 2, 3)
    icd.annotate(tmp_path / "source", tmp_path / "out", {"detectors": []}, workers=1)
    (tmp_path / "source" / "00001.tar").unlink()
    with pytest.raises(icd.IcdError, match=r"00001\.tar"):
        list(read_samples(tmp_path / "out"))


def test_another_programs_manifest_is_not_overwritten(root, tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(icd.IcdError, match="already holds other files"):
        icd.build(root / "source", tmp_path, RECIPE, workers=1)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["{}"]
