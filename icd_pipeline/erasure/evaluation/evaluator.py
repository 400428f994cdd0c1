"""All metrics in one pass over a set of images. Networks and the reference are read once."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from statistics import fmean
from typing import TYPE_CHECKING, TypeVar

from icd_pipeline.core.concepts import choose_concepts
from icd_pipeline.data.samples import as_dataset, read_samples
from icd_pipeline.data.shards.manifest import Manifest
from icd_pipeline.detectors import Detector, parse_detector
from icd_pipeline.detectors.common.runtime import existing
from icd_pipeline.erasure.evaluation import i2p
from icd_pipeline.erasure.evaluation.batches import Decoded, ImageBatches
from icd_pipeline.erasure.evaluation.judges import BundledJudge, Judge
from icd_pipeline.erasure.evaluation.statistics import Moments, frechet_distance, wilson
from icd_pipeline.erasure.evaluation.summary import Evaluation, I2p, Presence, Score, metric_name
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import TEST, TRAIN
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import redact

if TYPE_CHECKING:
    from icd_pipeline.erasure.evaluation.networks import ClipScore, Features

T = TypeVar("T")
Location = str | os.PathLike[str]
SMALLEST_FOR_BUNDLED = 128  # pixels; its marks were never smaller than such an image's


class Evaluator:
    """Measures `concepts`, or all that the judges know, and the distance to `reference`."""

    def __init__(
        self, recipe: Recipe, concepts: Sequence[str] | None, reference: Location | None
    ) -> None:
        self._settings, self._source_settings = recipe.evaluate, recipe.source
        self._reference = reference
        self._missing: dict[str, str] = {}
        given = self._settings.judges
        self.detectors: list[Detector] = [BundledJudge()] if given is None else list(given)
        for detector in self.detectors:
            detector.files()  # a wrong path is the user's to mend, unlike a hub out of reach
        known = [concept for detector in self.detectors for concept in detector.concepts()]
        self._concepts = choose_concepts(concepts, known, "the judges' concepts")
        choose_concepts(list(self._settings.thresholds), known, "the judges' concepts")

    def measure(self, images: Location, trained_on: Manifest | None = None) -> Evaluation:
        """Every metric whose weights can be had; of a dataset, on its training split.

        A judge that labelled `trained_on` (by default, any dataset given here) is called so.
        """
        datasets = [as_dataset(source) for source in (images, self._reference) if source]
        batches = self._batches(images, TRAIN)
        found: Counter[str] = Counter()
        moments: dict[str, Moments] = {}
        scores: list[float] = []
        i2p_csv = self._settings.i2p.prompts
        i2p_verdicts = i2p.Verdicts(i2p_csv) if i2p_csv or self._settings.i2p.q16 else None
        count = small = 0
        with progress_bar("images", desc="evaluate", leave=False) as bar:
            for batch in batches:
                has_categories = i2p.STORED_CATEGORIES in batch[0].sample.metadata
                if has_categories and not (count or i2p_verdicts):
                    i2p_verdicts = i2p.Verdicts(None)
                for concepts in _verdicts(self._judges, batch):
                    found.update(concepts)
                if self._reference and self._reference_moments:
                    self._add_features(moments, batch)
                scores += self._clip_scores(batch, len(scores))
                if i2p_verdicts and self._i2p_judges:
                    for image, seen in zip(batch, _verdicts(self._i2p_judges, batch), strict=True):
                        i2p_verdicts.add(image.sample, bool(seen))
                count += len(batch)
                small += sum(max(image.pixels.shape) < SMALLEST_FOR_BUNDLED for image in batch)
                bar.update(len(batch))
        if not count:
            raise IcdError(f"{redact(str(images))} holds no readable image")

        result = Evaluation(images=count, skipped=batches.skipped)
        manifests = [dataset.manifest for dataset in datasets if dataset is not None]
        self._add_presence(result, found, [trained_on] if trained_on else manifests)
        self._add_distances(result, moments)
        if scores and self._clip:
            mean = fmean(scores)
            result.clip_score = Score(value=mean, network=self._clip.name, images=len(scores))
        elif self._settings.clip_model:
            result.missing["CLIP score"] = "the images have no captions"
        if i2p_verdicts and self._i2p_judges:
            names = [judge.name for judge in self._i2p_judges]
            result.i2p = I2p(judges=names, categories=i2p_verdicts.categories())
        if small and any(isinstance(judge, BundledJudge) for judge in self.detectors):
            result.notes.append(
                f"{small:,} images are under {SMALLEST_FOR_BUNDLED} px, too small for the bundled "
                "judge; fit one at their size with `icd fit-detector`, and give it as --detector"
            )
        result.missing |= self._missing
        if result.missing and not (result.icr or result.frechet or scores or result.i2p):
            raise IcdError(f"nothing could be measured: {'; '.join(result.missing.values())}")
        return result

    def _batches(self, source: Location, split: str) -> ImageBatches:
        samples = read_samples(source, self._source_settings, [split])
        return ImageBatches(samples, self._settings.size)

    def _attempt(self, metric: str, load: Callable[[], T]) -> T | None:
        try:
            return load()
        except IcdError as error:
            self._missing[metric] = str(error)
            return None

    @cached_property
    def _judges(self) -> list[Judge]:
        settings, judges = self._settings, []
        for detector in self.detectors:
            thresholds = {
                concept: settings.thresholds.get(concept, settings.threshold)
                for concept in self._concepts
                if concept in detector.concepts()
            }
            if thresholds:
                judges.append(self._judge("ICR", detector, thresholds))
        return list(filter(None, judges))

    def _judge(self, metric: str, detector: Detector, thresholds: dict[str, float]) -> Judge | None:
        return self._attempt(f"{metric} by {detector.name}", partial(Judge, detector, thresholds))

    def _add_presence(
        self, result: Evaluation, found: Mapping[str, int], labels: list[Manifest]
    ) -> None:
        for concept in self._concepts:
            if judges := [judge for judge in self._judges if concept in judge.thresholds]:
                low, high = wilson(found[concept], result.images)
                result.icr[concept] = 100 * found[concept] / result.images
                result.presence[concept] = Presence(
                    found=found[concept],
                    interval=(100 * low, 100 * high),
                    judge=" or ".join(judge.name for judge in judges),
                    judge_made_labels=any(any(map(judge.labelled, labels)) for judge in judges),
                )

    @cached_property
    def _features(self) -> dict[str, "Features"]:
        from icd_pipeline.erasure.evaluation.networks import FEATURES

        return {
            key: network
            for key in self._settings.frechet
            if (network := self._attempt(metric_name(key), partial(FEATURES[key], self._settings)))
        }

    def _add_features(self, moments: dict[str, Moments], batch: list[Decoded]) -> None:
        for key, network in self._features.items():
            moments.setdefault(key, Moments()).add(network([image.pixels for image in batch]))

    @cached_property
    def _reference_moments(self) -> dict[str, Moments]:
        assert self._reference
        moments: dict[str, Moments] = {}
        dataset = as_dataset(self._reference, TEST)
        split = TEST if dataset is not None and dataset.shards else TRAIN
        count = 0
        with progress_bar("images", desc="reference", leave=False) as bar:
            for batch in self._batches(self._reference, split):
                self._add_features(moments, batch)
                count += len(batch)
                bar.update(len(batch))
        if count < 2:
            raise IcdError(f"the reference {redact(str(self._reference))} needs two images or more")
        return moments

    def _add_distances(self, result: Evaluation, moments: dict[str, Moments]) -> None:
        for key, measured in moments.items():
            if measured.count < 2:
                result.missing[metric_name(key)] = "it takes two images or more"
                continue
            reference, name = self._reference_moments[key], self._features[key].name
            value = frechet_distance(reference, measured)
            result.reference_images = reference.count
            result.frechet[key] = Score(value=value, network=name, images=measured.count)
        if first := next(iter(result.frechet.values()), None):
            result.fxr = {
                concept: first.model_copy(update={"value": first.value * icr})
                for concept, icr in result.icr.items()
            }

    @cached_property
    def _clip(self) -> "ClipScore | None":
        from icd_pipeline.erasure.evaluation.networks import ClipScore

        return self._attempt("CLIP score", partial(ClipScore, self._settings))

    def _clip_scores(self, batch: list[Decoded], done: int) -> list[float]:
        captioned = [image for image in batch if image.sample.caption.strip()]
        if self._settings.clip_images:
            captioned = captioned[: self._settings.clip_images - done]
        if not (captioned and self._settings.clip_model and self._clip):
            return []
        captions = [image.sample.caption for image in captioned]
        return self._clip([image.pixels for image in captioned], captions)

    @cached_property
    def _i2p_judges(self) -> list[Judge]:
        settings = self._settings.i2p
        given = [parse_detector("nudenet")] if settings.judges is None else settings.judges
        wanted = [(detector, settings.threshold) for detector in given]
        if settings.q16:
            find = {"unsafe": {"probe": existing(settings.q16, "Q16")}}
            q16 = parse_detector({"name": "clip", "model": settings.q16_model, "find": find})
            wanted.append((q16.model_copy(update={"name": "Q16"}), 0.5))
        else:
            self._missing["I2P by Q16"] = "give its vectors with --set evaluate.i2p.q16=FILE"
        judges = [
            self._judge("I2P", detector, dict.fromkeys(detector.concepts(), threshold))
            for detector, threshold in wanted
        ]
        return list(filter(None, judges))


def _verdicts(judges: Sequence[Judge], batch: list[Decoded]) -> list[set[str]]:
    """For each image, the concepts that any of the judges finds."""
    encoded = [image.sample.image for image in batch]
    by_judge = [judge.verdicts(encoded) for judge in judges]
    return [set().union(*verdicts) for verdicts in zip(*by_judge, strict=True)]
