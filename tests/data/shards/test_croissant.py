import json
import re
import shutil

import mlcroissant
import pytest

import icd_pipeline as icd
from support.files import rows_of, samples, write_files


def plain(value):
    """A record as our rows have it: mlcroissant gives text as bytes, and names by their path."""
    if isinstance(value, dict):
        return {name.rpartition("/")[2]: plain(one) for name, one in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.decode() if isinstance(value, bytes) else value


@pytest.mark.parametrize(
    ("command", "recipe", "splits"),
    [
        ("build", {"size": 96, "test_share": 0.3, "inject": {"qr": {}}}, ["train", "test"]),
        ("annotate", {}, ["train"]),
    ],
)
def test_mlcroissant_validates_a_moved_dataset_and_reads_its_rows(
    tmp_path, command, recipe, splits
):
    source = write_files(tmp_path / 'my "café" photos', samples(12) | {"bad.jpg": b"no image"})
    getattr(icd, command)(source, tmp_path / "out", recipe, workers=1)
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    text = (moved / "croissant.json").read_text(encoding="utf-8")
    assert str(tmp_path) not in text and not re.search(r"\d{4}-\d\d-\d\d", text)
    assert json.loads(text)["name"].endswith(source.name)
    dataset = mlcroissant.Dataset(moved / "croissant.json")
    assert not dataset.metadata.issues.errors
    assert [one.id for one in dataset.metadata.record_sets] == splits
    for split in splits:
        rows = [row for row in rows_of(moved) if row["split"] == split]
        assert list(map(plain, dataset.records(split))) == rows
