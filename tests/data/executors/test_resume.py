"""Kills, changes, full disks and ranks: the end is a clean run's bytes, or a clear refusal."""

import contextlib
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
import yaml

import icd_pipeline as icd
from support.faulty import corner
from support.files import (
    ICD,
    contents,
    picture,
    rows_of,
    run_icd,
    samples,
    tar_bytes,
    write_files,
    write_shards,
)

RECIPE = {"size": 64, "test_share": 0.2, "inject": {"qr": {}}}
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}


@pytest.fixture
def source(tmp_path):
    return write_shards(tmp_path / "in", 4, 6)


def start(source, out, recipe, *more):
    path = out.parent / "recipe.yaml"
    path.write_text(yaml.safe_dump(recipe))
    words = [*ICD, "build", source, out, "--recipe", path, "--workers", "2", *more]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(words, env=ENVIRONMENT, start_new_session=True, **pipes)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def workers_of(run):
    found = []
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(run.pid).children(recursive=True):
            found += [child] * ("resource_tracker" not in " ".join(child.cmdline()))
    return found


def times_of(out):
    return {path.name: path.stat().st_mtime_ns for path in out.glob("0*")}


def test_twenty_kills_end_in_a_clean_runs_bytes(tmp_path):
    source = write_shards(tmp_path / "in", 60, 20)
    recipe = RECIPE | {"detectors": [corner(seconds=0.05)]}
    icd.build(source, tmp_path / "clean", recipe, workers=2)
    rng, out = random.Random(0), tmp_path / "out"
    run, kills, progress = start(source, out, recipe), [], 0
    while len(kills) < 20:
        if len(kills) % 3 == 0:  # so that the kills fall on all stages, and not only on starts
            wait_until(lambda before=progress: len(list(out.glob("*.parquet"))) > before)
            progress = len(list(out.glob("*.parquet")))
        wait_until(lambda run=run: workers_of(run))
        time.sleep(rng.uniform(0, 0.15))
        assert run.poll() is None
        if rng.random() < 0.3:
            run.kill()
            run.communicate(timeout=20)  # its workers hold the pipes, so they have ended too
            kills.append("parent")
            run = start(source, out, recipe)
        else:
            with contextlib.suppress(psutil.Error, IndexError):
                rng.choice(workers_of(run)).kill()
                kills.append("worker")
    _, errors = run.communicate(timeout=120)
    assert run.returncode == 0, errors
    assert set(kills) == {"parent", "worker"}
    assert contents(out) == contents(tmp_path / "clean")


def test_only_the_sample_that_crashes_a_worker_is_skipped(tmp_path):
    files = samples(3) | {"000001.jpg": picture(size=(31, 31))}
    source = write_files(tmp_path / "in", files)
    summary = icd.annotate(source, tmp_path / "out", {"detectors": [corner(fatal_width=31)]})
    assert summary.skipped == {"crashed_worker": 1}
    assert [len(row["detections"]) for row in rows_of(tmp_path / "out")] == [1, 0, 1]


def test_ctrl_c_stops_quickly_and_a_second_run_is_turned_away(source, tmp_path):
    out, recipe = tmp_path / "out", RECIPE | {"detectors": [corner(seconds=60)]}
    run = start(source, out, recipe)
    wait_until(lambda: len(workers_of(run)) == 2)
    with pytest.raises(icd.IcdError, match="another run"):
        icd.build(source, out, recipe)
    time.sleep(1)
    os.killpg(run.pid, signal.SIGINT)
    _, errors = run.communicate(timeout=20)  # far less than the minute that a batch takes
    assert run.returncode == 130
    assert "same command again" in errors
    assert "Traceback" not in errors


def test_a_full_disk_is_a_clear_error_and_loses_nothing(source, tmp_path):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    words = ["build", source, tmp_path / "out", "--recipe", "icd-qr", "--set", "detectors=[]"]
    full = run_icd(*words, preexec_fn=little_room)
    assert full.returncode == 1
    assert "cannot write" in full.stderr
    assert "Traceback" not in full.stderr
    assert run_icd(*words).returncode == 0
    assert icd.verify(tmp_path / "out").samples == 24


def test_new_shards_are_appended_and_old_ones_left_alone(source, tmp_path):
    out = tmp_path / "out"
    icd.build(source, out, RECIPE)
    before = times_of(out)
    write_files(source, {"0.tar": tar_bytes(samples(2, 100))})  # it sorts first
    os.utime(source / "00001.tar")  # touched, as a copy would be, and not changed
    summary = icd.build(source, out, RECIPE, overrides=["train.steps=5"])
    assert (summary.shards_made, summary.shards_kept, summary.samples) == (1, 4, 26)
    assert times_of(out).items() >= before.items()
    assert {row["source"] for row in rows_of(out, "**/00004.parquet")} == {"0.tar"}


def test_a_change_is_named_and_leaves_the_dataset_whole(source, tmp_path):
    out, logos = tmp_path / "out", write_files(tmp_path / "logos", {"a.png": picture(kind="PNG")})
    recipe = {"size": 64, "inject": {"logo": {"folder": logos}}, "detectors": [corner()]}
    icd.build(source, out, recipe)
    before = contents(out)

    def refused(words, source=source, command=icd.build, **changes):
        with pytest.raises(icd.IcdError, match=words):
            command(source, out, recipe | changes)
        assert contents(out) == before

    refused("size was 64, and is now 32", size=32)
    refused("detectors.0.copies was 1, and is now 2", detectors=[corner(copies=2)])
    refused("command was build", command=icd.annotate)
    refused("the source was", source=shutil.copytree(source, tmp_path / "other"))
    refused("00001.tar, which this source does not have", source=source / "00000.tar")
    write_files(source, {"00002.tar": tar_bytes(samples(6, 12) | {"000013.txt": "photo 31"})})
    refused("00002.tar has changed")
    write_files(logos, {"a.png": picture(1, kind="PNG")})
    refused("content of inject.logo")


def test_a_damaged_source_shard_does_not_stop_the_others(source, tmp_path):
    icd.build(source, tmp_path / "clean", RECIPE)
    sound = (source / "00001.tar").read_bytes()
    write_files(source, {"00001.tar": sound[:9000]})
    with pytest.raises(icd.IcdError, match=r"(?s)00001\.tar is damaged.*other 3 shards"):
        icd.build(source, tmp_path / "out", RECIPE)
    with pytest.raises(icd.IcdError, match="unfinished"):
        icd.verify(tmp_path / "out")
    write_files(source, {"00001.tar": sound})
    assert icd.build(source, tmp_path / "out", RECIPE).shards_made == 1
    assert rows_of(tmp_path / "out") == rows_of(tmp_path / "clean")


@pytest.mark.parametrize("together", [False, True])
def test_three_ranks_give_one_runs_bytes(tmp_path, together):
    source, out = write_files(tmp_path / "in", samples(20)), tmp_path / "out"
    recipe = RECIPE | {"shard_size": 3}
    icd.build(source, tmp_path / "clean", recipe)
    if together:
        runs = [start(source, out, recipe, "--rank", rank, "--world-size", "3") for rank in "012"]
        assert [(run.communicate(timeout=120), run.returncode)[1] for run in runs] == [0, 0, 0]
    else:
        done = [icd.build(source, out, recipe, rank=rank, world_size=3) for rank in (2, 0, 1)]
        assert [summary.complete for summary in done] == [False, False, True]
    assert contents(out) == contents(tmp_path / "clean")


def test_verify_names_each_bad_shard_and_building_again_mends_just_those(tmp_path):
    source, out = write_shards(tmp_path / "in", 5, 6), tmp_path / "out"
    icd.build(source, out, RECIPE)
    clean, times = contents(out), times_of(out)
    assert icd.verify(out).ok
    flipped = bytearray(clean["00001.tar"])
    flipped[1500] ^= 1
    write_files(out, {"00001.tar": flipped, "00002.parquet": clean["00002.parquet"][:-9]})
    (out / "00003.tar").unlink()
    checked = run_icd("verify", out, "--json")
    assert checked.returncode == 1
    assert list(json.loads(checked.stdout)["bad_shards"]) == ["00001", "00002", "00003"]
    assert icd.build(source, out, RECIPE).shards_made == 3
    assert contents(out) == clean
    assert [times_of(out)[name] == times[name] for name in ("00000.tar", "00004.tar")] == [
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda row: row.update(prompt="a cat"), "does not follow"),
        (lambda row: row["injected"].append({"concept": "qr", "box": [0, 0, 65, 9]}), "not inside"),
        (lambda row: row.update(metadata="{}"), "not as its sidecar describes"),
        (lambda row: row.update(key="other"), "does not hold the samples"),
    ],
)
def test_verify_sees_wrong_rows_behind_right_checksums(source, tmp_path, change, words):
    import pyarrow as pa
    import pyarrow.parquet as pq
    import xxhash

    out = tmp_path / "out"
    icd.build(source / "00000.tar", out, RECIPE)
    table = pq.read_table(out / "00000.parquet")
    rows = table.to_pylist()
    change(rows[0])
    pq.write_table(pa.Table.from_pylist(rows, table.schema), out / "00000.parquet")
    manifest = json.loads((out / "manifest.json").read_text())
    forged = xxhash.xxh3_64_hexdigest((out / "00000.parquet").read_bytes())
    manifest["shards"][0]["files"]["00000.parquet"]["checksum"] = forged
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert words in icd.verify(out).bad_shards["00000"]


def test_detections_are_capped_and_a_talking_library_stays_off_standard_output(tmp_path):
    source = write_files(tmp_path / "in", samples(1))
    run = start(source, tmp_path / "out", {"detectors": [corner(copies=2500)]}, "--json")
    assert json.loads(run.communicate(timeout=60)[0])["samples"] == 1
    assert len(rows_of(tmp_path / "out")[0]["detections"]) == 2000


def test_workers_share_out_the_gpus(monkeypatch):
    from icd_pipeline.data.executors.local import fitting_gpus, start_processes
    from icd_pipeline.data.executors.tasks import Task

    class WhichGpu:
        def run(self, task, tick):
            return os.environ["CUDA_VISIBLE_DEVICES"]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert (fitting_gpus(8), fitting_gpus(128)) == (8, 32)
    workers = start_processes(WhichGpu(), 3)
    answers = [worker.submit(Task(0, None)) for worker in workers]
    assert [answer.result() for answer in answers] == ["3", "5", "3"]
    for worker in workers:
        worker.close()


@pytest.mark.parametrize("given", ["t", "t/list.csv"])
def test_a_changed_image_behind_a_table_of_paths_is_noticed(tmp_path, given):
    write_files(tmp_path, {"a.jpg": picture(1), "t/list.csv": "path,caption\n../a.jpg,one\n"})
    icd.annotate(tmp_path / given, tmp_path / "out", {})
    assert icd.annotate(tmp_path / given, tmp_path / "out", {}).shards_kept == 1
    write_files(tmp_path, {"a.jpg": picture(2)})
    assert icd.annotate(tmp_path / given, tmp_path / "out", {}).changes.new == 1
    dataset = icd.Dataset(tmp_path / "out")
    assert dataset.images(list(dataset.rows())) == [picture(2)]
