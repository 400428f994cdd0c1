"""The samples that hold no concept, for those who only want to filter."""

from typing import Any, cast

from pydantic_core import to_json

from icd_pipeline.core.captions import label
from icd_pipeline.data.export.samples import Export
from icd_pipeline.data.shards.privacy import public_name
from icd_pipeline.system.storage import writing

_COLUMNS = ("key", "source", "source_key", "split")


def write_clean_keys(export: Export) -> None:
    captions, summary = export.recipe.captions, export.summary
    with writing(export.folder / "clean.jsonl") as file:
        for split in export.splits:
            for row in split.rows(columns=(*_COLUMNS, "detections", "injected")):
                # A mark that was injected is there, even if the prompts go by a detector alone.
                injected = any(captions.wants(mark["concept"]) for mark in row["injected"])
                if injected or label(row, captions):
                    summary.left_out += 1
                else:
                    summary.samples[split.split] += 1
                    line = {name: public_name(cast(Any, row)[name]) for name in _COLUMNS}
                    file.write(to_json(line) + b"\n")
                export.bar.update()
