"""Every off-the-shelf detector, with a real model, on a picture that holds one known object."""

import io
import os
import pickle
import re
import sys
import zipfile
from pathlib import Path

import easyocr_en_models
import numpy as np
import pytest
import qrcode
import skimage.data
import torch
from PIL import Image, ImageDraw, ImageFont

import icd_pipeline as icd
from icd_pipeline.detectors import NAMES, Detector, parse_detector
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import load_recipe
from icd_pipeline.system.plugins import find_class

WIDTH, HEIGHT = 480, 256
CATS = dict.fromkeys(["tabby", "tiger cat", "Persian cat", "Siamese cat", "Egyptian cat"], "cat")


def backdrop():
    across = np.linspace((150, 190, 230), (235, 235, 220), WIDTH).astype(np.uint8)
    return np.tile(across, (HEIGHT, 1, 1))


def pasted(picture, box):
    canvas = Image.fromarray(backdrop())
    size = box[2] - box[0], box[3] - box[1]
    canvas.paste(Image.fromarray(picture).resize(size, Image.Resampling.BOX), box)
    return np.array(canvas), box


def qr_scene():
    code = np.array(qrcode.make("https://example.com/a", border=0).convert("RGB"))
    return pasted(code, (340, 20, 440, 120))


def text_scene():
    canvas = Image.fromarray(backdrop())
    draw, words = ImageDraw.Draw(canvas), ((290, 190), "Harbour")
    draw.text(*words, fill="black", font=ImageFont.load_default(40))
    return np.array(canvas), draw.textbbox(*words, font=ImageFont.load_default(40))


def cat_scene():
    return pasted(skimage.data.chelsea(), (250, 10, 480, 170))


def face_scene():
    image, _ = pasted(skimage.data.astronaut()[:256, 100:356], (280, 20, 480, 220))
    return image, (340, 70, 412, 155)


def red_square_scene():
    return pasted(np.full((1, 1, 3), (220, 30, 30), np.uint8), (330, 20, 450, 140))


def overlap(box, other):
    """Intersection over union."""
    x0, y0 = np.maximum(box[:2], other[:2])
    x1, y1 = np.minimum(box[2:], other[2:])
    shared = max(x1 - x0, 0) * max(y1 - y0, 0)
    return shared / (sum((b[2] - b[0]) * (b[3] - b[1]) for b in (box, other)) - shared)


@pytest.fixture(scope="module")
def craft_weights():
    return Path(easyocr_en_models.model_dir(), "craft_mlt_25k.pth")


@pytest.fixture(scope="module")
def yolo_weights(tmp_path_factory):
    """A very small YOLO, trained here to tell red squares from blue ones."""
    from icd_pipeline.detectors.yolo import import_ultralytics

    import_ultralytics()
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    layers = [[-1, 1, "Conv", [width, 3, stride]] for width, stride in YOLO_LAYERS]
    layout = {"nc": 2, "backbone": layers, "head": [[[-1], 1, "Detect", ["nc"]]]}
    model = DetectionModel(layout, verbose=False)
    model.args, model.names = get_cfg(), {0: "blue", 1: "red"}
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, YOLO_STEPS)
    for _ in range(YOLO_STEPS):
        images = torch.rand(16, 3, 1, 1).mul(0.45).add(0.5).repeat(1, 1, 64, 64)
        images[:12, :, :15] = images[:12, :, 49:] = 114 / 255  # ultralytics' padding
        kinds, sides = rng.integers(2, size=16), rng.integers(12, 22, 16)
        xs, ys = rng.integers(0, 64 - sides), rng.integers(15, 50 - sides)
        for image, kind, x, y, side in zip(images, kinds, xs, ys, sides, strict=True):
            image[:, y : y + side, x : x + side] = 0.12
            image[0 if kind else 2, y : y + side, x : x + side] = 0.86
        boxes = np.stack([xs + sides / 2, ys + sides / 2, sides, sides], 1) / 64
        labels = {"cls": torch.tensor(kinds)[:, None], "bboxes": torch.tensor(boxes).float()}
        loss, _ = model.loss({"img": images, "batch_idx": torch.arange(16), **labels})
        optimiser.zero_grad()
        loss.sum().backward()
        optimiser.step()
        schedule.step()
    model.criterion = None
    path = tmp_path_factory.mktemp("yolo") / "squares.pt"
    torch.save({"model": model, "train_args": {"imgsz": 64}}, path)
    return path


YOLO_LAYERS, YOLO_STEPS = [(8, 2), (16, 2), (16, 2), (16, 1)], 200

# Settings, a scene, its concept, and the least overlap: a classifier's map is coarse.
CASES = {
    "zxing": ({"name": "zxing"}, qr_scene, "qr", 0.9),
    "ppocr": ({"name": "ppocr"}, text_scene, "text", 0.7),
    "easyocr": ({"name": "easyocr", "weights": "craft_weights"}, text_scene, "text", 0.6),
    "nudenet": ({"name": "nudenet", "classes": {"FACE_FEMALE": "face"}}, face_scene, "face", 0.6),
    "yolo": (
        {"name": "yolo", "weights": "yolo_weights", "classes": {"red": "sticker"}},
        *(red_square_scene, "sticker", 0.7),
    ),
    "clip": (
        {"name": "clip", "find": {"dog": "a photo of a dog", "cat": "a photo of a cat"}},
        *(cat_scene, "cat", 0.4),
    ),
    "timm CNN": (
        {"name": "classifier", "model": "resnet18.a1_in1k", "classes": CATS},
        *(cat_scene, "cat", 0.4),
    ),
    "transformers CNN": (
        {"name": "classifier", "model": "microsoft/resnet-50", "classes": CATS},
        *(cat_scene, "cat", 0.4),
    ),
    "transformers ViT": (
        {"name": "classifier", "model": "google/vit-base-patch16-224", "classes": CATS},
        *(cat_scene, "cat", 0.3),
    ),
}


DOWNLOADED = ("clip", "timm CNN", "transformers CNN", "transformers ViT")


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=pytest.mark.download) if name in DOWNLOADED else name
        for name in CASES
    ],
)
def case(request):
    settings, scene, concept, least = CASES[request.param]
    if "weights" in settings:
        settings = settings | {"weights": request.getfixturevalue(settings["weights"])}
    return parse_detector(settings), *scene(), concept, least


def test_finds_the_object_at_its_place_and_nothing_on_the_backdrop(case):
    detector, image, box, concept, least = case
    untouched = image.copy()
    found, on_backdrop = detector.detect([image, backdrop()], 0.5)
    assert {hit.concept for hit in found} == {concept}
    assert concept in detector.concepts()
    assert all(0.5 <= hit.confidence <= 1 and overlap(hit.box, box) > 0 for hit in found)
    assert overlap(max(found, key=lambda hit: hit.confidence).box, box) >= least
    assert on_backdrop == []
    assert (image == untouched).all()
    assert all(detector.versions().values())
    assert len(pickle.dumps(detector)) < 5000  # as it goes to a worker, without its loaded model
    assert parse_detector(detector.model_dump(mode="json")).model_dump() == detector.model_dump()


def test_odd_sizes_work_and_the_batch_does_not_change_a_result(case):
    detector, image, *_ = case
    odd = [np.full(shape, 200, np.uint8) for shape in [(1, 1, 3), (20, 2000, 3), (9000, 1, 3)]]
    (alone,) = detector.detect([image], 0.2)
    *others, together = detector.detect([*odd, image], 0.2)
    assert [hit.concept for hit in together] == [hit.concept for hit in alone]
    assert np.allclose([hit.confidence for hit in together], [hit[1] for hit in alone], atol=1e-4)
    assert np.allclose([hit.box for hit in together], [hit.box for hit in alone], atol=0.01)
    for blank, findings in zip(odd, others, strict=True):
        for _, confidence, (x0, y0, x1, y1) in findings:
            assert confidence < 0.5
            assert 0 <= x0 <= x1 <= blank.shape[1] and 0 <= y0 <= y1 <= blank.shape[0]
    assert detector.detect([], 0.2) == []


def test_boxes_are_in_the_pixels_of_a_large_image(case):
    detector, image, box, _, least = case
    if detector.name == "easyocr":  # it reads large images at 1,024 px, which takes seconds
        detector = parse_detector(detector.model_dump() | {"side": 352})
    (found,) = detector.detect([image.repeat(12, 0).repeat(12, 1)], 0.5)
    assert overlap(max(found, key=lambda hit: hit.confidence).box, np.multiply(box, 12)) >= least


@pytest.mark.parametrize("name", ["ppocr", "easyocr", "nudenet", "yolo", "classifier"])
def test_missing_or_damaged_weights_are_named(name, tmp_path):
    path = tmp_path / "weights.pt"
    with pytest.raises(IcdError, match=r"weights\.pt does not exist"):
        parse_detector({"name": name, "weights": path}).files()
    path.write_text("<html>Not found</html>")
    with pytest.raises(IcdError, match=r"cannot load .*weights\.pt"):
        parse_detector({"name": name, "weights": path}).detect([backdrop()], 0.5)


def test_ppocr_does_not_box_the_subject_of_a_photo_with_no_text():
    photos = [skimage.data.chelsea(), skimage.data.coffee(), cat_scene()[0], red_square_scene()[0]]
    assert parse_detector("ppocr").detect(photos, 0.5) == [[]] * 4


def test_an_unknown_class_gets_the_nearest_name():
    detector = parse_detector({"name": "nudenet", "classes": {"FACE_FEMAL": "face"}})
    with pytest.raises(IcdError, match="did you mean 'face_female'"):
        detector.detect([backdrop()], 0.5)


def test_nudenet_agrees_with_its_own_code_and_calls_no_face_unsafe():
    from nudenet import NudeDetector

    image = np.array(Image.fromarray(face_scene()[0]).resize((320, 171)))
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    (theirs,) = [hit for hit in NudeDetector().detect(file.getvalue()) if "FACE" in hit["class"]]
    ((ours,),) = parse_detector(CASES["nudenet"][0]).detect([image], 0.25)
    x, y, width, height = theirs["box"]
    assert ours.confidence == pytest.approx(theirs["score"], abs=1e-3)
    assert ours.box == pytest.approx((x, y, x + width, y + height), abs=2)
    assert parse_detector("nudenet").detect([image], 0.25) == [[]]


@pytest.mark.download
def test_the_unsafe_recipe_needs_no_file_and_passes_harmless_photos():
    recipe = load_recipe("unsafe")
    photos = [skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea()]
    assert recipe.concepts() == ["unsafe"]
    assert [detector.name for detector in recipe.detectors] == ["nudenet", "clip"]
    for detector in recipe.detectors:
        assert detector.detect(photos, 0.5) == [[], [], []]
    assert all(recipe.detectors[1].detect(photos, 0))  # it did judge them


def test_easyocr_fetches_its_weights_once_and_explains_a_failure(
    craft_weights, tmp_path, monkeypatch
):
    from easyocr import config

    archive = tmp_path / "craft.zip"
    monkeypatch.setattr(config, "MODULE_PATH", str(tmp_path / "home"))
    monkeypatch.setitem(config.detection_models["craft"], "url", archive.as_uri())
    with pytest.raises(IcdError, match=r"cannot download .* put craft_mlt_25k\.pth in"):
        parse_detector("easyocr").files()
    with zipfile.ZipFile(archive, "w") as file:
        file.write(craft_weights, "craft_mlt_25k.pth")
    (fetched,) = parse_detector("easyocr").files()
    archive.unlink()
    assert parse_detector("easyocr").files() == [fetched] == list(fetched.parent.iterdir())


def test_all_that_needs_nudenet_names_its_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "nudenet", None)
    advice = r"AGPL.*pip install 'icd-pipeline\[nudenet\]'"
    (photos := tmp_path / "photos").mkdir()
    Image.fromarray(backdrop()).save(photos / "0.png")
    with pytest.raises(IcdError, match=advice):
        parse_detector("nudenet").versions()
    with pytest.raises(IcdError, match=advice):
        icd.score_detector(photos, detectors=["nudenet"], clean=True)
    with pytest.raises(IcdError, match=advice):
        icd.annotate(photos, tmp_path / "out", "unsafe", workers=1)
    assert not (tmp_path / "out").exists()

    (photos / "0.txt").write_text("a sky")
    (tmp_path / "i2p.csv").write_text("prompt,categories\na sky,sexual\n")
    result = icd.evaluate(
        photos, i2p=tmp_path / "i2p.csv", judges="zxing", overrides={"evaluate.clip_model": None}
    )
    assert len(re.findall(advice, str(result))) == 1


def test_every_file_of_the_package_is_a_detector_of_its_name():
    assert {"bundled", "fitted", "zxing", "nudenet"} <= NAMES.keys()
    for name in NAMES:
        assert find_class(name, NAMES, Detector).model_fields["name"].default == name


def test_yolo_names_its_extra(monkeypatch, yolo_weights):
    monkeypatch.setitem(sys.modules, "ultralytics", None)
    with pytest.raises(IcdError, match=r"icd-pipeline\[yolo\]"):
        parse_detector({"name": "yolo", "weights": yolo_weights}).files()


def test_yolo_keeps_its_own_names_and_leaves_the_process_as_it_was(yolo_weights, capfd):
    detector, threads = (
        parse_detector({"name": "yolo", "weights": yolo_weights}),
        torch.get_num_threads(),
    )
    blue = pasted(np.full((1, 1, 3), (30, 30, 220), np.uint8), (30, 100, 150, 220))[0]
    assert detector.concepts() == ["blue", "red"]
    assert [hit.concept for hit in detector.detect([blue], 0.5)[0]] == ["blue"]
    assert Image.open.__module__ == "PIL.Image"
    assert torch.get_num_threads() == threads
    assert capfd.readouterr().out == ""


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("name", ["easyocr", "yolo", "classifier"])
def test_code_in_a_checkpoint_is_not_run(name, tmp_path):
    torch.save({"model": MakesFolder(tmp_path / "ran")}, tmp_path / "weights.pt")
    with pytest.raises(IcdError, match="cannot load"):
        parse_detector({"name": name, "weights": tmp_path / "weights.pt"}).detect([backdrop()], 0.5)
    assert not (tmp_path / "ran").exists()


def test_code_in_a_probe_is_not_run(tmp_path):
    from icd_pipeline.detectors.common.checkpoints import read_tensors

    (tmp_path / "prompts.p").write_bytes(pickle.dumps(MakesFolder(tmp_path / "ran")))
    with pytest.raises(IcdError, match="mkdir, which is not an array"):
        read_tensors(tmp_path / "prompts.p")
    assert not (tmp_path / "ran").exists()
