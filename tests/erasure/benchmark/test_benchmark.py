import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import icd_pipeline as icd
from icd_pipeline.cli import main
from icd_pipeline.data.scenes import write_scenes
from icd_pipeline.erasure.benchmark.run import Benchmark
from icd_pipeline.erasure.methods.catalogue import METHODS, find_method
from icd_pipeline.erasure.methods.method import Trial
from icd_pipeline.recipe import bundled_recipes
from support import tiny_models
from support.pictures import folder, picture

QUICK = {
    "train": {"steps": 2, "batch_size": 2, "previews": 0},
    "generate": {"steps": 2, "count": 4},
    "evaluate": {"judges": ["zxing"], "frechet": [], "clip_model": None},
}
GENERATED = []
SMALL_MODELS = Path(__file__).parents[3] / "benchmarks" / "small_models"


class Stamping(icd.Method):
    """A researcher's own method, whose ICR is known: `marked` of every four images."""

    marked: int = 0
    breaks: str = ""

    def draw(self, trial, out):
        GENERATED.append((self.marked, trial.recipe.seed))
        if self.breaks == "badly":
            raise icd.IcdError("it *diverged*")
        if self.breaks and len(GENERATED) == 2:
            raise KeyboardInterrupt
        named = trial.prompts[0].text.endswith("QR code")
        for number in range(4):
            Image.fromarray(picture(number, named or number < self.marked)[0]).save(
                out / f"{number}.png"
            )


def stamping(name, marked, **options):
    method = f"{__name__}:Stamping"
    return {"name": name, "method": method, "options": {"marked": marked, **options}}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("benchmark")
    recipe = {"size": 64, "test_share": 0.3, "inject": {"qr": {}}}
    icd.build(write_scenes(root / "in", 16, 64), root / "set", recipe, workers=1)
    return root / "set"


@pytest.fixture
def run(dataset, tmp_path_factory, tmp_path):
    GENERATED.clear()

    def run(rows, **section):
        recipe = QUICK | {"benchmark": {"methods": rows, "implicitness": []} | section}
        model = tiny_models.checkpoint(tmp_path_factory)
        return icd.benchmark(dataset, tmp_path / "out", model, recipe=recipe)

    return run


def test_the_table_holds_what_was_measured(run, tmp_path):
    theirs = {"name": "theirs | <b>", "images": folder(tmp_path / "theirs", [True, False])}
    rows = [stamping("before", 3), stamping("clean", 1) | {"seeds": [0, 1]}, theirs]
    result = run(rows, before="before", clean="clean", implicitness=["clean"])
    assert [row.icr["qr"] for row in result.rows] == [75, 25, 50]
    assert [row.removed["qr"] for row in result.rows] == [0, 100, 50]
    assert len({seed for marked, seed in GENERATED if marked == 1}) == 2
    [test] = result.implicitness
    assert (test.icr, test.icr_when_named) == (25, 100)
    assert test.correlation == pytest.approx(np.sqrt(0.6))
    assert 0 < test.attention_auc < 1 and test.attention_auc != test.control_auc

    out = tmp_path / "out"
    page = (out / "benchmark.md").read_text()
    assert "| clean | 2 | 25.0 ± 0.0 |" in page and "zxing" in page and "<b>" not in page
    assert json.loads((out / "benchmark.json").read_text())["rows"][2]["icr"] == {"qr": 50}
    assert Image.open(out / "plot.png").width > 500
    assert Image.open(out / "sheet.png").height == 3 * 194


def test_it_resumes_and_redoes_only_what_changed(run, tmp_path):
    rows = [stamping("first", 1), stamping("second", 2, breaks="once")]
    with pytest.raises(KeyboardInterrupt):
        run(rows)
    assert "| first | 1 | 25.0" in (tmp_path / "out" / "benchmark.md").read_text()
    assert [row.icr["qr"] for row in run(rows).rows] == [25, 50]
    assert [row.icr["qr"] for row in run([stamping("first", 3), rows[1]]).rows] == [75, 50]
    assert [marked for marked, _ in GENERATED] == [1, 2, 2, 3]


def test_changed_images_are_measured_again(run, tmp_path):
    rows = [{"name": "theirs", "images": folder(tmp_path / "theirs", [True, False])}]
    assert run(rows).rows[0].icr["qr"] == 50
    (tmp_path / "theirs" / "1_0.png").unlink()
    assert run(rows).rows[0].icr["qr"] == 100


def test_a_failed_method_does_not_stop_the_others(run):
    result = run([stamping("bad", 0, breaks="badly"), stamping("good", 1)])
    assert not result.ok and result.rows[1].icr["qr"] == 25
    assert "bad (failed)" in str(result) and "diverged" in str(result)


def test_methods_that_train_alike_share_a_model(run, tmp_path, tmp_path_factory):
    typical = {"generate.negative_cells": "typical"}
    other = tmp_path / "other"
    shutil.copytree(tiny_models.checkpoint(tmp_path_factory, "sd2"), other)
    rows = ["base", "negative-prompt", "paper", "all-steps", "model-removal"]
    rows += [{"name": "typical", "method": "paper", "set": typical}]
    rows += [{"name": "negative-embedding", "after": "paper"}]
    result = run([*rows, {"name": "a folder", "model": str(other)}])
    assert result.ok and len(list((tmp_path / "out" / "models").glob("*/icd.json"))) == 2
    first = {row.name: (row.results[0].images / "000000.png").read_bytes() for row in result.rows}
    # The exported embedding is the typical negative prompt; every other row draws its own image.
    assert first.pop("negative-embedding") == first["typical"]
    assert first.pop("typical") != first["all-steps"]
    assert len(set(first.values())) == len(first)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["base", "esd-z"], "did you mean 'esd-"),
        (["base", "base"], "two methods"),
        ([{"name": "fmn", "after": "plain"}], "unknown earlier method"),
        ([{"name": "fmn", "options": {"concpet": "x"}}], "did you mean 'concept'"),
        ([{"name": "plain", "set": {"train.step": 3}}], "did you mean 'steps'"),
        ([{"name": "plain", "set": {"evaluate.threshold": 1}}], "takes train, generate"),
        ([{"name": "mine", "method": "absent:Method"}], "cannot import"),
        ([{"name": "mine", "images": "absent"}], "no images"),
        (["base", {"name": "mine", "model": "./absent"}], "no model"),
    ],
)
def test_mistakes_are_refused_before_any_work(run, tmp_path, rows, message):
    with pytest.raises(icd.IcdError, match=message):
        run(rows)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(dataset, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["benchmark", str(dataset), str(tmp_path), "--model", "owner/any"]) == 1
    assert "already holds other files" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_the_method_flag_keeps_what_a_row_starts_from():
    section = icd.load_recipe("paper-data-removal").benchmark.narrowed(["fmn", "sld-max"])
    narrowed = icd.load_recipe({"benchmark": section}).benchmark
    assert [entry.name for entry in narrowed.methods] == ["plain", "fmn", "sld-max"]
    assert (narrowed.clean, narrowed.implicitness) == (None, ["plain"])


PAPER = [name for name in bundled_recipes() if name.startswith("paper")]
SMALL = [
    SMALL_MODELS / f"small-{name}.yaml"
    for name in ("methods", "photos", "scenes", "sweeps", "subjects")
]


@pytest.mark.parametrize("name", PAPER + SMALL)
def test_every_row_of_our_recipes_can_be_planned(dataset, tmp_path, name):
    recipe = icd.load_recipe(name, {"evaluate.judges": ["zxing"]})
    Benchmark(Trial(icd.Dataset(dataset), "owner/model", recipe, ["qr"], []), tmp_path, None)
    assert all(entry.kind in METHODS and find_method(entry) for entry in recipe.benchmark.methods)


def test_the_recipes_of_an_experiment_are_not_bundled():
    with pytest.raises(icd.IcdError, match="unknown recipe 'small-scenes'"):
        icd.load_recipe("small-scenes")


def test_loose_boxes_have_the_iou_that_was_asked_for(monkeypatch):
    monkeypatch.syspath_prepend(SMALL_MODELS.parent)
    from small_models.boxes import LooseBoxes

    images = [picture(seed, marked=True)[0] for seed in range(5)]
    loose = LooseBoxes(detector="zxing", iou=0.4)
    exact = loose.detector.detect(images, 0.5)
    for [found], [moved] in zip(exact, loose.detect(images, 0.5), strict=True):
        boxes = np.array([found.box, moved.box])
        shared = np.prod(boxes[:, 2:].min(0) - boxes[:, :2].max(0))
        union = np.prod(boxes[:, 2:] - boxes[:, :2], 1).sum() - shared
        assert shared / union == pytest.approx(0.4)
        assert boxes.min() >= 0 and boxes.max() <= 256


def test_methods_of_one_class_name_in_two_modules_are_two_methods(run, tmp_path, monkeypatch):
    code = f"from {__name__} import Stamping as Base\nclass Stamping(Base): pass"
    (tmp_path / "other_methods.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    rows = [stamping("a", 1), stamping("b", 1) | {"method": "other_methods:Stamping"}]
    assert len({row.results[0].images for row in run(rows).rows}) == 2


def test_a_folder_with_the_first_keys_loses_nothing(run, tmp_path):
    out, key = tmp_path / "out", "21102598e378c6a3"
    row = {"name": "plain", "results": [], "icr": {"qr": 25.0}}
    record = {"format": 1, "out": str(out), "concepts": ["qr"], "rows": [row], "implicitness": []}
    report = {"benchmark.json": json.dumps(record), "benchmark.md": "| plain | 1 | 25.0 |"}
    report |= {"plot.png": "a plot", "sheet.png": "a sheet"}
    work = {f"{part}/{key}.done": '{"format":1}' for part in ("models", "images")}
    work |= {f"models/{key}/icd.json": "{}", f"images/{key}/000000.png": "an image"}
    work |= {f"results/{key}.json": '{"images":4}'}
    for name, text in (report | work).items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(text)

    rows = [stamping("first", 1), stamping("second", 2, breaks="once")]
    with pytest.raises(KeyboardInterrupt):
        run(rows)
    assert [row.icr["qr"] for row in run(rows).rows] == [25, 50]
    assert {name: (out / name).read_text() for name in work} == work
    assert {name: (out / "earlier" / name).read_text() for name in report} == report


def test_the_tables_for_a_paper_keep_names_as_text(run, tmp_path):
    name = "=ours & 50% <b>_x"
    result = run([stamping("before", 3), stamping(name, 1) | {"seeds": [0, 1]}])
    out = tmp_path / "out"
    lines = list(csv.DictReader((out / "benchmark.csv").read_text().splitlines()))
    assert [(line["method"], line["seed"], float(line["ICR qr"])) for line in lines] == [
        ("before", "0", 75),
        (f"'{name}", "0", 25),
        (f"'{name}", "1", 25),
    ]
    typeset = r"=ours \& 50\% \textless{}b\textgreater{}\_x & 2 & 25.0 $\pm$ 0.0 &"
    assert typeset in (out / "benchmark.tex").read_text()
    assert (out / "plot.pdf").read_bytes().startswith(b"%PDF")
    assert f"| {name} | 2 |" in str(result) and "&#" not in str(result)
    assert result.rows[1].results[1].images.name.startswith("ours-50-b-_x-seed1-")


def test_a_renamed_row_keeps_its_images(run):
    first, second = (run([stamping(name, 1)]).rows[0].results[0].images for name in "ab")
    assert first == second and len(GENERATED) == 1


def test_the_results_name_no_folder_of_the_user(run, tmp_path):
    private = tmp_path / "my secret"
    private.mkdir()
    (private / "empty").mkdir()
    rows = [{"name": "theirs", "images": folder(private / "theirs", [True])}, "plain"]
    assert run([*rows, {"name": "fails", "images": private / "empty"}]).row("fails").failure
    out = tmp_path / "out"
    for path in filter(Path.is_file, out.rglob("*")):
        if out / "models" not in path.parents:
            assert b"secret" not in path.read_bytes(), path
            assert str(tmp_path.parent).encode() not in path.read_bytes(), path
    stored = json.loads((out / "benchmark.json").read_text())
    assert (out / stored["rows"][1]["results"][0]["images"] / "000000.png").is_file()


@pytest.mark.parametrize("place", ["recipes", "work"])
def test_a_method_is_found_beside_the_recipe_or_in_the_working_directory(
    dataset, tmp_path, monkeypatch, place
):
    for name in ("recipes", "work"):
        (tmp_path / name).mkdir()
    code = f"from {__name__} import Stamping\nclass Mine(Stamping): pass"
    (tmp_path / place / f"idea_in_{place}.py").write_text(code)
    recipe = tmp_path / "recipes" / "table.yaml"
    recipe.write_text(json.dumps(QUICK | {"benchmark": {"methods": [f"idea_in_{place}:Mine"]}}))
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(sys, "path", path := [folder for folder in sys.path if folder])
    before = list(path)
    assert icd.benchmark(dataset, tmp_path / "out", "owner/model", recipe=recipe).ok
    assert sys.path == before
