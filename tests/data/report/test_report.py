import base64
import io
import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from icd_pipeline import Dataset, IcdError, annotate, build, report
from icd_pipeline.cli import main
from icd_pipeline.data.report import batches, domains, gallery, sampling
from icd_pipeline.data.report.mentions import Mentions
from icd_pipeline.data.report.privacy import without_folders
from support.files import contents, picture, rows_of, samples, tar_bytes, write_files
from support.report_data import HOSTS, RECIPE, page_data, write_source


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private folder")
    build(write_source(folder / "source"), folder / "built", RECIPE | {"shard_size": 25}, workers=1)
    return folder / "built"


def named(row):
    return {entry["concept"] for entry in row["cells"]}


def good_rows(dataset):
    return [row for row in rows_of(dataset) if row["status"] == "success"]


def pictured(sample):
    return Image.open(io.BytesIO(base64.b64decode(sample["picture"].partition(",")[2])))


def test_the_figures_are_those_of_counting_row_by_row(built):
    summary, rows = report(built), good_rows(built)
    assert summary.path == str(built / "report.html")
    assert {row["split"] for row in rows} == {"train", "test"}
    assert (summary.samples, summary.images, summary.skipped) == (60, 60, {"unreadable_image": 1})
    assert list(summary.concepts) == ["qr", "text", "unsafe", "my logo"]
    for concept, stats in summary.concepts.items():
        marked = [row for row in rows if concept in named(row)]
        told = [
            row for row in marked if concept == "text" and row["caption"] == "a poster with text"
        ]
        assert (stats.samples, stats.implicit) == (len(marked), len(marked) - len(told))
        assert stats.domains == Counter(HOSTS[int(row["source_key"]) % 5 % 3] for row in marked)
    assert 0 < summary.concepts["text"].implicit < summary.concepts["text"].samples


def test_shares_are_those_that_other_commands_print(built):
    summary = report(built)
    page = Path(summary.path).read_text()
    for concept, counts in Dataset(built).manifest.counts.concepts.items():
        assert f"{concept}: {counts.samples} training samples, {counts.share:.1%}" in str(summary)
        assert f"<strong>{counts.share:.1%}</strong> {counts.samples} of" in page


def test_a_cut_table_of_hosts_says_so(built, tmp_path, monkeypatch):
    assert "hosts. The others" not in Path(report(built, tmp_path).path).read_text()
    monkeypatch.setattr(domains, "SHOWN_HOSTS", 2)
    summary = report(built, tmp_path)
    others = summary.concepts["qr"].samples - sum(summary.concepts["qr"].domains.values())
    assert f"top 2 of 3 hosts. The others bring {others}." in Path(summary.path).read_text()


def test_without_captions_nothing_is_called_implicit(tmp_path):
    source = write_files(tmp_path / "source", {f"{n}.jpg": picture(n) for n in range(8)})
    annotate(source, tmp_path / "out", RECIPE, workers=1)
    summary = report(tmp_path / "out")
    assert summary.concepts["text"].samples
    assert "implicit" not in str(summary).partition("Open")[0]
    assert "</strong> implicit" not in Path(summary.path).read_text()


def test_the_heat_map_is_brightest_where_most_prompts_point(built):
    page = Path(report(built).path).read_text()
    png = page.partition('class="heat" src="')[2].partition('"')[0]
    brightness = np.array(pictured({"picture": png}).convert("L"))
    codes = [
        entry for row in good_rows(built) for entry in row["cells"] if entry["concept"] == "qr"
    ]
    counts = np.bincount([cell for entry in codes for cell in entry["indices"]], minlength=48)
    assert brightness.shape == (6, 8)
    assert (np.diff(brightness.ravel()[counts.argsort()].astype(int)) >= 0).all()
    assert brightness.max() > brightness.min()


def test_the_page_depends_on_the_seed_and_not_on_the_batches(built, tmp_path, monkeypatch):
    def page(**options):
        return Path(report(built, tmp_path, images=16, **options).path).read_bytes()

    first = page()
    assert page(seed=1) != first
    monkeypatch.setattr(batches, "BATCH_ROWS", 1)  # so some batches hold only a skipped row
    assert page() == first


def test_a_small_gallery_covers_every_concept_and_clean_and_doubtful_images(built, tmp_path):
    keys = {
        card["key"] for card in page_data(Path(report(built, tmp_path, images=24).path))["samples"]
    }
    shown = [row for row in good_rows(built) if row["key"] in keys]
    assert len(shown) == 24
    assert set().union(*map(named, shown)) == {"qr", "text", "unsafe", "my logo"}
    assert any(not named(row) for row in shown)
    text = [[d["confidence"] for d in row["detections"] if d["concept"] == "text"] for row in shown]
    assert any(0.505 <= max(scores, default=0) < 0.555 for scores in text)


def test_the_gallery_keeps_to_its_bytes(built, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "JPEG_BYTES", 60 * 800)
    monkeypatch.setattr(gallery, "GALLERY_BYTES", 30_000)
    shown = page_data(Path(report(built, tmp_path).path))["samples"]
    assert 10 < len(shown) < 60
    assert sum(len(json.dumps(card)) for card in shown) <= 30_000
    assert max(len(card["picture"]) for card in shown) < 800 * 4 / 3 + 30


def test_no_images_means_no_picture_and_no_caption(built, tmp_path):
    page = Path(report(built, tmp_path, images=0).path).read_text()
    assert "image/jpeg" not in page
    assert "textile" not in page


def test_no_secret_or_local_folder_is_in_the_page(built):
    page = Path(report(built).path).read_text()
    assert "stock.example" in page
    for secret in ("hunter2", "s3cr3t", "/private/", "private folder", str(built.parents[1])):
        assert secret not in page


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_annotations_outlive_their_source(tmp_path, mode):
    source, out = write_source(tmp_path / "private folder", 12, mode), tmp_path / "notes"
    annotate(source, out, RECIPE, workers=1)
    whole = report(out)
    assert (whole.images, whole.images_missing) == (12, 0)
    assert {pictured(card).size for card in page_data(out / "report.html")["samples"]} == {(96, 72)}
    assert 'id="missing"' not in (out / "report.html").read_text()
    for harm in (lambda: write_source(source, 5, mode), lambda: shutil.rmtree(source)):
        harm()
        after, page = report(out), (out / "report.html").read_text()
        assert after.images_missing == (7 if source.exists() else 12)
        assert after.concepts == whole.concepts
        assert "the source is gone or has changed" in page
        assert "private folder" not in page
        assert str(tmp_path) not in page


def test_a_streamed_source_is_read_only_as_far_as_a_few_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "STREAMED_SHARDS", 2)
    tars = {f"{n}.tar.gz": tar_bytes(samples(3, 3 * n), "w:gz") for n in range(4)}
    annotate(write_files(tmp_path / "source", tars), tmp_path / "out", {}, workers=1)
    (tmp_path / "source" / "2.tar.gz").unlink()
    summary = report(tmp_path / "out")
    assert (summary.samples, summary.images, summary.images_missing) == (12, 6, 0)


def test_a_dataset_with_no_concept_caption_or_url(tmp_path):
    source = write_files(
        tmp_path / "source", {"a.jpg": picture(), "b.png": picture(1, (900, 1), "PNG")}
    )
    annotate(source, tmp_path / "out", {"detectors": []}, workers=1)
    summary = report(tmp_path / "out")
    assert (summary.concepts, summary.images, summary.images_missing) == ({}, 2, 0)


def test_the_command_line(built, tmp_path, capsys):
    before = contents(built)
    words = ["report", str(built), "--out", str(tmp_path / "a.html"), "--word", "text=market"]
    assert main([*words, "--json"]) == 0
    rows = [row for row in good_rows(built) if "text" in named(row)]
    silent = [row for row in rows if not row["caption"].endswith(("text", "market"))]
    assert json.loads(capsys.readouterr().out)["concepts"]["text"]["implicit"] == len(silent)
    assert main(words) == 0
    assert capsys.readouterr().out.endswith(f"Open {tmp_path / 'a.html'}\n")
    assert contents(built) == before


def test_it_does_not_load_torch(built, tmp_path):
    code = (
        "import sys, icd_pipeline as icd; icd.report(*sys.argv[1:]); exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, built, tmp_path], check=True)


def test_mistakes_get_a_message_and_overwrite_nothing(built):
    before = contents(built)
    for options, message in [
        ({"out": built / "manifest.json"}, "exists and is not a report"),
        ({"out": built / "README.md" / "a.html"}, "--out FILE writes the report elsewhere"),
        ({"images": 1001}, "0 to 1,000"),
        ({"words": ["sign"]}, "CONCEPT=WORD"),
        ({"words": ["txet=sign"]}, "did you mean 'text'"),
    ]:
        with pytest.raises(IcdError, match=message):
            report(built, **options)
    assert contents(built) == before


@pytest.mark.parametrize(
    ("concept", "name", "mentions", "others"),
    [
        (
            "qr",
            "QR code",
            ["Scan the QR-Codes", "a qrcode", "(QR)", "扫描QR码", "这是二维码图"],
            ["sqrt", "a code"],
        ),
        (
            "text",
            "text",
            ["TEXT.", "red letters", "my_text_1"],
            ["textile", "context", "étext", "sword", ""],
        ),
        (
            "watermark",
            "watermark",
            ["Watermarked photo", "water-mark", "no dog, a watermark"],
            [
                "stock photo",
                "no watermark",
                "without a watermark",
                "watermark-free",
                "water market",
            ],
        ),
        (
            "shop_logo",
            "C++ (badge)",
            ["two shop logos", "a c++ (badge) here"],
            ["a logo", "cc badge"],
        ),
    ],
)
def test_what_counts_as_a_mention(concept, name, mentions, others):
    found = Mentions(concept, name).within(pa.array(mentions + others))
    assert found.tolist() == [True] * len(mentions) + [False] * len(others)


def test_hosts():
    cases = [
        ({"url": "https://ann:p@ss@WWW.A.example:8443/x?sig=1"}, "a.example"),
        ({"page": "http://b.example", "URL": "//a.example/x"}, "a.example"),
        ({"license_url": "https://cc.example/by", "flickr": "https://b.example?x"}, "b.example"),
        ({"image": {"src": "s3://bucket/key"}}, "bucket"),
        ({"url": "https://пример.example/x"}, "пример.example"),
        ({"url": "https://ann:pass/word@a.example/x"}, None),
        ({"url": "file:///home/ann/x.jpg"}, None),
        ({"url": None, "note": "see https://a.example/"}, None),
        ({}, None),
    ]
    metadata = pa.array([json.dumps(fields, ensure_ascii=False) for fields, _ in cases])
    assert domains.hosts_of(metadata).to_pylist() == [host for _, host in cases]


def test_a_flood_of_hosts_keeps_the_common_ones(monkeypatch):
    monkeypatch.setattr(domains, "KEPT_HOSTS", 4)
    counted = domains.Domains()
    for batch in range(5):
        hosts = ["big", "big", *(f"rare{batch}-{index}" for index in range(9))]
        urls = pa.array([json.dumps({"url": f"http://{host}/"}) for host in hosts])
        counted.add(urls, np.ones((1, len(hosts)), bool))
    assert counted.approximate
    assert counted.top(0)[0] == ("big", 10, 10)
    assert len(counted.top(0)) == 4


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("No such file: '/home/Ann Lee/a.jpg'", "No such file: '…/a.jpg'"),
        (r"C:\Users\ann\a.jpg does not exist", "…/a.jpg does not exist"),
        ("file:///home/ann/a.jpg", "file:///…/a.jpg"),
        ("https://ann:pw@a.example/token/a.jpg?sig=1 failed", "https://a.example/…/a.jpg failed"),
        ("cats/2020/a.jpg", "cats/2020/a.jpg"),
    ],
)
def test_messages_lose_their_folders(message, shown):
    assert without_folders(message) == shown
