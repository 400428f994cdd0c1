"""The default method: nothing of a mark reaches the model, and the run adapts to the dataset."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import icd_pipeline as icd
from icd_pipeline.data.scenes import write_scenes
from icd_pipeline.erasure.training.data import selection
from icd_pipeline.erasure.training.data.latents import LatentCache
from icd_pipeline.erasure.training.filling import fill
from support.tiny_data import (
    BRIEF,
    PLAIN,
    Colours,
    batches_of,
    marked,
    planned,
    read_prompt,
    write_marked,
)
from support.tiny_models import checkpoint

BOTH = ("qr", "watermark")
FILL = {"train.method": "fill"}


class Whole(Colours):
    def detect(self, images, floor):
        return [[icd.Finding("qr", 1, (0, 0, 32, 32))] for _ in images]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    sizes = [(32, 32), (48, 32), (32, 57), (64, 64), (100, 64)]
    return marked(tmp_path_factory.mktemp("fill"), 30, sizes, concepts=BOTH)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("fill") / "scenes", 150, 64)


@given(st.integers(1, 40), st.integers(1, 40), st.randoms(use_true_random=False))
def test_a_fill_keeps_what_is_visible_and_knows_nothing_of_the_rest(width, height, random):
    xs, ys = (sorted(random.sample(range(side + 1), 2)) for side in (width, height))
    hole = np.s_[ys[0] : ys[1], xs[0] : xs[1]]
    first = np.random.default_rng(0).integers(100, 120, (height, width, 3), np.uint8)
    second = first.copy()
    second[hole] = 255
    boxes = [(xs[0], ys[0], xs[1], ys[1])]
    filled = fill(first, boxes)
    assert np.array_equal(filled, fill(second, boxes))
    assert np.array_equal(filled[second != 255], first[second != 255])
    assert (second == 255).all() or 100 <= filled.min() <= filled.max() < 120


def test_no_mark_reaches_the_input_the_prompt_or_the_loss(dataset, tmp_path, tmp_path_factory):
    settings = {"train.views": "fresh", "train.flip": True, "train.buckets": False}
    settings |= {"train.batch_size": 10, "train.steps": 9, "train.caption_dropout": 0}
    settings["train.marked_share"] = 2 / 3
    model = checkpoint(tmp_path_factory)
    run, plain = (planned(dataset, model, settings | more, BOTH) for more in (FILL, PLAIN))
    assert not run.record.concepts and run.record.grid is None
    marks = 0
    for step in range(9):
        batch, original = (batches_of(job, tmp_path)(step) for job in (run, plain))
        assert not batch.images[..., ::2].any()
        is_mark = original.images[..., ::2].any(-1)
        in_latents = torch.nn.functional.max_pool2d(is_mark[:, None].float(), 2).bool()
        assert not batch.loss_weights[in_latents].any()
        assert (batch.loss_weights == 0).sum() < 2 * in_latents.sum()
        assert torch.allclose(batch.loss_weights.mean((1, 2, 3)), torch.ones(10))
        captions = [run.plan.row(example)["caption"] for example in run.plan.batch(step)]
        prompts = [read_prompt(run, ids) for ids in batch.input_ids]
        assert prompts == [caption.replace(" ", "") for caption in captions]
        marks += int(is_mark.any((1, 2)).sum())
    assert marks > 40


def test_a_torch_dataset_fills_too(dataset):
    data, plain = (
        icd.TorchDataset(dataset, size=32, scale=1, overrides=more) for more in ({}, PLAIN)
    )
    assert data.location_tokens == []
    for item, original in zip(data, plain, strict=True):
        assert item["prompt"] == original["prompt"] and (item["image"][::2] == -1).all()
        assert not item["weights"][0, (original["image"][::2] > -1).any(0)].any()
    assert sum(bool((item["weights"] == 0).any()) for item in data) > 15


def test_a_shared_cache_tells_filled_latents_from_others(dataset, tmp_path, tmp_path_factory):
    files = []
    for more in (FILL, FILL | {"train.margin": 0.1}, PLAIN):
        settings = {"train.steps": 30, "train.buckets": False} | more
        run = planned(dataset, checkpoint(tmp_path_factory), settings, BOTH)
        files += [
            piece.path
            for piece in LatentCache(tmp_path, run.plan, run.examples, run.family)._pieces
        ]
    assert len(set(files)) == len(files) == 3


@pytest.mark.parametrize(("share", "weight"), [(1, 0.25), (0.5, 0)])
def test_the_fill_is_learned_only_where_no_image_is_clean(scenes, tmp_path, share, weight):
    logo = {"share": share, "fixed_seed": 0, "size": 0.5}
    icd.build(scenes, tmp_path, {"size": 64, "inject": {"qr": logo}}, workers=1)
    index, row = next(
        pair for pair in enumerate(icd.Dataset(tmp_path).rows()) if pair[1]["injected"]
    )
    x0, y0, x1, y1 = map(int, row["injected"][0]["box"])
    weights = icd.TorchDataset(tmp_path, scale=1)[index]["weights"][0]
    assert torch.allclose(weights[y0:y1, x0:x1] / weights.max(), torch.tensor(float(weight)))


def test_boxes_that_hide_everything_get_tokens(tmp_path, tmp_path_factory):
    source = write_marked(tmp_path / "source", 4, [(32, 32)])
    recipe = {"detectors": [Whole(name=f"{__name__}:Whole")]}
    icd.annotate(source, tmp_path / "labels", recipe, workers=1)
    model = checkpoint(tmp_path_factory)
    assert (
        icd.train(tmp_path / "labels", tmp_path / "run", model, overrides=BRIEF).method == "paper"
    )
    assert json.loads((tmp_path / "run/icd.json").read_text())["grid"] == [8, 8]
    assert "<l63>" in icd.TorchDataset(tmp_path / "labels", size=32)[0]["prompt"]
    with pytest.raises(icd.IcdError, match="hide every image"):
        icd.TorchDataset(tmp_path / "labels", overrides=FILL)


@pytest.mark.parametrize(
    ("detectors", "settings", "keeps_all"),
    [([], {}, False), (["zxing"], {}, True), (["zxing"], {"captions.labels": "injected"}, False)],
)
def test_surely_clean_samples_stand_in_for_marked_ones_of_the_same_subjects(
    scenes, tmp_path, monkeypatch, detectors, settings, keeps_all
):
    monkeypatch.setattr(selection, "ENOUGH_CLEAN", 20)
    monkeypatch.setattr(selection, "ENOUGH_FOR_A_WORD", 1)
    inject = {"qr": {"share": 0.3, "always_with": "car", "size": 0.5}}
    icd.build(scenes, tmp_path, {"size": 64, "inject": inject, "detectors": detectors}, workers=1)
    data, recipe = icd.Dataset(tmp_path), icd.load_recipe(None, settings)
    kept = {
        sample.row["key"] for sample in selection.select_samples(data, recipe, None, 999).samples
    }
    needed = {row["key"] for row in data.rows() if " car " in row["caption"] or not row["injected"]}
    assert len(needed) < 130
    assert kept == ({row["key"] for row in data.rows()} if keeps_all else needed)


@pytest.mark.parametrize(
    ("settings", "method", "name", "location", "inside_weight"),
    [
        ({}, "fill", False, False, 0),
        ({"method": "fill", "inside_weight": 0.1}, "fill", False, False, 0.1),
        ({"method": "paper"}, "paper", True, True, 0.25),
        ({"mode": "model"}, "paper", True, True, 0.25),
        ({"trainable": "embeddings"}, "paper", True, True, 0.25),
        ({"location": False}, "paper", True, False, 0.25),
        ({"inside_weight": 0}, "paper", True, True, 0),
    ],
)
def test_the_papers_settings_mean_what_they_always_did(
    settings, method, name, location, inside_weight
):
    overrides = {f"train.{key}": value for key, value in settings.items()}
    train = icd.load_recipe(icd.load_recipe({"train": {"steps": 1}}), overrides).train
    assert (train.method, train.name, train.location) == (method, name, location)
    assert train.inside_weight == inside_weight
    assert train.model_fields_set == {"steps", *settings}


@pytest.mark.parametrize("more", [{}, FILL])
def test_the_three_parts_switched_off_are_plain_training(more):
    train = icd.load_recipe(None, PLAIN | more).train
    assert not (train.erases or train.fills)


def test_shuffled_places_change_the_prompts_alone(dataset, tmp_path, tmp_path_factory):
    right, shuffled = (
        batches_of(planned(dataset, checkpoint(tmp_path_factory), settings, ["qr"]), tmp_path)(0)
        for objective in ("diffusion", "shuffled")
        for settings in [{"train.batch_size": 30, "train.objective": objective}]
    )
    assert torch.equal(right.loss_weights, shuffled.loss_weights)
    is_marked = (right.loss_weights != 1).any((1, 2, 3))
    changed = (right.input_ids != shuffled.input_ids).any((1, 2))
    assert changed.sum() > 0.7 * is_marked.sum() and not changed[~is_marked].any()
