"""Plan a run over a source: the part that `build` and `annotate` share."""

import os
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from icd_pipeline.data.executors.resume import LATER_SECTIONS
from icd_pipeline.data.executors.run import ExecutorOptions, RunSpec, run
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.jobs.build import BuildJob
from icd_pipeline.data.jobs.previous import with_annotations
from icd_pipeline.data.jobs.stages import Stages
from icd_pipeline.data.samples import as_dataset
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import Kind, Manifest, Origin
from icd_pipeline.data.sources.pieces import Piece, PieceId, cut, sample_across
from icd_pipeline.data.sources.source import Source, SourceLike, open_source, require_caption_column
from icd_pipeline.errors import BadFile
from icd_pipeline.inject import KINDS
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import checksum_files
from icd_pipeline.system.storage import as_path, redact, refuse_inside


def run_source(
    kind: Kind,
    given: SourceLike,
    out: str | os.PathLike[str],
    recipe: Recipe,
    executor: ExecutorOptions,
) -> DatasetSummary:
    """Build or annotate, as `kind` says. Annotations as a source stand for their images."""
    dataset, folder = as_dataset(given), as_path(out)
    concepts = dataset.manifest.counts.concepts if dataset else {}
    injected = [concept for concept, counts in concepts.items() if counts.injected]
    recipe.captions.check_concepts([*concepts, *recipe.concepts(every=True)])
    previous = dataset if dataset and dataset.manifest.kind == "annotate" else None
    source = previous.open_source() if previous else open_source(given, recipe.source)
    require_caption_column(source)
    recipe = recipe.model_copy(update={"source": source.settings})
    fingerprints = _fingerprints(recipe)
    if previous:
        refuse_inside(folder, previous.path)
        fingerprints["the dataset before"] = previous.manifest.fingerprint
        recipe = recipe.model_copy(update={"shard_size": previous.manifest.recipe["shard_size"]})
    if not recipe.detectors and recipe.captions.labels == "detections":  # or nothing has a label
        captions = recipe.captions.model_copy(update={"labels": "both"})
        recipe = recipe.model_copy(update={"captions": captions})
    for source_folder in source.folders:
        refuse_inside(folder, source_folder)
    root = source.location if source.is_stream else str(source.root)  # the same as shards are added
    manifest = Manifest(
        kind=kind,
        seed=recipe.seed,
        source=Origin(location=source.location, root=redact(root)),
        recipe=stored_form(recipe),
        concepts=recipe.concepts(),
        detectors={detector.name: detector.versions() for detector in recipe.detectors},
        fingerprints=fingerprints,
    )
    detected = {(model.name, concept) for model in recipe.detectors for concept in model.concepts()}
    scored = sorted(pair for pair in detected if pair[1] in {*injected, *recipe.inject})
    spec = RunSpec(
        job=BuildJob(Stages(recipe, kind), source.root, folder, scored),
        manifest=manifest,
        files=[file.name for file in source.files],
        pieces=partial(_pieces, source, recipe, previous),
        light=not recipe.detectors and all(mark.kind in KINDS for mark in recipe.inject.values()),
        expected_samples=recipe.limit or source.expected_samples or None,
    )
    return run(spec, folder, executor)


def _pieces(
    source: Source,
    recipe: Recipe,
    previous: Dataset | None,
    known: Collection[PieceId],
) -> Iterator[Piece | BadFile]:
    cut_alike = not (recipe.limit or (previous and previous.manifest.recipe.get("limit")))
    if previous and cut_alike:
        known = [*((shard.source, shard.part) for shard in previous.manifest.shards), *known]
    if recipe.limit:
        pieces = sample_across(source, recipe.limit, recipe.seed, recipe.shard_size)
    else:
        pieces = cut(source, recipe.shard_size, known)
    return with_annotations(pieces, previous, cut_alike) if previous else pieces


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
