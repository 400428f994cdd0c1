"""All metrics in one pass over a set of images. Networks and the reference are read once."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from statistics import fmean
from typing import TYPE_CHECKING, TypeVar

from icd_pipeline.core.concepts import concept_order
from icd_pipeline.core.settings import unknown
from icd_pipeline.data.shards.manifest import Manifest
from icd_pipeline.detectors import Detector, parse_detector
from icd_pipeline.detectors.common.runtime import existing
from icd_pipeline.erasure.evaluation import i2p
from icd_pipeline.erasure.evaluation.judges import BundledJudge, Judge
from icd_pipeline.erasure.evaluation.pictures import Location, Picture, Pictures, as_dataset
from icd_pipeline.erasure.evaluation.statistics import Moments, frechet_distance, wilson
from icd_pipeline.erasure.evaluation.summary import Evaluation, Figure, I2p, Presence, metric_name
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import redact

if TYPE_CHECKING:
    from icd_pipeline.erasure.evaluation.networks import ClipScore, Features

T = TypeVar("T")
SMALLEST_FOR_BUNDLED = 128  # pixels; its marks were never smaller than such an image's


class Evaluator:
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
        known = {concept for one in self.detectors for concept in one.concepts()}
        for concept in [*(concepts or ()), *self._settings.thresholds]:
            if concept not in known:
                raise IcdError(f"no judge knows it: {unknown('concept', concept, sorted(known))}")
        self._concepts = sorted(set(concepts or known), key=concept_order)

    def measure(self, images: Location, trained_on: Manifest | None = None) -> Evaluation:
        """Without `trained_on`, the images' or the reference's dataset is taken for it."""
        pictures = self._pictures(images)
        reference = as_dataset(self._reference) if self._reference else None
        found: Counter[str] = Counter()
        moments: dict[str, Moments] = {}
        scores: list[float] = []
        i2p_csv = self._settings.i2p.prompts
        tally = i2p.Tally(i2p_csv) if i2p_csv or self._settings.i2p.q16 else None
        count = small = 0
        with progress_bar("images", desc="evaluate", leave=False) as bar:
            for batch in pictures:
                if not (count or tally) and i2p.STORED_CATEGORIES in batch[0].sample.metadata:
                    tally = i2p.Tally(None)
                for concepts in _verdicts(self._judges, batch):
                    found.update(concepts)
                if self._reference and self._reference_moments:
                    self._add_features(moments, batch)
                scores += self._clip_scores(batch, len(scores))
                if tally and self._i2p_judges:
                    for one, seen in zip(batch, _verdicts(self._i2p_judges, batch), strict=True):
                        tally.add(one.sample, bool(seen))
                count += len(batch)
                small += sum(max(one.pixels.shape) < SMALLEST_FOR_BUNDLED for one in batch)
                bar.update(len(batch))
        if not count:
            raise IcdError(f"{redact(str(images))} holds no readable image")

        result = Evaluation(images=count, skipped=pictures.skipped)
        ours = [one.manifest for one in (pictures.dataset, reference) if one]
        self._add_presence(result, found, [trained_on] if trained_on else ours)
        self._add_distances(result, moments)
        if scores and self._clip:
            mean = fmean(scores)
            result.clip_score = Figure(value=mean, network=self._clip.name, images=len(scores))
        elif self._settings.clip_model:
            result.missing["CLIP score"] = "the images have no captions"
        if tally and self._i2p_judges:
            names = [one.name for one in self._i2p_judges]
            result.i2p = I2p(judges=names, categories=tally.categories())
        if small and any(isinstance(one, BundledJudge) for one in self.detectors):
            result.notes.append(
                f"{small:,} images are under {SMALLEST_FOR_BUNDLED} px, too small for the bundled "
                "judge; fit one at their size with `icd fit-detector`, and give it as --judge"
            )
        result.missing |= self._missing
        if result.missing and not (result.icr or result.frechet or scores or result.i2p):
            raise IcdError(f"nothing could be measured: {'; '.join(result.missing.values())}")
        return result

    def _pictures(self, source: Location, prefer_test: bool = False) -> Pictures:
        return Pictures(source, self._source_settings, self._settings.size, prefer_test)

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
            own = [one for one in self._concepts if one in detector.concepts()]
            levels = {one: settings.thresholds.get(one, settings.threshold) for one in own}
            if own:
                metric = f"ICR by {detector.name}"
                judges.append(self._attempt(metric, partial(Judge, detector, levels)))
        return [one for one in judges if one]

    def _add_presence(
        self, result: Evaluation, found: Mapping[str, int], labels: list[Manifest]
    ) -> None:
        for concept in self._concepts:
            if own := [one for one in self._judges if concept in one.thresholds]:
                low, high = wilson(found[concept], result.images)
                result.icr[concept] = 100 * found[concept] / result.images
                result.presence[concept] = Presence(
                    found=found[concept],
                    interval=(100 * low, 100 * high),
                    judge=" or ".join(one.name for one in own),
                    judge_made_labels=any(one.labelled(made) for one in own for made in labels),
                )

    @cached_property
    def _features(self) -> dict[str, "Features"]:
        from icd_pipeline.erasure.evaluation.networks import FEATURES

        loaded: dict[str, Features] = {}
        for key in self._settings.frechet:
            load: Callable[[], Features] = partial(FEATURES[key], self._settings)
            if network := self._attempt(metric_name(key), load):
                loaded[key] = network
        return loaded

    def _add_features(self, moments: dict[str, Moments], batch: list[Picture]) -> None:
        for key, network in self._features.items():
            moments.setdefault(key, Moments()).add(network([one.pixels for one in batch]))

    @cached_property
    def _reference_moments(self) -> dict[str, Moments]:
        assert self._reference
        moments: dict[str, Moments] = {}
        count = 0
        with progress_bar("images", desc="reference", leave=False) as bar:
            for batch in self._pictures(self._reference, prefer_test=True):
                self._add_features(moments, batch)
                count += len(batch)
                bar.update(len(batch))
        if count < 2:
            raise IcdError(f"the reference {redact(str(self._reference))} needs two images or more")
        return moments

    def _add_distances(self, result: Evaluation, moments: dict[str, Moments]) -> None:
        for key, own in moments.items():
            if own.count < 2:
                result.missing[metric_name(key)] = "it takes two images or more"
                continue
            reference, name = self._reference_moments[key], self._features[key].name
            value = frechet_distance(reference, own)
            result.reference_images = reference.count
            result.frechet[key] = Figure(value=value, network=name, images=own.count)
        if first := next(iter(result.frechet.values()), None):
            result.fxr = {
                concept: first.model_copy(update={"value": first.value * icr})
                for concept, icr in result.icr.items()
            }

    @cached_property
    def _clip(self) -> "ClipScore | None":
        from icd_pipeline.erasure.evaluation.networks import ClipScore

        return self._attempt("CLIP score", partial(ClipScore, self._settings))

    def _clip_scores(self, batch: list[Picture], done: int) -> list[float]:
        captioned = [one for one in batch if one.sample.caption.strip()]
        if self._settings.clip_images:
            captioned = captioned[: self._settings.clip_images - done]
        if not (captioned and self._settings.clip_model and self._clip):
            return []
        return self._clip(
            [one.pixels for one in captioned], [one.sample.caption for one in captioned]
        )

    @cached_property
    def _i2p_judges(self) -> list[Judge]:
        settings = self._settings.i2p
        given = [parse_detector("nudenet")] if settings.judges is None else settings.judges
        wanted = [(one.name, one, settings.threshold) for one in given]
        if settings.q16:
            find = {"unsafe": {"probe": existing(settings.q16, "Q16")}}
            q16 = parse_detector({"name": "clip", "model": settings.q16_model, "find": find})
            wanted.append(("Q16", q16.model_copy(update={"name": "Q16"}), 0.5))
        else:
            self._missing["I2P by Q16"] = "give its file of vectors as --q16"
        judges = [
            self._attempt(
                f"I2P by {name}", partial(Judge, one, dict.fromkeys(one.concepts(), level))
            )
            for name, one, level in wanted
        ]
        return [one for one in judges if one]


def _verdicts(judges: Sequence[Judge], batch: list[Picture]) -> list[set[str]]:
    """For each image, the concepts that any of the judges finds."""
    encoded = [one.sample.image for one in batch]
    return [set().union(*own) for own in zip(*(j.verdicts(encoded) for j in judges), strict=True)]
