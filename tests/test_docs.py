"""The commands and snippets of the README and the guides, run as written but at a small size."""

import re
import shlex
from pathlib import Path

import pytest

from icd_pipeline.cli import main
from icd_pipeline.data.scenes import write_scenes
from support import tiny_models
from support.files import picture, write_files

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md")), ROOT / "docs/python.md"]
TRAIN = ["train.steps=2", "train.batch_size=2", "train.previews=0"]
GENERATE = ["generate.steps=2"]
NO_DOWNLOAD = ["evaluate.frechet=[]", "evaluate.clip_model=null"]
SMALL = {
    "build": ["size=96", "test_share=0.1"],
    "train": TRAIN + GENERATE,
    "generate": GENERATE,
    "evaluate": NO_DOWNLOAD,
    "benchmark": [*TRAIN, *GENERATE, *NO_DOWNLOAD, "generate.count=2", "benchmark.seeds=[0]"],
    "fit-detector": ["fit.steps=2"],
    # The tiny model draws noise, so whatever the detector is least unsure of must do as a mark.
    "annotate drawn": ["captions.threshold=0", "detection_floor=0"],
}


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)


def shrink(words, model):
    swaps = {"MODEL": str(model), "5000": "4"}
    settings = SMALL.get(" ".join(words[:2])) or SMALL.get(words[0], [])
    return [swaps.get(word, word) for word in words] + [f"--set={one}" for one in settings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, tmp_path_factory, monkeypatch, capsys):
    model = tiny_models.checkpoint(tmp_path_factory, real_vocabulary=True)
    write_scenes(tmp_path / "photos", 48, 96)
    write_files(tmp_path / "logos", {"a.png": picture(kind="PNG")})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    names, ran = {"__name__": "__main__"}, 0
    for language, code in blocks(page):
        if language == "python":
            exec(code.replace('"MODEL"', repr(str(model))), names)
            ran += 1
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            program, *words = shlex.split(line, comments=True) or [""]
            if program == "icd":  # what sets up is what CI itself runs
                assert main(shrink(words, model)) == 0, f"{line}\n{capsys.readouterr().err[-999:]}"
                ran += 1
    assert ran >= 3


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("d*/**/*.md"))], ids=lambda page: page.stem
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ]
