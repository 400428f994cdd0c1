"""Each export is read by the library that it is meant for."""

import io
import json
import re
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools.coco import COCO

import icd_pipeline as icd
from icd_pipeline.cli import main
from icd_pipeline.core.images import decode
from support.files import contents, members_of, picture, rows_of, samples, tar_bytes, write_files

RECIPE = {
    "size": 96,
    "test_share": 0.25,
    "inject": {"qr": {"share": 0.5}, "text": {"share": 0.5, "size": [0.15, 0.2]}},
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    members = samples(24) | {"000003.txt": "two\nlines <l5>", "000004.txt": "None"}
    write_files(folder / "source", members | {"broken.jpg": b"no image"})
    icd.build(folder / "source", folder / "built", RECIPE, workers=1)
    return folder / "built"


def kept(dataset):
    return {row["key"]: row for row in rows_of(dataset) if row["status"] == "success"}


def truth(row):
    return sorted((mark["concept"], mark["box"]) for mark in row["injected"])


def annotated(source, out):
    icd.annotate(source, out, {"detectors": []}, workers=1)
    return out


def test_pycocotools_reads_every_image_and_box(built, tmp_path):
    summary = icd.export(built, tmp_path, "coco")
    rows, members, seen = kept(built), members_of(built), []
    for split in ("train", "test"):
        coco = COCO(tmp_path / f"annotations/instances_{split}.json")
        assert [category["name"] for category in coco.cats.values()] == ["qr", "text"]
        for image in coco.imgs.values():
            row = rows[image["key"]]
            assert image["file_name"] == f"{row['key']}-{row['checksum']}.jpg"
            boxes = [
                (coco.cats[label["category_id"]]["name"], [x, y, x + w, y + h])
                for label in coco.imgToAnns[image["id"]]
                for x, y, w, h in [label["bbox"]]
            ]
            assert (row["split"], sorted(boxes)) == (split, truth(row))
            copy = tmp_path / "images" / split / image["file_name"]
            assert copy.read_bytes() == members[image["key"] + ".jpg"]
            seen.append(row["key"])
    assert sorted(seen) == sorted(rows)
    assert summary.boxes == sum(len(row["injected"]) for row in rows.values()) > 5


def test_ultralytics_reads_a_moved_export(built, tmp_path, monkeypatch):
    from icd_pipeline.detectors.yolo import import_ultralytics

    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    import_ultralytics()
    from ultralytics.data import YOLODataset, utils

    monkeypatch.setattr(utils, "check_font", lambda *_: None)  # it would download one
    icd.export(built, tmp_path / "out", "yolo")
    data = utils.check_det_dataset(
        str(shutil.move(tmp_path / "out", tmp_path / "moved") / "data.yaml"), autodownload=False
    )
    rows = kept(built)
    for part, split in (("train", "train"), ("val", "test")):
        labels = YOLODataset(data[part], data=data, augment=False).labels
        assert len(labels) == sum(row["split"] == split for row in rows.values())
        for label in labels:
            boxes = [
                (data["names"][int(kind)], [round(96 * float(edge)) for edge in box])
                for (kind,), (x, y, w, h) in zip(label["cls"], label["bboxes"], strict=True)
                for box in [(x - w / 2, y - h / 2, x + w / 2, y + h / 2)]
            ]
            assert sorted(boxes) == truth(rows[re.findall(r"\d+_\d+", label["im_file"])[-1]])


def test_datasets_finds_the_splits_and_no_masks(built, tmp_path):
    from datasets import load_dataset

    out, cache = tmp_path / "out", str(tmp_path / "cache")
    icd.export(built, out, "imagefolder")
    prompts = {"train": [], "test": []}
    for row in kept(built).values():
        prompts[row["split"]].append(row["prompt"].replace("lines <l5>", "lines < l5 >"))
    for loaded in (
        load_dataset("imagefolder", data_dir=str(out), cache_dir=cache),
        load_dataset(str(out), cache_dir=cache),
    ):
        assert {split: list(data["text"]) for split, data in loaded.items()} == prompts
        assert loaded["train"][0]["image"].mode == "RGB"
    # As diffusers' scripts open --train_data_dir.
    files = {"train": str(out / "train/**")}
    loaded = load_dataset("imagefolder", data_files=files, cache_dir=cache)
    assert list(loaded["train"]["text"]) == prompts["train"]


def test_kohya_gets_one_line_and_one_mask_an_image(built, tmp_path):
    icd.export(
        built, tmp_path, "imagefolder", concepts=["qr"], overrides=["train.inside_weight=0.2"]
    )
    rows = [row for row in kept(built).values() if row["split"] == "train"]
    assert {path.stem for path in (tmp_path / "masks").iterdir()} == {row["key"] for row in rows}
    for row in rows:
        cells = next((entry["indices"] for entry in row["cells"] if entry["concept"] == "qr"), [])
        (line,) = (tmp_path / f"train/{row['key']}.txt").read_text().splitlines()
        assert list(map(int, re.findall(r"<l(\d+)>", line))) == cells
        expected = np.full(64, 255)
        expected[cells] = 51
        mask = Image.open(tmp_path / f"masks/{row['key']}.png")
        assert np.array_equal(mask, np.kron(expected.reshape(8, 8), np.ones((12, 12))))


@pytest.mark.parametrize("concepts", [None, ["text"]])
def test_clean_keys_name_the_source_files(built, tmp_path, concepts):
    # No detector ran, so these labels are empty; the marks are there all the same.
    overrides = ["captions.labels=detections"]
    summary = icd.export(built, tmp_path, "clean-keys", concepts=concepts, overrides=overrides)
    lines = list(map(json.loads, (tmp_path / "clean.jsonl").read_text().splitlines()))
    clean = {
        row["key"]: row["source_key"]
        for row in kept(built).values()
        if not any(concept in (concepts or [concept]) for concept, _ in truth(row))
    }
    assert {line["key"]: line["source_key"] for line in lines} == clean
    assert all((built.parent / "source" / line["source"]).is_file() for line in lines)
    assert summary.left_out == 24 - len(clean) > 0


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def test_images_are_copied_unless_tools_would_show_them_otherwise(tmp_path):
    photo, turned, upright = Image.open(io.BytesIO(picture())), Image.Exif(), Image.Exif()
    turned[274], upright[274] = 6, 1
    grey = photo.convert("L")
    clear = photo.convert("RGBA")
    clear.paste((0, 0, 0, 0), (0, 0, 40, 40))
    on_white = photo.copy()
    on_white.paste((255, 255, 255), (0, 0, 40, 40))
    sideways = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(photo, "PNG", exif=turned))))
    copied = {
        "plain.jpg": (saved(photo, "JPEG", exif=upright), photo),
        "misnamed.jpg": (saved(photo, "PNG"), photo),
        "opaque.png": (saved(photo.convert("RGBA"), "PNG"), photo),
        "web.webp": (saved(photo, "WEBP", lossless=True), photo),
    }
    converted = {
        "turned.jpg": (saved(photo, "JPEG", exif=turned), sideways),
        "turned too.png": (saved(photo, "PNG", exif=turned), sideways),
        "print.jpg": (saved(photo.convert("CMYK"), "JPEG"), photo),
        "clear.png": (saved(clear, "PNG"), on_white),
        "deep.png": (saved(Image.fromarray(np.array(grey).astype(np.uint16) * 257), "PNG"), grey),
        "moving.gif": (saved(grey, "GIF", save_all=True, append_images=[on_white]), grey),
        "scan.tif": (saved(photo, "TIFF"), photo),
    }
    files = copied | converted
    write_files(tmp_path / "source", {name: data for name, (data, _) in files.items()})
    summary = icd.export(annotated(tmp_path / "source", tmp_path / "notes"))
    assert (summary.out, summary.converted) == (str(tmp_path / "notes-coco"), len(converted))
    images = COCO(tmp_path / "notes-coco/annotations/instances_train.json").imgs.values()
    assert len(images) == len(files)
    for image in images:
        path = tmp_path / "notes-coco/images/train" / image["file_name"]
        data, expected = files[image["source"]]
        assert (path.read_bytes() == data) == (image["source"] in copied)
        assert Image.registered_extensions()[path.suffix] == Image.open(path).format
        assert (image["width"], image["height"]) == expected.size
        # Pillow ignores an orientation, and OpenCV applies it.
        for pixels in (Image.open(path).convert("RGB"), cv2.imread(str(path))[..., ::-1]):
            assert np.abs(np.array(pixels, int) - np.array(expected.convert("RGB"))).mean() < 5


@pytest.mark.parametrize(
    "source", ["data/formats", "awkward/image-malformed-exif", "awkward/image-colour-modes"]
)
def test_unusual_real_files_look_the_same_to_every_reader(shared, tmp_path, source):
    notes = icd.Dataset(annotated(shared / source, tmp_path / "notes"))
    icd.export(notes.path, tmp_path / "out")
    rows = list(notes.rows())
    paths = sorted((tmp_path / "out/images/train").iterdir())
    for data, path in zip(notes.images(rows), paths, strict=True):
        seen = decode(data)[0].astype(int)
        as_datasets_does = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        for pixels in (as_datasets_does, cv2.imread(str(path))[..., ::-1]):
            assert np.abs(seen - pixels).mean() < 5, path


def test_a_compressed_source_is_read_and_a_changed_one_leaves_nothing(tmp_path):
    members = samples(5)
    write_files(tmp_path, {"a.tar.gz": tar_bytes(members, "w:gz")})
    notes = annotated(tmp_path / "a.tar.gz", tmp_path / "notes")
    assert "training set" in icd.export(notes, tmp_path / "good", "yolo").note
    copies = contents(tmp_path / "good/images/train")
    assert [copies[name] for name in sorted(copies)] == [picture(index) for index in range(5)]
    write_files(tmp_path, {"a.tar.gz": tar_bytes(members | {"000004.jpg": picture(9)}, "w:gz")})
    with pytest.raises(icd.IcdError, match="has changed"):
        icd.export(notes, tmp_path / "bad", "yolo")
    assert not contents(tmp_path / "bad")


def test_nothing_is_overwritten(built, tmp_path):
    write_files(tmp_path, {"mine/data.yaml": "mine", "file": "mine"})
    before = contents(built.parent), contents(tmp_path)
    for out, message in (
        (tmp_path / "mine", "already holds other files, such as data.yaml"),
        (tmp_path / "file", "is a file"),
        (built / "export", "inside"),
        (built.parent / "source/export", "inside"),
    ):
        with pytest.raises(icd.IcdError, match=message):
            icd.export(built, out, "yolo")
    assert (contents(built.parent), contents(tmp_path)) == before


def test_what_a_killed_export_left_is_cleared(built, tmp_path):
    write_files(tmp_path, {".unfinished-export/half.jpg": "half"})
    icd.export(built, tmp_path, "clean-keys")
    assert list(contents(tmp_path)) == ["clean.jsonl"]


def test_an_object_store_gets_the_same_files(built, tmp_path):
    from upath import UPath

    icd.export(built, tmp_path, "coco")
    icd.export(built, "memory://exports/coco", "coco")
    for name, data in contents(tmp_path).items():
        assert UPath("memory://exports/coco", name).read_bytes() == data
    with pytest.raises(icd.IcdError, match="already holds"):
        icd.export(built, "memory://exports/coco", "coco")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "cocoa"}, "did you mean 'coco'"),
        ({"format": "yolo", "concepts": ["logo"]}, "unknown concept"),
        ({"overrides": ["size=32"]}, "needs build"),
    ],
)
def test_wrong_options_are_named(built, tmp_path, options, message):
    with pytest.raises(icd.IcdError, match=message):
        icd.export(built, tmp_path, **options)


def test_the_command_line(built, tmp_path, capsys):
    dataset = shutil.copytree(built, tmp_path / "set")
    assert main(["export", str(dataset), "--format", "yolo", "--json"]) == 0
    assert sum(json.loads(capsys.readouterr().out)["samples"].values()) == 24
    assert (tmp_path / "set-yolo/data.yaml").is_file()
