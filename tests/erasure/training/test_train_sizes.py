"""How large the images train, and for how long."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from icd_pipeline import IcdError, train
from icd_pipeline.erasure.training.data.buckets import assign_sharp_buckets, bucket_sizes, ladder
from support import tiny_models
from support.tiny_data import QUICK, built

RUNGS = [bucket_sizes(base, 32) for base in ladder((1024, 1024), 32)]


@given(st.lists(st.tuples(st.integers(64, 3000), st.integers(64, 3000)), min_size=1))
def test_no_image_is_noticeably_enlarged_or_needlessly_small(images):
    for image, size in zip(images, assign_sharp_buckets(images, RUNGS, 4), strict=True):
        assert size[0] <= 1.15 * image[0] and size[1] <= 1.15 * image[1]
        assert max(size) >= min(*image, 1024) / 2


def test_images_of_two_sizes_train_at_two():
    images = [(512, 512)] * 8 + [(2000, 2000)] * 8
    assert assign_sharp_buckets(images, RUNGS, 4) == [(512, 512)] * 8 + [(1024, 1024)] * 8


def test_a_larger_model_trains_at_the_images_size(tmp_path, tmp_path_factory, caplog):
    dataset, pipe = built(tmp_path_factory), tiny_models.pipeline("sdxl")
    side = 64  # of its images
    pipe.unet.register_to_config(sample_size=side)  # a latent is two pixels
    pipe.save_pretrained(tmp_path / "base")
    one_step = QUICK | {"train.steps": 1, "train.batch_size": 1}
    sharp = train(dataset, tmp_path / "sharp", tmp_path / "base", overrides=one_step)
    assert list(sharp.buckets) == [f"{side}x{side}"] and "blur" not in caplog.text
    asked = one_step | {"train.resolution": side * 3 // 2}
    blurred = train(dataset, tmp_path / "blurred", tmp_path / "base", overrides=asked)
    assert list(blurred.buckets) != list(sharp.buckets) and "teaches blur" in caplog.text


def test_epochs_show_every_sample(tmp_path, tmp_path_factory):
    dataset, base = built(tmp_path_factory), tiny_models.checkpoint(tmp_path_factory)
    settings = QUICK | {"train.epochs": 2, "train.batch_size": 5}
    with pytest.raises(IcdError, match="steps or epochs"):
        train(dataset, tmp_path, base, overrides=settings)
    summary = train(dataset, tmp_path, base, overrides=settings | {"train.steps": None})
    assert summary.samples_planned == summary.samples_available
    assert summary.steps == 2 * -(-summary.samples_available // 5)
