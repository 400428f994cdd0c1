"""`icd caption`: other prompts from stored boxes, and corrected labels coming back as COCO."""

import json

import numpy as np
import pytest

import icd_pipeline as icd
from icd_pipeline.cli import main
from support.files import contents, members_of, picture, rows_of, samples, write_files


class Guesser(icd.Detector):
    """A doubtful box everywhere, a sure one in darker images, and one around anything black."""

    name: str = "guesser"

    def concepts(self):
        return ["qr", "watermark"]

    def detect(self, images, floor):
        return list(map(self._guess, images))

    def _guess(self, image):
        found = [icd.Finding("watermark", 0.3, (1, 1, 9, 9))]
        if image[..., 1].mean() < 128:
            found.append(icd.Finding("watermark", 0.8125, (50, 52, 61, 63)))
        ys, xs = np.nonzero(image.max(2) < 12)
        if len(xs) > 40:
            found.append(icd.Finding("qr", 0.9, (xs.min(), ys.min(), xs.max(), ys.max())))
        return found


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caption")
    twins = {"a/cat.jpg": picture(50), "b/cat.jpg": picture(51), "my dog.png": picture(52)}
    write_files(folder / "source", samples(20) | twins | {"broken.jpg": b"no image"})
    recipe = {"size": 64, "test_share": 0.25, "detectors": [Guesser()]}
    marks = {"inject": {"qr": {"share": 0.6, "coloured": 0}}}
    icd.build(folder / "source", folder / "build", recipe | marks, workers=1)
    icd.annotate(folder / "source", folder / "annotate", recipe, workers=1)
    for kind in ("build", "annotate"):
        icd.export(folder / kind)
    return folder


@pytest.fixture(params=["build", "annotate"])
def dataset(made, request):
    return made / request.param


def exported(dataset):
    return sorted(dataset.parent.glob(f"{dataset.name}-coco/annotations/*.json"))


def by_key(dataset):
    return {row["key"]: row for row in rows_of(dataset)}


def save(folder, coco, encoding="utf-8"):
    (folder / "labels.json").write_text(json.dumps(coco), encoding=encoding)
    return folder / "labels.json"


def labels(boxes, **image):
    """A COCO file of {file name: [(category, bbox)]}."""
    names = sorted({name for own in boxes.values() for name, _ in own} | {"qr", "watermark"})
    return {
        "images": [{"id": id, "file_name": name, **image} for id, name in enumerate(boxes)],
        "categories": [{"id": id, "name": name} for id, name in enumerate(names)],
        "annotations": [
            {"image_id": id, "category_id": names.index(name), "bbox": box}
            for id, own in enumerate(boxes.values())
            for name, box in own
        ],
    }


def test_another_grid_threshold_and_name(dataset, tmp_path):
    settings = {"grid": 2, "threshold": 0.2, "names": {"watermark": "logo"}}
    icd.caption(dataset, tmp_path, {"captions": settings}, concepts=["watermark"])
    before = by_key(dataset)
    for key, row in by_key(tmp_path).items():
        assert row["detections"] == before[key]["detections"]
        if row["status"] == "success":
            sure = any(one["confidence"] == 0.8125 for one in row["detections"])
            words = [row["caption"], "logo<l0><l3>" if sure else "logo<l0>"]
            assert row["prompt"] == ", ".join(filter(None, words))
    images = [
        {k: v for k, v in members_of(one).items() if ".jpg" in k} for one in (dataset, tmp_path)
    ]
    assert images[0] == images[1]
    assert icd.verify(tmp_path).ok


def test_coco_goes_out_and_back_in_unchanged(dataset, tmp_path):
    summary = icd.caption(dataset, tmp_path, labels=exported(dataset))
    assert (summary.reviewed, summary.corrected) == (23, 0)
    assert rows_of(tmp_path) == rows_of(dataset)
    assert members_of(tmp_path) == members_of(dataset)
    assert icd.verify(tmp_path).ok


@pytest.mark.parametrize(
    "name",
    [
        "train/{}.jpg",
        "..\\media\\upload\\4\\cb0618f6-{}.jpg",
        "/data/local-files/?d=my%20set%2F{}.jpg",
        "123456_{}_jpg.rf.0a1b.png",
    ],
)
def test_what_tools_do_to_a_file_changes_nothing(made, tmp_path, name):
    dataset = made / "build"
    coco, boxes = json.loads(exported(dataset)[1].read_text()), {}
    for image in coco["images"][::-1]:
        boxes[name.format(image["file_name"].removesuffix(".jpg"))] = [
            (["QR code", "Watermark"][one["category_id"] - 1], [n - 0.004 for n in one["bbox"]])
            for one in coco["annotations"][::-1]
            if one["image_id"] == image["id"]
        ]
    file = save(tmp_path, labels(boxes, width=64.0, height="64"), "utf-8-sig")
    assert icd.caption(dataset, tmp_path / "out", labels=file).reviewed == len(boxes) > 10
    assert rows_of(tmp_path / "out") == rows_of(dataset)


def test_a_mark_that_was_injected_and_detected_is_shown_once(made):
    coco = json.loads(exported(made / "build")[1].read_text())
    rows = [row for row in rows_of(made / "build") if row["injected"]]
    assert any(one["concept"] == "qr" for row in rows for one in row["detections"])
    assert sum(one["category_id"] == 1 for one in coco["annotations"]) == len(rows)


def test_only_the_listed_images_change(dataset, tmp_path):
    before = by_key(dataset)
    marked = [key for key, row in before.items() if "watermark<" in row["prompt"]]
    emptied, extended, *_ = sorted(marked, key=lambda key: not before[key]["injected"])
    boxes = [("watermark", [50, 52, 11, 11]), ("sticker", [-3.2, 0.4, 8, 5.4])]
    file = save(tmp_path, labels({f"{emptied}.jpg": [], f"{extended}.jpg": boxes}))
    summary = icd.caption(dataset, tmp_path / "out", labels=file)
    after = by_key(tmp_path / "out")
    assert {key for key in before if before[key] != after[key]} >= {emptied, extended}
    for key in before.keys() - {emptied, extended}:
        assert after[key] | {"offset": 0} == before[key] | {"offset": 0}
    clean = after[emptied]
    assert bool(before[emptied]["injected"]) == (dataset.name == "build")
    assert (clean["detections"], clean["injected"], clean["cells"]) == ([], [], [])
    assert clean["prompt"] == clean["caption"]
    assert after[extended]["detections"][::-1] == [
        {
            "concept": "watermark",
            "detector": "corrected",
            "confidence": 1,
            "box": [50, 52, 61, 63],
        },
        {"concept": "sticker", "detector": "corrected", "confidence": 1, "box": [0, 0, 5, 6]},
    ]
    assert after[extended]["prompt"].endswith(" sticker<l0>")
    assert (summary.corrected, summary.concepts["sticker"].share > 0) == (2, True)
    assert icd.verify(tmp_path / "out").ok
    # The same command resumes; other labels are other work.
    assert icd.caption(dataset, tmp_path / "out", labels=file).shards_made == 0
    with pytest.raises(icd.IcdError, match="the corrected labels"):
        icd.caption(dataset, tmp_path / "out", labels=exported(dataset))


@pytest.mark.parametrize("source", ["injected", "detections"])
def test_corrections_count_wherever_labels_come_from(made, tmp_path, source):
    key, old = next((key, row) for key, row in by_key(made / "build").items() if row["injected"])
    file = save(tmp_path, labels({f"{key}.jpg": [("qr", [56, 0, 8, 8])]}))
    icd.caption(made / "build", tmp_path / "out", {"captions": {"labels": source}}, labels=file)
    row = by_key(tmp_path / "out")[key]
    assert row["cells"] == [{"concept": "qr", "indices": [7]}]
    assert row["injected"] == (old["injected"] if source == "detections" else [])


def test_a_turned_box_and_names_from_the_source(made, tmp_path):
    coco = labels(
        {"C:\\photos\\b\\cat.jpg": [("qr", [10, 20, 30, 10])], "0a1b2c3d-my%20dog.png": []}
    )
    coco["annotations"][0]["attributes"] = {"rotation": 90.0}
    words = ["caption", made / "annotate", tmp_path / "out", "--labels", save(tmp_path, coco)]
    assert main(list(map(str, words))) == 0
    boxes = {
        row["source"]: [d["box"] for d in row["detections"]] for row in rows_of(tmp_path / "out")
    }
    assert (boxes["b/cat.jpg"], boxes["my dog.png"]) == ([[20, 10, 30, 40]], [])
    assert [1, 1, 9, 9] in boxes["a/cat.jpg"]


FIRST = "00000_00000.jpg"


@pytest.mark.parametrize(
    ("coco", "message"),
    [
        (
            labels({FIRST: [], "00000_00999.jpg": []}),
            "1 of the 2 .* not in the dataset: 00000_00999",
        ),
        (labels({"broken.jpg": []}), "not in the dataset"),
        (labels({"cat.jpg": []}), "may be sample"),
        (labels({FIRST: []}, width=72, height=96), "72×96 in the labels and 96×72 in the dataset"),
        (labels({FIRST: []}, checksum="0"), "another dataset"),
        (labels({FIRST: [], f"copy/{FIRST}": []}), "twice"),
        (labels({FIRST: [("qr", [200, 0, 5, 5])]}), "outside"),
        (labels({FIRST: [("qr", [0, 0, 5])]}), "annotations.0.bbox"),
        (labels({FIRST: [("qr", [0, 0, 5, float("nan")])]}), "finite"),
        (labels({FIRST: [("<l3>", [0, 0, 5, 5])]}), "no concept's name"),
        (labels({FIRST: [("qr", [0, 0, 5, 5])]}) | {"categories": []}, "does not list"),
        (labels({}), "no images"),
        ([{"image_id": 1}], "not COCO"),
    ],
)
def test_bad_labels_are_named_and_nothing_is_written(made, tmp_path, coco, message):
    before = contents(made / "annotate")
    with pytest.raises(icd.IcdError, match=message):
        icd.caption(made / "annotate", tmp_path / "out", labels=save(tmp_path, coco))
    assert not (tmp_path / "out").exists()
    assert contents(made / "annotate") == before


def test_corrections_reach_worker_processes(tmp_path):
    source = write_files(tmp_path / "source", samples(4))
    icd.annotate(source, tmp_path / "old", {"shard_size": 2}, workers=1)
    file = save(tmp_path, labels({"00001_00001.jpg": [("text", [0, 0, 4, 4])]}))
    icd.caption(tmp_path / "old", tmp_path / "new", labels=file, workers=1)
    prompts = [row["prompt"] for row in rows_of(tmp_path / "new")]
    assert prompts == ["photo 0", "photo 1", "photo 2", "photo 3, text<l0>"]
