"""What `icd export` reports at the end."""

from typing import Literal

from pydantic import BaseModel

Format = Literal["coco", "yolo", "imagefolder", "table", "clean-keys"]


class ExportSummary(BaseModel):
    out: str
    format: Format
    samples: dict[str, int]  # written, by split
    left_out: int = 0  # samples that are not clean
    boxes: int = 0
    converted: int = 0  # images that were encoded again
    note: str = ""

    def __str__(self) -> str:
        splits = ", ".join(f"{count:,} {split}" for split, count in self.samples.items())
        lines = [
            f"{sum(self.samples.values()):,} samples ({splits}) as {self.format} in {self.out}"
        ]
        if self.format in ("coco", "yolo"):
            lines.append(f"{self.boxes:,} boxes")
        if self.format == "clean-keys":
            lines.append(f"{self.left_out:,} left out, since they hold a concept")
        if self.converted:
            lines.append(f"{self.converted:,} images were converted, so that tools show them right")
        return "\n  ".join([*lines, self.note]).rstrip()
