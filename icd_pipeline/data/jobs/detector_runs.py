"""Which detectors a dataset's images have been through, and which of them are still due."""

from collections.abc import Collection, Sequence
from itertools import chain, count
from pathlib import PurePath
from typing import NamedTuple

from icd_pipeline.data.shards.manifest import DetectorRun, Manifest
from icd_pipeline.detectors import Detector, parse_detector
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import checksum_files

# A manifest is data, and must not choose what we import, unpickle or download.
_SAFE_TO_LOAD = ("bundled", "fitted", "zxing")


class Step(NamedTuple):
    """One detector's part in a run."""

    detector: Detector
    label: str  # the `detector` of its detections
    concepts: Collection[str]  # for a new image
    due: Collection[str]  # for an image that is annotated already


def plain_steps(recipe: Recipe) -> list[Step]:
    """The recipe's detectors, for images that nothing is known of."""
    steps = []
    for detector in recipe.detectors:
        concepts = list(filter(recipe.captions.wants, detector.concepts()))
        steps.append(Step(detector, detector.name, concepts, concepts))
    return steps


def named_apart(steps: Sequence[Step]) -> list[Step]:
    """Two fitted detectors have one name, and a detection tells its detector by nothing else."""
    apart: list[Step] = []
    for number, step in enumerate(steps, 1):
        name = step.detector.name
        if any(name == other.detector.name for other in apart):
            step = step._replace(
                detector=step.detector.model_copy(update={"name": f"{name} {number}"})
            )
        apart.append(step)
    return apart


def stored_runs(manifest: Manifest) -> list[DetectorRun]:
    """The first release recorded only the last recipe, which then stands for them."""
    if manifest.runs is not None:
        return manifest.runs
    return [
        DetectorRun(
            label=entry["name"],
            settings=entry,
            weights=manifest.fingerprints.get(f"detectors.{index} ({entry['name']})", ""),
            floor=manifest.recipe["detection_floor"],
            concepts=manifest.concepts,
        )
        for index, entry in enumerate(manifest.recipe["detectors"])
    ]


def schedule(
    recipe: Recipe, before: Sequence[DetectorRun], carry_on: bool
) -> tuple[list[Step], list[DetectorRun]]:
    """The steps of a run, and the runs that its manifest then records.

    A detector replaces only its own earlier detections, of the concepts that it looks for now.
    With `carry_on`, the detectors from `before` also look at new images, where we can load them.
    """
    steps: list[Step] = []
    runs: list[DetectorRun] = []
    left = [run.model_copy() for run in before]
    for detector, _, concepts, _ in plain_steps(recipe):
        run = DetectorRun(
            label=detector.name,
            settings=detector.model_dump(mode="json", serialize_as_any=True),
            weights=_weights_of(detector),
            floor=recipe.detection_floor,
            concepts=list(concepts),
        )
        run.label = _label(run, [*before, *runs])
        due = set(concepts)
        for old in (old for old in left if old.label == run.label):
            if _finds_the_same(old, run) and not old.partial:
                due -= set(old.concepts)
                run.concepts = sorted({*run.concepts, *old.concepts} & set(detector.concepts()))
            old.concepts = [concept for concept in old.concepts if concept not in run.concepts]
        steps.append(Step(detector, run.label, run.concepts, due))
        runs.append(run)
    left = [old for old in left if old.concepts]
    for old in left:
        if carry_on and not old.partial and (loaded := load(old)):
            steps.append(Step(loaded, old.label, old.concepts, ()))
        else:
            old.partial = True
    return steps, [*left, *runs]


def load(run: DetectorRun) -> Detector | None:
    """The run's detector, or None if the user has to name it again."""
    if run.settings["name"] not in _SAFE_TO_LOAD:
        return None
    try:
        detector = parse_detector(run.settings)
        weights = _weights_of(detector)
    except (ValueError, IcdError):
        return None
    return detector if weights == run.weights or not _model_of(run) else None


def has_run(step: Step, runs: Sequence[DetectorRun], floor: float) -> bool:
    """Whether `runs` cover the step, if perhaps with an older version of our own weights."""
    settings = step.detector.model_dump(mode="json", serialize_as_any=True)
    covered: set[str] = set()
    for run in runs:
        weights = _weights_of(step.detector) if _model_of(run) else run.weights
        now = run.model_copy(update={"settings": settings, "weights": weights, "floor": floor})
        if run.label == step.label and _finds_the_same(run, now):
            covered.update(run.concepts)
    return covered.issuperset(step.due)


def _weights_of(detector: Detector) -> str:
    return checksum_files(paths) if (paths := detector.files()) else ""


def _model_of(run: DetectorRun) -> str:
    """The file or hub name that the user chose; empty for a detector's own weights."""
    return str(run.settings.get("weights") or run.settings.get("model") or "")


def _label(run: DetectorRun, others: Sequence[DetectorRun]) -> str:
    """A model keeps its label when it is moved or fitted again. A second one is `fitted:seal`."""
    name = run.settings["name"]
    for other in others:
        same_file = bool(run.weights) and run.weights == other.weights
        if other.settings["name"] == name and (same_file or _model_of(other) == _model_of(run)):
            return other.label
    longer = f"{name}:{PurePath(_model_of(run)).stem}"
    labels = chain([name, longer], (f"{longer}-{number}" for number in count(2)))
    return next(label for label in labels if all(label != other.label for other in others))


def _finds_the_same(old: DetectorRun, new: DetectorRun) -> bool:
    """A setting that only one of them has came or went with a version of the detector."""
    names = (old.settings.keys() & new.settings.keys()) - {"weights"}
    same_settings = all(old.settings[name] == new.settings[name] for name in names)
    return same_settings and old.weights == new.weights and old.floor <= new.floor
