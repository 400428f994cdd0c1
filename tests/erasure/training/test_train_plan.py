"""Which samples a run draws, and in which batches it shows them."""

import tarfile
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.training.compiling import worthwhile
from icd_pipeline.erasure.training.data.buckets import bucket_sizes
from icd_pipeline.erasure.training.data.plan import BatchPlan
from icd_pipeline.erasure.training.data.selection import SelectedSample, Selection, select_samples
from icd_pipeline.erasure.training.geom_erasing import training_caption
from icd_pipeline.erasure.training.memory import saved_bytes, slices_within
from icd_pipeline.recipe import load_recipe
from support.tiny_data import PLAIN, annotated, batches_of, marked, planned
from support.tiny_models import checkpoint

SIDES = st.integers(1, 3000)


@given(
    st.lists(st.tuples(SIDES, SIDES), min_size=1, max_size=40), st.integers(1, 9), st.integers(0, 3)
)
def test_an_epoch_shows_each_sample_once_but_for_the_stated_repeats(images, batch, epoch):
    rows = [
        {"key": str(key), "width": width, "height": height}
        for key, (width, height) in enumerate(images)
    ]
    selection = Selection([SelectedSample(0, 0, 0, False, row) for row in rows], [], len(rows))
    plan = BatchPlan(selection, load_recipe(), [bucket_sizes((512, 512), 64)], batch, 1000)
    steps = range(epoch * plan.steps_per_epoch, (epoch + 1) * plan.steps_per_epoch)
    batches = [plan.batch(step) for step in steps]
    assert all(len(one) == batch and len({e.view.size for e in one}) == 1 for one in batches)
    shown = Counter(example.sample for one in batches for example in one)
    assert shown.keys() == set(range(len(rows)))
    assert shown.total() - len(rows) == plan.repeats_per_epoch < batch * len(plan.buckets)
    assert max(shown.values()) <= 2 or len(rows) < batch
    assert {example for one in batches for example in one} == set(plan.examples())


def test_buckets_keep_the_area_and_suit_the_unet():
    wide = [size for size in bucket_sizes((512, 512), 64) if size[0] >= size[1]]
    assert wide == [(512, 512), (576, 448), (640, 384)]
    assert bucket_sizes((8, 8), 64) == [(8, 8)]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Forty samples with a QR code, of which twenty have a watermark too, and twenty clean."""
    return marked(tmp_path_factory.mktemp("plan"), 60, concepts=("qr", "watermark"))


def draw(dataset, concept, needed, settings, seed=0):
    recipe = load_recipe(None, {"train.method": "paper", "seed": seed} | settings)
    return select_samples(Dataset(dataset), recipe, concept, needed).samples


@pytest.mark.parametrize(
    ("concept", "needed", "settings", "with_mark", "without"),
    [
        ("qr", 20, {}, 10, 10),
        ("qr", 50, {}, 30, 20),
        ("watermark", 50, {}, 20, 30),
        ("qr", 999, {}, 40, 20),
        ("qr", 999, {"train.method": "fill"}, 40, 20),
        ("qr", 999, {"train.marked_share": 0.2}, 5, 20),
        ("qr", 999, PLAIN | {"train.marked_share": 0}, 0, 20),
        ("watermark", 999, {"train.mode": "model"}, 20, 0),
        ("watermark", 7, {"train.mode": "model"}, 7, 0),
    ],
)
def test_the_mix(dataset, concept, needed, settings, with_mark, without):
    drawn = draw(dataset, [concept], needed, settings)
    has = [any(one["concept"] == concept for one in each.row["detections"]) for each in drawn]
    assert (sum(has), len(has) - sum(has)) == (with_mark, without)


def test_the_draw_depends_on_the_seed_alone(dataset):
    first, again, other = (draw(dataset, ["qr"], 10, {}, seed) for seed in (0, 0, 1))
    assert first == again
    assert {one.row["key"] for one in first} != {one.row["key"] for one in other}


def test_annotations_of_a_compressed_tar_give_the_same_pixels(dataset, tmp_path, tmp_path_factory):
    with tarfile.open(tmp_path / "photos.tar.gz", "w:gz") as tar:
        for image in sorted(dataset.parent.glob("source/*.png")):
            tar.add(image, image.name)
    packed = annotated(tmp_path / "photos.tar.gz", tmp_path / "packed", shard_size=25)
    assert not Dataset(packed).random_access
    shown = []
    for one in (dataset, packed):
        settings = {"train.batch_size": 60, "train.caption_template": "a photo"}
        run = planned(one, checkpoint(tmp_path_factory), settings, ["qr"])
        shown.append({image.numpy().tobytes() for image in batches_of(run, tmp_path)(0).images})
    assert shown[0] == shown[1] and len(shown[0]) == 60
    assert {training_caption(run.plan.row(example), run.recipe) for example in run.examples} == {
        "a photo"
    }


def test_the_memory_that_a_forward_pass_keeps_is_counted_once():
    model = torch.nn.Sequential(torch.nn.Linear(10, 100), torch.nn.ReLU(), torch.nn.Linear(100, 1))
    # The input, and the ReLU's output, which the second layer keeps as well.
    assert saved_bytes(model, lambda: model(torch.ones(7, 10))) == 7 * (10 + 100) * 4


@pytest.mark.parametrize(
    ("room", "checkpointing", "expected"),
    [
        (60, None, (16, False)),
        (7, None, (4, False)),
        (2, None, (4, True)),
        (-1, None, (1, True)),
        (2, False, (1, False)),
    ],
)
def test_slices_fit_the_room(room, checkpointing, expected):
    assert slices_within(room, 1.1, 16, checkpointing) == expected


def test_only_long_runs_are_compiled():
    runs = [(300, 1), (900, 1), (900, 5), (36_000, 1)]
    assert [worthwhile(*run) for run in runs] == ["never", "blocks", "never", "whole"]
