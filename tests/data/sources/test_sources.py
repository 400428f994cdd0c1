import base64
import io
import json
import os
import random
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from icd_pipeline import IcdError
from icd_pipeline.data.samples import read_samples
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import open_source
from support.files import picture, samples, tar_bytes, write_files, write_shards

A, B, C = picture(1), picture(2), picture(3, kind="PNG")


def read(source, **settings):
    """Each sample as (caption, image), with the reason in place of a skipped one's image."""
    return [
        (one.caption, one.image if one.status == "success" else one.status)
        for one in read_samples(source, SourceSettings(**settings))
    ]


LAYOUTS = {
    "dotted names": (
        {"p.v1.jpg": A, "p.v1.txt": "one", "p.v2.jpg": B, "p.v2.txt": "two", "p.png": C},
        {("one", A), ("two", B), ("", C)},
    ),
    "a mask and an embedding": (
        {"000.jpg": A, "000.seg.png": C, "000.npy": b"\x93", "000.txt": "one"},
        {("one", A)},
    ),
    "an uncaptioned second version": (
        {"p.jpg": A, "p.txt": "one", "p.v2.jpg": B},
        {("one", A), ("", B)},
    ),
    "captions named after the whole image": (
        {"p.jpg": A, "p.png": C, "p.jpg.txt": "one", "p.png.txt": "two"},
        {("one", A), ("two", C)},
    ),
    "a role in the image's name": ({"000.image.jpg": A, "000.txt": "one"}, {("one", A)}),
    "upper case": ({"IMG_1.JPG": A, "IMG_1.TXT": "one\r\n"}, {("one", A)}),
    "captions in JSON": (
        {"0.jpg": A, "0.json": '{"TEXT": "one"}', "1.jpg": B, "1.json": '{"caption": null}'},
        {("one", A), ("", B)},
    ),
    "half an emoji": (
        {"0.jpg": A, "0.json": r'{"caption": "\ud83c\udf82 \\ud83d \ud83d"}'},
        {("🎂 \\ud83d \ufffd", A)},
    ),
    "damaged JSON": ({"0.jpg": A, "0.json": "{"}, {("", "unreadable_metadata")}),
    "a caption alone": ({"a.jpg": A, "b.txt": "lost"}, {("", A), ("lost", "no_image")}),
    "litter": (
        {"a.jpg": A, "._a.jpg": b"x", "__MACOSX/b.jpg": b"x", "README.txt": "hi", "s.json": "{}"},
        {("", A)},
    ),
    "an endless caption": (
        {"a.jpg": A, "a.txt": "x" * 100_001},
        {("x" * 100_000, "caption_too_long")},
    ),
}


@pytest.mark.parametrize("packed", [False, True], ids=["folder", "tar"])
@pytest.mark.parametrize(("files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_files_pair_up(tmp_path, files, expected, packed):
    write_files(tmp_path, {"data.tar": tar_bytes(files)} if packed else files)
    assert sorted(read(tmp_path), key=str) == sorted(expected, key=str)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_caption_in_any_usual_encoding(tmp_path, encoding):
    write_files(tmp_path, {"a.jpg": A, "a.txt": "un café près de l’été".encode(encoding)})
    assert read(tmp_path) == [("un café près de l’été", A)]


@pytest.mark.parametrize(
    ("caption", "encoding"),
    [("Кошка сидит на окне", "cp1251"), ("猫が座っている写真", "cp932"), ("12” – €5", "cp1252")],
)
def test_a_caption_in_a_windows_code_page(tmp_path, caption, encoding):
    write_files(tmp_path, {"a.jpg": A, "a.txt": caption.encode(encoding)})
    assert read(tmp_path) == [(caption, A)]


@pytest.mark.parametrize("seed", range(5))
def test_member_order_does_not_matter(tmp_path, seed):
    members = list(samples(12).items())
    random.Random(seed).shuffle(members)
    write_files(tmp_path, {"a.tar": tar_bytes(members)})
    assert set(read(tmp_path)) == {(f"photo {n}", picture(n)) for n in range(12)}


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_tars_whole_and_cut(tmp_path, suffix):
    if suffix == "zst":
        data = pa.compress(tar_bytes(samples(3)), "zstd", asbytes=True)
    else:
        data = tar_bytes(samples(3), f"w:{suffix}")
    write_files(tmp_path, {f"a.tar.{suffix}": data})
    assert read(tmp_path) == [(f"photo {n}", picture(n)) for n in range(3)]
    write_files(tmp_path, {f"a.tar.{suffix}": data[: len(data) // 2]})
    with pytest.raises(IcdError, match=f"a.tar.{suffix}"):
        read(tmp_path)


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_every_kind_of_header(tmp_path, form):
    names = ["a.jpg", "é/b.jpg", "d" * 90 + "/" + "c" * 90 + ".jpg"]
    with tarfile.open(tmp_path / "a.tar", "w", format=form) as tar:
        for index, name in enumerate(names):
            header = tarfile.TarInfo(name)
            header.size, header.mtime = len(picture(index)), 1.5
            tar.addfile(header, io.BytesIO(picture(index)))
        for name, kind, target in (("h.jpg", b"1", "a.jpg"), ("é/s.jpg", b"2", "b.jpg")):
            header = tarfile.TarInfo(name)
            header.type, header.linkname = kind, target
            tar.addfile(header)
    found = {one.source_key + ".jpg": one.image for one in read_samples(tmp_path)}
    assert found == dict(
        zip([*names, "h.jpg", "é/s.jpg"], map(picture, [0, 1, 2, 0, 1]), strict=True)
    )


def test_joined_tars_with_the_same_keys_lose_nothing(tmp_path):
    first, second = {"0.jpg": A}, {"0.jpg": B, "0.txt": "two"}
    write_files(tmp_path, {"all.tar": tar_bytes(first) + tar_bytes(second)})
    assert read(tmp_path) == [("", A), ("two", B)]


def test_a_tar_cut_at_any_block_or_with_any_bad_header_is_an_error(tmp_path):
    data = tar_bytes(samples(2))
    end = -(-len(data.rstrip(b"\0")) // 512) * 512
    damaged = [data[:cut] for cut in range(0, end + 1, 256)]
    headers = [at for at in range(0, end, 512) if data[at + 257 : at + 262] == b"ustar"]
    damaged += [data[:at] + b"?" + data[at + 1 :] for at in headers]
    for variant in damaged:
        write_files(tmp_path, {"cut.tar": variant})
        with pytest.raises(IcdError, match=r"cut\.tar"):
            read(tmp_path)


def test_patterns(tmp_path):
    write_shards(tmp_path / "s", 3, 1)
    assert [caption for caption, _ in read(f"{tmp_path}/s/{{00000..00001}}.tar")] == [
        "photo 0",
        "photo 1",
    ]
    assert len(read(f"{tmp_path}/s/*.tar")) == 3
    with pytest.raises(IcdError, match=r"00003\.tar is missing"):
        read(f"{tmp_path}/s/{{00000..00003}}.tar")
    with pytest.raises(IcdError, match="more than"):
        read(f"{tmp_path}/s/{{0..99999999999}}.tar")


SHEETS = {
    "plain": 'file_name,text\na.jpg,"Äpfel, 12"" groß"\nsub/b.jpg,007\n',
    "Excel": 'sep=;\r\nFile Name;Caption;\r\na.jpg;"Äpfel, 12"" groß";\r\n;;\r\nsub\\b.jpg;007;',
    "tabs under a title": 'Photo\n\nfile_name\ttext\nA.JPG\tÄpfel, 12" groß\n./sub/b.jpg\t007\n',
    "spaces": 'file_name, text\na.jpg , "Äpfel, 12"" groß"\n\nsub/b.jpg, 007\n',
    "old Mac": 'text,file_name\r"Äpfel, 12"" groß",a.jpg\r007,sub/b.jpg\r',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("sheet", SHEETS.values(), ids=SHEETS)
def test_metadata_reads_the_same_however_it_was_saved(tmp_path, sheet, encoding):
    write_files(tmp_path, {"a.jpg": A, "sub/b.jpg": B, "metadata.csv": sheet.encode(encoding)})
    assert read(tmp_path) == [('Äpfel, 12" groß', A), ("007", B)]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"metadata.csv": "file_name,text\na.jpg,pears, plums\n"}, "line 2.*more cells"),
        ({"metadata.csv": 'file_name,text\na.jpg,"open\nb.jpg,two\n'}, "metadata.csv, line"),
        ({"metadata.csv": "a.jpg,a pear\n"}, "no header"),
        ({"metadata.jsonl": '{"file_name": "a.jpg"}\n{oops\n'}, "line 2"),
        ({"metadata.csv": "file_name\na.jpg", "metadata.jsonl": '{"file_name": "a.jpg"}'}, "both"),
    ],
)
def test_ambiguous_metadata_names_the_cause(tmp_path, files, words):
    with pytest.raises(IcdError, match=words):
        read(write_files(tmp_path, {"a.jpg": A, **files}))


def test_metadata_loses_neither_rows_nor_unlisted_images(tmp_path):
    rows = [
        {"file_name": "a.jpg", "text": "one", "licence": "CC0"},
        {"file_name": "a.jpg", "text": "again"},
        {"file_name": "gone.jpg", "text": "lost"},
    ]
    lines = "\n".join(map(json.dumps, rows))
    write_files(tmp_path, {"x/a.jpg": A, "x/metadata.jsonl": lines, "b.jpg": B, "b.txt": "two"})
    assert read(tmp_path) == [("one", A), ("again", A), ("lost", "missing_file"), ("two", B)]
    assert next(read_samples(tmp_path)).metadata == {"licence": "CC0"}


@pytest.mark.parametrize(
    "cells",
    [
        [A, C],
        [{"bytes": A, "path": "x.jpg"}, {"bytes": C, "path": None}],
        ["in/a.jpg", "in/c.png"],
        [base64.b64encode(A).decode(), "data:image/png;base64," + base64.b64encode(C).decode()],
    ],
    ids=["bytes", "struct", "paths", "base64"],
)
def test_a_table_with_chosen_columns(tmp_path, cells):
    write_files(tmp_path, {"in/a.jpg": A, "in/c.png": C})
    table = pa.table({"scan": cells, "caption": ["no", "no"], "blip": ["one", "two"]})
    pq.write_table(table, tmp_path / "t.parquet")
    chosen = {"image_column": "scan", "caption_column": "blip"}
    assert read(tmp_path / "t.parquet", **chosen) == [("one", A), ("two", C)]
    with pytest.raises(IcdError, match="did you mean 'blip'"):
        read(tmp_path / "t.parquet", image_column="scan", caption_column="blap")


def test_a_csv_of_paths_beside_or_without_its_images(tmp_path):
    write_files(tmp_path, {"in/a.jpg": A, "in/b.jpg": B})
    write_files(
        tmp_path, {"t/list.csv": f"path,caption\n../in/a.jpg,one\n{tmp_path}/in/b.jpg,two\n"}
    )
    assert read(tmp_path / "t/list.csv") == read(tmp_path / "t") == [("one", A), ("two", B)]
    assert read(tmp_path) == [("one", A), ("two", B)]


ONE = "file_name,text\na.jpg,one\n"
TABLES = {
    "a blank first path": (
        {"a.jpg": A, "metadata.csv": "file_name,text\n,none\na.jpg,one\n"},
        [("none", "no_image"), ("one", A)],
    ),
    "columns that only sound like images": (
        {"a.jpg": A, "metadata.csv": "image,bytes,file_name,text\n7,123,a.jpg,one\n"},
        [("one", A)],
    ),
    "bare names for images/": ({"Images/a.jpg": A, "metadata.csv": ONE}, [("one", A)]),
    "a lost image with a namesake": (
        {"a.jpg": B, "x/metadata.csv": ONE},
        [("one", "missing_file"), ("", B)],
    ),
}


@pytest.mark.parametrize("mode", [None, "w", "w:gz"])
@pytest.mark.parametrize(("files", "expected"), TABLES.values(), ids=TABLES)
def test_metadata_finds_its_images_in_a_folder_and_in_a_tar(tmp_path, files, expected, mode):
    write_files(tmp_path, {"data.tar": tar_bytes(files, mode)} if mode else files)
    assert read(tmp_path) == expected


def test_each_folder_has_its_own_table(tmp_path):
    write_files(tmp_path, {"x/a.jpg": A, "x/metadata.csv": ONE, "x/old.csv": ONE})
    write_files(tmp_path, {"y/a.jpg": B, "y/p1.csv": "url\nx\n", "y/p2.csv": ONE})
    assert read(tmp_path) == [("one", A), ("one", B)]
    write_files(tmp_path, {"y/p2.jsonl": '{"file_name": "a.jpg", "text": "one"}'})
    with pytest.raises(IcdError, match=r"both y/p2\.csv and y/p2\.jsonl"):
        read(tmp_path)


def test_a_link_keeps_its_name_and_folder_as_in_the_hub_cache(tmp_path):
    write_files(tmp_path, {"blobs/9f3": ONE, "snapshot/a.jpg": A})
    (tmp_path / "snapshot/metadata.csv").symlink_to("../blobs/9f3")
    assert read(tmp_path / "snapshot/metadata.csv") == [("one", A)]


def test_named_images_bring_their_captions(tmp_path):
    files = {"a.jpg": A, "a.txt": "one", "c.png": C, "c.txt": "two"}
    folder = write_files(tmp_path / "photos [2023]", files)
    assert read(f"{folder}/*.jpg") == read(folder / "a.jpg") == [("one", A)]


@pytest.mark.parametrize(
    ("name", "advice"), [("a.7z", "unpack"), ("a.tfrecord", "TFRecord"), ("a.xlsx", "as CSV")]
)
def test_a_kind_of_file_that_is_not_read_is_named(tmp_path, name, advice):
    write_files(tmp_path, {name: b"PK"})
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(IcdError, match=f"{name} is not read.*{advice}"):
            read(source)


def test_many_parquet_shards_are_planned_from_the_first(tmp_path):
    pq.write_table(pa.table({"jpg": [None, A], "filename": ["a.jpg"] * 2}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"never opened": [1]}), tmp_path / "1.parquet")
    assert len(open_source(f"{tmp_path}/*.parquet").files) == 2
    assert read(tmp_path / "0.parquet") == [("", "no_image"), ("", A)]


def test_a_table_of_links_is_explained(tmp_path):
    pq.write_table(
        pa.table({"URL": ["https://example.org/a"], "TEXT": ["a"]}), tmp_path / "l.parquet"
    )
    with pytest.raises(IcdError, match="img2dataset"):
        read(tmp_path)


def test_odd_names_and_looping_links(tmp_path):
    write_files(tmp_path, {os.fsdecode(b"caf\xe9.jpg"): A, os.fsdecode(b"caf\xe9.txt"): "one"})
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "z.jpg").symlink_to(tmp_path / "nowhere")
    assert read(tmp_path) == [("one", A), ("", "missing_file")]
    assert next(read_samples(tmp_path)).source == r"caf\xe9.jpg"


def test_hugging_face_datasets(tmp_path):
    import datasets

    rows = {
        "photo": [{"bytes": data, "path": None} for data in (A, b"bad")],
        "text": ["one", "two"],
    }
    dataset = datasets.Dataset.from_dict(rows).cast_column("photo", datasets.Image())
    dataset.save_to_disk(tmp_path / "saved")
    dataset.to_parquet(tmp_path / "repo/data/train-00000-of-00001.parquet")
    for source in (
        dataset,
        dataset.to_iterable_dataset(),
        tmp_path / "saved",
        f"hf:{tmp_path}/repo",
    ):
        assert read(source) == [("one", A), ("two", b"bad")]
    write_files(tmp_path / "folder", {"a.jpg": A, "metadata.csv": "file_name,text\na.jpg,one\n"})
    assert read(f"hf:{tmp_path}/folder") == [("one", A)]
    with pytest.raises(IcdError, match="did you mean 'train'"):
        read(f"hf:{tmp_path}/repo", split="trian")
