import json
import pickle

import pytest

import icd_pipeline as icd
from icd_pipeline.cli import main
from icd_pipeline.commands import COMMANDS, load_command
from icd_pipeline.commands.no_effect import USED, unused_settings
from support.files import rows_of, samples, write_files


def test_every_command_with_settings_and_every_field_is_in_the_table():
    with_settings = {name for name in COMMANDS if hasattr(load_command(name), "__wrapped__")}
    assert with_settings == {words.split()[0] for words in USED}
    used = {field for fields in USED.values() for field in fields}
    assert {field.partition(".")[0] for field in used} == set(icd.Recipe.model_fields)
    for section, _, name in (field.partition(".") for field in used if "." in field):
        assert name in icd.Recipe.model_fields[section].annotation.model_fields


def test_what_is_named_changes_nothing(tmp_path, capsys):
    source = write_files(tmp_path / "photos", samples(3))
    idle = ["size=32", "inject.qr.share=1", "jpeg_quality=5", "evaluate.threshold=0.1"]
    plain = icd.annotate(source, tmp_path / "a", overrides=["detectors=[]"], workers=1)
    named = icd.annotate(source, tmp_path / "b", overrides=["detectors=[]", *idle], workers=1)
    assert rows_of(tmp_path / "a") == rows_of(tmp_path / "b") and "effect" not in str(plain)
    assert list(named.no_effect) == [setting.partition("=")[0] for setting in idle]
    assert isinstance(named, type(plain)) and str(pickle.loads(pickle.dumps(named))) == str(named)
    words = ["export", str(tmp_path / "a"), "--format=yolo", "--set=train.name=false"]
    assert main(words) == 0
    said = "--set train.name has no effect: icd export --format yolo does not use it"
    assert said in capsys.readouterr().out
    assert main([*words, str(tmp_path / "again"), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert list(printed["no_effect"]) == ["train.name"] and printed["samples"] == {"train": 3}


@pytest.mark.parametrize(
    ("command", "overrides", "flags", "named"),
    [
        ("build", ["size=64", "train.steps=1"], {}, ["train.steps"]),
        ("build", ["limit=5"], {"limit": 9}, ["limit"]),
        ("build", ["limit=5"], {"limit": None}, []),
        ("train", ["train.reweight=false", "train.inside_weight=0"], {}, ["train.inside_weight"]),
        ("train", ["train.scratch.width=8", "detectors=[]"], {"model": "scratch"}, ["detectors"]),
        ("train", ["train.scratch.width=8"], {"model": "sd"}, ["train.scratch.width"]),
        ("generate", {"generate.steps": 2, "size": 64}, {}, ["size"]),
        ("export", ["train={name: false, steps: 2}"], {"format": "imagefolder"}, ["train.steps"]),
        ("clean", ["captions.thresholds.qr=0.1", "captions.grid=4"], {}, ["captions.grid"]),
    ],
)
def test_which_settings_are_named(command, overrides, flags, named):
    assert list(unused_settings(command, {"overrides": overrides, **flags})) == named
