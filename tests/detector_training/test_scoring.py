"""The measures against scikit-learn's, and `icd score-detector` on sets with known answers."""

import json

import numpy as np
import pytest
import qrcode
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics as reference

from icd_pipeline.cli import main
from icd_pipeline.commands.annotate import annotate
from icd_pipeline.commands.build import build
from icd_pipeline.commands.caption import caption
from icd_pipeline.commands.score_detector import score_detector
from icd_pipeline.core.geometry import Grid
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.detector_training.score.labelled import read_labelled
from icd_pipeline.detector_training.score.metrics import cell_scores, precision_recall, rates
from icd_pipeline.detectors import Detector
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Finding

CASES = st.lists(st.tuples(st.sampled_from([0, 0.1, 0.4, 0.5, 0.7, 1]), st.booleans()), max_size=30)


@given(CASES)
def test_rates_agree_with_scikit_learn(cases):
    scores, truth = map(np.array, zip((0.6, True), (0.2, False), *cases, strict=True))
    ours, flagged = rates(scores, truth), scores >= 0.5
    expected = reference.precision_recall_fscore_support(truth, flagged, average="binary")[:3]
    assert (ours.precision, ours.recall, ours.f1) == pytest.approx(expected)
    assert ours.auc == pytest.approx(reference.roc_auc_score(truth, scores))
    assert ours.false_alarms == pytest.approx(flagged[~truth].mean())
    assert ours.best_f1 == pytest.approx(rates(scores, truth, ours.best_threshold).f1)
    precision, recall, thresholds = reference.precision_recall_curve(truth, scores)
    curve, found = precision_recall(scores, truth), thresholds > 0
    assert curve.precision[::-1] == pytest.approx(precision[:-1][found])
    assert curve.recall[::-1] == pytest.approx(recall[:-1][found])
    assert ours.best_f1 == pytest.approx(curve.f1.max())


def test_what_is_undefined_is_none():
    clean, unfound = rates([0.9, 0], [False, False]), rates([0, 0], [True, True], threshold=0)
    assert (clean.precision, clean.recall, clean.f1, clean.auc) == (0, None, None, None)
    assert (unfound.precision, unfound.recall, unfound.f1) == (None, 0, 0)
    assert rates([], []).false_alarms is None


@given(st.lists(st.tuples(st.floats(0, 1), *[st.integers(0, 11)] * 2, *[st.integers(1, 9)] * 2)))
def test_cell_scores_agree_with_painting_pixels(boxes):
    pixels = np.zeros((12, 20))
    for confidence, x, y, width, height in boxes:
        window = pixels[y : y + height, x : x + width]
        window[:] = np.maximum(window, confidence)
    found = [
        (confidence, (x, y, x + width, y + height)) for confidence, x, y, width, height in boxes
    ]
    expected = pixels.reshape(3, 4, 4, 5).max((1, 3)).ravel()
    assert cell_scores(found, (20, 12), Grid(3, 4)).tolist() == expected.tolist()


class TopLeft(Detector):
    """Finds the top left quarter, with the image's brightness as its confidence."""

    name: str = "corner"
    finds: list[str] = ["logo"]

    def concepts(self):
        return self.finds

    def detect(self, images, floor):
        return [
            [
                Finding(name, image.mean() / 255, (0, 0, image.shape[1] / 2, image.shape[0] / 2))
                for name in self.finds
            ]
            for image in images
        ]


def folder(path, *rows):
    """A row is an 80×40 image's brightness and its metadata."""
    path.mkdir()
    lines = []
    for number, (grey, fields) in enumerate(rows):
        Image.new("L", (80, 40), grey).save(path / f"{number}.png")
        lines.append(json.dumps({"file_name": f"{number}.png", **fields}))
    (path / "metadata.jsonl").write_text("\n".join(lines))
    return path


@pytest.mark.parametrize(
    "written",
    [
        lambda boxes: boxes,
        lambda boxes: json.dumps(boxes),
        lambda boxes: {"logo": boxes, "other": [[0, 0, 80, 40]]},
        lambda boxes: [{"concept": "logo", "box": box} for box in boxes],
    ],
)
def test_boxes_in_every_form(tmp_path, written):
    rows = [(255, [[0, 0, 40, 10]]), (51, [[70, 35, 80, 40]]), (204, []), (0, [])]
    source = folder(tmp_path / "in", *[(grey, {"boxes": written(boxes)}) for grey, boxes in rows])
    (score,) = score_detector(source, detectors=[TopLeft()]).scores
    # 16 cells are flagged in each bright image; 8 of the first one's are right, and 1 is missed.
    assert (score.cell.precision, score.cell.recall) == (8 / 32, 8 / 9)
    assert (score.image.recall, score.image.false_alarms, score.image.auc) == (0.5, 0.5, 0.75)


def test_image_labels_from_a_spreadsheet_with_skips_counted(tmp_path):
    source = folder(tmp_path / "in", *[(grey, {}) for grey in (255, 100, 200, 9, 9)])
    (source / "metadata.jsonl").unlink()
    (source / "4.png").write_bytes(b"not an image")
    table = "file_name,logo\r\n0.png,TRUE\r\n1.png,1\r\n2.png,no\r\n3.png,\r\n4.png,yes\r\n"
    (source / "metadata.csv").write_text(table, encoding="utf-8-sig")
    summary = score_detector(source, detectors=[TopLeft()], overrides=["captions.threshold=0.3"])
    assert (summary.images, summary.skipped) == (3, {"unlabelled": 1, "unreadable_image": 1})
    assert summary.scores[0].cell is None
    assert (summary.scores[0].image.precision, summary.scores[0].image.recall) == (2 / 3, 1)


def test_a_part_of_a_clean_set(tmp_path):
    source = folder(tmp_path / "in", *[(grey, {}) for grey in (255, 0, 255, 255, 255)])
    with pytest.raises(IcdError, match=r"no labels for logo.*--clean"):
        score_detector(source, detectors=[TopLeft()])
    summary = score_detector(source, detectors=[TopLeft()], clean=True, part="1/2")
    assert "false alarms on 50.0% of 2 clean images" in str(summary)


def test_detectors_of_one_concept_are_also_scored_together(tmp_path):
    source = folder(tmp_path / "in", (255, {"boxes": [[0, 0, 80, 40]]}))
    code = qrcode.make("a", box_size=4).get_image()
    image = Image.new("L", (400, 400), 255)
    image.paste(code, (275, 275))
    image.save(source / "0.png")
    (source / "metadata.jsonl").write_text(
        json.dumps({"file_name": "0.png", "boxes": [[0, 0, 200, 200], [291, 291, 375, 375]]})
    )
    scores = score_detector(source, detectors=[TopLeft(finds=["qr"]), "zxing"]).scores
    recalls = {score.detector: score.cell.recall for score in scores}
    assert recalls == {"corner": 16 / 25, "zxing": 9 / 25, "corner + zxing": 1}


def test_the_command_scores_injected_truth_and_plots(tmp_path, capsys):
    source = folder(tmp_path / "in", *[(150, {"boxes": [[0, 0, 5, 5]]})] * 10)
    code = {"share": 0.5, "size": 0.5, "rotation": 0, "opacity": 1, "box_around": "ink"}
    for path in source.glob("*.png"):
        Image.open(path).resize((300, 300)).save(path)
    build(source, tmp_path / "built", {"size": 256, "inject": {"qr": code}}, workers=1)
    words = [tmp_path / "built", tmp_path / "out", "--detector", "{name: zxing}", "--workers", 1]
    assert main(["score-detector", *map(str, words), "--detector", "ppocr", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    (score,) = summary["scores"]  # nothing is known of text, which the recipe did not inject
    assert 0 < score["image"]["positives"] < summary["images"] == 10
    assert score["image"]["f1"] == 1 and score["cell"]["f1"] > 0.95
    stored = json.loads((tmp_path / "out" / "scores.json").read_text())
    assert stored == summary | {"plot": "precision-recall.png"}
    assert (np.array(Image.open(summary["plot"]).convert("RGB")) == (31, 119, 180)).all(2).any()


def annotated(source, out):
    annotate(source, out, {"detectors": [TopLeft(name=f"{__name__}:TopLeft")]}, workers=1)
    return out


def corrected(dataset, out, boxes):
    """`boxes` are the logos in the dataset's first images, as COCO's [x, y, width, height]."""
    keys = [row["key"] for row in Dataset(dataset).rows()]
    coco = {
        "images": [{"id": n, "file_name": keys[n]} for n in range(len(boxes))],
        "categories": [{"id": 1, "name": "logo"}],
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": box}
            for n in range(len(boxes))
            for box in boxes[n]
        ],
    }
    out.with_suffix(".json").write_text(json.dumps(coco))
    caption(dataset, out, labels=out.with_suffix(".json"), workers=1)
    return out


def labels_of(source, concept="logo"):
    return [labels.get(concept) for _, labels in read_labelled(source, [concept])]


def test_annotations_are_scored_against_their_sources_labels(tmp_path):
    rows = (255, {"boxes": [[0, 0, 40, 10]]}), (204, {"logo": False}), (230, {})
    notes = annotated(folder(tmp_path / "in", *rows), tmp_path / "notes")
    summary = score_detector(notes, detectors=[TopLeft()])
    assert (summary.images, summary.skipped) == (2, {"unlabelled": 1})
    assert (summary.scores[0].cell.precision, summary.scores[0].cell.recall) == (8 / 32, 1)


def test_a_detector_is_scored_against_corrections_and_not_its_own_output(tmp_path):
    notes = annotated(folder(tmp_path / "in", (255, {}), (230, {}), (204, {})), tmp_path / "notes")
    with pytest.raises(IcdError, match="a detector's own output, which is not truth"):
        score_detector(notes, detectors=[TopLeft()])

    kept, drawn = [0, 0, 40, 20], [70, 35, 10, 5]
    fixed = corrected(notes, tmp_path / "fixed", [[kept, drawn], [drawn]])
    summary = score_detector(fixed, detectors=[TopLeft()])
    assert (summary.images, summary.skipped) == (2, {"unlabelled": 1})
    assert (summary.scores[0].cell.precision, summary.scores[0].cell.recall) == (16 / 32, 16 / 18)
    assert labels_of(fixed, "qr") == [None] * 3  # nobody was asked about it
    assert labels_of(annotated(fixed, tmp_path / "again")) == labels_of(fixed)


def test_a_correction_overrules_the_sources_label(tmp_path):
    source = folder(tmp_path / "in", *[(grey, {"boxes": [[1, 1, 9, 9]]}) for grey in (0, 9)])
    fixed = corrected(annotated(source, tmp_path / "notes"), tmp_path / "fixed", [[[2, 2, 5, 5]]])
    assert labels_of(fixed) == [(True, [[2, 2, 7, 7]]), (True, [(1, 1, 9, 9)])]


def test_a_built_dataset_keeps_its_truth_when_annotated_or_corrected(tmp_path):
    source = folder(tmp_path / "in", *[(grey, {"boxes": [[0, 0, 5, 5]]}) for grey in range(8)])
    recipe = {"size": 256, "test_share": 0, "inject": {"qr": {"share": 0.5, "size": 0.5}}}
    build(source, built := tmp_path / "built", recipe, workers=1)
    truth = labels_of(built, "qr")
    assert {label.present for label in truth} == {True, False}
    assert labels_of(annotated(built, tmp_path / "notes"), "qr") == truth
    fixed = corrected(built, tmp_path / "fixed", [[[2, 2, 5, 5]]])
    assert labels_of(fixed, "qr") == [(False, []), *truth[1:]]
    assert labels_of(fixed) == [(True, [[2, 2, 7, 7]]), *[None] * 7]


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"boxes": [[30, 20, 10, 10]]}, {}, r"0\.png.*must list \[x0, y0, x1, y1\]"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5]]}, {}, "in pixels"),
        ({"boxes": [1, 2, 3, 4]}, {}, "must list"),
        ({"logo": "maybe"}, {}, "true or false, not maybe"),
        ({"boxes": [[0, 0, 5, 5]]}, {"detectors": [TopLeft(finds=["a", "b"])]}, "one --concept"),
        ({"logo": True}, {"concepts": ["qr"]}, "unknown concept 'qr'; known: logo"),
        ({"logo": True}, {"detectors": ["zxng"]}, "did you mean 'zxing'"),
        ({"logo": True}, {"detectors": ["{name: "]}, "not valid YAML"),
        ({"logo": True}, {"part": "2/2"}, "K/N"),
        ({"logo": True}, {"part": "1/2"}, "no image"),
        ({"logo": True}, {"out": "in/scores"}, "never written to"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, fields, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(IcdError, match=message):
        score_detector(
            folder(tmp_path / "in", (9, fields)), **{"detectors": [TopLeft()], **options}
        )


@pytest.mark.parametrize(
    ("detector", "name", "least"),
    [("zxing", "qr-boofcv", 0.8), ("ppocr", "text-borndigital", 0.88)],
)
def test_real_sets(shared, detector, name, least):
    (score,) = score_detector(shared / "data" / name, detectors=[detector], part="0/8").scores
    assert score.cell.f1 >= least
