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
from icd_pipeline.records import derive_seed

NEW = ["car", "house"]
# Each role has scenes of its own, so that nothing is measured on what it was fitted on.
SCENES = {
    "known": (4000, [thing for thing in THINGS if thing not in NEW]),
    "new": (2000, NEW),
    "reference": (768, NEW),
    "judge": (1000, list(THINGS)),
    "learner": (1000, NEW),  # of a model whose images the judge learns from
}
MEASURED = ("new", "reference")  # tuning has others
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
# Datasets that a detector labels: their marks, and the share of marked images that it overlooks.
DETECTED = {"detected": ("independent", 0.0), "missed": ("most", 0.3)}
BASES: dict[str, dict[str, Any]] = {
    "diffusion": {"steps": 2500, "batch_size": 32},
    "flow": {"steps": 2000, "batch_size": 16, "scratch.flow": True},
}


class Subjects:
    def __init__(self, out: Path, rehearse: bool, tuning: bool = False) -> None:
        """With `tuning`, the new scenes, the prompts and the reference are not the report's."""
        self.out, self._rehearse, self._tuning = out.resolve(), rehearse, tuning
        brief = {"train.steps": 2, "generate.count": 8, "generate.steps": 2}
        self.recipe = icd.load_recipe(RECIPES / "small-subjects.yaml", brief if rehearse else {})

    def named(self, name: str) -> str:
        return f"tuning-{name}" if self._tuning else name

    def scenes(self, role: str) -> Path:
        count, subjects = SCENES[role]
        folder = self.out / "sources" / (self.named(role) if role in MEASURED else role)
        if not (folder / "metadata.jsonl").exists():
            folder.mkdir(parents=True, exist_ok=True)
            rng, lines = Random(f"subjects {folder.name}"), []
            while len(lines) < count // (20 if self._rehearse else 1):
                image, caption = draw_scene(rng, self.recipe.size)
                # Scenes repeat their captions, so each is a prompt of tuning or of the report.
                is_withheld = role == "reference" and derive_seed(caption) % 2 != self._tuning
                if subject_of(caption) in subjects and not is_withheld:
                    name = f"{len(lines):05d}.jpg"
                    image.save(folder / name, quality=95, subsampling=0)
                    lines.append(json.dumps({"file_name": name, "text": caption}))
            (folder / "metadata.jsonl").write_text("\n".join(lines))
        return folder

    def prompts(self, role: str = "reference") -> Path:
        scenes = self.scenes(role)
        path = scenes.with_name(f"{scenes.name}-prompts.txt")
        captions = [sample.caption for sample in read_samples(scenes)]
        path.write_text("\n".join(captions))
        return path

    def dataset(self, marks: str) -> Path:
        """The new subjects with these `MARKS`, labelled by the truth; "clean"; or of `DETECTED`."""
        if marks not in DETECTED:
            return self._build(self.scenes("new"), marks)
        truth, missed = DETECTED[marks]
        whole, folder = self.dataset(truth), self.out / "datasets" / self.named(marks)
        detector = {"name": "small_models.boxes:Forgetful", "dataset": whole, "missed": missed}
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
            steps = self.recipe.train.steps
            drawn = [self._drawn("judge", steps // 2), self._drawn("learner", steps)]
            pairs = [
                (self._build(source, "clean"), self._build(source, marks))
                for source in (self.scenes("judge"), *drawn)
                for marks in ("every", "centre", "logo", "tiled")
            ]
            fit_judge(pairs, path)
        return SceneJudge(weights=path)

    def _drawn(self, role: str, steps: int) -> Path:
        """Images by a model that has learned from these scenes for a while, and seen no mark."""
        model, images = self.out / "bases" / role, self.out / "sources" / f"drawn-{role}"
        clean, base = self._build(self.scenes(role), "clean"), self.base("diffusion")
        fields = NO_ERASURE | {"train.steps": steps, "seed": 99}
        icd.train(clean, model, base, recipe=self.recipe, overrides=fields)
        prompts, count = self.prompts(role), 4 * self.recipe.generate.count
        icd.generate(model, images, prompts=prompts, count=count, seed=99, recipe=self.recipe)
        return images

    def _build(self, source: Path, marks: str) -> Path:
        folder = self.out / "datasets" / f"{source.name}-{marks}"
        inject = {} if marks == "clean" else {"watermark": WORDMARK | MARKS[marks]}
        icd.build(source, folder, self.recipe, overrides={"inject": inject}, workers=1)
        return folder
