"""What the released code stored still opens, and what its docs show still works.

The released code is taken from git's history and really run.
"""

import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys

import pytest

import icd_pipeline as icd
from icd_pipeline.data.scenes import write_scenes
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.training.job import TrainingJob
from support import TESTS, tiny_models
from support.files import contents, rows_of
from support.pages import run_page

RELEASE = "078cffe"
BUILD = {"size": 96, "test_share": 0.2, "shard_size": 8}
SHORT = {"train.steps": 4, "train.batch_size": 2, "train.checkpoint_every": 2}
SHORT |= {"train.previews": 0, "generate.steps": 4}
RUNS = {
    "unet": SHORT,
    "lora": SHORT | {"train.trainable": "lora"},
    "embeddings": SHORT | {"train.mode": "model"},
}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = subprocess.run(["git", "-C", TESTS.parent, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip("needs a clone with the project's history")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="module")
def stored(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    write_scenes(folder / "photos", 20, 96)
    shutil.copytree(tiny_models.checkpoint(tmp_path_factory), folder / "model")
    script = shutil.copy(TESTS / "support/store_with_release.py", release)
    settings = json.dumps({"build": BUILD, "runs": RUNS})
    environment = os.environ | {"PYTHONPATH": str(release)}
    subprocess.run([sys.executable, script, settings], cwd=folder, env=environment, check=True)
    return folder


@pytest.mark.parametrize("name", ["built", "annotated"])
def test_a_dataset_opens_whole(stored, name, tmp_path):
    assert icd.verify(stored / name, workers=1).ok
    splits = [icd.Dataset(stored / name, split) for split in ("train", "test")]
    opened = {row["key"]: row for split in splits for row in split.rows()}
    assert len(opened) == 20
    for row in rows_of(stored / name):
        assert opened[row["key"]].items() >= row.items()
    assert all(all(split.images(list(split.rows()))) for split in splits)
    assert icd.report(stored / name, tmp_path / "report.html").samples == 20


def test_a_finished_build_is_recognised_and_left_alone(stored, tmp_path):
    out = shutil.copytree(stored / "built", tmp_path / "built")
    summary = icd.build(stored / "photos", out, "icd-qr", overrides=BUILD, workers=1)
    assert (summary.shards_made, summary.shards_kept) == (0, 3)
    assert rows_of(out) == rows_of(stored / "built")


def test_a_stopped_build_goes_on_with_new_weights_and_says_so(stored, tmp_path, caplog):
    out = shutil.copytree(stored / "built", tmp_path / "built")
    manifest = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(manifest | {"complete": False}))
    (out / "00002.parquet").unlink()
    kept = contents(out)["00000.parquet"]
    summary = icd.build(stored / "photos", out, "icd-qr", overrides=BUILD, workers=1)
    assert (summary.shards_made, summary.shards_kept) == (1, 2)
    assert contents(out)["00000.parquet"] == kept
    assert "the detector bundled has changed" in caplog.text


def test_an_annotation_gets_new_weights_only_in_a_new_out(stored, tmp_path, caplog):
    def detections(folder):
        return {row["checksum"]: row["detections"] for row in rows_of(folder)}

    out = shutil.copytree(stored / "annotated", tmp_path / "annotated")
    icd.annotate(stored / "built", out, workers=1)
    assert detections(out) == detections(stored / "annotated")
    assert "the detector bundled has changed" in caplog.text
    icd.annotate(out, tmp_path / "again", detectors="bundled", workers=1)
    icd.annotate(stored / "built", tmp_path / "fresh", workers=1)
    assert detections(tmp_path / "again") == detections(tmp_path / "fresh") != detections(out)


def test_an_exported_coco_file_still_applies(stored, tmp_path):
    coco = json.loads((stored / "coco/annotations/instances_train.json").read_text())
    coco["annotations"][0]["bbox"] = [1, 2, 10, 20]
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    summary = icd.caption(stored / "annotated", tmp_path / "out", labels=tmp_path / "labels.json")
    assert summary.corrected == 1
    image = next(i for i in coco["images"] if i["id"] == coco["annotations"][0]["image_id"])
    (row,) = [row for row in rows_of(tmp_path / "out") if row["checksum"] == image["checksum"]]
    assert [1, 2, 11, 22] in [detection["box"] for detection in row["detections"]]


def test_a_fitted_detector_finds_what_it_found(stored, tmp_path):
    overrides = {"detectors": [str(stored / "fitted.onnx")]}
    icd.annotate(stored / "built", tmp_path / "out", overrides=overrides, workers=1)
    now, then = (
        {row["checksum"]: row["detections"] for row in rows_of(folder)}
        for folder in (tmp_path / "out", stored / "by-fitted")
    )
    assert now == then
    assert any(then.values())


@pytest.mark.parametrize("name", RUNS)
def test_a_stopped_run_ends_in_the_same_bits(stored, name):
    out = stored / f"{name}-stopped"
    assert (
        icd.train(stored / "built", out, stored / "model", overrides=RUNS[name]).resumed_from == 2
    )
    finished = tiny_models.weights(stored / f"{name}-finished")
    assert not tiny_models.changed(finished, tiny_models.weights(out))


def test_a_run_keeps_its_method_through_any_number_of_resumes(stored, tmp_path):
    out = shutil.copytree(stored / "unet-finished", tmp_path / "run")
    arguments = stored / "built", out, stored / "model"
    for _ in range(2):
        assert icd.train(*arguments, overrides=SHORT).method == "paper"
        job = TrainingJob(
            icd.Dataset(stored / "built"),
            out,
            ModelSource(str(stored / "model")),
            icd.load_recipe(None, SHORT, icd.Dataset(stored / "built").recipe_base),
        )
        job.folder.write(job.record.model_copy(update={"summary": job.earlier.summary}))
    with pytest.raises(icd.IcdError, match="method was paper, and is now fill"):
        icd.train(*arguments, overrides=SHORT | {"train.method": "fill"})


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_draws_the_same_image(stored, name, tmp_path):
    icd.generate(stored / f"{name}-finished", tmp_path, prompt="a house")
    assert contents(tmp_path)["000000.png"] == contents(stored / f"{name}-images")["000000.png"]


def test_every_import_that_the_docs_showed_works(release):
    pages = [release / "README.md", *release.glob("docs/**/*.md")]
    text = "\n".join(page.read_text() for page in pages)
    imports = re.findall(r"from (icd_pipeline[\w.]*) import ([\w, ]+)", text)
    names = {f"{module}:{name}" for module, listed in imports for name in listed.split(", ")}
    names |= {f"icd_pipeline:{name}" for name in re.findall(r"\bicd\.(\w+)\(", text)}
    assert len(names) > 10
    for name in names:
        pkgutil.resolve_name(name)


@pytest.mark.download
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/guides/annotate-a-dataset.md",
        "docs/guides/build-a-benchmark.md",
        "docs/guides/train-an-erasure.md",
    ],
)
def test_a_released_page_still_runs(release, page, tmp_path, tmp_path_factory, monkeypatch):
    assert run_page(release / page, tmp_path, tmp_path_factory, monkeypatch) >= 3
