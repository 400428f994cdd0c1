"""The real server, asked as the page asks it, and what it leaves in OUT."""

import io
import json
import shutil
import signal
import socket
import time

import numpy as np
import psutil
import pytest
from PIL import Image, ImageOps

from icd_pipeline import Dataset, IcdError, annotate, caption, review, verify
from icd_pipeline.data.review import index
from icd_pipeline.data.review.journal import Decision, Journal
from icd_pipeline.data.shards.manifest import read_manifest
from support.files import contents, members_of, picture, rows_of, samples, tar_bytes, write_files
from support.report_data import RECIPE
from support.reviewing import CONCEPTS, boxes_of, build_dataset, reviewing, rows_by_key

BOX = [2, 3, 20, 12]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_dataset(tmp_path_factory.mktemp("review"))


@pytest.fixture(scope="module")
def server(built, tmp_path_factory):
    """No test changes a label through it."""
    with reviewing(built, tmp_path_factory.mktemp("out")) as server:
        yield server


def best(row, concept):
    return max((d["confidence"] for d in row["detections"] if d["concept"] == concept), default=-1)


def test_filters_agree_with_going_through_the_rows(server, built):
    rows = rows_by_key(built)

    def labelled(row, concept):
        return any(cells["concept"] == concept for cells in row["cells"])

    for query, passes in [
        ({}, lambda row: True),
        ({"words": "MARKET textile"}, lambda row: row["caption"] == "a textile market"),
        ({"words": "猫 🐈"}, lambda row: "猫" in row["caption"]),
        ({"words": "{{ * <l3>"}, lambda row: "<l3>" in row["caption"]),
        ({"words": "photos.tar/042"}, lambda row: row["source_key"] == "042"),
        ({"host": "Blog.example"}, lambda row: "blog.example" in row["metadata"]),
        ({"folder": "photos.tar"}, lambda row: True),
        ({"show": "clean"}, lambda row: not row["cells"]),
        ({"show": "labelled", "concept": "text"}, lambda row: labelled(row, "text")),
        ({"show": "boxed", "concept": "my logo"}, lambda row: best(row, "my logo") >= 0),
        ({"show": "missed"}, lambda row: row["injected"] and best(row, "qr") < 0.5),
    ]:
        expected = sorted(key for key, row in rows.items() if passes(row))
        assert sorted(server.keys(**query)) == expected != [], query
    assert server.keys(host="log.example") == server.keys(folder="photos") == []


def test_orders(server, built):
    rows = rows_by_key(built)

    def confidences(order):
        keys = server.keys(concept="text", show="boxed", order=order)
        return [best(rows[key], "text") for key in keys]

    found = confidences("stored")
    assert confidences("faintest") == confidences("surest")[::-1] == sorted(found) != found
    assert confidences("doubtful") == sorted(found, key=lambda score: abs(score - 0.555))


def test_the_index_is_the_same_in_many_parts_and_survives_a_bad_shard(built, tmp_path, monkeypatch):
    def keys(dataset):
        read = index.Index([Dataset(dataset), Dataset(dataset, "test")], CONCEPTS)
        read.read()
        return read.select(index.Query(), {}).keys(0, 100), read.fault

    whole, _ = keys(built)
    monkeypatch.setattr(index, "BATCH_ROWS", 1)
    assert keys(built) == (whole, "")
    (shutil.copytree(built, tmp_path / "copy") / "00001.parquet").write_text("junk")
    rest, fault = keys(tmp_path / "copy")
    assert "00001.parquet" in fault
    assert {key[:5] for key in set(whole) - set(rest)} == {"00001"}


def test_it_listens_on_loopback_only(server):
    connections = psutil.Process(server.process.pid).net_connections()
    assert [c.laddr.ip for c in connections if c.status == "LISTEN"] == ["127.0.0.1"]


def test_without_the_token_or_from_another_site_nothing_is_read_or_changed(server):
    key = server.keys()[0]
    root, token = server.address.rstrip("/").rsplit("/", 1)
    decision = [{"key": key, "concepts": ["qr"], "labels": []}]
    requests = [("GET", path) for path in ("", "state", "places", "review.js", f"images/{key}")]
    requests += [("POST", path) for path in ("selections", "decisions", "undo", "finish")]
    for prefix, headers in [
        ("", {}),
        (f"{token[:-1]}/", {}),
        ("é/", {}),
        (f"{token}/", {"Host": "other.example"}),
        (f"{token}/", {"Host": "127.0.0.1.other.example"}),
        (f"{token}/", {"Origin": "http://other.example"}),
        (f"{token}/", {"Origin": "http://127.0.0.1"}),
        (f"{token}/", {"Origin": "null"}),
    ]:
        for method, path in requests:
            url = f"{root}/{prefix}{path}"
            answer = server.http.request(method, url, headers=headers, json=decision)
            assert answer.status_code == 403, (url, headers)
            assert token not in answer.text
    assert server.http.get("state").json()["reviewed"] == 0
    assert server.http.get("state", headers={"Host": "localhost:9000"}).is_success  # a tunnel


def test_it_serves_the_datasets_images_and_no_other_file(server, built):
    key = server.keys()[0]
    assert server.http.get(f"images/{key}").content == members_of(built)[f"{key}.jpg"]
    [skipped] = {row["key"] for row in rows_of(built)} - rows_by_key(built).keys()
    names = [skipped, "00000.tar", "manifest.json", "..%2Fmanifest.json", "99999_00000", "%00"]
    for path in [*names, *(f"images/{name}" for name in names), "static/server.py", "server.py"]:
        assert server.http.get(path).status_code == 404, path


def test_a_bad_decision_is_refused_with_all_of_its_step(server):
    first, second = server.keys()[:2]
    good = {"key": first, "concepts": ["qr"], "labels": []}
    for bad in [
        {"key": "00000_99999"},
        {"concepts": ["cats"]},
        {"labels": [["cats", BOX]]},
        {"labels": [["qr", [0, 0, 9999, 5]]]},
        {"labels": [["qr", [5, 5, 5, 9]]]},
        {"labels": [["qr", [1, 2]]]},
    ]:
        answer = server.http.post("decisions", json=[good, good | {"key": second} | bad])
        assert answer.is_client_error, bad
        assert answer.json()["error"]
    assert server.http.post("decisions", content="{").is_client_error
    assert server.http.get("state").json()["reviewed"] == 0


def wait_until_complete(out):
    deadline = time.monotonic() + 120
    while not ((manifest := read_manifest(out)) and manifest.complete):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_no_correction_is_lost_to_a_kill_or_between_sittings(built, tmp_path):
    out, stored, before = tmp_path / "out", rows_by_key(built), contents(built)
    first, second, third = [key for key, row in stored.items() if boxes_of(row, "text")][::9][:3]
    with reviewing(built, out) as server:
        server.decide(first, ["text"], ["text", BOX])
        wait_until_complete(out)  # OUT follows while the review goes on
        assert boxes_of(rows_by_key(out)[first], "text") == [BOX]
        server.decide(second, ["text"])
        server.decide(third, ["text"])
    with pytest.raises(IcdError, match="unfinished"):  # never the labels of a moment ago
        Dataset(out)

    with reviewing(built, out, "--json", "--concept", "stamp") as server:
        assert set(server.keys(concept="text", status="reviewed")) == {first, second, third}
        assert set(server.keys(concept="text")[-3:]) == {first, second, third}
        assert second not in server.keys(concept="text", show="labelled")
        assert [sample["key"] for sample in server.post("undo")["samples"]] == [third]
        server.decide(first, ["stamp"], ["stamp", BOX])
        server.process.send_signal(signal.SIGTERM)
        assert json.loads(server.ended())["reviewed"] == 2

    rows = rows_by_key(out)
    assert boxes_of(rows[first], "text") == boxes_of(rows[first], "stamp") == [BOX]
    assert "stamp<l" in rows[first]["prompt"]
    assert (boxes_of(rows[second], "text"), rows[second]["reviewed"]) == ([], ["text"])
    assert {key for key in rows if rows[key]["detections"] != stored[key]["detections"]} == {
        first,
        second,
    }
    assert verify(out).ok
    assert contents(built) == before


def test_other_work_is_refused(built, tmp_path):
    out = tmp_path / "out"
    with reviewing(built, out) as server:
        server.decide(server.keys()[0], ["qr"])
        with pytest.raises(IcdError, match="another run"):
            review(built, out, browser=False)
        server.process.send_signal(signal.SIGINT)
        assert "1 of 60 images reviewed" in server.ended()
    other = tmp_path / "other"
    caption(built, other, threshold=0.9, workers=1)
    reused = shutil.copytree(other, tmp_path / "reused")
    shutil.copytree(out / ".review", reused / ".review")
    before = contents(out), contents(other), contents(reused)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for dataset, folder, options, message in [
            (other, out, {}, "review of another dataset"),
            (built, other, {}, "already holds other files"),
            (built, reused, {}, "no review's"),
            (built, built, {}, "inside the source"),
            (built, "memory://out", {}, "on this machine"),
            (built, out, {"concepts": ["a/b"]}, "no concept's name"),
            (built, out, {"port": taken.getsockname()[1]}, "another --port"),
        ]:
            with pytest.raises(IcdError, match=message):
                review(dataset, folder, browser=False, **options)
    assert (contents(out), contents(other), contents(reused)) == before


def test_annotations_of_any_images_and_a_source_that_grows(tmp_path):
    turned = Image.Exif()
    turned[274] = 6
    files = {
        "cats/turned.jpg": picture(100, exif=turned),
        "cats/old/scan.tiff": picture(101, kind="TIFF"),
        "cats 2/copy.png": picture(102, kind="PNG"),
        "same.png": picture(102, kind="PNG"),
        "gone.jpg": picture(103),
    }
    source, notes, out = (
        write_files(tmp_path / "source", files),
        tmp_path / "notes",
        tmp_path / "out",
    )
    annotate(source, notes, RECIPE, workers=1)
    (source / "gone.jpg").write_text("another file")
    with reviewing(notes, out) as server:
        keys = {sample["origin"]: sample["key"] for sample in server.samples()}
        assert len(server.keys(folder="cats/")) == 2
        assert dict(server.http.get("places").json()["folder"]) == {
            "cats": 1,
            "cats/old": 1,
            "cats 2": 1,
        }
        for name in files.keys() - {"gone.jpg"}:
            shown = Image.open(io.BytesIO(server.http.get(f"images/{keys[name]}").content))
            upright = ImageOps.exif_transpose(Image.open(source / name))
            assert np.abs(np.array(shown, int) - np.array(upright)).mean() < 3
        assert "has changed" in server.http.get(f"images/{keys['gone.jpg']}").json()["error"]
        server.decide(keys["same.png"], CONCEPTS, ["qr", BOX])
        assert len(server.keys(status="reviewed")) == 2
        server.finish()
    card = (out / "README.md").read_text() + "\nOur own terms.\n"
    (out / "README.md").write_text(card)
    annotate(write_files(source, files | {"new.jpg": picture(104)}), notes, RECIPE, workers=1)
    with reviewing(notes, out) as server:
        server.finish()
    rows = {row["source"]: row for row in rows_by_key(out).values()}
    assert len(rows) == 6
    new_card = (out / "README.md").read_text()
    assert new_card.endswith("Our own terms.\n")
    assert len(new_card.splitlines()) == len(card.splitlines())
    assert boxes_of(rows["same.png"], "qr") == boxes_of(rows["cats 2/copy.png"], "qr") == [BOX]


def test_images_of_a_compressed_tar_come_in_any_order(tmp_path):
    members = samples(30)
    source = write_files(tmp_path / "source", {"a.tar.gz": tar_bytes(members, "w:gz")})
    annotate(source, tmp_path / "notes", RECIPE, workers=1)
    with reviewing(tmp_path / "notes", tmp_path / "out") as server:
        for sample in server.samples():
            name = sample["origin"].partition(" · ")[2]
            assert server.http.get(sample["full"]).content == members[f"{name}.jpg"]


def test_a_journal_cut_at_any_byte_keeps_its_whole_steps(tmp_path):
    def step(image, *concepts):
        return {image: Decision(key=image, concepts=list(concepts), labels=[])}

    journal, states = Journal(tmp_path / "whole"), [{}]
    for line in [
        step("a", "qr"),
        step("a", "text"),
        "undo",
        "redo",
        step("b", "qr"),
        "undo",
        "undo",
    ]:
        journal.add(line)
        states.append(dict(journal.decisions))
    assert [state["a"].concepts for state in states[2:5]] == [
        ["qr", "text"],
        ["qr"],
        ["qr", "text"],
    ]
    assert states[-1] == step("a", "qr")
    data = journal.path.read_bytes()
    for length in range(0, len(data), 5):
        (tmp_path / "cut").write_bytes(data[:length])
        Journal(tmp_path / "cut").add(step("c", "qr"))
        expected = states[data[:length].count(b"\n")] | step("c", "qr")
        assert Journal(tmp_path / "cut").decisions == expected
    (tmp_path / "cut").write_bytes(b"junk\n" + data)
    with pytest.raises(IcdError, match="line 1 of"):
        Journal(tmp_path / "cut")
