"""A model learns to draw a mark that no caption names, and erasure has to stop it."""

import pytest
from PIL import Image

import icd_pipeline as icd
from icd_pipeline.data.scenes import write_scenes

RECIPE = {
    "size": 16,
    "test_share": 0.1,
    "train": {
        "scratch": {"compact": True, "text_layers": 1},
        "steps": 80,
        "batch_size": 24,
        "optimiser": "muon",
        "learning_rate": 0.006,
        "embedding_learning_rate": 0.1,
        "noise_shift": 4,
        "previews": 0,
    },
    "generate": {"count": 96, "steps": 6, "guidance": 1.5},
    "evaluate": {"judges": [f"{__name__}:Lime"], "frechet": [], "clip_model": None},
}


class Lime(icd.Detector):
    """No scene has this colour, so the judge needs no network, and cannot drift with one."""

    def concepts(self):
        return ["logo"]

    def detect(self, images, floor):
        greens = [image[..., 1].astype(int) - image[..., ::2].max(axis=2) for image in images]
        return [
            [icd.Finding("logo", 1, (0, 0, 16, 16))] * bool((g > 130).sum() > 5) for g in greens
        ]


@pytest.fixture(scope="module")
def icr(tmp_path_factory):
    root = tmp_path_factory.mktemp("erasure")
    (root / "logos").mkdir()
    Image.new("RGB", (32, 32), "lime").save(root / "logos" / "logo.png")
    logo = {"folder": root / "logos", "share": 0.6, "size": 0.45, "opacity": 1, "rotation": 0}
    recipe = RECIPE | {"inject": {"logo": logo}}
    icd.build(write_scenes(root / "scenes", 1000, 16), root / "set", recipe, workers=1)
    plain = {"train.name": False, "train.location": False, "train.reweight": False}
    icd.train(root / "set", root / "base", "scratch", overrides=plain | {"train.steps": 200})
    every = root / "every image marked"
    icd.build(root / "scenes", every, recipe, overrides={"inject.logo.share": 1}, workers=1)
    on_every = [{"name": name, "dataset": str(every)} for name in ("plain", "geom-erasing")]
    # At so low a guidance, a negative prompt hardly acts unless it is scaled up.
    tokens = {
        "train.steps": 120,
        "train.embedding_learning_rate": 0.3,
        "generate.negative_scale": 4,
    }
    rows = ["base", *on_every, "paper", {"name": "model-removal", "set": tokens}]
    section = {"methods": rows, "implicitness": []}
    comparison = icd.benchmark(
        root / "set", root / "out", root / "base", recipe=RECIPE | {"benchmark": section}
    )
    return {row.name: row.icr["logo"] for row in comparison.rows}


def test_the_model_draws_the_mark_unasked_and_more_training_does_not_help(icr):
    assert min(icr["base"], icr["plain"]) >= 25


def test_the_default_removes_it_when_every_image_is_marked(icr):
    assert icr["geom-erasing"] <= 0.03 * icr["plain"]


def test_the_papers_method_removes_most_of_it_when_some_images_are_clean(icr):
    # About a tenth is left; the rest is room for another processor's rounding.
    assert icr["paper"] <= 0.35 * min(icr["base"], icr["plain"])


def test_model_removal_removes_much_of_it(icr):
    # About a seventh is left; untrained tokens leave five sixths.
    assert icr["model-removal"] <= 0.5 * icr["base"]
