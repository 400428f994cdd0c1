"""Resuming, labels for whole images, and learning from a few corrected ones."""

import json
from random import Random

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw

from icd_pipeline.commands.annotate import annotate
from icd_pipeline.commands.fit_detector import fit_detector
from icd_pipeline.data.corrections.apply import Review, write_corrected
from icd_pipeline.data.scenes import draw_scene
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.detector_training.fit import loop
from icd_pipeline.detector_training.fit.batches import WindowBatches
from icd_pipeline.detector_training.fit.cutouts import Cutout
from icd_pipeline.detector_training.fit.drawn import injectors_for, other_marks
from icd_pipeline.detector_training.fit.examples import SURE, UNCHECKED, read_examples
from icd_pipeline.detector_training.fit.place import trust_elsewhere, usual_place
from icd_pipeline.detector_training.fit.search import guess_boxes
from icd_pipeline.detector_training.fit.settings import FitSettings, FitSource
from icd_pipeline.detector_training.fit.weights import starting_network
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import load_recipe
from support.pictures import marked

BOX = [96, 96, 124, 124]


@pytest.fixture(scope="module")
def corrected(tmp_path_factory):
    """Every second image has a mark. A person boxed it in 1, 3 and 7, and passed 22 as clean."""
    root = tmp_path_factory.mktemp("corrected")
    (root / "in").mkdir()
    for index in range(24):
        picture = draw_scene(Random(index), 128)[0]
        if index % 2:
            pen = ImageDraw.Draw(picture, "RGBA")
            pen.ellipse(BOX, None, (255, 0, 255, 220), 5)
            pen.line(BOX, (0, 0, 0, 220), 4)
        picture.save(root / f"in/{index:02}.png")
    annotate(root / "in", root / "notes", {"detectors": ["zxing"]}, workers=1)
    keys = [row["key"] for row in Dataset(root / "notes").rows()]
    reviews = {keys[index]: Review(["seal"], [("seal", BOX)]) for index in (1, 3, 7)}
    write_corrected(root / "notes", root / "fixed", reviews | {keys[22]: Review(["seal"], [])})
    return root / "fixed"


def test_reviewed_images_are_all_read_and_only_they_are_sure(corrected):
    examples = read_examples(FitSource(path=str(corrected), limit=3), ["seal"], load_recipe())
    assert [len(example.boxes["seal"]) for example in examples] == [0, 1, 0, 1, 1, 0]
    trusts = [example.trust["seal"] for example in examples]
    assert trusts == [UNCHECKED, SURE, UNCHECKED, SURE, SURE, SURE]
    assert examples[1].role == "train"  # by its place it would be held out


def test_unchecked_images_are_clean_away_from_a_marks_one_place(corrected):
    examples = read_examples(FitSource(path=str(corrected), limit=3), ["seal"], load_recipe())
    trust_elsewhere(examples, "seal", usual_place(examples, "seal"))
    assert examples[0].trust["seal"] == SURE
    np.testing.assert_allclose(examples[0].blind["seal"], [[88.3, 88.3, 128, 128]], atol=0.1)
    assert not examples[1].blind
    examples[1].boxes["seal"] -= 50
    assert usual_place(examples, "seal") is None


def test_three_corrected_images_find_the_others(corrected, tmp_path):
    quick = {"fit.size": 128, "fit.steps": 90, "fit.batch_size": 6, "fit.learning_rate": 0.003}
    summary = fit_detector(corrected, tmp_path, concepts=["seal"], overrides=quick, workers=1)
    recipe = {"detectors": [str(summary.detector)]}
    annotate(corrected.with_name("in"), tmp_path / "again", recipe, workers=1)
    assert [bool(row["cells"]) for row in Dataset(tmp_path / "again").rows()] == [False, True] * 12


def test_a_stopped_fit_goes_on_to_the_same_file(corrected, tmp_path, monkeypatch):
    def fit(name, **changes):
        overrides = {"fit.size": 64, "fit.steps": 8, "fit.batch_size": 2, **changes}
        options = {"concepts": ["seal"], "overrides": overrides, "workers": 1}
        return fit_detector(corrected, tmp_path / name, **options).detector.read_bytes()

    def loss(*maps):
        steps.append(len(steps))
        if len(steps) == 5:
            raise KeyboardInterrupt
        return real_loss(*maps)

    whole, steps, real_loss = fit("whole.onnx"), [], loop.heatmap_loss
    monkeypatch.setattr(loop, "SAVE_EVERY", 3)  # in the middle of a round of two
    monkeypatch.setattr(loop, "heatmap_loss", loss)
    with pytest.raises(KeyboardInterrupt):
        fit("stopped.onnx")
    with pytest.raises(IcdError, match=r"stopped\.checkpoint holds other work: fit\.steps was 8"):
        fit("stopped.onnx", **{"fit.steps": 9})
    assert fit("stopped.onnx") == whole
    assert len(steps) == 5 + (8 - 3)
    assert not list(tmp_path.glob("*.checkpoint"))


def test_a_label_for_the_whole_image_teaches_where_the_network_guesses(tmp_path):
    pixels, box = marked("qr", (384, 256))
    Image.fromarray(pixels).save(tmp_path / "a.png")
    (tmp_path / "metadata.jsonl").write_text(json.dumps({"file_name": "a.png", "qr": True}))
    source = FitSource(path=str(tmp_path))
    examples = read_examples(source, ["qr"], load_recipe())
    network, _ = starting_network(FitSettings(), ["qr"])
    guess_boxes(network, examples, FitSettings(size=384, largest_guess=0.01))
    assert not examples[0].boxes["qr"].size
    guess_boxes(network, examples, FitSettings(size=384))
    np.testing.assert_allclose(examples[0].boxes["qr"], [box], atol=10)
    _, targets, weights = WindowBatches([examples], {}, FitSettings(sources=["x"]), seed=0)[0]
    assert weights[targets > 0.5].all()
    for target, weight in zip(targets[:, 0], weights[:, 0], strict=True):
        away = cv2.distanceTransform((target <= 0.5).view(np.uint8), cv2.DIST_C, 3)
        assert weight[away <= 3].all()  # or the next guess would be larger
        assert not weight[away > 5].any()
    assert injectors_for(["qr"], read_examples(source, ["qr"], load_recipe()), load_recipe()) == {}
    from_nothing = load_recipe({"fit": {"backbone": "resnet18"}})
    with pytest.raises(IcdError, match="nothing shows what 'qr' looks like"):
        injectors_for(["qr"], read_examples(source, ["qr"], from_nothing), from_nothing)


def test_a_file_of_parts_says_what_is_held_out(corrected, tmp_path):
    (parts := tmp_path / "parts.json").write_text('{"score": ["00.png"], "calibrate": ["02.png"]}')
    source = FitSource(path=str(corrected.with_name("in")), parts=parts, limit=9)
    roles = [example.role[0] for example in read_examples(source, ["seal"], load_recipe())]
    assert "".join(roles) == "stctttttt"
    parts.write_text('{"score": ["gone.png"]}')
    with pytest.raises(IcdError, match=r"parts\.json names gone"):
        read_examples(source, ["seal"], load_recipe())


def test_a_see_through_mark_is_lifted_without_its_background():
    image = np.full((40, 60, 3), (30, 120, 60), np.uint8)
    image[15:20, 12:40] = (image[15:20, 12:40] + np.float32(255)) / 2
    layer = Cutout(image, (10, 10, 50, 30)).lifted()
    expected = np.zeros((20, 40, 4))
    expected[5:10, 2:30] = 127
    np.testing.assert_allclose(layer, expected, atol=3)


def test_other_marks_are_shown_unless_any_mark_will_do():
    assert other_marks(["acme"], load_recipe())
    assert not other_marks(["acme"], load_recipe({"fit": {"other_marks": 0}}))
    assert not other_marks(["watermark"], load_recipe())
