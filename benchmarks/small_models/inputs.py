"""What reproduce.py's comparisons start from: images, detectors, datasets and base models.

Every `make_` method resumes, and writes only its own result, so that several can run at once.
"""

import json
from pathlib import Path

import icd_pipeline as icd
from icd_pipeline.data.samples import read_samples
from icd_pipeline.data.scenes import write_scenes
from icd_pipeline.records import derive_seed

RECIPES = Path(__file__).parent
CONCEPTS = ("qr", "watermark", "text")
# Each has images of its own, so that nothing is measured on what it was fitted or tuned on.
SCENES = {"train": 10000, "labeller": 2400, "judge": 2400, "tuning": 800}
BACKBONES = {
    "labeller": "mobilenetv4_conv_small.e2400_r224_in1k",
    "judge": "mobilenetv3_large_100.ra_in1k",
}
PLAIN = {"name": False, "location": False, "reweight": False, "marked_share": None}
# A clean model stands in for Stable Diffusion, and learns each concept as that did in the paper.
PRETRAINING = {
    "steps": 4000,
    "learning_rate": 0.005,
    "embedding_learning_rate": 0.01,
    "noise_shift": 2,
}
BASE = {"steps": 600, "noise_shift": 3}  # whether a mark appears is decided at high noise
TILED = {"layouts": "tiled", "finishes": "plain", "size": [0.16, 0.2], "opacity": [0.75, 0.9]}
FURTHER_FITTING = 250  # steps


class SmallModels:
    def __init__(self, out: Path, photos: Path | None, rehearse: bool) -> None:
        self.out, self.photos, self.rehearse = out.resolve(), photos, rehearse
        tiny = {"fit.steps": 2, "generate.count": 8, "generate.steps": 2, "evaluate.clip_images": 1}
        tiny["captions.labels"] = "both"  # so briefly fitted, the labeller finds nothing
        name = "small-photos" if photos else "small-scenes"
        self.recipe = icd.load_recipe(RECIPES / f"{name}.yaml", tiny if rehearse else {})

    def source(self, role: str) -> Path:
        return self.out / "sources" / role

    def prompts(self, tuning: bool) -> Path:
        return self.source("tuning-prompts.txt" if tuning else "report-prompts.txt")

    def detector(self, name: str) -> Path:
        return self.out / "detectors" / f"{name}.onnx"

    def dataset(self, name: str) -> Path:
        return self.out / "datasets" / name

    def model(self, name: str) -> Path:
        return self.out / "models" / name

    def marks(self, name: str) -> dict[str, dict]:
        injectors = {concept: dict(injector) for concept, injector in self.recipe.inject.items()}
        concept = name.partition("-")[0]
        if concept == "tiled":
            return {"watermark": injectors["watermark"] | TILED}
        if name == "two":
            return {concept: injectors[concept] | {"share": 0.7} for concept in CONCEPTS[:2]}
        return {concept: injectors[concept]} if concept in injectors else {}

    def make_sources(self) -> None:
        for role, count in SCENES.items():
            if self.photos:
                self._deal_photos(role)
            else:
                count = count // 25 if self.rehearse else count
                write_scenes(self.source(role), count, self.recipe.size, derive_seed(role))
        # Scenes repeat their captions, so each caption belongs to tuning or to the report.
        captions = dict.fromkeys(sample.caption for sample in read_samples(self.source("tuning")))
        for tuning in (False, True):
            share = [caption for caption in captions if derive_seed(caption) % 2 == tuning]
            self.prompts(tuning).write_text("\n".join(share))
        self._build(self.source("train"), "clean", inject={})

    def make_pretrained(self) -> None:
        self._train("clean", "pretrained", "scratch", PRETRAINING)

    def make_datasets(self) -> None:
        labelling = {"size": self.recipe.size, "batch_size": 16}  # it sees the stored images
        for role, fitting in (("labeller", labelling), ("judge", {})):
            marked = self._examples(role, role, tiled=False)
            self._fit(role, [marked], CONCEPTS, backbone=BACKBONES[role], **fitting)
        marked = self._examples("labeller", "labeller-tiled", tiled=True)
        self._fit("labeller-tiled", [marked], ["watermark"], after="labeller", **labelling)

        for name in (*CONCEPTS, "two", "tiled", "tiled-whole", "qr-loose", "qr-bundled"):
            marks = self.marks(name)
            weights = self.detector("labeller-tiled" if "tiled" in name else "labeller")
            detector = {"name": "fitted", "weights": weights, "only": list(marks)}
            if name == "qr-loose":
                detector = {"name": "small_models.boxes:LooseBoxes", "detector": detector}
            if name == "tiled-whole":
                detector = {"name": "small_models.boxes:WholeImage", "detector": detector}
            if name == "qr-bundled":
                detector = {"name": "bundled", "only": list(marks)}
            self._build(self.source("train"), name, inject=marks, detectors=[detector])

    def make_judges(self) -> None:
        """Fitted on real images alone, a judge takes a small model's flaws for marks. So it goes on
        with the clean model's images, with and without marks drawn on them."""
        generated, seed = self.source("generated"), derive_seed("judge") % 2**32
        icd.generate(
            self.model("pretrained"),
            generated,
            prompts=self.prompts(tuning=True),
            count=32 if self.rehearse else 512,
            seed=seed,
            recipe=self.recipe,
        )
        for name, tiled in (("judge", False), ("judge-tiled", True)):
            real = self._examples("judge", name, tiled)
            marked = self._examples("generated", f"{name}-generated", tiled)
            concepts = ["watermark"] if tiled else CONCEPTS
            self._fit(f"{name}-final", [real, marked, marked, generated], concepts, after="judge")

    def make_base(self, name: str) -> None:
        self._train(name, name, self.model("pretrained"), BASE)
        if name == "clean":  # the steps that every method gets, so that none wins by more of them
            self._train(name, "never-marked", self.model(name), {})

    def _examples(self, role: str, name: str, tiled: bool) -> Path:
        """Marked images for a detector to learn from."""
        marks = {concept: self.marks(concept)[concept] | {"share": 0.3} for concept in CONCEPTS}
        if tiled:
            marks = {"watermark": self.marks("tiled")["watermark"] | {"share": 0.5}}
        return self._build(self.source(role), name, inject=marks, test_share=0)

    def _build(self, source: Path, name: str, **fields) -> Path:
        icd.build(source, self.dataset(name), self.recipe, overrides=fields, workers=1)
        return self.dataset(name)

    def _fit(self, name: str, sources: list[Path], concepts, after: str = "", **settings) -> None:
        if after:
            steps = min(FURTHER_FITTING, self.recipe.fit.steps)
            settings |= {"init": self.detector(after), "steps": steps}
        if not (path := self.detector(name)).exists():
            fields = {"inject": {}} | {f"fit.{key}": value for key, value in settings.items()}
            options = {"recipe": self.recipe, "overrides": fields, "concepts": concepts}
            print(icd.fit_detector(sources, path, **options), flush=True)

    def _train(self, data: str, name: str, start: str | Path, settings: dict) -> None:
        settings = PLAIN | settings | ({"steps": 2} if self.rehearse else {})
        fields = {f"train.{key}": value for key, value in settings.items()}
        icd.train(self.dataset(data), self.model(name), start, recipe=self.recipe, overrides=fields)

    def _deal_photos(self, role: str) -> None:
        folder = self.source(role)
        if (folder / "metadata.jsonl").exists():
            return
        roles = [name for name, count in SCENES.items() for _ in range(count // 400)]
        folder.mkdir(parents=True, exist_ok=True)
        lines = []
        for number, sample in enumerate(read_samples(self.photos)):
            if sample.image and roles[number % len(roles)] == role:
                (folder / f"{number}.jpg").write_bytes(sample.image)
                lines.append(json.dumps({"file_name": f"{number}.jpg", "text": sample.caption}))
        (folder / "metadata.jsonl").write_text("\n".join(lines))
