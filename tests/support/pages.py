"""Running a page of the docs as written, but at a small size."""

import re
import shlex

from icd_pipeline.cli import main
from icd_pipeline.data.scenes import write_scenes
from support import tiny_models
from support.files import picture, write_files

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


def run_page(page, tmp_path, tmp_path_factory, monkeypatch):
    """How many snippets and commands ran."""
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
                assert main(shrink(words, model)) == 0, line
                ran += 1
    return ran
