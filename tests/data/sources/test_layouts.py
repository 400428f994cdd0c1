"""Datasets as trainers, benchmarks and scrapers lay them out, loose and in archives."""

import io
import json
import logging
import os
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import icd_pipeline as icd
from icd_pipeline.data.samples import read_samples
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.recipe import load_recipe
from support.files import picture, samples, tar_bytes, write_files

A, B, MASK = picture(1), picture(2), picture(3, kind="PNG")
BOTH = [("a boat", B), ("a kite", A)]


def read(source, **settings):
    found = read_samples(source, SourceSettings(**settings))
    pairs = [(s.caption, s.image if s.status == "success" else s.status) for s in found]
    return sorted(pairs, key=str)


def zip_bytes(files, method=zipfile.ZIP_DEFLATED, streamed=False):
    class Pipe(io.BytesIO):
        def seek(self, *arguments):
            raise OSError

    buffer = Pipe() if streamed else io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


def chat(answer):
    return [{"from": "human", "value": "<image>\nDescribe it."}, {"from": "gpt", "value": answer}]


@pytest.fixture(params=["folder", "tar", "zip"])
def lay_out(request, tmp_path):
    pack = {"tar": tar_bytes, "zip": zip_bytes}.get(request.param)
    return lambda files: write_files(
        tmp_path, {f"d.{request.param}": pack(files)} if pack else files
    )


@pytest.fixture
def said():
    messages, log = [], logging.getLogger("icd_pipeline")
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    log.addHandler(handler)
    yield messages
    log.removeHandler(handler)


COCO = {
    "images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}],
    "annotations": [{"image_id": 2, "caption": "a boat"}, {"image_id": 1, "caption": "a kite"}],
}
CAPTION_FILES = {
    "meta_cap.json": json.dumps({"a": {"caption": "a kite"}, "b": {"caption": "a boat"}}, indent=1),
    "meta_lat.json": json.dumps(
        {"D:\\me\\photos\\a.jpg": {"caption": "a kite"}, "/me/photos/b.jpg": {"tags": "a boat"}}
    ),
    "all.json": json.dumps({"a.jpg": "a kite", "b.jpg": ["a boat", "a ship"]}),
    "annotations/captions_train.json": json.dumps(COCO),
    "karpathy.json": json.dumps(
        {
            "images": [
                {"filepath": "photos", "filename": name, "sentences": [{"tokens": [], "raw": text}]}
                for name, text in (("a.jpg", "a kite"), ("b.jpg", "a boat"))
            ]
        }
    ),
    "llava.json": json.dumps(
        [
            {"id": "0", "image": "a.jpg", "conversations": chat("a kite")},
            {"id": "1", "image": "b.jpg", "conversations": chat("a boat")},
        ]
    ),
    "filter_cap.json": json.dumps(
        {
            "annotations": [
                {"image_id": "a", "caption": "a kite"},
                {"image_id": "b", "caption": "a boat"},
            ]
        }
    ),
    "pandas.json": json.dumps(
        {"file": {"0": "a.jpg", "1": "b.jpg"}, "text": {"0": "a kite", "1": "a boat"}}
    ),
    "metadata.json": lines(
        {"file_name": "a.jpg", "text": "a kite"}, {"file_name": "b", "text": "a boat"}
    ),
    "juicer.jsonl": lines(
        {"images": ["photos/a.jpg"], "text": "<__dj__image>\na kite <|__dj__eoc|>"},
        {"images": ["photos/b.jpg"], "text": "a boat"},
    ),
    "captions.txt": "image,caption\na.jpg,a kite\nb.jpg,a boat\n",
    "Flickr8k.token.txt": "a.jpg#0\ta kite\r\nb.jpg#0\ta boat\r\n",
    "results.csv": "image_name| comment_number| comment\na.jpg| 0| a kite\nb.jpg| 0| a boat\n",
    "list.txt": "photos/a.jpg a kite\nphotos/b.jpg a boat\n",
    "titled.txt": 'My photos\n\n"a.jpg"\t0\t"a kite"\n"b.jpg"\t0\t"a boat"\n',
    "bare.tsv": "a.jpg\ta kite\nb.jpg\ta boat\n",
    "ids.csv": "id,caption\na,a kite\nb,a boat\n",
}
PHOTOS = {"photos/a.jpg": A, "photos/b.jpg": B}


@pytest.mark.parametrize("name", CAPTION_FILES)
def test_one_file_of_captions_beside_the_images(lay_out, name):
    assert read(lay_out(PHOTOS | {name: CAPTION_FILES[name]})) == BOTH


@pytest.mark.parametrize("name", CAPTION_FILES)
def test_one_file_of_captions_as_the_source(tmp_path, name):
    assert read(write_files(tmp_path, PHOTOS | CAPTION_FILES) / name) == BOTH


CAPTIONED = {"images/a.jpg": A, "images/a.txt": "a kite"}
KITE = [("a kite", A)]
LAYOUTS = {
    **{
        name: (CAPTIONED | {name: MASK}, KITE)
        for name in (
            *("masks/a.png", "masks/images/a.png", "conditioning_images/a.jpg"),
            *("images/_controls/a.png", "images/a-masklabel.png", "images/a-condlabel.png"),
            *("images/a_mask.png", "images/a.mask.png", "masks/a_mask.png", "depth/a.png"),
        )
    },
    "masks of uncaptioned and of deleted images": (
        {"a.jpg": A, "masks/a.png": MASK, "masks/gone.png": MASK},
        [("", A)],
    ),
    "photos of masks": ({"hats/1.jpg": A, "masks/1.jpg": B}, [("", A), ("", B)]),
    "a class named normal": (
        {"train/flawed/1.png": A, "train/normal/1.png": MASK},
        [("", A), ("", MASK)],
    ),
    "masks as JPEGs": ({"train/images/1.jpg": A, "train/masks/1.jpg": B}, [("", A)]),
    "a face mask": ({"face.jpg": A, "face_mask.jpg": B}, [("", A), ("", B)]),
    "a mask with a caption": (
        CAPTIONED | {"masks/a.png": MASK, "masks/a.txt": "Venice"},
        [*KITE, ("Venice", MASK)],
    ),
    "ControlNet's pairs": (
        {
            "source/0.png": MASK,
            "target/0.png": A,
            "prompt.json": lines(
                {"source": "source/0.png", "target": "target/0.png", "prompt": "a kite"}
            ),
        },
        KITE,
    ),
    "two views": (
        {"000.left.png": A, "000.right.png": B, "000.mask.png": MASK, "000.txt": "a kite"},
        [("a kite", A), ("a kite", B)],
    ),
    "two images in a row": (
        PHOTOS | {"metadata.jsonl": lines({"images": ["a.jpg", "b.jpg"], "text": "a kite"})},
        [("a kite", A), ("a kite", B)],
    ),
    "a table for each split": (
        {
            "train2017/a.jpg": A,
            "val2017/a.jpg": B,
            "val2017/b.jpg": MASK,
            "annotations/captions_train2017.json": json.dumps(COCO),
        },
        [*KITE, ("a boat", "missing_file"), ("", B), ("", MASK)],
    ),
    "a name that two folders have": (
        {"x/a.jpg": A, "y/a.jpg": B, "metadata.csv": "file_name,text\na.jpg,a kite"},
        [("a kite", "ambiguous_file"), ("", A), ("", B)],
    ),
    "a lost image's namesake in another folder": (
        {"dogs/a.jpg": A, "metadata.csv": "file_name,text\ncats/a.jpg,a cat"},
        [("a cat", "missing_file"), ("", A)],
    ),
    "a caption file wins, and a lost image is counted once": (
        CAPTIONED
        | dict.fromkeys(("meta_cap.json", "meta_lat.json"), '{"a": "stale", "b": "a boat"}'),
        [*KITE, ("a boat", "missing_file")],
    ),
    "JSON that has lost its image": (
        CAPTIONED | {"b.json": '{"caption": "a boat"}', "info.json": '{"description": "Kites"}'},
        [*KITE, ("a boat", "no_image")],
    ),
    "lists that hold no captions": (
        {"a.jpg": A, "sums.json": '{"a.jpg": "d41d8cd9"}', "reviews.csv": "id,text\n7,very good"},
        [("", A)],
    ),
}


@pytest.mark.parametrize(("files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_what_is_a_sample(lay_out, files, expected):
    assert read(lay_out(files)) == sorted(expected, key=str)


@pytest.mark.parametrize(
    "fields",
    [
        {"description": "", "title": "a kite"},
        {"caption": None, "text": " ", "alt": "a kite"},
        {"captions": [{"model": "blip", "text": "a kite"}]},
        {"caption": {"blip": "", "llava": "a kite", "score": 0.3}},
        {"caption": ["", ["a kite"]]},
        {"conversations": chat("a kite")},
        {"texts": [{"user": "What is it?", "assistant": "a kite"}]},
        {
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "What is it?"}]},
                {"role": "assistant", "content": [{"type": "text", "text": "a kite"}]},
            ]
        },
    ],
    ids=str,
)
def test_a_caption_of_any_shape_is_its_text(tmp_path, fields):
    write_files(tmp_path, {"loose/a.jpg": A, "loose/a.json": json.dumps(fields)})
    assert read(tmp_path / "loose") == KITE


def test_a_parquet_list_of_images_beside_a_condition(tmp_path):
    row = {"conditioning_image": MASK, "images": [{"bytes": A, "path": None}], "text": "a kite"}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "a.parquet")
    (sample,) = read_samples(tmp_path)
    assert (sample.caption, sample.image, sample.metadata) == ("a kite", A, {})


@pytest.mark.parametrize(
    ("cells", "captions"),
    [
        (['"Starry night, a', 'a monitor of 24"'], None),
        (['"Starry night" by Van Gogh', '"Hello"'], None),
        (['"a 12"" plate"', '"two\nlines"'], ['a 12" plate', "two\nlines"]),  # as pandas writes
    ],
)
def test_a_tsv_has_no_quoting(tmp_path, cells, captions):
    table = f"file_name\ttext\na.jpg\t{cells[0]}\nb.jpg\t{cells[1]}\n"
    write_files(tmp_path, {"a.jpg": A, "b.jpg": B, "metadata.tsv": table})
    assert [sample.caption for sample in read_samples(tmp_path)] == (captions or cells)


def test_missing_captions_name_an_image_and_the_files_passed_over(lay_out, said):
    read(lay_out({"a.jpg": A, "notes.csv": "picture no,blurb\n1,a kite", "captions.yaml": "a: b"}))
    (message,) = said
    assert all(word in message for word in ("has no caption", "notes.csv", "captions.yaml"))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_whole_damaged_and_cut(tmp_path, method, streamed):
    files = {
        "é/a.jpg": A,
        "é/a.txt": "a kite",
        "b.jpg": B,
        "b.txt": "a boat",
        "__MACOSX/._a.jpg": "",
    }
    data = zip_bytes(files, method, streamed)
    write_files(tmp_path, {"in/d.zip": data})
    icd.annotate(tmp_path / "in", tmp_path / "out", {"detectors": []}, workers=1)
    assert read(tmp_path / "in") == read(tmp_path / "out") == BOTH
    write_files(tmp_path, {"in/d.zip": data[:900] + bytes([data[900] ^ 1]) + data[901:]})
    assert read(tmp_path / "in") == [("a boat", B), ("a kite", "unreadable_image")]
    write_files(tmp_path, {"in/d.zip": data[:-50]})
    with pytest.raises(icd.IcdError, match=r"d\.zip is cut short"):
        read(tmp_path / "in")


@pytest.mark.parametrize("name", ["photos.tar", "photos.zip"])
def test_an_archive_beside_its_unpacked_files_is_read_once(tmp_path, name):
    pack = tar_bytes if name.endswith("tar") else zip_bytes
    table = "file_name,text\nphotos/a.jpg,a kite\nphotos/b.jpg,a boat"
    write_files(tmp_path, PHOTOS | {name: pack(PHOTOS), "photos.csv": table})
    assert read(tmp_path) == BOTH
    write_files(tmp_path, {name: pack(PHOTOS | {"photos/c.png": MASK})})  # partly unpacked
    assert ("", MASK) in read(tmp_path)


def test_zeros_in_a_tar_are_padding_or_a_fault(tmp_path):
    data = tar_bytes(samples(12))
    write_files(tmp_path, {"a.tar": data + bytes(-len(data) % (1 << 18))})  # tar -b 512
    assert len(read(tmp_path)) == 12
    with tarfile.open(tmp_path / "a.tar") as tar:
        starts = [member.offset for member in tar]
    hole = data[: starts[3]] + bytes(starts[27] - starts[3]) + data[starts[27] :]
    for damaged in (data[: starts[9]].ljust(len(data), b"\0"), hole):
        write_files(tmp_path, {"a.tar": damaged})
        with pytest.raises(icd.IcdError, match=r"a\.tar.*only zeros"):
            read(tmp_path)


def test_a_stray_byte_is_named_by_its_line_and_settled(tmp_path):
    table = "file_name,text\na.jpg,un café à Paris\n".encode() + b"b.jpg,caf\xe9\n"
    write_files(tmp_path, {"a.jpg": A, "b.jpg": B, "metadata.csv": table})
    with pytest.raises(icd.IcdError, match=r"metadata\.csv: line 3.*source\.encoding"):
        read(tmp_path)
    assert read(tmp_path, encoding="cp1252") == [("café", B), ("un café à Paris", A)]


@pytest.mark.parametrize(
    ("encoding", "captions"),
    [
        ("gbk", ["一只猫", "小狗", "微笑", "风景", "一朵花", "山水画", "1girl, 长发"]),
        ("cp932", ["猫", "犬", "花火", "猫の写真", "ネコ"]),
    ],
)
def test_short_captions_are_right_or_skipped_and_then_settled(tmp_path, encoding, captions):
    files = {"utf8.jpg": A, "utf8.txt": "公园里的一只猫"}
    for number, caption in enumerate(captions):
        files |= {f"{number}.jpg": A, f"{number}.txt": caption.encode(encoding)}
    expected = [*captions, files["utf8.txt"]]
    found = list(read_samples(write_files(tmp_path, files)))
    for sample, caption in zip(found, expected, strict=True):
        if sample.caption != caption:
            assert sample.status == "unclear_encoding"
            assert sample.error_message.startswith(sample.source.replace("jpg", "txt: line 1"))
    assert sum(sample.status == "success" for sample in found) > len(found) / 2
    assert [
        s.caption for s in read_samples(tmp_path, SourceSettings(encoding=encoding))
    ] == expected


def test_an_encoding_is_checked_and_stored_only_if_set():
    assert "encoding" not in load_recipe().model_dump()["source"]
    assert load_recipe(None, ["source.encoding=GBK"]).model_dump()["source"]["encoding"] == "gbk"
    with pytest.raises(icd.IcdError, match="no encoding"):
        load_recipe(None, ["source.encoding=base64"])


@pytest.mark.parametrize("text", ["size: " + "[" * 2000 + "]" * 2000, "size: &a [*a]"], ids=len)
def test_a_recipe_without_end_is_refused(tmp_path, text):
    with pytest.raises(icd.IcdError):
        load_recipe(write_files(tmp_path, {"deep.yaml": text}) / "deep.yaml")


def test_the_summary_says_where_captions_are_missing_or_unclear(tmp_path):
    members = {"a.jpg": A, "b.jpg": B, "b.txt": "猫".encode("cp932")}
    write_files(tmp_path, {"in/d.tar": tar_bytes(members), "in/captions.txt": "a.jpg,a kite"})
    summary = str(icd.annotate(tmp_path / "in", tmp_path / "out", {"detectors": []}, workers=1))
    for words in ("such as a in d.tar", "captions: captions.txt", "b in d.tar: line 1"):
        assert words in summary


def test_a_speck_is_not_enlarged(tmp_path):
    write_files(
        tmp_path / "in",
        {"a.jpg": A, "b.jpg": picture(size=(1, 1)), "c.jpg": picture(size=(300, 2))},
    )
    summary = icd.build(tmp_path / "in", tmp_path / "out", {"size": 64}, workers=1)
    assert (summary.samples, summary.skipped) == (1, {"too_small": 2})


def test_a_folder_whose_name_is_not_text(tmp_path):
    source = write_files(tmp_path / os.fsdecode(b"caf\xe9"), CAPTIONED)
    for _ in range(2):
        icd.annotate(source, tmp_path / "out", {"detectors": []}, workers=1)
    assert read(tmp_path / "out") == KITE
