"""COCO, in the layout that CVAT imports: images/SPLIT/ and annotations/instances_SPLIT.json."""

import shutil
import tempfile
from itertools import chain, count, repeat
from typing import Any, cast

from pydantic_core import to_json

from icd_pipeline.data.corrections.exported import exported_boxes
from icd_pipeline.data.corrections.matching import exported_stem
from icd_pipeline.data.export.samples import Export
from icd_pipeline.data.shards.card import title
from icd_pipeline.data.shards.privacy import public_name
from icd_pipeline.records import Detection, Mark
from icd_pipeline.system.storage import writing

_IMAGE_FIELDS = ("key", "width", "height", "caption", "checksum")


def write_coco(export: Export) -> None:
    image_ids, box_ids = count(1), count(1)
    for split in export.splits:
        path = export.folder / f"annotations/instances_{split.split}.json"
        # Both lists are streamed, so the second waits on disk until the first has ended.
        with writing(path) as file, tempfile.TemporaryFile() as waiting:
            file.write(b'{"images": [')
            # One item a line, with a comma before all but a list's first.
            image_gaps, box_gaps = (chain([b"\n"], repeat(b",\n")) for _ in range(2))
            for row, name in export.copy_images(split, f"images/{split.split}", stem=exported_stem):
                image_id = next(image_ids)
                fields = {field: cast(Any, row)[field] for field in _IMAGE_FIELDS}
                image = {"id": image_id, "file_name": name, **fields}
                image |= {
                    "source": public_name(row["source"]),
                    "source_key": public_name(row["source_key"]),
                }
                file.write(next(image_gaps) + to_json(image))
                for label in exported_boxes(row, export.recipe.captions):
                    ids = {"id": next(box_ids), "image_id": image_id}
                    category = export.class_of(label["concept"]) + 1
                    box = {**ids, "category_id": category, **_box(label)}
                    waiting.write(next(box_gaps) + to_json(box))
                    export.summary.boxes += 1
            file.write(b'\n],\n"annotations": [')
            waiting.seek(0)
            shutil.copyfileobj(waiting, file)
            rest = {
                "categories": [
                    {"id": index + 1, "name": concept, "supercategory": ""}
                    for concept, index in export.classes.items()
                ],
                "info": {"description": title(split.manifest)},
                "licenses": [],
            }
            file.write(b"\n],\n" + to_json(rest).removeprefix(b"{") + b"\n")
    export.summary.note = "Corrections come back with `icd caption DATASET OUT --labels FILE.json`."


def _box(label: Mark | Detection) -> dict[str, Any]:
    x0, y0, x1, y1 = label["box"]
    return {
        "bbox": [x0, y0, x1 - x0, y1 - y0],
        "area": (x1 - x0) * (y1 - y0),
        "iscrowd": 0,
        "segmentation": [],
        "score": label.get("confidence", 1.0),
        "detector": label.get("detector", "injected"),
    }
