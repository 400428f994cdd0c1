"""Annotations that follow their source, and what a build or a later run keeps of them."""

import json
import shutil
from pathlib import Path

import pytest

import icd_pipeline as icd
from icd_pipeline.data.corrections.apply import Review, write_corrected
from icd_pipeline.data.jobs import update
from icd_pipeline.detectors import parse_detector
from support.files import contents, members_of, picture, rows_of, samples, tar_bytes, write_files
from support.labelling import (
    SEEN,
    Reader,
    in_this_process,  # noqa: F401
    labels_of,
    photo,
    read_coco,
    write_coco,
)

pytestmark = pytest.mark.usefixtures("in_this_process")
RECIPE = {"detectors": [Reader()], "shard_size": 4}
BOX = 10, 10, 20, 20


@pytest.fixture
def photos(tmp_path):
    files = {f"{number:02d}.jpg": photo(number) for number in range(12)}
    return write_files(tmp_path / "photos", files | {"00.txt": "a wall"})


@pytest.fixture
def notes(photos, tmp_path):
    icd.annotate(photos, tmp_path / "notes", RECIPE)
    return tmp_path / "notes"


@pytest.fixture
def corrected(notes, tmp_path):
    """01.jpg has another box, and 02.jpg has lost its own."""
    reviews = {
        "00000_00001": Review([], [("watermark", BOX)]),
        "00000_00002": Review(["watermark"], []),
    }
    write_corrected(notes, tmp_path / "corrected", reviews)
    SEEN.clear()
    return tmp_path / "corrected"


def by_name(dataset):
    return {row["source_key"]: row for row in rows_of(dataset)}


def test_only_what_changed_is_read_detected_and_written(photos, corrected):
    before = contents(corrected)
    assert icd.annotate(photos, corrected, RECIPE).processed == 0
    assert contents(corrected) == before
    write_files(photos, {"0.jpg": photo(40), "05.jpg": photo(5)})  # one new, one saved again
    summary = icd.annotate(photos, corrected, RECIPE)
    assert (summary.processed, summary.shards_made, SEEN) == (5, 1, [("watermark", 40)])
    assert all(contents(corrected)[name] == before[name] for name in before if "parquet" in name)


def test_a_changed_images_corrections_wait_for_it(photos, corrected):
    write_files(photos, {"01.jpg": photo(40)})
    summary = icd.annotate(photos, corrected, RECIPE)
    assert "set aside in set-aside.jsonl" in str(summary) and "01.jpg" in str(summary)
    assert BOX not in labels_of(by_name(corrected)["01.jpg"])
    write_files(photos, {"elsewhere/old.jpg": photo(1)})
    assert icd.annotate(photos, corrected, RECIPE).changes.restored == 1
    assert labels_of(by_name(corrected)["elsewhere/old.jpg"]) == {BOX}
    assert not (corrected / "set-aside.jsonl").exists()


@pytest.mark.parametrize("step", ["compare", "writing", "write_set_aside", "remove_stray_shards"])
def test_an_update_that_is_cut_short_loses_nothing(photos, corrected, tmp_path, step):
    (photos / "01.jpg").rename(photos / "z.jpg")
    (photos / "02.jpg").unlink()
    icd.annotate(photos, clean := shutil.copytree(corrected, tmp_path / "clean"), RECIPE)

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(update, step, interrupt)
        icd.annotate(photos, corrected, RECIPE)
    icd.annotate(photos, corrected, RECIPE)
    assert contents(corrected) == contents(clean)
    assert labels_of(by_name(corrected)["z.jpg"]) == {BOX}


def test_ranks_update_as_one_run_does(photos, corrected, tmp_path):
    write_files(photos, {f"new/{number}.jpg": photo(number) for number in range(30, 40)})
    icd.annotate(photos, clean := shutil.copytree(corrected, tmp_path / "clean"), RECIPE)
    done = [icd.annotate(photos, corrected, RECIPE, rank=n, world_size=2).complete for n in (1, 0)]
    assert (done, contents(corrected)) == ([False, True], contents(clean))


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_labels_follow_an_image_from_tar_to_tar(tmp_path, suffix):
    def pack(**tars):
        shutil.rmtree(tmp_path / "in", ignore_errors=True)
        for name, numbers in tars.items():
            members = {f"{number}.jpg": photo(number) for number in numbers}
            packed = tar_bytes(members, "w:gz" if "gz" in suffix else "w")
            write_files(tmp_path / "in", {f"{name}.{suffix}": packed})
        return tmp_path / "in"

    icd.annotate(pack(a=[1, 2], b=[3, 4], c=[5]), tmp_path / "notes", RECIPE)
    out = tmp_path / "out"
    write_corrected(tmp_path / "notes", out, {"00002_00000": Review([], [("watermark", BOX)])})
    SEEN.clear()
    icd.annotate(pack(a=[5, 2, 1], b=[3, 4], d=[6]), out, RECIPE)
    assert (labels_of(by_name(out)["5"]), SEEN) == ({BOX}, [("watermark", 6)])
    dataset = icd.Dataset(out)
    rows = list(dataset.rows())
    assert dataset.images(rows) == [photo(int(row["source_key"])) for row in rows]
    assert icd.verify(out).ok


def test_a_corrected_preview_grows_into_the_whole(photos, tmp_path):
    icd.annotate(photos, tmp_path / "preview", RECIPE, limit=3)
    row, out = rows_of(tmp_path / "preview")[1], tmp_path / "out"
    write_corrected(tmp_path / "preview", out, {row["key"]: Review([], [("watermark", BOX)])})
    assert icd.annotate(photos, out, RECIPE).samples == 12
    assert labels_of(by_name(out)[row["source_key"]]) == {BOX}


def test_tuned_captions_and_named_detectors_stay(photos, tmp_path):
    icd.annotate(photos, tmp_path / "notes", detectors="zxing")
    tuning = {"captions.grid": 4, "captions.names.qr": "code"}
    tuned = tmp_path / "tuned"
    icd.caption(tmp_path / "notes", tuned, threshold=0.3, overrides=tuning)
    captions = icd.Dataset(tuned).captions
    write_files(photos, {"new.jpg": photo(40)})
    assert icd.annotate(photos, tuned).samples == 13
    icd.annotate(tuned, tmp_path / "more", RECIPE)
    assert icd.Dataset(tuned).captions == icd.Dataset(tmp_path / "more").captions == captions
    assert list(icd.Dataset(tuned).manifest.detectors) == ["zxing"]


def test_other_work_is_refused_and_left_whole(photos, notes, corrected, tmp_path):
    write_files(photos, {"new.jpg": photo(40)})
    icd.annotate(photos, corrected, RECIPE)
    before = contents(corrected)
    for source, options, message in (
        (photos, {}, "Name it again"),
        (photos, {"detectors": "zxing"}, "have not been through the detector zxing"),
        (photos, {"recipe": RECIPE, "threshold": 0.1}, "threshold was 0.5"),
        (photos, {"recipe": RECIPE, "limit": 2}, "limit was absent"),
        (shutil.copytree(photos, tmp_path / "other"), {"recipe": RECIPE}, "the source was"),
    ):
        with pytest.raises(icd.IcdError, match=message):
            icd.annotate(source, corrected, **options)
    with pytest.raises(icd.IcdError, match="last update"):
        icd.caption(notes, corrected)
    assert contents(corrected) == before


def test_a_second_fitted_detector_adds_and_a_refitted_one_replaces(photos, tmp_path, monkeypatch):
    weights = parse_detector("bundled").files()[0].read_bytes()
    fitted = type(parse_detector("a.onnx"))
    versions = {}

    def find(self, images, floor):
        confidence = versions[Path(self.weights).read_bytes()]
        return [[icd.Finding("watermark", confidence, BOX)] for _ in images]

    monkeypatch.setattr(fitted, "detect", find)
    monkeypatch.setattr(fitted, "detect_jpegs", lambda *_: None)
    dataset = photos
    for step, (name, confidence) in enumerate([("acme", 0.6), ("seal", 0.7), ("acme", 0.8)]):
        data = weights + b"\x32\x01%d" % step  # another doc_string, so another checksum
        versions[data] = confidence
        write_files(tmp_path, {f"{name}.onnx": data})
        write_files(photos, {f"new{step}.jpg": photo(40 + step)})
        detector = str(tmp_path / f"{name}.onnx")
        icd.annotate(dataset, dataset := tmp_path / f"step{step}", detectors=detector)
    for row in rows_of(dataset):
        found = sorted((box["detector"], box["confidence"]) for box in row["detections"])
        assert found == [("fitted", 0.8), ("fitted:seal", 0.7)]


def test_export_notices_an_edited_caption_and_a_link_that_has_moved(photos, tmp_path):
    link, notes = tmp_path / "latest", tmp_path / "notes"
    link.symlink_to(photos)
    icd.annotate(link, notes, RECIPE)
    link.unlink()
    link.symlink_to(shutil.copytree(photos, tmp_path / "v2"))
    shutil.rmtree(photos)
    icd.export(notes, tmp_path / "same")
    write_files(link, {"00.txt": "a brick wall"})
    with pytest.raises(icd.IcdError, match=r"caption of 00\.jpg has changed.*icd annotate"):
        icd.export(notes, tmp_path / "stale")
    icd.annotate(link, notes, RECIPE)
    icd.export(notes, tmp_path / "fresh")
    assert b"a brick wall" in contents(tmp_path / "fresh")["annotations/instances_train.json"]


def test_labels_from_another_numbering_find_their_images_or_are_refused(photos, notes, tmp_path):
    icd.export(notes, tmp_path / "coco")
    boxes = read_coco(tmp_path / "coco")
    boxes[min(boxes)] = [("watermark", BOX)]
    write_files(photos, {"0.jpg": photo(40)})
    icd.annotate(photos, fresh := tmp_path / "fresh", RECIPE)
    file = write_coco(tmp_path / "labels.json", boxes)
    coco = json.loads(file.read_text())
    for number, image in enumerate(coco["images"]):  # as Roboflow may
        image |= {"file_name": f"{number}.rf.jpg", "extra": {"name": image["file_name"]}}
    file.write_text(json.dumps(coco))
    assert icd.caption(fresh, tmp_path / "out", labels=file).corrected == 1
    assert labels_of(by_name(tmp_path / "out")["00.jpg"]) == {BOX}
    bare = {f"{name.partition('-')[0]}.jpg": labels for name, labels in boxes.items()}
    with pytest.raises(icd.IcdError, match="a dataset with other keys"):
        icd.caption(fresh, tmp_path / "wrong", labels=write_coco(file, bare))
    assert icd.caption(notes, tmp_path / "right", labels=file).corrected == 1


def test_wiping_many_images_needs_the_users_word(notes, tmp_path):
    boxes = {f"{row['key']}.jpg": [] for row in rows_of(notes)}
    boxes["00000_00001.jpg"] = [("watermark", BOX)]
    file = write_coco(tmp_path / "labels.json", boxes)
    with pytest.raises(icd.IcdError, match="7 of the 8 listed images with watermark would lose"):
        icd.caption(notes, tmp_path / "out", labels=file)
    half = icd.caption(notes, tmp_path / "half", labels=file, skip_empty=True)
    assert (half.corrected, half.emptied, half.concepts["watermark"].samples) == (1, 0, 8)
    whole = icd.caption(notes, tmp_path / "whole", labels=file, all_reviewed=True)
    assert "7 lost all their boxes" in str(whole)
    assert all(row["reviewed"] == ["watermark"] for row in rows_of(tmp_path / "whole"))
    for name, file in (
        ("view", write_coco(tmp_path / "qr.json", dict.fromkeys(boxes, ()), ["qr"])),
        ("unopened", write_coco(tmp_path / "ls.json", dict.fromkeys(boxes, ()), width=None)),
    ):
        icd.caption(notes, tmp_path / name, labels=file)
        assert rows_of(tmp_path / name) == rows_of(notes)


def test_reviews_that_replace_others_rewrite_only_their_shards(notes, tmp_path):
    first, second = (
        {key: Review([], [("watermark", BOX)])} for key in ("00000_00001", "00002_00000")
    )
    write_corrected(notes, tmp_path / "out", first, replace=True)
    assert write_corrected(notes, tmp_path / "out", second, replace=True).shards_made == 2
    write_corrected(notes, tmp_path / "direct", second, replace=True)
    assert contents(tmp_path / "out") == contents(tmp_path / "direct")


@pytest.mark.parametrize("command", [icd.annotate, icd.build])
def test_an_image_is_never_in_both_splits(tmp_path, command):
    files = {f"{number}.jpg": picture(number) for number in range(30)}
    table = "".join(f"{name},caption {n}\n" for name in files for n in range(3))
    copies = {f"copy/{name}": data for name, data in files.items()}
    source = write_files(
        tmp_path / "in", files | copies | {"metadata.csv": "file_name,text\n" + table}
    )
    recipe = {"size": 64, "test_share": 0.2, "inject": {"qr": {}}, "detectors": [Reader()]}
    command(source, tmp_path / "out", recipe)
    concept = "qr" if command is icd.build else "watermark"
    icd.mix(tmp_path / "out", tmp_path / "mixed", concepts=concept, share=1, test=16)
    for name in ("out", "mixed"):
        train, test = (
            {Path(row["source"]).name for row in icd.Dataset(tmp_path / name, split).rows()}
            for split in ("train", "test")
        )
        assert train and test and not train & test


def test_the_publishers_licence_outlives_new_shards(tmp_path):
    source, out = write_files(tmp_path / "in", {"a.tar": tar_bytes(samples(2))}), tmp_path / "out"
    icd.build(source, out, {"size": 32})
    card = (out / "README.md").read_text().replace("---\n", "---\nlicense: cc-by-4.0\n", 1)
    card = card.replace("## Recipe", "## Licence\n\nAsk us first.\n\n## Recipe")
    croissant = json.loads((out / "croissant.json").read_text()) | {"license": "CC-BY"}
    write_files(out, {"README.md": card, "croissant.json": json.dumps(croissant)})
    before = contents(out)
    icd.build(source, out, {"size": 32})
    assert contents(out) == before
    for count in (3, 4):
        write_files(source, {f"{count}.tar": tar_bytes(samples(1, count))})
        icd.build(source, out, {"size": 32})
        card = (out / "README.md").read_text()
        assert card.count("## Licence\n\nAsk us first.") == card.count("\n| training samples") == 1
        assert "\nlicense: cc-by-4.0\n" in card and f"| training samples | {count} |" in card
        croissant = json.loads((out / "croissant.json").read_text())
        assert (croissant["license"], croissant["description"][0]) == ("CC-BY", str(count))


def test_a_build_says_what_it_did_to_the_images(tmp_path):
    files = {"a.jpg": picture(1, (96, 72)), "b.png": picture(2, (20, 20), "PNG")}
    source = write_files(tmp_path / "in", files)
    assert "1 images cropped, 1 enlarged" in str(
        icd.build(source, tmp_path / "square", {"size": 64})
    )
    summary = icd.build(source, tmp_path / "out", "annotate", overrides=["detectors=[]"])
    assert (summary.cropped, summary.enlarged, summary.converted) == (0, 0, 1)
    assert members_of(tmp_path / "out")["00000_00000.jpg"] == files["a.jpg"]
    assert [(row["width"], row["height"]) for row in rows_of(tmp_path / "out")] == [
        (96, 72),
        (20, 20),
    ]
