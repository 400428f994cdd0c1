"""croissant.json: the sidecars and tars, described for MLCommons' tools and for catalogues."""

import json
import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from icd_pipeline.data.shards.card import title
from icd_pipeline.data.shards.manifest import Manifest
from icd_pipeline.data.shards.sidecar import SCHEMA
from icd_pipeline.errors import IcdError
from icd_pipeline.records import TEST, TRAIN
from icd_pipeline.system.storage import redact, write_text

CROISSANT = "croissant.json"

_FOLLOWS_THE_DATA = ("identifier", "distribution", "recordSet")
_OUR_DESCRIPTION = re.compile(r"[\d,]+ .* keep the terms of their source\.")
_TERMS = (
    *("citeAs", "column", "equivalentProperty", "extract", "field", "fileObject", "fileProperty"),
    *("fileSet", "format", "includes", "isLiveDataset", "jsonPath", "key", "md5", "parentField"),
    *("path", "recordSet", "references", "regex", "repeated", "replace", "samplingRate"),
    *("separator", "source", "subField", "transform"),
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    **{term: f"cr:{term}" for term in _TERMS},
}
_MEANINGS = {
    "key": "Unique in the dataset; in a tar, the image is KEY.jpg.",
    "source": "The file that the sample came from, relative to the source.",
    "source_key": "The sample's name there.",
    "status": "`success`, or why the sample was skipped.",
    "caption": "The original caption.",
    "prompt": "The caption, then each concept's name and location tokens.",
    "detections": "What detectors found. A box is x0, y0, x1, y1 in the upright image's pixels.",
    "injected": "The marks that were drawn into the image.",
    "reviewed": "The concepts whose labels a person has settled.",
    "cells": "The grid cells that the prompt names, numbered row by row.",
    "source_checksum": "Shared by all images that were built from one source image.",
    "metadata": "The source sample's other fields, as JSON text.",
}


def write_croissant(folder: Path, manifest: Manifest) -> None:
    counts, built = manifest.counts, manifest.kind == "build"
    splits = [split for split, n in ((TRAIN, counts.train), (TEST, counts.test)) if n]
    description = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": title(manifest),
        "description": (
            f"{counts.samples:,} {'images' if built else 'annotations of images'} with prompts "
            "that say which implicit concepts each holds, and where, for Geom-Erasing "
            f"(arXiv 2310.05873). Made by {manifest.made_by}. Images and captions keep the terms "
            "of their source."
        ),
        "identifier": manifest.fingerprint,
        "keywords": ["implicit concepts", "text-to-image", *counts.concepts],
        "distribution": [files for split in splits for files in _file_sets(split, built)],
        "recordSet": list(map(_record_set, splits)),
    }
    edited = _read(folder / CROISSANT)
    added = {name: value for name, value in edited.items() if name not in _FOLLOWS_THE_DATA}
    if _OUR_DESCRIPTION.fullmatch(str(added.get("description"))):
        del added["description"]
    if edited.get("identifier") != manifest.fingerprint:
        text = json.dumps(description | added, indent=2, ensure_ascii=False)
        write_text(folder / CROISSANT, text + "\n")


def _read(path: Path) -> dict[str, Any]:
    """The description as its publisher may have edited it, with a licence for one."""
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise IcdError(
            f"{redact(str(path))} is not valid JSON ({error}); mend or remove it"
        ) from None


def _file_sets(split: str, built: bool) -> list[dict[str, Any]]:
    """Patterns and not files, so that the description does not grow with the dataset."""

    def file_set(name: str, encoding: str, includes: str) -> dict[str, Any]:
        names = {"@id": f"{split}-{name}", "name": f"{split}-{name}"}
        return {"@type": "cr:FileSet", **names, "encodingFormat": encoding, "includes": includes}

    shards = "[0-9]*" if split == TRAIN else f"{split}/[0-9]*"
    sidecars = file_set("sidecars", "application/x-parquet", f"{shards}.parquet")
    tars = file_set("tars", "application/x-tar", f"{shards}.tar")
    images = file_set("images", "image/jpeg", "*.jpg") | {"containedIn": {"@id": tars["@id"]}}
    return [sidecars, tars, images] if built else [sidecars]


def _record_set(split: str) -> dict[str, Any]:
    fields = []
    for column in SCHEMA:
        source = {"fileSet": {"@id": f"{split}-sidecars"}, "extract": {"column": column.name}}
        meaning = {"description": _MEANINGS[column.name]} if column.name in _MEANINGS else {}
        fields.append(_field(split, column, source) | meaning)
    return {
        "@type": "cr:RecordSet",
        "@id": split,
        "name": split,
        "description": "One record per source sample; keep those whose status is `success`.",
        "key": {"@id": f"{split}/key"},
        "field": fields,
    }


def _field(parent: str, column: pa.Field, source: dict[str, Any]) -> dict[str, Any]:
    place, kind = f"{parent}/{column.name}", column.type
    field: dict[str, Any] = {"@type": "cr:Field", "@id": place, "name": column.name}
    if pa.types.is_list(kind):
        field["repeated"], kind = True, kind.value_type
    if pa.types.is_struct(kind):
        parts = [_field(place, sub, source | {"transform": {"jsonPath": sub.name}}) for sub in kind]
        return field | {"subField": parts}
    return field | {"dataType": _data_type(kind), "source": source}


def _data_type(kind: pa.DataType) -> str:
    if pa.types.is_integer(kind):
        return "sc:Integer"
    return "sc:Float" if pa.types.is_floating(kind) else "sc:Text"
