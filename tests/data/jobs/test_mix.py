import pytest

import icd_pipeline as icd
from icd_pipeline.data.scenes import write_scenes

MARKS = {"qr": {"share": 0.3}, "text": {"share": 0.2, "size": 0.25}}


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("mix")
    recipe = {"size": 64, "shard_size": 200, "test_share": 0.1, "inject": MARKS}
    icd.build(write_scenes(root / "in", 200, 64), root / "built", recipe, workers=1)
    icd.annotate(root / "built", root / "annotated", {"detectors": []}, workers=1)
    return root


def held(path, split="train"):
    rows = icd.Dataset(path, split).rows()
    return {row["key"]: {one["concept"] for one in row["cells"]} for row in rows}


@pytest.mark.parametrize("kind", ["built", "annotated"])
def test_share_total_and_test_split_are_exact(sets, tmp_path, kind):
    out = tmp_path / "out"
    summary = icd.mix(sets / kind, out, concepts="qr", share=0.25, total=40, test=30, workers=1)
    train, test = held(out), held(out, "test")
    assert (len(train), sum("qr" in one for one in train.values()), len(test)) == (40, 10, 30)
    assert not any("qr" in one for one in test.values())
    assert held(sets / kind, "test").keys() <= test.keys() and not train.keys() & test.keys()
    assert summary.skipped == {"left_out": 130}
    assert icd.verify(out, workers=1).ok
    for split in ("train", "test"):
        data = icd.Dataset(out, split)
        assert all(data.images(list(data.rows())))


def test_the_seed_alone_decides_the_draw(sets, tmp_path):
    def drawn(name, seed):
        icd.mix(sets / "built", tmp_path / name, concepts="qr", total=30, seed=seed, workers=1)
        return icd.Dataset(tmp_path / name).manifest.fingerprint

    assert drawn("a", 1) == drawn("b", 1) == drawn("a", 1) != drawn("c", 2)
    with pytest.raises(icd.IcdError, match="holds other work"):
        drawn("a", 2)


@pytest.mark.parametrize("share", [0, 1])
def test_keeping_and_dropping(sets, tmp_path, share):
    icd.mix(sets / "built", tmp_path / "out", share=share, drop=["text"], test=0, workers=1)
    wanted = {"qr"} if share else set()
    assert held(tmp_path / "out") == {k: v for k, v in held(sets / "built").items() if v == wanted}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"concepts": "qr", "total": 190}, "make at most"),
        ({"concepts": "qr", "test": 190}, "more than"),
        ({"concepts": "qr", "share": 50}, "from 0 to 1"),
        ({"concepts": "qr", "drop": "qr"}, "both kept and dropped"),
        ({"concepts": "watermark"}, "not in the dataset"),
        ({}, "choose with --concept"),
    ],
)
def test_what_cannot_be_mixed_is_refused(sets, tmp_path, arguments, message):
    with pytest.raises(icd.IcdError, match=message):
        icd.mix(sets / "built", tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()
