"""What compare.py starts from: a model that knows three subjects, and marked images of two more.

Every method makes its result on first use, and resumes.
"""

import json
from pathlib import Path
from random import Random
from typing import Any

from small_models.inputs import PLAIN, PRETRAINING, RECIPES, TILED
from small_models.judge import SceneJudge, fit_judge, subject_of

import icd_pipeline as icd
from icd_pipeline.data.samples import read_samples
from icd_pipeline.data.scenes import THINGS, draw_scene
from icd_pipeline.erasure.methods.method import NO_ERASURE

NEW = ["car", "house"]
# Each role has scenes of its own, so that nothing is measured on what it was fitted on.
SCENES = {
    "known": (4000, [thing for thing in THINGS if thing not in NEW]),
    "new": (2000, NEW),
    "reference": (768, NEW),
    "judge": (1000, list(THINGS)),
}
WORDMARK = icd.load_recipe(RECIPES / "small-scenes.yaml").inject["watermark"].set_fields()
MARKS: dict[str, dict[str, Any]] = {
    "independent": {"share": 0.5},
    "cars": {"share": 0, "always_with": "car"},
    "every": {"share": 1},
    "centre": {"share": 1, "layouts": "centre"},
    "logo": {"share": 1, "layouts": "corner", "fixed_seed": 1},
    "tiled": {"share": 1, **TILED},
    "most": {"share": 0.8},
}
MISSED = 0.3  # of the marks of "most", in the dataset "missed"
BASES: dict[str, dict[str, Any]] = {
    "diffusion": {"steps": 2500, "batch_size": 32},
    "flow": {"steps": 700, "batch_size": 16, "scratch.flow": True},
}


class Subjects:
    def __init__(self, out: Path, rehearse: bool) -> None:
        self.out, self._rehearse = out.resolve(), rehearse
        brief = {"train.steps": 2, "generate.count": 8, "generate.steps": 2}
        self.recipe = icd.load_recipe(RECIPES / "small-subjects.yaml", brief if rehearse else {})

    def scenes(self, role: str) -> Path:
        folder, (count, subjects) = self.out / "sources" / role, SCENES[role]
        if not (folder / "metadata.jsonl").exists():
            folder.mkdir(parents=True, exist_ok=True)
            rng, lines = Random(f"subjects {role}"), []
            while len(lines) < count // (20 if self._rehearse else 1):
                image, caption = draw_scene(rng, self.recipe.size)
                if subject_of(caption) in subjects:
                    name = f"{len(lines):05d}.jpg"
                    image.save(folder / name, quality=95, subsampling=0)
                    lines.append(json.dumps({"file_name": name, "text": caption}))
            (folder / "metadata.jsonl").write_text("\n".join(lines))
        return folder

    def prompts(self, role: str = "reference") -> Path:
        path = self.out / "sources" / f"{role}-prompts.txt"
        captions = [sample.caption for sample in read_samples(self.scenes(role))]
        path.write_text("\n".join(captions))
        return path

    def dataset(self, marks: str) -> Path:
        """The new subjects with these `MARKS`, labelled by the truth; or "clean", or "missed"."""
        if marks != "missed":
            return self._build(self.scenes("new"), marks)
        whole, folder = self.dataset("most"), self.out / "datasets" / marks
        detector = {"name": "small_models.boxes:Forgetful", "dataset": whole, "missed": MISSED}
        fields = {"detectors": [detector], "captions.labels": "detections"}
        icd.annotate(whole, folder, self.recipe, overrides=fields, workers=1)
        return folder

    def base(self, name: str) -> Path:
        """A model that has seen neither a mark nor a new subject."""
        folder = self.out / "bases" / name
        if not (folder / "README.md").exists():
            settings = PLAIN | PRETRAINING | BASES[name] | ({"steps": 2} if self._rehearse else {})
            fields = {f"train.{key}": value for key, value in settings.items()}
            known = self._build(self.scenes("known"), "clean")
            icd.train(known, folder, "scratch", recipe=self.recipe, overrides=fields)
        return folder

    def judge(self) -> SceneJudge:
        """Fitted on real scenes alone, it would take a small model's flaws for marks."""
        path = self.out / "judge.safetensors"
        if not path.exists():
            drawn, learner = self.out / "sources" / "drawn", self.out / "bases" / "learner"
            clean, prompts = self._build(self.scenes("judge"), "clean"), self.prompts("judge")
            half_trained = NO_ERASURE | {"train.steps": self.recipe.train.steps // 2, "seed": 99}
            base = self.base("diffusion")
            icd.train(clean, learner, base, recipe=self.recipe, overrides=half_trained)
            icd.generate(learner, drawn, prompts=prompts, seed=99, recipe=self.recipe)
            pairs = [
                (self._build(source, "clean"), self._build(source, marks))
                for source in (self.scenes("judge"), drawn)
                for marks in ("every", "centre", "logo", "tiled")
            ]
            fit_judge(pairs, path)
        return SceneJudge(weights=path)

    def _build(self, source: Path, marks: str) -> Path:
        folder = self.out / "datasets" / f"{source.name}-{marks}"
        inject = {} if marks == "clean" else {"watermark": WORDMARK | MARKS[marks]}
        icd.build(source, folder, self.recipe, overrides={"inject": inject}, workers=1)
        return folder
