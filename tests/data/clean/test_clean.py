"""Marks here are rectangles of pure red, so the pixels of a copy tell whether one is left."""

import base64
import csv
import io
import json
import lzma
import os
import shlex
import tarfile
import tomllib
import zipfile
from contextlib import nullcontext
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import icd_pipeline as icd
from icd_pipeline.cli import main
from icd_pipeline.data.clean.windows import largest_window
from support.files import contents, tar_bytes, write_files
from support.red_marks import CENTRE, CORNER, TILES, annotated, in_this_process, photo, red

WAYS = ["drop", "crop", "mask"]
IMAGES = {
    "plain": photo(0),
    "corner": photo(1, CORNER),
    "centre": photo(2, CENTRE),
    "tiled": photo(3, TILES),
    "wide": photo(4, [(0, 0, 200, 100)]),
}
KEPT = {"drop": ["plain"], "crop": ["plain", "corner"], "mask": ["plain", "corner", "centre"]}
CROP = (200, 97)  # above the corner's mark, less a margin of 3


def opened(data):
    return Image.open(io.BytesIO(data))


def copied(out):
    return {name: data for name, data in contents(out).items() if not name.startswith(".icd-")}


def cleaned(source, way, **options):
    labels, out = source.parent / "labels", source.parent / f"out-{way}"
    if not labels.exists():
        annotated(source, labels)
    with nullcontext() if "workers" in options else in_this_process():
        return icd.clean(labels, out, way, **options), out


def check_image(name, image, way, mask=None):
    if way == "crop" and name == "corner":
        assert opened(image).size == CROP and not red(opened(image)).any()
    else:
        assert image == IMAGES[name]
    if way == "mask":
        hidden = np.array(opened(mask).convert("L")) == 0
        assert set(np.unique(opened(mask))) <= {0, 255}
        assert hidden[red(opened(image))].all()
        assert hidden.sum() == {"plain": 0, "corner": 43 * 23, "centre": 46 * 26}[name]


@pytest.fixture
def kohya(tmp_path):
    files = {"notes.md": "mine", "3_other/corner.png": photo(9), "3_other/corner.txt": "another"}
    for name, image in IMAGES.items():
        files |= {f"10_style/{name}.png": image, f"10_style/{name}.txt": f"a {name}\r\n"}
        files[f"10_style/{name}_0200x0120_flux.npz"] = "latents"
    return write_files(tmp_path / "source", files | {"10_style/broken.jpg": "no image"})


@pytest.mark.parametrize("way", WAYS)
def test_a_kohya_folder_keeps_its_layout(kohya, way):
    before = contents(kohya)
    summary, out = cleaned(kohya, way, workers=2)
    files = copied(out)
    for name in KEPT[way]:
        mask = files.pop(f"masks/10_style/{name}.png", None)
        check_image(name, files.pop(f"10_style/{name}.png"), way, mask)
        assert files.pop(f"10_style/{name}.txt") == f"a {name}\r\n".encode()
        latents = files.pop(f"10_style/{name}_0200x0120_flux.npz", None)
        assert (latents is None) == (way == "crop" and name == "corner")
    if way == "mask":
        del files["kohya-masked.toml"], files["masks/3_other/corner.png"]
    others = ("notes.md", "3_other/corner.png", "3_other/corner.txt")
    assert files == {name: before[name] for name in others}
    assert contents(kohya) == before
    assert summary.samples == len(KEPT[way]) + 1
    assert (
        summary.dropped
        == {"unreadable_image": 1}
        | {
            "drop": {"marked": 4},
            "crop": {"tiled": 1, "too_little_left": 2},
            "mask": {"tiled": 1, "too_little_left": 1},
        }[way]
    )


def test_kohya_finds_exactly_one_mask_for_each_image_by_the_printed_flags(kohya, capsys):
    labels, out = annotated(kohya, kohya.parent / "labels"), kohya.parent / 'my "copy"'
    assert main(["clean", str(labels), str(out), "--marked", "mask", "--workers", "1"]) == 0
    flags = next(line for line in capsys.readouterr().out.splitlines() if "--masked_loss" in line)
    (dataset,) = tomllib.loads(Path(shlex.split(flags)[-1]).read_text())["datasets"]
    assert [subset["num_repeats"] for subset in dataset["subsets"]] == [10, 3]
    for subset in dataset["subsets"]:
        images, masks = (
            {path.stem: Image.open(path).size for path in Path(subset[key]).glob("*.png")}
            for key in ("image_dir", "conditioning_data_dir")
        )
        assert images == masks and images


def test_ai_toolkit_walks_over_no_mask_and_finds_each_by_its_stem(tmp_path):
    files = {"a.png": IMAGES["corner"], "more/b.png": IMAGES["plain"]}
    summary, out = cleaned(write_files(tmp_path / "source", files), "mask", trainer="ai-toolkit")
    (entry,) = yaml.safe_load(summary.trainer_settings.partition("\n")[2])["datasets"]
    found = Path(entry["folder_path"]).rglob("*.png")
    images = sorted(path for path in found if path.parent.name != "_controls")
    assert images == [out / name for name in files]
    for name, path in zip(("corner", "plain"), images, strict=True):
        mask = Path(entry["mask_path"], f"{path.stem}.png").read_bytes()
        check_image(name, path.read_bytes(), "mask", mask)


def test_the_users_own_masks_are_joined_cropped_and_dropped(tmp_path):
    own = io.BytesIO()
    Image.fromarray(np.repeat([[0] * 10 + [255] * 190], 120, 0).astype(np.uint8)).save(own, "PNG")
    files = {"a.png": IMAGES["corner"], "a-masklabel.png": own.getvalue(), "b.png": photo(0)}
    source = write_files(tmp_path / "source", files)
    summary, out = cleaned(source, "mask", trainer="onetrainer")
    assert (np.array(Image.open(out / "a-masklabel.png")) == 0).sum() == 43 * 23 + 10 * 120
    assert (out / "b-masklabel.png").is_file() and '"unmasked_weight": 0' in str(summary)
    assert Image.open(cleaned(source, "crop")[1] / "a-masklabel.png").size == CROP
    assert list(copied(cleaned(source, "drop")[1])) == ["b.png"]


def test_two_images_cannot_share_a_mask(tmp_path):
    source = write_files(tmp_path / "source", {"a.png": photo(0), "a.webp": photo(1, kind="WEBP")})
    with pytest.raises(icd.IcdError, match=r"a\.png and a\.webp would share"):
        cleaned(source, "mask")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_photo_is_cropped_upright_and_masked_as_it_is_stored(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    image = photo(1, CORNER, "JPEG", exif=exif, quality=95, subsampling=0)
    source = write_files(tmp_path / "source", {"a.jpg": image})
    crop = Image.open(cleaned(source, "crop")[1] / "a.jpg")
    assert crop.format == "JPEG" and crop.getexif().get(274, 1) == 1 and not red(crop).any()
    assert crop.size == (CROP if orientation < 5 else CROP[::-1])
    mask = Image.open(cleaned(source, "mask")[1] / "masks/a.png")
    for load in (lambda picture: picture, ImageOps.exif_transpose):  # kohya's way, and the others'
        assert not np.array(load(mask))[red(load(opened(image)))].any()


@pytest.mark.parametrize(("kind", "mode"), [("PNG", "RGBA"), ("WEBP", "RGB"), ("TIFF", "RGB")])
def test_a_lossless_image_is_cropped_without_loss(tmp_path, kind, mode):
    image, data = opened(IMAGES["corner"]).convert(mode), io.BytesIO()
    image.save(data, kind, lossless=True)
    source = write_files(tmp_path / "source", {f"a.{kind.lower()}": data.getvalue()})
    crop = Image.open(cleaned(source, "crop")[1] / f"a.{kind.lower()}")
    assert crop.format == kind and np.array_equal(crop, image.crop((0, 0, *CROP)))


def img2dataset(folder):
    members, rows = {}, []
    for number, (name, image) in enumerate(IMAGES.items()):
        row = {"key": f"{number:09d}", "caption": name, "width": 200, "height": 120}
        members |= {f"{row['key']}.png": image, f"{row['key']}.json": json.dumps(row)}
        members |= {f"{row['key']}.txt": name, f"{row['key']}.npy": "embedding"}
        rows.append(row | {"status": "success"})
    rows.append({"key": "000000009", "status": "failed_to_download"})
    statistics = json.dumps({"count": 6, "successes": 5})
    write_files(folder, {"00000.tar": tar_bytes(members), "00000_stats.json": statistics})
    pq.write_table(pa.Table.from_pylist(rows), folder / "00000.parquet")
    return folder


def members(path):
    with tarfile.open(path) as tar:
        return [(member.name, member.isdir() or tar.extractfile(member).read()) for member in tar]


@pytest.mark.parametrize("way", WAYS)
def test_img2dataset_shards_keep_their_keys_members_and_index(tmp_path, way):
    import webdataset

    _, out = cleaned(img2dataset(tmp_path / "source"), way)
    assert sorted(copied(out)) == ["00000.parquet", "00000.tar", "00000_stats.json"]
    samples = list(webdataset.WebDataset(str(out / "00000.tar"), shardshuffle=False))
    *rows, failed = pq.read_table(out / "00000.parquet").to_pylist()
    assert failed["status"] == "failed_to_download"
    assert json.loads((out / "00000_stats.json").read_text())["successes"] == len(samples)
    for name, sample, row in zip(KEPT[way], samples, rows, strict=True):
        assert (sample["txt"], sample["npy"]) == (name.encode(), b"embedding")
        check_image(name, sample["png"], way, sample.get("mask.png"))
        assert row == json.loads(sample["json"]) | {"status": "success"}
        assert (row["key"], row["width"], row["height"]) == (
            sample["__key__"],
            *opened(sample["png"]).size,
        )


def test_a_tar_with_no_mark_is_the_same_bytes(tmp_path):
    source = write_files(
        tmp_path / "source", {"a.tar": tar_bytes({"0.png": photo(0), "0.txt": ""})}
    )
    assert copied(cleaned(source, "crop")[1]) == contents(source)


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zst"])
def test_an_unusual_tar(tmp_path, suffix):
    """Folders, long names, links to what is dropped, a table, and a second archive after it."""
    long, buffer = "d/" + "é" * 80, io.BytesIO()
    table = "file_name,text\n" + f"{long[2:]}.png,gone\nb.png,stays\n"
    files = {f"{long}.png": IMAGES["wide"], f"{long}.txt": b"shared", "d/b.png": IMAGES["plain"]}
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        folder, link = tarfile.TarInfo("d"), tarfile.TarInfo("d/b.txt")
        folder.type, link.type, link.linkname = tarfile.DIRTYPE, tarfile.LNKTYPE, f"{long}.txt"
        tar.addfile(folder)
        for name, data in (files | {"d/metadata.csv": table.encode()}).items():
            header = tarfile.TarInfo(name)
            header.size, header.mtime = len(data), 1.5
            tar.addfile(header, io.BytesIO(data))
        tar.addfile(link)
    joined = buffer.getvalue() + tar_bytes({"d/c.png": IMAGES["corner"], "d/c.txt": "again"})
    codec = {"": None, ".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(suffix)
    (tmp_path / "source").mkdir()
    with pa.output_stream(tmp_path / f"source/a.tar{suffix}", codec) as file:
        file.write(lzma.compress(joined) if suffix == ".xz" else joined)
    path = cleaned(tmp_path / "source", "drop")[1] / f"a.tar{suffix}"
    data = pa.input_stream(path, codec).read()
    (tmp_path / "plain.tar").write_bytes(lzma.decompress(data) if suffix == ".xz" else data)
    assert members(tmp_path / "plain.tar") == [
        ("d", True),
        ("d/b.png", IMAGES["plain"]),
        ("d/metadata.csv", b"file_name,text\nb.png,stays\n"),
        ("d/b.txt", b"shared"),
    ]


def test_a_key_that_comes_twice_is_two_samples(tmp_path):
    pairs = [("0.png", IMAGES["corner"]), ("0.txt", b"gone"), ("0.png", photo(0)), ("0.txt", b"")]
    source = write_files(tmp_path / "source", {"a.tar": tar_bytes(pairs)})
    assert members(cleaned(source, "drop")[1] / "a.tar") == pairs[2:]


@pytest.mark.parametrize("way", WAYS)
def test_a_zip_comes_back_as_a_zip(tmp_path, way):
    (tmp_path / "source").mkdir()
    with zipfile.ZipFile(tmp_path / "source/a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, image in IMAGES.items():
            archive.writestr(f"5_é/{name}.png", image)
            archive.writestr(f"5_é/{name}.txt", name)
    with zipfile.ZipFile(cleaned(tmp_path / "source", way)[1] / "a.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    for name in KEPT[way]:
        check_image(name, files.pop(f"5_é/{name}.png"), way, files.pop(f"masks/5_é/{name}.png", 0))
        assert files.pop(f"5_é/{name}.txt") == name.encode()
    assert not files


def test_an_archive_beside_its_unpacked_files_is_not_copied_with_its_marks(tmp_path):
    files = {"a.png": IMAGES["corner"], "b.png": IMAGES["plain"]}
    source = write_files(tmp_path / "source", files | {"all.tar": tar_bytes(files)})
    summary, out = cleaned(source, "drop")
    assert (list(copied(out)), summary.archives_left_out) == (["b.png"], ["all.tar"])


def test_other_pictures_in_a_row_are_cropped_alike(tmp_path):
    row = {"jpg": IMAGES["corner"], "depth": photo(5), "embedding": b"1234", "WIDTH": 200.0}
    pq.write_table(pa.Table.from_pylist([row | {"HEIGHT": 120.0}]), tmp_path / "a.parquet")
    (new,) = pq.read_table(cleaned(tmp_path / "a.parquet", "crop")[1] / "a.parquet").to_pylist()
    assert opened(new["depth"]).size == (new["WIDTH"], new["HEIGHT"]) == CROP
    assert new["embedding"] == b"1234"


def hub_dataset():
    import datasets

    images = [{"bytes": image, "path": f"{name}.png"} for name, image in IMAGES.items()]
    columns = {"image": images, "text": list(IMAGES), "id": [2**62 + n for n in range(5)]}
    return datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_table_keeps_its_columns(tmp_path, way, saved):
    import datasets

    source = tmp_path / ("source" if saved else "table.parquet")
    hub_dataset().save_to_disk(source) if saved else hub_dataset().to_parquet(source)
    (path,) = cleaned(source, way)[1].rglob("*.parquet")
    table = datasets.Dataset.from_parquet(str(path), cache_dir=tmp_path / "cache")
    masks = {"mask": datasets.Image()} if way == "mask" else {}
    assert dict(table.features) == dict(hub_dataset().features) | masks
    for name, row in zip(KEPT[way], pq.read_table(path).to_pylist(), strict=True):
        assert (row["text"], row["id"] - 2**62) == (name, list(IMAGES).index(name))
        assert row["image"]["path"] == f"{name}.png"
        check_image(name, row["image"]["bytes"], way, row.get("mask", {}).get("bytes"))


@pytest.mark.parametrize("way", WAYS)
def test_a_csv_of_base64(tmp_path, way):
    lines = [f"{name};{base64.b64encode(image).decode()}\n" for name, image in IMAGES.items()]
    write_files(tmp_path, {"table.csv": "caption;image\n" + "".join(lines)})
    text = (cleaned(tmp_path / "table.csv", way)[1] / "table.csv").read_text()
    for name, row in zip(KEPT[way], csv.DictReader(io.StringIO(text), delimiter=";"), strict=True):
        image, mask = (base64.b64decode(row.get(column, "")) for column in ("image", "mask"))
        check_image(name, image, way, mask)


def coco(names):
    numbers = {name: list(IMAGES).index(name) for name in names}
    images = [{"id": number, "file_name": f"{name}.png"} for name, number in numbers.items()]
    captions = [{"image_id": number, "caption": name} for name, number in numbers.items()]
    return json.dumps({"images": images, "annotations": captions})


def lines(template, header=""):
    return lambda names: header + "".join(template.replace("NAME", name) for name in names)


LISTS = {
    "metadata.jsonl": lines('{"file_name":"images/NAME.png",  "text": "é"}\n'),
    "metadata.csv": lines('images\\NAME.png;"two\nlines";007\r\n', "\ufeffMine\r\nfile;text;n\r\n"),
    "captions.tsv": lines('NAME\t"an open quote\n', "image\tcaption\n"),
    "captions.txt": lines("NAME.png,one\nNAME.png,two\n", "image,caption\n"),
    "meta_cap.json": lambda names: json.dumps({name: {"caption": name} for name in names}),
    "captions_train.json": coco,
    "pairs.json": lambda names: json.dumps([[f"{name}.png", name] for name in names]),
    "columns.json": lambda names: json.dumps({"image": list(names), "text": list(names)}),
    "Flickr.token.txt": lines("NAME.png#0\tone\nNAME.png#1\ttwo\n"),
}


@pytest.mark.parametrize("name", LISTS)
def test_a_file_of_captions_loses_the_dropped_images_and_nothing_else(tmp_path, name):
    files = {f"images/{stem}.png": image for stem, image in IMAGES.items()}
    source = write_files(tmp_path / "source", files | {name: LISTS[name](IMAGES)})
    assert copied(cleaned(source, "crop")[1])[name] == LISTS[name](KEPT["crop"]).encode()


@pytest.mark.parametrize("form", ["ABOVE/pictures/NAME.png", "../pictures/NAME.png", "NAME.png"])
def test_a_table_of_paths_leads_to_the_copies(tmp_path, form):
    folder = tmp_path / ("pictures" if "/" in form else "table")
    write_files(folder, {f"{name}.png": image for name, image in IMAGES.items()})
    table = lines(form.replace("ABOVE", str(tmp_path)) + ",NAME\n", "path,text\n")(IMAGES)
    write_files(tmp_path / "table", {"a.csv": table})
    labels, out = annotated(tmp_path / "table/a.csv", tmp_path / "labels"), tmp_path / "deep/out"
    icd.clean(labels, out, "crop", workers=1)
    rows = list(csv.DictReader(io.StringIO((out / "a.csv").read_text())))
    assert [row["text"] for row in rows] == KEPT["crop"]
    for row in rows:
        assert (out / row["path"]).resolve().is_relative_to(out)
        check_image(row["text"], (out / row["path"]).read_bytes(), "crop")


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("changed", ["plain.bmp", "marked.bmp", "new.bmp", "mended.bmp"])
def test_no_image_is_cleaned_by_a_stale_label(tmp_path, packed, changed):
    def write(files):
        write_files(tmp_path / "source", {"a.tar": tar_bytes(files)} if packed else files)
        for path in (tmp_path / "source").iterdir():
            os.utime(path, (1, 1))  # so that neither size nor time gives it away

    files = {"plain.bmp": photo(0, kind="BMP"), "marked.bmp": photo(1, CORNER, "BMP")}
    write(files | {"mended.bmp": b"broken"})
    annotated(tmp_path / "source", tmp_path / "labels")
    write(files | {"mended.bmp": b"broken", changed: photo(7, CENTRE, "BMP")})
    with pytest.raises(icd.IcdError, match=rf"(?s){changed[:-4]}\S* is new, or has.*icd annotate"):
        cleaned(tmp_path / "source", "drop")
    assert not copied(tmp_path / "out-drop")


def test_a_renamed_image_keeps_its_label(kohya):
    annotated(kohya, kohya.parent / "labels")
    (kohya / "10_style/corner.png").rename(kohya / "moved.png")
    check_image("corner", copied(cleaned(kohya, "crop")[1])["moved.png"], "crop")


def shards(tmp_path):
    tars = {
        f"{n}.tar": tar_bytes({f"{n}0.png": photo(n), f"{n}1.png": photo(n, CORNER)})
        for n in range(3)
    }
    return write_files(tmp_path / "source", tars)


def test_ranks_and_a_resumed_run_make_the_same_copy(tmp_path):
    source = shards(tmp_path)
    first, out = cleaned(source, "crop", rank=1, world_size=2)
    last, _ = cleaned(source, "crop", rank=0, world_size=2)
    assert (first.complete, last.complete, last.samples) == (False, True, 6)
    whole = copied(out)
    (out / "1.tar").rename(out / ".1.tar.0123.partial")
    again, _ = cleaned(source, "crop")
    assert (again.parts_made, again.parts_kept, again.samples) == (1, 2, 6)
    assert copied(out) == whole


def test_the_copy_follows_its_source_but_keeps_the_users_edits(kohya):
    _, out = cleaned(kohya, "drop")
    (kohya / "3_other/corner.png").unlink()
    (kohya / "10_style/plain.txt").write_text("a better caption")
    cleaned(kohya, "drop")
    assert not (out / "3_other/corner.png").exists()
    assert (out / "10_style/plain.txt").read_text() == "a better caption"
    (out / "10_style/plain.txt").write_text("edited in the copy")
    cleaned(kohya, "drop")
    (kohya / "notes.md").write_text("more")
    with pytest.raises(icd.IcdError, match=r"plain\.txt was edited"):
        cleaned(kohya, "drop")
    assert (out / "10_style/plain.txt").read_text() == "edited in the copy"


def test_an_object_store_gets_the_same_files(tmp_path):
    from upath import UPath

    source = write_files(tmp_path / "source", {"a.png": IMAGES["corner"], "a.txt": "a"})
    _, out = cleaned(source, "crop")
    icd.clean(tmp_path / "labels", "memory://cleaned", "crop", workers=1)
    for name, data in copied(out).items():
        assert UPath("memory://cleaned", name).read_bytes() == data


def test_settings_choose_what_is_a_mark_and_how_much_must_be_left(kohya, tmp_path):
    labels = annotated(kohya, tmp_path / "labels")
    assert icd.clean(labels, tmp_path / "a", "crop", min_area=0.3, workers=1).cropped == 2
    assert icd.clean(labels, tmp_path / "b", "crop", min_area=0.9, workers=1).cropped == 0
    assert icd.clean(labels, tmp_path / "c", threshold=0.95, workers=1).samples == 6
    assert icd.clean(labels, tmp_path / "d", concepts="qr", workers=1).samples == 6


def test_a_copy_that_came_out_empty_does_not_bar_another_try(tmp_path):
    source = write_files(tmp_path / "source", {"d/a.png": IMAGES["corner"], "d/notes.md": "mine"})
    with pytest.raises(icd.IcdError, match="no sample came through"):
        cleaned(source, "drop")
    assert icd.clean(tmp_path / "labels", tmp_path / "out-drop", "crop").cropped == 1


def test_what_is_refused(kohya, tmp_path):
    _, out = cleaned(kohya, "drop")
    labels, new = tmp_path / "labels", tmp_path / "new"
    icd.build(kohya, tmp_path / "built", {"size": 32}, workers=1)
    annotated(kohya, tmp_path / "preview", limit=2)
    before = contents(tmp_path)
    for arguments, message in (
        ((labels, out, "crop"), "marked was drop, and is now crop"),
        ((labels, kohya), "inside"),
        ((labels, kohya / "copy"), "inside"),
        ((labels, tmp_path), "already holds other files"),
        ((labels, new, "masks"), "did you mean 'mask'"),
        ((tmp_path / "built", new), "built images"),
        ((tmp_path / "preview", new), "--limit"),
    ):
        with pytest.raises(icd.IcdError, match=message):
            icd.clean(*arguments)
    assert contents(tmp_path) == before


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 6)] * 2, *[st.integers(1, 3)] * 2), max_size=5))
def test_the_window_is_free_and_as_large_as_any(marks):
    boxes = [(x, y, min(x + across, 9), min(y + down, 7)) for x, y, across, down in marks]
    taken = np.zeros((7, 9), bool)
    for x0, y0, x1, y1 in boxes:
        taken[y0:y1, x0:x1] = True
    rows, columns = (list(combinations(range(side + 1), 2)) for side in taken.shape)
    windows = (taken[y0:y1, x0:x1] for y0, y1 in rows for x0, x1 in columns)
    x0, y0, x1, y1 = largest_window(boxes, (9, 7))
    assert not taken[y0:y1, x0:x1].any()
    assert (x1 - x0) * (y1 - y0) == max(window.size for window in windows if not window.any())
