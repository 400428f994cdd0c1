import io
import json

import numpy as np
import pytest
import zxingcpp
from PIL import Image

import icd_pipeline as icd
from icd_pipeline import cli
from icd_pipeline.data.executors.child import sendable
from icd_pipeline.data.shards.dataset import Dataset
from support.faulty import corner
from support.files import (
    QUICK,
    contents,
    members_of,
    picture,
    rows_of,
    run_icd,
    samples,
    tar_bytes,
    write_files,
    write_shards,
)

ALL_MARKS = {
    "size": 192,
    "test_share": 0.2,
    "inject": {"qr": {}, "watermark": {}, "text": {}},
    "detectors": ["zxing"],
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("source"), 3, 20)


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("built")
    icd.build(source, out, ALL_MARKS, workers=2)
    return out


def test_tars_and_sidecars_say_the_same(built):
    rows, members = rows_of(built), members_of(built)
    assert sorted(row["caption"] for row in rows) == sorted(f"photo {n}" for n in range(60))
    assert len(members) == 3 * 60
    for row in rows:
        assert json.loads(members[row["key"] + ".json"]) == row
        assert members[row["key"] + ".txt"].decode() == row["prompt"]
        assert Image.open(io.BytesIO(members[row["key"] + ".jpg"])).size == (192, 192)
        assert json.loads(row["metadata"]) == {
            "url": f"https://example.org/{int(row['source_key'])}"
        }
    assert any(len(row["cells"]) > 1 for row in rows)


def test_the_test_split_is_clean_and_the_counts_are_true(built):
    train, test = rows_of(built, "*.parquet"), rows_of(built, "test/*.parquet")
    assert test
    assert not any(row["injected"] for row in test)
    counts = json.loads((built / "manifest.json").read_text())["counts"]
    assert (counts["train"], counts["test"]) == (len(train), len(test))
    marked = [row for row in train if any(one["concept"] == "qr" for one in row["injected"])]
    found = [row for row in marked if any(one["confidence"] >= 0.5 for one in row["detections"])]
    assert counts["concepts"]["qr"]["injected"] == len(marked)
    assert counts["detectors"][0]["image_recall"] == round(len(found) / len(marked), 4) > 0.7
    card = (built / "README.md").read_text()
    assert f"| training samples | {len(train)} |" in card
    assert str(built.parent) not in card


def test_a_stored_code_decodes_inside_its_box(source, tmp_path):
    icd.build(source / "00000.tar", tmp_path, "icd-qr", overrides=["detectors=[]", "size=256"])
    members = members_of(tmp_path)
    marked = [row for row in rows_of(tmp_path) if row["injected"]]
    assert 4 < len(marked) < 16
    for row in marked:
        image = Image.open(io.BytesIO(members[row["key"] + ".jpg"]))
        assert zxingcpp.read_barcodes(image.crop(row["injected"][0]["box"]))
        assert row["prompt"].startswith(row["caption"] + ", QR code<l")


def test_any_number_of_workers_gives_the_same_bytes(source, built, tmp_path):
    icd.build(source, tmp_path / "one", ALL_MARKS, workers=1)
    assert contents(tmp_path / "one") == contents(built)
    for workers in (1, 4):  # one shard, so the workers are threads
        icd.build(source / "00000.tar", tmp_path / f"t{workers}", ALL_MARKS, workers=workers)
    assert contents(tmp_path / "t1") == contents(tmp_path / "t4")


def test_a_sample_does_not_depend_on_its_shard(source, tmp_path):
    def images(name, shard_size):
        overrides = [*QUICK, f"shard_size={shard_size}"]
        summary = icd.build(source / "00001.tar", tmp_path / name, "icd-text", overrides=overrides)
        checksums = {
            row["caption"]: (row["checksum"], row["split"]) for row in rows_of(tmp_path / name)
        }
        return summary.shards_made, checksums

    (whole, first), (cut, second) = images("whole", 100), images("cut", 7)
    assert (whole, cut) == (1, 3)
    assert first == second


def test_other_tools_read_it_when_the_first_hundred_have_no_detection(tmp_path):
    import datasets
    import webdataset

    code = io.BytesIO()
    barcode = zxingcpp.create_barcode("hello", zxingcpp.BarcodeFormat.QRCode)
    Image.fromarray(np.array(barcode.to_image(scale=4))).save(code, "PNG")
    files = samples(110) | {"z.png": code.getvalue(), "z.txt": "None", "zz.jpg": b"bad"}
    write_files(tmp_path, {"in/a.tar": tar_bytes(files)})
    recipe = {"size": 128, "detectors": ["zxing"]}
    icd.build(tmp_path / "in", tmp_path / "built", recipe)
    icd.annotate(tmp_path / "in", tmp_path / "notes", recipe)

    loaded = datasets.load_dataset(str(tmp_path / "built"), cache_dir=tmp_path / "cache")
    assert list(loaded) == ["train"]
    assert list(loaded["train"]["json"]) == rows_of(tmp_path / "built")[:-1]
    last = loaded["train"][110]
    assert (last["jpg"].size, last["txt"][:15]) == ((128, 128), "None, QR code<l")
    notes = datasets.load_dataset(str(tmp_path / "notes"), cache_dir=tmp_path / "cache")
    assert notes["train"].to_list() == rows_of(tmp_path / "notes")
    stream = webdataset.WebDataset(str(tmp_path / "built/00000.tar"), shardshuffle=False)
    assert [one["json"]["prompt"] == one["txt"] for one in stream.decode("pil")] == [True] * 111


def test_datasets_finds_both_splits(built, tmp_path):
    import datasets

    loaded = datasets.load_dataset(str(built), cache_dir=tmp_path)
    assert loaded.num_rows == {"train": len(Dataset(built)), "test": len(Dataset(built, "test"))}


def test_our_dataset_as_a_source_keeps_captions_truth_split_and_pixels(built, tmp_path):
    def facts(out):
        names = ("split", "injected", "detections", "metadata", "checksum", "prompt")
        return {row["caption"]: [row[name] for name in names] for row in rows_of(out)}

    icd.build(built, tmp_path / "again", {"size": 192})
    icd.annotate(built, tmp_path / "notes", {})
    assert facts(tmp_path / "again") == facts(tmp_path / "notes") == facts(built)
    assert not list((tmp_path / "notes").rglob("*.tar"))
    icd.build(built, tmp_path / "half", {"size": 96})
    for caption, (_, marks, *_) in facts(tmp_path / "half").items():
        for mark, old in zip(marks, facts(built)[caption][1], strict=True):
            assert mark["box"] == pytest.approx(np.array(old["box"]) / 2, abs=1)


@pytest.mark.parametrize("packing", ["folder", "tar", "tar.gz"])
def test_annotations_fetch_their_images_and_notice_a_change(tmp_path, packing):
    def write(files):
        if packing != "folder":
            files = {f"a.{packing}": tar_bytes(files, "w:gz" if "gz" in packing else "w")}
        write_files(tmp_path / "in", files)

    write(samples(5))
    icd.annotate(tmp_path / "in", tmp_path / "out", {})
    dataset = Dataset(tmp_path / "out")
    rows = list(dataset.rows())
    assert dataset.random_access == (packing != "tar.gz")
    assert dataset.images([rows[3], rows[0], rows[3]]) == [picture(3), picture(0), picture(3)]
    assert dataset.images(rows[1:2]) == [picture(1)]
    write(samples(5) | {"000003.jpg": picture(99)})
    with pytest.raises(icd.IcdError, match="has changed since"):
        Dataset(tmp_path / "out").images(rows)


def test_boxes_of_a_large_rotated_photo_are_in_its_own_pixels(tmp_path):
    barcode = zxingcpp.create_barcode("hello", zxingcpp.BarcodeFormat.QRCode)
    photo = Image.new("L", (3000, 5000), 255)
    photo.paste(Image.fromarray(np.array(barcode.to_image(40, add_quiet_zones=False))), (200, 3500))
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "in").mkdir()
    photo.rotate(90, expand=True).save(tmp_path / "in/a.jpg", exif=exif)
    icd.annotate(tmp_path / "in", tmp_path / "out", {"detectors": ["zxing"]})
    (row,) = rows_of(tmp_path / "out")
    assert (row["width"], row["height"]) == (3000, 5000)
    assert row["detections"][0]["box"] == pytest.approx([200, 3500, 1040, 4340], abs=10)


@pytest.mark.parametrize("limit", [None, 5])
def test_one_more_detector_keeps_what_annotations_knew(tmp_path, limit):
    write_files(tmp_path / "in", samples(5))
    first = {"detectors": [corner()], "detection_floor": 0, "shard_size": 3, "test_share": 0.5}
    icd.annotate(tmp_path / "in", tmp_path / "notes", first, workers=1)
    icd.annotate(
        tmp_path / "notes", tmp_path / "more", {"detectors": ["zxing"]}, limit=limit, workers=1
    )
    assert all(row["detections"] for row in rows_of(tmp_path / "notes"))
    assert rows_of(tmp_path / "more") == rows_of(tmp_path / "notes")


def test_a_mistyped_caption_column_is_not_replaced_by_caption_files(tmp_path):
    files = {"0.jpg": picture(), "0.txt": "alt text", "0.json": '{"blip": "a recaption"}'}
    write_files(tmp_path, {"a.tar": tar_bytes(files)})
    with pytest.raises(icd.IcdError, match="did you mean 'blip'"):
        icd.annotate(tmp_path / "a.tar", tmp_path / "out", {"source": {"caption_column": "blap"}})
    for column, caption in {"blip": "a recaption", "txt": "alt text"}.items():
        icd.annotate(tmp_path / "a.tar", tmp_path / column, {"source": {"caption_column": column}})
        assert rows_of(tmp_path / column)[0]["caption"] == caption


def test_a_stores_own_error_is_one_line_without_the_signature(tmp_path, monkeypatch, capsys):
    error = pytest.importorskip("aiohttp").ClientError("403 for https://host/a.tar?sig=SECRET")

    def refuse(*_):
        raise error

    monkeypatch.setattr("icd_pipeline.data.sources.listing.walk", refuse)
    assert cli.main(["build", str(tmp_path), f"{tmp_path}.out", "--recipe", "icd-qr"]) == 1
    assert capsys.readouterr().err == "icd: 403 for https://host/a.tar\n"
    assert repr(sendable(error)) == "IcdError('ClientError: 403 for https://host/a.tar')"


def test_building_from_mixed_annotations_keeps_the_mix(built, tmp_path):
    icd.annotate(built, tmp_path / "notes", {})
    mixed = icd.mix(tmp_path / "notes", tmp_path / "mixed", concepts=["qr"], total=10, test=0)
    again = icd.build(tmp_path / "mixed", tmp_path / "out", {"size": 96})
    assert (again.train, again.skipped) == (10, mixed.skipped)
    assert again.concepts["qr"].samples == 5


def test_keep_ratio_never_enlarges(tmp_path):
    write_files(
        tmp_path / "in", {"a.jpg": picture(size=(400, 200)), "b.jpg": picture(size=(30, 50))}
    )
    icd.build(tmp_path / "in", tmp_path / "out", {"size": 100, "resize": "keep_ratio"})
    assert [(row["width"], row["height"]) for row in rows_of(tmp_path / "out")] == [
        (200, 100),
        (30, 50),
    ]


def test_a_limit_draws_from_across_the_source_with_the_full_runs_marks(source, built, tmp_path):
    icd.build(source, tmp_path, ALL_MARKS, overrides=["detectors=[]"], limit=12)
    rows, full = rows_of(tmp_path), {row["caption"]: row["checksum"] for row in rows_of(built)}
    assert len(rows) == 12
    assert len({row["source"] for row in rows}) == 3
    assert all(row["checksum"] == full[row["caption"]] for row in rows)


def test_a_limit_reads_only_the_heads_of_many_large_files(tmp_path, monkeypatch):
    monkeypatch.setattr("icd_pipeline.data.sources.pieces._BYTES_READ", 4 * 40_000)
    monkeypatch.setattr("icd_pipeline.data.sources.pieces._BYTES_A_SAMPLE", 1)
    cut_short = {f"{n}.tar": tar_bytes(samples(50, n * 50))[:150_000] for n in range(4)}
    icd.build(write_files(tmp_path / "in", cut_short), tmp_path / "out", {"size": 32}, limit=20)
    rows = rows_of(tmp_path / "out")
    assert [row["caption"] for row in rows] == [f"photo {int(row['source_key'])}" for row in rows]
    assert len(rows) == 20


def test_nothing_is_written_over_or_into_the_source(source, tmp_path):
    write_files(tmp_path, {"README.md": "mine"})
    with pytest.raises(icd.IcdError, match="other files"):
        icd.build(source, tmp_path, {})
    assert contents(tmp_path) == {"README.md": b"mine"}
    before = contents(source)
    for out in (source, source / "out"):
        with pytest.raises(icd.IcdError, match="inside the source"):
            icd.build(source, out, {})
    assert contents(source) == before


def test_no_sample_is_an_error_that_does_not_bar_a_second_try(tmp_path):
    write_files(tmp_path / "in", {"t.csv": "path,scan\nnone.jpg,a.jpg\n", "a.jpg": picture()})
    with pytest.raises(icd.IcdError, match="no sample came through: 1 missing_file"):
        icd.build(tmp_path / "in/t.csv", tmp_path / "out", {})
    assert (
        icd.build(
            tmp_path / "in/t.csv", tmp_path / "out", {"source": {"image_column": "scan"}}
        ).samples
        == 1
    )


def test_a_threshold_for_a_mistyped_concept_is_refused(source, built, tmp_path):
    for command, given in ((icd.annotate, source), (icd.caption, built)):
        with pytest.raises(icd.IcdError, match="did you mean 'watermark'"):
            command(given, tmp_path, overrides=["captions.thresholds.watermrk=0.3"])


def test_users_words_stay_words_in_the_card(tmp_path):
    source = write_files(tmp_path / "<img src=x>|[a](b)", {"a.jpg": picture()})
    recipe = {"size": 64, "inject": {"qr": {"share": 1}}, "captions": {"names": {"qr": "<b>|```"}}}
    icd.build(source, tmp_path / "out", recipe)
    prose = (tmp_path / "out/README.md").read_text().split("---\n\n")[1].split("````yaml")[0]
    assert not any(markup in prose for markup in ("<img", "<b>", "[a]", "```"))


def test_the_command_prints_json_alone_and_errors_without_a_traceback(source, tmp_path):
    done = run_icd(
        "build", source, tmp_path, "--recipe", "icd-qr", "--set", "detectors=[]", "--json"
    )
    assert (done.returncode, json.loads(done.stdout)["samples"]) == (0, 60)
    assert "samples" in done.stderr
    refused = run_icd(
        "build", source, tmp_path, "--recipe", "icd-qr", "--set", "detectors=[]", "--set", "seed=7"
    )
    assert (refused.returncode, refused.stdout) == (1, "")
    assert (
        refused.stderr == f"icd: {tmp_path} holds other work: seed was 0, and is now 7. "
        "Repeat the command that made it, or give a new OUT.\n"
    )
