import json
from random import Random

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageDraw

from icd_pipeline.cli import main
from icd_pipeline.commands.annotate import annotate
from icd_pipeline.commands.build import build
from icd_pipeline.commands.caption import caption
from icd_pipeline.commands.fit_detector import fit_detector
from icd_pipeline.core.geometry import Grid
from icd_pipeline.data.scenes import draw_scene, write_scenes
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.detector_training.fit.batches import WindowBatches
from icd_pipeline.detector_training.fit.calibration import calibrate
from icd_pipeline.detector_training.fit.examples import (
    SURE,
    TAUGHT_ABSENT,
    UNCHECKED,
    UNKNOWN,
    Example,
    as_boxes,
    read_examples,
)
from icd_pipeline.detector_training.fit.held_out import Case, predict
from icd_pipeline.detector_training.fit.loop import heatmap_loss
from icd_pipeline.detector_training.fit.search import find_hard_negatives
from icd_pipeline.detector_training.fit.settings import FitSettings, FitSource
from icd_pipeline.detector_training.fit.weights import starting_network, to_onnx
from icd_pipeline.detector_training.score.labelled import Label
from icd_pipeline.detectors import parse_detector
from icd_pipeline.detectors.common.runtime import open_session
from icd_pipeline.detectors.heatmap.model_file import heat_maps
from icd_pipeline.detectors.heatmap.network import HeatmapNetwork, read_weights
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import load_recipe
from support.pictures import marked

QUICK = {"fit.size": 128, "fit.steps": 90, "fit.batch_size": 6, "fit.learning_rate": 0.003}


def logo(side):
    picture = Image.new("RGBA", (side, side))
    pen = ImageDraw.Draw(picture)
    pen.ellipse((0, 0, side - 1, side - 1), "magenta")
    pen.line((side // 5, side // 2, side * 4 // 5, side // 2), "black", side // 6)
    return picture


def write_boxed(folder, count, seed):
    """Wide pictures, larger than the fits see them; every third one is clean."""
    folder.mkdir()
    rng, rows = Random(seed), []
    for index in range(count):
        picture, boxes = draw_scene(rng, 128)[0].resize((288, 192)), []
        if index % 3:
            side = rng.randint(45, 80)
            x, y = rng.randrange(288 - side), rng.randrange(192 - side)
            picture.paste(logo(side), (x, y), logo(side))
            boxes = [[x, y, x + side, y + side]]
        picture.save(folder / f"{index:02}.png")
        rows.append({"file_name": f"{index:02}.png", "boxes": boxes})
    (folder / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("photos"), 32, 128)


@pytest.fixture(scope="module")
def logos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logos")
    logo(100).save(folder / "logo.png")
    return folder


def assert_finds_logos(detector, concept, tmp_path):
    rows = write_boxed(tmp_path / "others", 12, seed=99)
    annotate(tmp_path / "others", tmp_path / "notes", {"detectors": [str(detector)]}, workers=1)
    for truth, row in zip(rows, Dataset(tmp_path / "notes").rows(), strict=True):
        found = [hit for hit in row["detections"] if hit["confidence"] >= 0.5]
        assert [hit["concept"] for hit in found] == [concept] * len(truth["boxes"])
        np.testing.assert_allclose([hit["box"] for hit in found], truth["boxes"], atol=20)


def test_logos_and_photos_give_a_detector_that_a_recipe_can_name(photos, logos, tmp_path, capsys):
    words = ["fit-detector", photos, tmp_path / "acme.onnx", "--logos", logos, "--concept", "acme"]
    words += [f"--set={field}={value}" for field, value in (QUICK | {"fit.steps": 130}).items()]
    assert main([*map(str, words), "--workers=1", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["images"] == {"train": 24, "calibrate": 4, "score": 4}
    injected, others = summary["scores"][-2:]
    assert injected["cell"]["f1"] > 0.8
    assert others["images_from"] == "other marks"
    assert others["image"]["false_alarms"] < 0.1
    card = (tmp_path / "acme.md").read_text()
    assert "injected marks" in card
    assert str(logos.parent) not in card
    assert_finds_logos(tmp_path / "acme.onnx", "acme", tmp_path)


def test_a_few_dozen_boxed_images_are_enough(tmp_path):
    write_boxed(tmp_path / "boxed", 36, seed=1)
    summary = fit_detector(
        tmp_path / "boxed", tmp_path / "out", concepts=["seal"], overrides=QUICK, workers=1
    )
    assert summary.detector == tmp_path / "out/detector.onnx"
    assert_finds_logos(summary.detector, "seal", tmp_path)


@pytest.mark.download
def test_another_backbone_learns_a_built_dataset_at_a_tiny_size(photos, tmp_path):
    qr = {"size": [0.4, 0.6], "min_module_pixels": 1}
    build(photos, tmp_path / "built", {"size": 64, "inject": {"qr": qr}}, workers=1)
    settings = {"backbone": "resnet18.a1_in1k", "size": 64, "steps": 30, "learning_rate": 0.004}
    summary = fit_detector(
        tmp_path / "built", tmp_path / "a.onnx", recipe={"fit": settings}, workers=1
    )
    assert parse_detector(str(summary.detector)).concepts() == ["qr"]
    assert summary.model.backbone == "resnet18.a1_in1k"
    assert summary.scores[0].cell.f1 > 0.7, summary


def test_annotations_teach_what_their_source_does(tmp_path):
    write_boxed(tmp_path / "boxed", 6, seed=1)
    annotate(tmp_path / "boxed", tmp_path / "notes", {"detectors": ["zxing"]}, workers=1)
    options = {"concepts": ["seal"], "overrides": QUICK | {"fit.steps": 2}, "workers": 1}
    files = [
        fit_detector(tmp_path / name, tmp_path / f"{name}.onnx", **options).detector.read_bytes()
        for name in ("boxed", "notes")
    ]
    assert files[0] == files[1]


def test_corrected_boxes_teach_and_unreviewed_detections_do_not(tmp_path):
    (tmp_path / "in").mkdir()
    pixels, _ = marked("qr", (384, 256))
    for name, picture in enumerate([pixels, pixels[::-1, ::-1], np.zeros_like(pixels)]):
        Image.fromarray(picture).save(tmp_path / f"in/{name}.png")
    annotate(tmp_path / "in", tmp_path / "notes", {"detectors": ["bundled"]}, workers=1)
    options = {"concepts": ["qr"], "overrides": QUICK | {"fit.steps": 2}, "workers": 1}
    with pytest.raises(IcdError, match=r"nothing shows what 'qr' looks like.*corrected boxes"):
        fit_detector(tmp_path / "notes", tmp_path / "a.onnx", **options)

    coco = {
        "images": [{"id": 1, "file_name": next(Dataset(tmp_path / "notes").rows())["key"]}],
        "categories": [{"id": 1, "name": "qr"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [10, 20, 50, 60]}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    caption(tmp_path / "notes", tmp_path / "fixed", labels=tmp_path / "labels.json", workers=1)
    examples = read_examples(FitSource(path=str(tmp_path / "fixed")), ["qr"], load_recipe())
    assert [example.boxes["qr"].tolist() for example in examples] == [[[10, 20, 60, 80]], [], []]
    assert [example.trust["qr"] for example in examples] == [SURE, UNKNOWN, UNCHECKED]
    summary = fit_detector(tmp_path / "fixed", tmp_path / "a.onnx", **options)
    assert parse_detector(str(summary.detector)).concepts() == ["qr"]


def test_the_seed_decides_the_file(photos, logos, tmp_path):
    def fitted(name, seed):
        overrides = {
            **QUICK,
            "fit.steps": 2,
            "seed": seed,
            "fit.sources": [{"path": str(photos), "limit": 3}],
        }
        summary = fit_detector([], tmp_path / name, logos=logos, overrides=overrides, workers=1)
        return summary.detector.read_bytes()

    assert fitted("a", 0) == fitted("b", 0) != fitted("c", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "say what to find"),
        ({"concepts": ["seal"]}, "nothing shows what 'seal' looks like"),
        ({"concepts": ["<l1>"]}, "a concept's name"),
        ({"logos": "no-such-folder"}, "does not exist"),
        ({"recipe": "icd-qr", "overrides": ["fit.backbone=resnet1"]}, "backbone resnet1"),
        ({"recipe": "icd-qr", "overrides": ["fit.init=none.onnx"]}, r"none\.onnx does not exist"),
        ({"recipe": "icd-qr", "overrides": ["fit.false_alarms.qrs=0"]}, "did you mean 'qr'"),
    ],
)
def test_mistakes_are_named_before_training(photos, tmp_path, arguments, message):
    with pytest.raises(IcdError, match=message):
        fit_detector(photos, tmp_path / "a.onnx", **arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.onnx", "a.md"])
def test_nothing_is_overwritten(photos, logos, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(IcdError, match="is not overwritten"):
        fit_detector(photos, tmp_path / "a.onnx", logos=logos)
    with pytest.raises(IcdError, match="inside the source"):
        fit_detector(photos, photos / "a.onnx", logos=logos)
    assert (tmp_path / name).read_text() == "mine"


def test_labels_come_from_metadata_a_file_of_boxes_and_teachers(tmp_path):
    rows = write_boxed(tmp_path / "boxed", 9, seed=2)
    (tmp_path / "boxed/04.png").write_bytes(b"damaged")
    (tmp_path / "boxes.json").write_text('{"00.png": [[0, 0, 144, 96]], "02.png": null}')
    labels = {"concept": "seal", "boxes": tmp_path / "boxes.json"}
    source = FitSource(path=str(tmp_path / "boxed"), score_every=8, **labels)
    recipe = load_recipe({"fit": {"size": 128, "teachers": ["zxing"]}})
    examples = read_examples(source, ["qr", "seal"], recipe)
    assert "".join(example.role[0] for example in examples) == "tcttttst"
    assert examples[0].pixels.shape == (105, 157, 3)
    np.testing.assert_allclose(examples[0].boxes["seal"], [[0, 0, 78.5, 52.5]], atol=0.01)
    np.testing.assert_allclose(examples[1].boxes["seal"] * 288 / 157, rows[1]["boxes"], atol=1)
    assert examples[0].trust == {"qr": TAUGHT_ABSENT, "seal": SURE}
    assert examples[2].trust["seal"] == UNKNOWN


def test_targets_follow_the_pixels_through_every_augmentation():
    pixels = np.full((800, 900, 3), 128, np.uint8)
    pixels[100:160, 120:260] = (
        np.random.default_rng(0).choice([0, 255], (15, 35, 1)).repeat(4, 0).repeat(4, 1)
    )
    example = Example(pixels, "train", {"x": as_boxes([(120, 100, 260, 160)])}, {"x": SURE})
    batches = WindowBatches([[example]], {}, FitSettings(sources=["x"], size=848), seed=0)
    for step in range(8):
        for window, [target], _ in zip(*batches[step], strict=True):
            grey = window[..., 1].astype(int)
            plain = np.bincount(grey.ravel()).argmax()
            differs = (abs(grey - plain) > 25).reshape(len(target), 4, -1, 4).mean((1, 3))
            if target.sum() > 100:
                assert (differs * target).sum() / target.sum() > 0.65
                assert differs[target == 0].mean() < 0.1
    np.testing.assert_array_equal(batches[5][0], batches[5][0])


def test_nothing_is_learned_where_nothing_is_known():
    logits = torch.randn(
        1, 2, 16, 16, generator=torch.Generator().manual_seed(0), requires_grad=True
    )
    targets, weights = torch.zeros(1, 2, 16, 16), torch.ones(1, 2, 16, 16)
    targets[..., 2:5, 2:9], weights[:, 1] = 1, 0
    heatmap_loss(logits, targets, weights).backward()
    assert torch.equal(logits.grad[0, 0] < 0, targets[0, 0] == 1)
    assert not logits.grad[0, 1].any()


@pytest.mark.parametrize(("limit", "flagged"), [(0, 0), (0.1, 2), (0.25, 5)])
def test_calibration_keeps_false_alarms_within_the_limit(limit, flagged):
    def case(peak, boxes):
        logits = np.full((16, 16), -9, np.float32)
        logits[4:8, 4:8] = peak
        return Case(logits, Label(bool(boxes), boxes), (64, 64))

    clean = [case(peak, []) for peak in np.linspace(1, 5, 20)]
    boxed = [case(peak, [(16, 16, 32, 32)]) for peak in np.linspace(1, 8, 20)]
    calibration = calibrate({"clean": clean, "marked": boxed}, "x", limit, Grid(8, 8))
    assert predict(clean, "x", calibration, Grid(8, 8)).score(0).image.false_alarms == flagged / 20


@pytest.mark.download
def test_folding_batch_norms_changes_no_feature():
    name = "resnet18.a1_in1k"
    images = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    expected = timm.create_model(name, pretrained=True, features_only=True).eval()(images)[-1]
    folded = HeatmapNetwork(name, 1, pretrained=True).backbone(images)[-1]
    torch.testing.assert_close(folded, expected, atol=1e-3, rtol=1e-3)


def test_going_on_from_a_detector_keeps_what_it_knows(tmp_path):
    network, _ = starting_network(FitSettings(), ["new", "text"])
    (tmp_path / "a.onnx").write_bytes(to_onnx(network))
    image = np.array(draw_scene(Random(0), 96)[0].resize((160, 96)))
    whole, _ = starting_network(FitSettings(), ["qr", "watermark", "text"])
    ours, theirs = (
        heat_maps(open_session(model), image, (160, 96))
        for model in (tmp_path / "a.onnx", to_onnx(whole))
    )
    np.testing.assert_allclose(ours[1], theirs[2], atol=1e-3)
    torch.testing.assert_close(
        read_weights(tmp_path / "a.onnx", network), dict(network.state_dict())
    )


def test_the_bundled_recipe_trains_on_no_scoring_image():
    web, *others = load_recipe("bundled-detector").fit.sources
    assert {source.score_every for source in others if "shared" in source.path} == {4}
    parts = json.loads(web.parts.read_text())
    assert not {*parts["score"]} & {*parts["calibrate"], *json.loads(web.boxes.read_text())}


def test_only_unlabelled_finds_are_hard_negatives():
    pixels, labelled = marked("qr", (384, 256))
    network, _ = starting_network(FitSettings(), ["qr"])

    def hard_negatives(boxes, trust):
        example = Example(pixels, "train", {"qr": as_boxes(boxes)}, {"qr": trust})
        return [hard.box for hard in find_hard_negatives(network, [example], 384, Random(0), 1)]

    np.testing.assert_allclose(hard_negatives([], SURE), [labelled], atol=10)
    assert hard_negatives([labelled], SURE) == hard_negatives([], UNKNOWN) == []
