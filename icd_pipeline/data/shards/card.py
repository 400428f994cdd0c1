"""The data card: what was measured, under front matter that `datasets` loads the folder by."""

import os
import posixpath
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa
import yaml

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.data.shards.counts import percent
from icd_pipeline.data.shards.manifest import CORRECTIONS, Manifest
from icd_pipeline.data.shards.sidecar import SCHEMA
from icd_pipeline.records import TEST, TRAIN
from icd_pipeline.system import markdown
from icd_pipeline.system.markdown import plain
from icd_pipeline.system.storage import write_text

CARD = "README.md"
_DTYPES = {pa.float64(): "float64"}  # where `datasets` names a type otherwise than Arrow


def write_card(folder: Path, manifest: Manifest) -> None:
    counts, recipe = manifest.counts, manifest.recipe
    captions = CaptionSettings.model_validate(recipe["captions"])
    built = manifest.kind == "build"
    concepts = [
        (
            plain(name),
            plain(captions.name(name)),
            f"{one.samples:,}",
            percent(one.share),
            f"{one.injected:,}",
            f"{one.found_in_test:,}",
        )
        for name, one in counts.concepts.items()
    ]
    agreement = [
        (
            plain(one.detector),
            plain(one.concept),
            *map(percent, (one.precision, one.recall, one.image_precision, one.image_recall)),
        )
        for one in counts.detectors
    ]
    skipped = ", ".join(f"{count:,} `{reason}`" for reason, count in counts.skipped.items())
    versions = [
        f"{plain(name)} ({plain(', '.join(map(' '.join, packages.items())) or 'its own code')})"
        for name, packages in manifest.detectors.items()
    ]
    text = markdown.fill(
        "dataset.md",
        front_matter=yaml.safe_dump(_front_matter(manifest), sort_keys=False).rstrip(),
        title=plain(title(manifest)),
        what="Images with captions" if built else "Annotations, without the images,",
        made_by=manifest.made_by,
        source=plain(source_name(manifest)),
        train=f"{counts.train:,}",
        test=f"{counts.test:,}",
        uncaptioned=f"{counts.uncaptioned:,}",
        skipped=skipped or "none",
        concepts=markdown.table(
            ("concept", "in prompts", "training samples", "share", "injected", "found in test"),
            concepts,
        ),
        grid=f"{captions.grid.rows}×{captions.grid.columns}",
        columns=captions.grid.columns,
        labels=_label_sources(manifest, captions),
        detectors="; ".join(versions) or "none",
        agreement=markdown.table(
            (
                "detector",
                "concept",
                "cell precision",
                "cell recall",
                "image precision",
                "image recall",
            ),
            agreement,
        )
        if agreement
        else "No detector was measured, since no concept was both injected and detected.",
        files="`NNNNN.tar` holds KEY.jpg, KEY.txt (the prompt) and KEY.json (the sample's row). "
        if built
        else "",
        recipe=markdown.fenced(
            yaml.safe_dump(
                public_recipe(recipe), sort_keys=False, default_flow_style=None, allow_unicode=True
            ),
            "yaml",
        ),
        fingerprint=manifest.fingerprint,
    )
    write_text(folder / CARD, text)


def title(manifest: Manifest) -> str:
    return f"Implicit concepts in {source_name(manifest)}"


def source_name(manifest: Manifest) -> str:
    """The source's last name alone: the rest would tell where its owner keeps things."""
    location = manifest.source.location
    if location.startswith("hf:") and not location.startswith("hf:/"):
        return location
    return posixpath.basename(location.replace(os.sep, "/").rstrip("/")) or "a dataset"


def public_recipe(node: Any) -> Any:
    """The recipe with every absolute path cut to its last name."""
    if isinstance(node, dict):
        return {key: public_recipe(value) for key, value in node.items()}
    if isinstance(node, list):
        return [public_recipe(value) for value in node]
    return PurePath(node).name if isinstance(node, str) and PurePath(node).is_absolute() else node


def _label_sources(manifest: Manifest, captions: CaptionSettings) -> str:
    sources = []
    injected = any(one.injected for one in manifest.counts.concepts.values())
    if injected and captions.labels != "detections":
        sources.append("the injected truth")
    if manifest.detectors and captions.labels != "injected":
        exceptions = "".join(f"; {plain(c)} {t}" for c, t in captions.thresholds.items())
        sources.append(
            f"detections (model-labelled; confidence at least {captions.threshold}{exceptions})"
        )
    if CORRECTIONS in manifest.fingerprints:
        sources.append("corrections made in a labelling tool")
    return " and ".join(sources) or "nowhere: nothing was injected or detected"


def _front_matter(manifest: Manifest) -> dict[str, Any]:
    row = [{"name": field.name, **_feature(field.type)} for field in SCHEMA]
    features, suffix = row, "parquet"
    if manifest.kind == "build":
        suffix = "tar"
        features = [
            {"name": "jpg", "dtype": "image"},
            {"name": "txt", "dtype": "string"},
            {"name": "json", "struct": row},
            {"name": "__key__", "dtype": "string"},
            {"name": "__url__", "dtype": "string"},
        ]
    splits = {TRAIN: (manifest.counts.train, ""), TEST: (manifest.counts.test, f"{TEST}/")}
    data_files = [
        {"split": split, "path": f"{prefix}[0-9]*.{suffix}"}
        for split, (samples, prefix) in splits.items()
        if samples
    ]
    return {
        "pretty_name": title(manifest),
        "task_categories": ["text-to-image"],
        "tags": ["implicit-concepts", "geom-erasing"],
        "configs": [{"config_name": "default", "data_files": data_files}],
        "dataset_info": {"features": features},
    }


def _feature(kind: pa.DataType) -> dict[str, Any]:
    """An Arrow type as the front matter spells it."""
    if pa.types.is_list(kind):
        inner = _feature(kind.value_type)
        return {"list": inner.get("dtype") or inner["struct"]}
    if pa.types.is_struct(kind):
        return {"struct": [{"name": field.name, **_feature(field.type)} for field in kind]}
    return {"dtype": _DTYPES.get(kind, str(kind))}
