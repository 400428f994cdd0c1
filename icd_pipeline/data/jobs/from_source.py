"""Plan a run over a source: the part that `build` and `annotate` share."""

import os
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from icd_pipeline.data.executors.run import Machines, Plan, run
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.executors.tasks import SourceJob
from icd_pipeline.data.jobs.previous import with_earlier
from icd_pipeline.data.jobs.stages import Stages
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import MANIFEST, Kind, Manifest, Origin, read_manifest
from icd_pipeline.data.sources.pieces import Piece, cut
from icd_pipeline.data.sources.preview import draw_across
from icd_pipeline.data.sources.source import Source, SourceLike, open_source, require_caption_column
from icd_pipeline.errors import BadFile
from icd_pipeline.inject import KINDS
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import checksum_files
from icd_pipeline.system.storage import as_path, redact, refuse_inside


def run_source(
    kind: Kind, given: SourceLike, out: str | os.PathLike[str], recipe: Recipe, machines: Machines
) -> DatasetSummary:
    ours, folder = _our_dataset(given), as_path(out)
    concepts = ours.manifest.counts.concepts if ours else {}
    injected = [concept for concept, counts in concepts.items() if counts.injected]
    recipe.captions.refuse_strangers([*concepts, *recipe.concepts(every=True)])
    before = ours if ours and ours.manifest.kind == "annotate" else None
    source = before.open_source() if before else open_source(given, recipe.source)
    require_caption_column(source)
    recipe = recipe.model_copy(update={"source": source.settings})
    fingerprints = _fingerprints(recipe)
    if before:
        refuse_inside(folder, before.path)
        fingerprints["the dataset before"] = before.manifest.fingerprint
        recipe = recipe.model_copy(update={"shard_size": before.manifest.recipe["shard_size"]})
    if not recipe.detectors and recipe.captions.labels == "detections":  # or nothing has a label
        captions = recipe.captions.model_copy(update={"labels": "both"})
        recipe = recipe.model_copy(update={"captions": captions})
    for name in source.listing.folders if source.listing else ():
        refuse_inside(folder, source.root / name)
    manifest = Manifest(
        kind=kind,
        seed=recipe.seed,
        source=Origin(location=source.location, root=redact(source.identity())),
        recipe=stored_form(recipe),
        concepts=recipe.concepts(),
        detectors={detector.name: detector.versions() for detector in recipe.detectors},
        fingerprints=fingerprints,
    )
    detected = {(one.name, concept) for one in recipe.detectors for concept in one.concepts()}
    scored = sorted(pair for pair in detected if pair[1] in {*injected, *recipe.inject})
    plan = Plan(
        job=SourceJob(Stages(recipe, kind), source.root, folder, scored),
        manifest=manifest,
        files=[file.name for file in source.files()],
        pieces=partial(_pieces, source, recipe, before),
        light=not recipe.detectors and all(one.kind in KINDS for one in recipe.inject.values()),
        expected_samples=recipe.limit or (0 if source.shards else source.loose_images) or None,
    )
    return run(plan, folder, machines)


def _pieces(
    source: Source,
    recipe: Recipe,
    before: Dataset | None,
    earlier: Collection[tuple[str, int | None]],
) -> Iterator[Piece | BadFile]:
    cut_alike = not (recipe.limit or (before and before.manifest.recipe.get("limit")))
    if before and cut_alike:
        earlier = [*((shard.source, shard.part) for shard in before.manifest.shards), *earlier]
    if recipe.limit:
        pieces = draw_across(source, recipe.limit, recipe.seed, recipe.shard_size)
    else:
        pieces = cut(source, recipe.shard_size, earlier)
    return with_earlier(pieces, before, cut_alike) if before else pieces


def stored_form(recipe: Recipe) -> dict[str, Any]:
    """All that shaped the shards. The later sections keep only what was set, so that training
    still picks the defaults that suit its model and GPU."""
    fields = recipe.model_dump(
        mode="json", serialize_as_any=True, exclude={"evaluate", "benchmark"}
    )
    for name in ("train", "generate", "fit"):
        fields[name] = getattr(recipe, name).model_dump(mode="json", exclude_unset=True)
    return fields


def _our_dataset(given: SourceLike) -> Dataset | None:
    """The source as one of our datasets, if it is one; it must then be finished."""
    if isinstance(given, str | os.PathLike) and "{" not in str(given):
        folder = as_path(given)
        if (folder / MANIFEST).is_file() and read_manifest(folder):
            return Dataset(folder)
    return None


def _fingerprints(recipe: Recipe) -> dict[str, str]:
    owners = {f"inject.{concept}": injector.files() for concept, injector in recipe.inject.items()}
    for index, detector in enumerate(recipe.detectors):
        owners[f"detectors.{index} ({detector.name})"] = detector.files()
    return {owner: checksum_files(paths) for owner, paths in owners.items() if paths}
