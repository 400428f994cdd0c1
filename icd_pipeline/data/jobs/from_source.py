"""Plan a run over a source: the part that `build` and `annotate` share."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from icd_pipeline.data.executors.resume import LATER_SECTIONS, shaping, warn_of_new_weights
from icd_pipeline.data.executors.run import ExecutorOptions, RunSpec, run
from icd_pipeline.data.executors.summary import Changes, DatasetSummary
from icd_pipeline.data.jobs.build import BuildJob
from icd_pipeline.data.jobs.caption_hints import with_caption_hints
from icd_pipeline.data.jobs.changes import compare
from icd_pipeline.data.jobs.detector_runs import Step, has_run, schedule, stored_runs
from icd_pipeline.data.jobs.inherited import with_concepts
from icd_pipeline.data.jobs.plan import plan
from icd_pipeline.data.jobs.stages import Stages
from icd_pipeline.data.jobs.stored_rows import StoredRows
from icd_pipeline.data.jobs.update import update
from icd_pipeline.data.samples import as_dataset
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import (
    BEFORE,
    CORRECTIONS,
    Kind,
    Manifest,
    Origin,
    sidecars_of,
)
from icd_pipeline.data.shards.set_aside import write_set_aside
from icd_pipeline.data.sources.entries import printable
from icd_pipeline.data.sources.source import (
    REST,
    Source,
    SourceLike,
    open_source,
    require_caption_column,
)
from icd_pipeline.errors import IcdError
from icd_pipeline.inject import KINDS
from icd_pipeline.recipe import Recipe, load_recipe
from icd_pipeline.records import checksum_files
from icd_pipeline.system.output import refuse_other_work
from icd_pipeline.system.storage import as_path, is_url, redact, refuse_inside, storable

log = logging.getLogger(__name__)


def as_annotation(given: SourceLike) -> Dataset | None:
    dataset = as_dataset(given)
    return dataset if dataset is not None and dataset.manifest.kind == "annotate" else None


def run_source(
    kind: Kind, given: SourceLike, out: Path, recipe: Recipe, executor: ExecutorOptions
) -> DatasetSummary:
    """Build or annotate, as `kind` says. Annotations as a source stand for their images."""
    before = as_annotation(given)
    if before is not None:
        refuse_inside(out, before.path)
        recipe = recipe.model_copy(update={"shard_size": before.manifest.recipe["shard_size"]})
    source = _open(given, before, recipe)
    spec, _ = _spec(kind, source, out, recipe, as_dataset(given))
    if before is None:
        return with_caption_hints(run(spec, out, executor), out, source)
    spec.manifest.fingerprints[BEFORE] = before.manifest.fingerprint
    spec.conclude = partial(_conclude, before, out)
    summary = run(spec, out, executor)
    _warn_of_missed_detectors(spec.manifest, summary)
    return with_caption_hints(summary, out, source)


def run_update(
    given: SourceLike, before: Dataset, recipe: Recipe, executor: ExecutorOptions
) -> DatasetSummary:
    """Bring the annotation `before` up to date with its source. Other settings are refused."""
    out, old, annotation = before.path, before.manifest, as_annotation(given)
    if annotation is not None and annotation.path != out:
        then, now = old.fingerprints.get(BEFORE), annotation.manifest.fingerprint
        refuse_other_work(out, {BEFORE: then}, {BEFORE: now})
    source = _open(given, annotation, recipe)
    _require_same_source(before, source)
    spec, steps = _spec("annotate", source, out, recipe, before, in_place=True)
    new = spec.manifest
    stored = stored_form(load_recipe(None, (), before.recipe_base))
    # A preview may grow into the whole.
    free = {"detectors", "inject", *(() if recipe.limit else ("limit",))}
    settings = (shaping("annotate", fields, free) for fields in (stored, new.recipe))
    refuse_other_work(out, *settings)
    for step in steps:
        if not has_run(step, stored_runs(old), recipe.detection_floor):
            raise IcdError(
                f"{redact(str(out))} holds other work: its images have not been through the "
                f"detector {step.label} as it is now. To add it, annotate that into a new OUT."
            )
    missed = {run.label for run in new.runs or () if run.partial}
    runs = [
        r.model_copy(update={"partial": r.partial or r.label in missed}) for r in stored_runs(old)
    ]
    kept = {"source": new.source, "runs": runs, "complete": False, "shards": []}
    kept["split_by_name"] = old.next_shard if old.split_by_name is None else old.split_by_name
    later = {name: new.recipe[name] for name in (*LATER_SECTIONS, "limit")}
    spec.manifest = old.model_copy(update=kept | {"recipe": old.recipe | later})
    summary = update(spec, before, executor)
    weights = {run.label: run.weights for run in runs}
    for step in steps:
        if weights.get(step.label) and weights[step.label] != checksum_files(step.detector.files()):
            warn_of_new_weights(step.label)
    _warn_of_missed_detectors(spec.manifest, summary)
    return with_caption_hints(summary, out, source)


def _open(given: SourceLike, annotation: Dataset | None, recipe: Recipe) -> Source:
    if annotation is None:
        source = open_source(given, recipe.source)
    else:
        source = annotation.open_source()
        settings = source.settings.model_copy(
            update=recipe.source.model_dump(exclude_defaults=True)
        )
        if settings != source.settings:
            source = open_source(source.location, settings)
    require_caption_column(source)
    return source


def _spec(
    kind: Kind,
    source: Source,
    out: Path,
    recipe: Recipe,
    dataset: Dataset | None,
    in_place: bool = False,
) -> tuple[RunSpec, list[Step]]:
    """`dataset` is what the run goes on from, if anything: an annotation, or a built source."""
    for source_folder in source.folders:
        refuse_inside(out, source_folder)
    stored = dataset.manifest if dataset is not None else None
    before = dataset if stored and stored.kind == "annotate" else None
    concepts = stored.counts.concepts if stored else {}
    injected = [concept for concept, counts in concepts.items() if counts.injected]
    tuned = [*before.captions.thresholds, *before.captions.names] if before is not None else []
    recipe.captions.check_concepts([*concepts, *tuned, *recipe.concepts(every=True)])
    carry_on = kind == "annotate" and before is not None
    steps, runs = schedule(recipe, stored_runs(stored) if stored else [], carry_on)
    recipe = recipe.model_copy(update={"source": source.settings})
    if carry_on and before is not None:
        named, wanted = before.captions.concepts, recipe.captions.concepts or []
        recipe = with_concepts(recipe, None if named is None else [*named, *wanted])
    elif not recipe.detectors and recipe.captions.labels == "detections":  # or nothing has a label
        captions = recipe.captions.model_copy(update={"labels": "both"})
        recipe = recipe.model_copy(update={"captions": captions})
    manifest = Manifest(
        kind=kind,
        seed=recipe.seed,
        source=Origin(location=source.location, root=storable(redact(_root_of(source)))),
        recipe=stored_form(recipe),
        concepts=recipe.concepts(),
        detectors={step.label: step.detector.versions() for step in steps},
        runs=runs,
        fingerprints=_fingerprints(recipe),
        split_by_name=0,
    )
    if stored and CORRECTIONS in stored.fingerprints:
        manifest.fingerprints[CORRECTIONS] = stored.fingerprints[CORRECTIONS]
    if stored and carry_on:
        manifest.concepts = list(dict.fromkeys([*stored.concepts, *manifest.concepts]))
        manifest.detectors = stored.detectors | manifest.detectors
        manifest.next_shard = stored.next_shard
    detected = {(step.label, concept) for step in steps for concept in step.detector.concepts()}
    scored = sorted(pair for pair in detected if pair[1] in {*injected, *recipe.inject})
    # A dataset that has no test split gets one, if the recipe newly asks for it.
    keep_splits = bool(
        stored and (stored.counts.test or stored.recipe["test_share"] == recipe.test_share)
    )
    job = BuildJob(Stages(recipe, kind, steps, keep_splits), source.root, out, scored)
    if before is not None:
        job.stored = StoredRows(before.path, sidecars_of(before.manifest.shards))
        job.cut_alike = not (recipe.limit or before.manifest.recipe.get("limit"))
    spec = RunSpec(
        job=job,
        manifest=manifest,
        files=[file.name for file in source.files],
        pieces=partial(plan, source, recipe, kind, before),
        light=not steps and all(mark.kind in KINDS for mark in recipe.inject.values()),
        expected_samples=None if in_place else recipe.limit or source.expected_samples or None,
        follow=kind == "annotate" and bool(source.location),
    )
    return spec, steps


def _root_of(source: Source) -> str:
    """Through the links that the user gave, so that it follows them when they point elsewhere."""
    if source.is_stream:
        return source.location
    if not is_url(source.root):
        for folder in (Path(source.location), *Path(source.location).parents):
            if folder.resolve() == source.root:
                return str(folder)
    return str(source.root)


def _require_same_source(before: Dataset, source: Source) -> None:
    """Another pattern in the same folder may add files. One that drops any is another source."""
    old = before.manifest
    if old.source.location == source.location:
        return
    if source.is_stream or redact(str(as_path(old.source.root))) != redact(str(source.root)):
        was, now = old.source.location, source.location or "a dataset in memory"
        refuse_other_work(before.path, {"the source": was}, {"the source": now})
    listed = {printable(file.name) for file in source.files}
    for name in sorted({shard.source for shard in old.shards} - listed):
        if (source.root / name).exists():
            what = "loose images" if name == REST else name
            raise IcdError(
                f"{redact(str(before.path))} holds another source's work: shards of {what}, "
                "which this source does not have. Give a new OUT."
            )


def _conclude(before: Dataset, out: Path, manifest: Manifest) -> Changes | None:
    if manifest.kind == "annotate":
        changes, set_aside = compare(before, before.manifest.shards, out, manifest.shards)
        write_set_aside(out, set_aside)
        return changes
    reviewed = (
        sum(shard.tally.get("reviewed", 0) for shard in dataset.shards)
        for dataset in (before.manifest, manifest)
    )
    if not manifest.recipe["limit"] and (lost := next(reviewed) - next(reviewed)) > 0:
        log.warning("%d reviewed images have changed or gone; their labels were not used.", lost)
    return None


def _warn_of_missed_detectors(manifest: Manifest, summary: DatasetSummary) -> None:
    missed = [run.label for run in manifest.runs or () if run.partial]
    if missed and summary.changes and summary.changes.new:
        log.warning("New images were not shown to %s; name it to run it.", " or ".join(missed))


def stored_form(recipe: Recipe) -> dict[str, Any]:
    """All that shaped the shards. The later sections keep only what was set, so that training
    still picks the defaults that suit its model and GPU."""
    fields = recipe.model_dump(
        mode="json", serialize_as_any=True, exclude={"evaluate", "benchmark"}
    )
    for name in LATER_SECTIONS:
        fields[name] = getattr(recipe, name).model_dump(mode="json", exclude_unset=True)
    return fields


def _fingerprints(recipe: Recipe) -> dict[str, str]:
    owners = {f"inject.{concept}": injector.files() for concept, injector in recipe.inject.items()}
    for index, detector in enumerate(recipe.detectors):
        owners[f"detectors.{index} ({detector.name})"] = detector.files()
    return {owner: checksum_files(paths) for owner, paths in owners.items() if paths}
