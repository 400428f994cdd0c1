"""YOLO, as ultralytics lays it out: images/SPLIT/, labels/SPLIT/ and data.yaml."""

import yaml

from icd_pipeline.data.corrections.exported import exported_boxes
from icd_pipeline.data.export.samples import Export
from icd_pipeline.records import TEST, TRAIN, Row


def write_yolo(export: Export) -> None:
    for split in export.splits:
        for row, _ in export.copy_images(split, f"images/{split.split}"):
            lines = [
                f"{export.class_of(label['concept'])} {_centre_and_size(label['box'], row)}\n"
                for label in exported_boxes(row, export.recipe.captions)
            ]
            export.summary.boxes += len(lines)
            export.write(f"labels/{split.split}/{row['key']}.txt", "".join(lines).encode())
    has_test_split = TEST in export.summary.samples
    if not has_test_split:  # ultralytics refuses a file with no `val`
        export.summary.note = "There is no test split, so `val` in data.yaml is the training set."
    # With no `path`, the folders are looked for beside the file, wherever it is moved.
    data = {
        "train": f"images/{TRAIN}",
        "val": f"images/{TEST if has_test_split else TRAIN}",
        "names": dict(enumerate(export.classes)),
    }
    export.write("data.yaml", yaml.safe_dump(data, sort_keys=False).encode())


def _centre_and_size(box: list[int], row: Row) -> str:
    x0, y0, x1, y1 = box
    width, height = row["width"] or 1, row["height"] or 1
    shares = (x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height
    return " ".join(f"{share:.7f}" for share in shares)
