import inspect
import json
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import qrcode
from PIL import Image

import icd_pipeline as icd
from icd_pipeline.cli import main, parse
from icd_pipeline.commands import COMMANDS
from support.files import rows_of

LOADED = "import sys; print(*sys.modules, file=sys.stderr)"
WORDS = [name.replace("_", "-") for name in COMMANDS]


def modules_after(code):
    done = subprocess.run(
        [sys.executable, "-c", f"{code}\n{LOADED}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


@pytest.mark.parametrize("word", WORDS)
def test_the_example_in_the_help_is_a_call_of_the_function(word, capsys):
    assert main([word, "-h"]) == 0
    (example,) = re.findall(r"Example: icd (.*)", capsys.readouterr().out)
    arguments = parse(shlex.split(example))
    function = arguments.pop("function")
    assert function is getattr(icd, word.replace("-", "_"))
    assert set(arguments) == {*inspect.signature(function).parameters, "json"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("build a b --recipe=r --set=a=b --set c=[1]", {"overrides": ["a=b", "c=[1]"]}),
        ("annotate --json s3://a/{0..9}.tar b/", {"source": "s3://a/{0..9}.tar", "json": True}),
        ("annotate a b", {"recipe": None, "workers": None, "world_size": 1, "json": False}),
        ("fit-detector a.onnx --recipe r", {"sources": [], "out": "a.onnx"}),
        ("fit-detector a b --logos l c", {"sources": ["a", "b"], "out": "c", "logos": "l"}),
        ("score-detector a --clean --part 1/2", {"out": None, "clean": True, "part": "1/2"}),
        (
            "generate m o --prompt 1 --prompts f --seed 0",
            {"prompt": ["1"], "prompts": "f", "seed": 0},
        ),
        ("mix a b --share 1 --drop qr --drop text", {"share": 1.0, "drop": ["qr", "text"]}),
    ],
)
def test_flags_arrive_as_typed(line, expected):
    arguments = parse(line.split())
    assert {name: arguments[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("bulid", 2, "Did you mean 'build'?"),
        ("annotate a b --limt 2", 2, "Did you mean --limit?"),
        ("report a --threshold 0.3", 2, "icd caption --threshold"),
        ("caption a b --detector zxing", 2, "icd annotate"),
        ("build a b", 2, "--recipe"),
        ("build a b --recipe icd-qr --limit few", 2, "--limit"),
        ("annotate a b --threshold 30", 1, "captions.threshold"),
        ("annotate a b --detector zxign", 1, "did you mean 'zxing'?"),
        ("fit-detector a.onnx", 1, "give images to learn from"),
        ("fit-detector a b.onnx --logos l --concept x --concept y", 1, "--logos shows one"),
        ("score-detector a --detector zxing --concept text", 1, "unknown concept 'text'"),
    ],
)
def test_a_mistake_gets_one_line(line, code, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(line.split()) == code
    out, err = capsys.readouterr()
    assert message in err and err.count("\n") == 1 and not out
    assert not list(tmp_path.iterdir())


def test_a_bare_icd_lists_the_commands_and_version_names_the_release(capsys):
    assert main([]) == 0
    assert set(WORDS) <= set(capsys.readouterr().out.split())
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"icd {version('icd-pipeline')}\n"


@pytest.mark.parametrize("where", ["cli.load_command", "commands.recipes.bundled_recipes"])
def test_ctrl_c_says_how_to_go_on(where, monkeypatch, capsys):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"icd_pipeline.{where}", interrupt)
    assert main(["recipes"]) == 130
    assert "Run the same command again" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("typed", "offered"), [("ann", "annotate"), ("build --thr", "--threshold")]
)
def test_the_shell_completes_commands_and_flags(typed, offered):
    asked = {
        "_ICD_COMPLETE": "complete_bash",
        "COMP_WORDS": f"icd {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    done = subprocess.run(
        [sys.executable, "-m", "icd_pipeline"],
        env=os.environ | asked,
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == [offered]


def test_help_loads_no_library_and_no_command():
    loaded = modules_after("from icd_pipeline.cli import main\nmain(['--help'])")
    assert not loaded & {"numpy", "pydantic", "pyarrow", "rich", "torch"}
    assert not [name for name in loaded if name.startswith("icd_pipeline.commands.")]


def test_no_command_loads_torch_before_it_runs():
    code = "import icd_pipeline as icd\n" + "\n".join(f"icd.{name}" for name in COMMANDS)
    assert "torch" not in modules_after(code)


class Unsure(icd.Detector):
    """Sees a QR code in the top left corner of every image, with a confidence of 0.4."""

    name: str = "unsure"

    def concepts(self):
        return ["qr"]

    def detect(self, images, floor):
        return [[icd.Finding("qr", 0.4, (0, 0, 8, 8))] for _ in images]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    image = Image.new("RGB", (128, 128), "white")
    image.paste(qrcode.make("hello", box_size=3, border=0).convert("RGB"), (20, 20))
    image.save("photos/a.png")
    Path("photos/a.json").write_text('{"has_qr": true}')
    return "photos"


def summary_of(line, capsys):
    assert main([*shlex.split(line), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("command", ["annotate", "build --recipe annotate"])
def test_detector_replaces_those_of_the_recipe(command, photos, capsys):
    summary_of(f"{command} photos out --detector '{{name: zxing}}' --threshold 0.2", capsys)
    (row,) = rows_of(Path("out"))
    assert [detection["detector"] for detection in row["detections"]] == ["zxing"]
    assert icd.Dataset("out").captions.threshold == 0.2


def test_threshold_is_every_concepts_unless_set_says_otherwise(photos, capsys):
    recipe = {"captions": {"thresholds": {"qr": 0.9}}}
    icd.annotate(photos, "labels", recipe, detectors=Unsure(), threshold=0.3, workers=1)
    summary_of("caption labels strict --threshold 0.5", capsys)
    summary_of("caption labels lenient --threshold 0.5 --set captions.thresholds.qr=0.3", capsys)
    marked = [bool(rows_of(Path(name))[0]["cells"]) for name in ("labels", "strict", "lenient")]
    assert marked == [True, False, True]
    assert summary_of("export labels a --format yolo", capsys)["boxes"] == 1
    assert summary_of("export labels b --format yolo --threshold 0.5", capsys)["boxes"] == 0
    with pytest.raises(icd.IcdError, match="no training sample"):
        icd.train("labels", "model", "scratch", concepts="qr", threshold=0.5)


@pytest.mark.parametrize(("threshold", "found"), [(0.3, 1), (0.5, 0)])
def test_threshold_decides_what_is_measured(photos, threshold, found):
    flags = {"detectors": [Unsure()], "threshold": threshold}
    assert icd.score_detector(photos, **flags).scores[0].image.recall == found
    evaluation = icd.evaluate(photos, overrides={"evaluate.clip_model": None}, **flags)
    assert evaluation.icr == {"qr": 100 * found}


def test_scores_go_to_their_folder_again_but_not_among_other_files(photos, capsys):
    plot = {"plot": "precision-recall.png"}
    for _ in range(2):
        summary = summary_of("score-detector photos scores --detector zxing", capsys)
        assert json.loads(Path("scores/scores.json").read_text()) == summary | plot
    assert main(["score-detector", "photos", ".", "--detector", "zxing"]) == 1
    assert "other files" in capsys.readouterr().err
