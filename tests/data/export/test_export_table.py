"""The flat table, and what no export may hold."""

import json
import re
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image

import icd_pipeline as icd
from icd_pipeline.commands.export import WRITERS
from support.files import contents, tar_bytes, write_files
from support.red_marks import CENTRE, CORNER, annotated, photo

URLS = ["https://a.org/0.jpg", "https://a.org/1.jpg?sig=SECRET", "https://a.org/2.jpg"]


@pytest.fixture
def table(tmp_path):
    fields = [
        {"WIDTH": 1, "code": "007", "mixed": 1, "id": 2**62 + 1, "rate": 1, "tags": ["a"]},
        {"code": "=1+1", "mixed": "one", "id": 2, "rate": 0.5, "huge": 2**70},
        {"code": "None", "late": True, "watermark_score": 0.25},
    ]
    members = {}
    for index, boxes in enumerate([[], CORNER + CENTRE, CORNER]):
        members |= {f"{index}.png": photo(index, boxes), f"{index}.txt": "NaN"}
        members[f"{index}.json"] = json.dumps(fields[index] | {"url": URLS[index]})
    write_files(tmp_path, {"a.tar": tar_bytes(members)})
    icd.export(annotated(tmp_path / "a.tar", tmp_path / "labels"), format="table")
    return tmp_path / "labels-table/labels.parquet"


def test_each_concept_and_each_of_the_sources_fields_has_its_columns(table):
    assert pd.read_parquet(table, dtype_backend="pyarrow")["id"][0] == 2**62 + 1
    rows = pq.read_table(table).to_pydict()
    expected = {
        "caption": ["NaN"] * 3,
        "has_watermark": [False, True, True],
        "watermark_score": [0, 0.9, 0.9],
        "watermark_area": pytest.approx([0, 1600 / 24_000, 800 / 24_000]),
        "qr_score": [0, 0, 0],
        "meta_WIDTH": [1, None, None],
        "meta_watermark_score": [None, None, 0.25],
        "code": ["007", "=1+1", "None"],
        "mixed": ["1", "one", None],
        "id": [2**62 + 1, 2, None],
        "rate": [1, 0.5, None],
        "tags": ['["a"]', None, None],
        "huge": [None, str(2**70), None],
        "late": [None, None, True],
    }
    assert {name: rows[name] for name in expected} == expected


def test_the_manuals_query_joins_it_to_a_laion_table(table, tmp_path, monkeypatch):
    (tmp_path / "laion").mkdir()
    laion = {"URL": [*URLS, "https://b.org/never.jpg"], "TEXT": list("abcd")}
    pd.DataFrame(laion).to_parquet(tmp_path / "laion/part-0.parquet")
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[3] / "docs/exporting.md").read_text()
    duckdb.sql(re.search(r"```sql\n(.*?)```", manual, re.DOTALL)[1])
    joined = pd.read_parquet("laion-scored.parquet").set_index("TEXT")["watermark_score"]
    assert joined.to_dict() == {"a": 0, "b": 0.9, "c": 0.9}


@pytest.mark.parametrize(
    ("overrides", "prompt"),
    [
        ([], "a sign, watermark<l3>"),
        (["train.name=false"], "a sign, <l3>"),
        (["train.location=false"], "a sign, watermark"),
        (["train.name=false", "train.location=false"], "a sign"),
    ],
)
def test_an_image_folder_has_the_prompts_that_training_would(tmp_path, overrides, prompt):
    source = write_files(tmp_path / "source", {"a.png": photo(0, CORNER), "a.txt": "a sign"})
    labels, overrides = annotated(source, tmp_path / "labels"), [*overrides, "captions.grid=2"]
    assert "effect" not in str(
        icd.export(labels, tmp_path / "out", "imagefolder", overrides=overrides)
    )
    (text,) = (tmp_path / "out/train").glob("*.txt")
    assert text.read_text() == f"{prompt}\n"
    assert json.loads((tmp_path / "out/train/metadata.jsonl").read_text())["text"] == prompt


@pytest.mark.parametrize("format", WRITERS)
def test_no_export_holds_a_place_a_folder_or_a_password(tmp_path, format):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "SECRET"}
    images = {f"a.{kind}": photo(0, (), kind, exif=exif) for kind in ("jpeg", "png", "webp")}
    folder = write_files(tmp_path / "SECRET/photos", images)
    fields = {"url": "https://me:SECRET@a.org/a?sig=SECRET", "GPSLatitude": "SECRET"}
    lines = [json.dumps({"path": str(folder / name), "text": "a", **fields}) for name in images]
    write_files(tmp_path / "SECRET/tables", {"a.jsonl": "\n".join(lines)})
    labels = annotated(tmp_path / "SECRET/tables/a.jsonl", tmp_path / "SECRET/labels")
    summary = icd.export(labels, tmp_path / "out", format)
    assert (summary.samples, summary.converted) == ({"train": 3}, 0)
    for name, data in contents(tmp_path / "out").items():
        if name.endswith(".parquet"):
            data = pd.read_parquet(tmp_path / "out" / name).to_csv().encode()
        assert b"SECRET" not in data, name
