"""The data card: what was measured, under front matter that `datasets` loads the folder by."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.data.shards.additions import line_marks, with_additions
from icd_pipeline.data.shards.counts import Counts, percent
from icd_pipeline.data.shards.manifest import CORRECTIONS, Manifest
from icd_pipeline.data.shards.privacy import public_recipe as public_recipe
from icd_pipeline.data.shards.sidecar import SCHEMA
from icd_pipeline.records import TEST, TRAIN
from icd_pipeline.system import markdown
from icd_pipeline.system.markdown import plain
from icd_pipeline.system.storage import write_text

CARD = "README.md"
_TAR_MEMBERS = "`NNNNN.tar` holds KEY.jpg, KEY.txt (the prompt) and KEY.json (the sample's row). "
_DTYPES = {pa.float64(): "float64"}  # where `datasets` names a type otherwise than Arrow


def write_card(folder: Path, manifest: Manifest) -> None:
    """Write the card, with what its publisher has added, and note our own lines in `manifest`."""
    text = card_text(manifest)
    if (folder / CARD).is_file():
        edited = (folder / CARD).read_bytes().decode(errors="replace")
        if line_marks(text) != manifest.card:
            write_text(folder / CARD, with_additions(text, edited, manifest.card))
    else:
        write_text(folder / CARD, text)
    manifest.card = line_marks(text)


def card_text(manifest: Manifest) -> str:
    counts, recipe = manifest.counts, manifest.recipe
    captions = CaptionSettings.model_validate(recipe["captions"])
    built = manifest.kind == "build"
    skipped = ", ".join(f"{count:,} `{reason}`" for reason, count in counts.skipped.items())
    versions = [
        f"{plain(name)} ({plain(', '.join(map(' '.join, packages.items())) or 'its own code')})"
        for name, packages in manifest.detectors.items()
    ]
    recipe_text = yaml.safe_dump(
        public_recipe(recipe), sort_keys=False, default_flow_style=None, allow_unicode=True
    )
    return markdown.fill(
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
        concepts=_concept_table(counts, captions),
        grid=f"{captions.grid.rows}×{captions.grid.columns}",
        columns=captions.grid.columns,
        labels=_label_sources(manifest, captions),
        detectors="; ".join(versions) or "none",
        agreement=_agreement_table(counts),
        files=_TAR_MEMBERS if built else "",
        recipe=markdown.fenced(recipe_text, "yaml"),
        fingerprint=manifest.fingerprint,
    )


def _concept_table(counts: Counts, captions: CaptionSettings) -> str:
    rows = []
    for concept, found in counts.concepts.items():
        names = plain(concept), plain(captions.name(concept))
        in_train = f"{found.samples:,}", percent(found.share), f"{found.injected:,}"
        rows.append((*names, *in_train, f"{found.found_in_test:,}"))
    header = "concept", "in prompts", "training samples", "share", "injected", "found in test"
    return markdown.table(header, rows)


def _agreement_table(counts: Counts) -> str:
    if not counts.detectors:
        return "No detector was measured, since no concept was both injected and detected."
    rows = []
    for score in counts.detectors:
        figures = score.precision, score.recall, score.image_precision, score.image_recall
        rows.append((plain(score.detector), plain(score.concept), *map(percent, figures)))
    measures = "cell precision", "cell recall", "image precision", "image recall"
    return markdown.table(("detector", "concept", *measures), rows)


def title(manifest: Manifest) -> str:
    return f"Implicit concepts in {source_name(manifest)}"


def source_name(manifest: Manifest) -> str:
    return manifest.source.name() or "a dataset"


def _label_sources(manifest: Manifest, captions: CaptionSettings) -> str:
    sources = []
    injected = any(counts.injected for counts in manifest.counts.concepts.values())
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
