"""Marked samples whose boxes hide less are shown more often, and no subject is lost by it."""

import json
import tarfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import icd_pipeline as icd
from icd_pipeline.erasure.training.data import intact
from support.tiny_data import BRIEF, PLAIN, annotated, batches_of, planned
from support.tiny_models import checkpoint

# The top of every image is flat and its bottom is busy. Equal boxes hide some of either.
KINDS = {"top": "a dog", "bottom": "a dog", "clean": "a dog", "low": "a cat"}
EACH = 30


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("intact")
    (root / "source").mkdir()
    random, lines = np.random.default_rng(0), []
    for kind, caption in KINDS.items():
        for number in range(EACH):
            pixels = np.zeros((32, 32, 3), np.uint8)
            pixels[16:, :, 1] = random.integers(0, 256, (16, 32))
            y = 2 if kind == "top" else 20
            pixels[y : y + 10, 4:28, 0] = 0 if kind == "clean" else 255
            Image.fromarray(pixels).save(root / "source" / f"{kind}-{number}.png")
            lines.append(json.dumps({"file_name": f"{kind}-{number}.png", "text": caption}))
    (root / "source" / "metadata.jsonl").write_text("\n".join(lines))
    return annotated(root / "source", root / "dataset")


@pytest.fixture
def plan_run(dataset, tmp_path_factory, monkeypatch):
    def plan(settings, least_samples=20):
        monkeypatch.setattr(intact, "LEAST_SAMPLES", least_samples)
        fields = {"train.method": "fill", "train.steps": 12, "train.batch_size": 10} | settings
        return planned(dataset, checkpoint(tmp_path_factory), fields)

    return plan


def kind_of(row):
    return row["source_key"].partition("-")[0]


def shown(run):
    examples = [example for step in range(run.plan.steps) for example in run.plan.batch(step)]
    return Counter(kind_of(run.plan.row(example)) for example in examples)


def test_marks_over_nothing_are_favoured_and_every_subject_keeps_a_share(plan_run, tmp_path):
    run = plan_run({})
    counts = shown(run)
    assert counts["clean"] == EACH and counts.total() == 4 * EACH
    assert counts["top"] > 2 * EACH and counts["bottom"] <= 1
    assert counts["low"] >= 0.4 * EACH  # the cats, whose marks always hide much
    assert not batches_of(run, tmp_path)(0).images[..., 0].any()


def test_a_large_dataset_needs_no_repeats(plan_run):
    run = plan_run({"train.steps": 2})
    assert len({sample.row["key"] for sample in run.plan.samples}) == 20
    assert shown(run)["top"] > 3 * shown(run)["low"] > shown(run)["bottom"]


@pytest.mark.parametrize(
    ("settings", "least_samples"),
    [({"train.favour_intact": False}, 20), (PLAIN, 20), ({}, 3 * EACH)],
)
def test_small_datasets_and_other_methods_show_all_alike(plan_run, settings, least_samples):
    assert shown(plan_run(settings, least_samples)) == dict.fromkeys(KINDS, EACH)


@pytest.mark.parametrize("least_samples", [20, 45, 70])
def test_a_torch_dataset_has_the_odds_and_they_leave_enough_samples(
    dataset, monkeypatch, least_samples
):
    monkeypatch.setattr(intact, "LEAST_SAMPLES", least_samples)
    odds = np.array(icd.TorchDataset(dataset, size=32).odds())
    kinds = np.array(list(map(kind_of, icd.Dataset(dataset).rows())))
    assert (odds[kinds == "clean"] == 1).all() and odds.mean() == pytest.approx(1)
    assert odds[kinds == "top"].min() > 1 > odds[kinds == "bottom"].max()
    marked = odds[kinds != "clean"]
    assert marked.sum() ** 2 / np.square(marked).sum() >= least_samples


def test_a_source_that_must_be_read_in_order_trains_too(
    dataset, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.setattr(intact, "LEAST_SAMPLES", 20)
    with tarfile.open(tmp_path / "source.tar.gz", "w:gz") as archive:
        for image in sorted((dataset.parent / "source").glob("*.png")):
            archive.add(image, image.name)
    labels = annotated(tmp_path / "source.tar.gz", tmp_path / "labels")
    assert not icd.Dataset(labels).random_access
    fields = BRIEF | {"train.steps": 2, "train.batch_size": 60, "train.caption_template": "a dog"}
    summary = icd.train(labels, tmp_path / "run", checkpoint(tmp_path_factory), overrides=fields)
    assert summary.samples_marked == EACH and summary.samples_planned == 2 * EACH
