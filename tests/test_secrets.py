"""Secrets are planted in a source, and looked for in every file that is written for sharing."""

import base64
import json
import re
import shutil
from typing import get_args

import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image

import icd_pipeline as icd
from icd_pipeline.commands import COMMANDS
from icd_pipeline.data.export.summary import Format
from icd_pipeline.data.shards.privacy import public_metadata
from support import tiny_models
from support.files import picture, rows_of, write_files
from support.labelling import in_this_process  # noqa: F401

FOLDER = "secret-client"
SECRETS = (FOLDER, "hunter2", "SIGNED", "48.858", "EIFFEL", "sk-KEY")
TRAIN = {"train.steps": 1, "train.batch_size": 2, "train.previews": 0}
GENERATE = {"generate.steps": 1, "generate.count": 2}
# What these write is the user's own copy or working state, or nothing, or has no source of theirs.
NOT_FOR_SHARING = {"clean", "review", "verify", "evaluate", "recipes", "demo"}


def found_in(path):
    """The secrets in a file, also behind parquet's compression and a page's base64."""
    data = path.read_bytes()
    if path.suffix == ".parquet":
        data += repr(pq.read_table(path).to_pylist()).encode()
    if path.suffix == ".html":
        data += b"".join(map(base64.b64decode, re.findall(rb"base64,([\w+/=]+)", data)))
    return [secret for secret in SECRETS if secret.encode() in data]


def leaks(*paths):
    files = [file for path in paths for file in [path, *path.rglob("*")] if file.is_file()]
    assert files
    return {str(file): secrets for file in files if (secrets := found_in(file))}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home") / FOLDER
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "EIFFEL"
    rows = []
    for number in range(13):
        suffix, kind = [("jpg", "JPEG"), ("png", "PNG"), ("webp", "WEBP")][number % 3]
        name = f"photos/{number}.{suffix}"
        if number:  # one is missing, so that an error message names it
            write_files(home, {name: picture(number, (96, 96), kind, exif=exif)})
        row = {
            "file_name": str(home / name),
            "text": f"photo {number}",
            "url": f"https://me:hunter2@example.org/{number}.jpg?X-Amz-Signature=SIGNED",
            "exif": json.dumps({"GPS GPSLatitude": "48.858", "Image Make": "Acme"}),
            "origin": {"raw": str(home / "raw/1.dng"), "lat": 48.858, "api_key": "sk-KEY"},
            "boxes": [{"concept": "qr", "box": [0, 0, 9, 9]}],
        }
        rows.append(json.dumps(row))
    files = {"table/rows.jsonl": "\n".join(rows), "logos/a.png": picture(1, (32, 32), "PNG")}
    write_files(home, files)
    shutil.copytree(tiny_models.checkpoint(tmp_path_factory), home / "model")
    recipe = {"size": 64, "test_share": 0.3, "detectors": ["zxing"]}
    marks = {"inject": {"qr": {}, "logo": {"folder": home / "logos"}}}
    icd.build(home / "table/rows.jsonl", home / "built", recipe | marks, workers=1)
    icd.annotate(home / "table/rows.jsonl", home / "notes", recipe, workers=1)
    return home


def build(home, out):
    icd.build(home / "notes", out / "as-it-is", "annotate", overrides=["detectors=[]"])
    icd.build(home / "built", out / "again", {"size": 64})
    shutil.copytree(home / "built", out / "built")


def annotate(home, out):
    """Its sidecars and manifest must say where the images are. Its cards need not."""
    for name in ("README.md", "croissant.json"):
        shutil.copy(home / "notes" / name, out)


def caption(home, out):
    icd.caption(home / "built", out, threshold=0.3)


def mix(home, out):
    icd.mix(home / "built", out, concepts="qr", share=0)


def export(home, out):
    for name in ("built", "notes"):
        for format in get_args(Format):
            icd.export(home / name, out / name / format, format)


def report(home, out):
    for name in ("built", "notes"):
        icd.report(home / name, out / f"{name}.html")


def train(home, out):
    for trainable in ("lora", "attention"):
        overrides = TRAIN | ({"train.trainable": "lora"} if trainable == "lora" else {})
        icd.train(
            home / "built", out / trainable, home / "model", overrides=overrides, concepts="qr"
        )


def generate(home, out):
    icd.generate(home / "model", out, prompts=home / "built", overrides=GENERATE)


def benchmark(home, out):
    judge = {"evaluate": {"judges": ["zxing"], "frechet": [], "clip_model": None}}
    options = {"overrides": TRAIN | GENERATE, "methods": ["plain"], "concepts": "qr"}
    icd.benchmark(home / "built", out, home / "model", recipe=judge, **options)


def fit_detector(home, out):
    overrides = {"fit.size": 128, "fit.steps": 1, "fit.batch_size": 2}
    source = home / "table/rows.jsonl"
    icd.fit_detector(source, out, logos=home / "logos", overrides=overrides, workers=1)


def score_detector(home, out):
    icd.score_detector(home / "built", out, detectors="zxing", workers=1)


WRITERS = [
    *(build, annotate, caption, mix, export, report),
    *(train, generate, benchmark, fit_detector, score_detector),
]


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("write", WRITERS)
def test_nothing_private_is_written_for_sharing(home, write):
    (out := home / write.__name__).mkdir()
    write(home, out)
    assert leaks(out) == {}


def test_every_command_is_accounted_for_and_the_search_finds_secrets(home):
    commands = {name.replace("-", "_") for name in COMMANDS}
    assert commands == {write.__name__ for write in WRITERS} | NOT_FOR_SHARING
    planted = leaks(home / "notes", home / "photos").values()
    assert {secret for secrets in planted for secret in secrets} == set(SECRETS)


def test_rows_that_mix_left_out_keep_no_metadata(home, tmp_path):
    icd.mix(home / "notes", tmp_path, concepts="qr", share=0, total=2, workers=1)
    assert {row["metadata"] for row in rows_of(tmp_path) if row["status"] == "left_out"} == {"{}"}


@pytest.mark.parametrize(
    ("given", "public"),
    [
        ({"url": "https://a.org/b/1.jpg?w=200", "n_tokens": 7, "long_caption": "24/7 a/b"}, None),
        ({"exif": '{"Image Make": "Acme"}', "path": "sub/1.jpg", "plate": "x"}, None),
        ({"url": "s3://id:key@bucket/1.jpg"}, {"url": "s3://bucket/1.jpg"}),
        ({"url": "https://a.org/1.jpg?w=2&oh=abc#token=1"}, {"url": "https://a.org/1.jpg"}),
        ({"urls": ["see https://a.org/1?sig=2 too"]}, {"urls": ["see https://a.org/1 too"]}),
        ({"exif": "RXhpZg==", "Latitude": 1, "geo": [1, 2], "accessToken": "x"}, {}),
        ({"note": "{'GPSInfo': (1, 2)}"}, {"note": ""}),
        ({"raw": "C:\\Users\\me\\1.dng", "at": "~/me/1.dng"}, {"raw": "1.dng", "at": "1.dng"}),
    ],
)
def test_only_what_is_private_leaves_the_metadata(given, public):
    assert json.loads(public_metadata(json.dumps(given))) == (given if public is None else public)
