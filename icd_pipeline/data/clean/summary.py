"""What `icd clean` reports at the end."""

from pydantic import BaseModel

from icd_pipeline.data.clean.verdicts import MARKED, TILED, TOO_LITTLE_LEFT, Marked

_REASONS = {
    MARKED: "marked",
    TILED: "with a tiled mark",
    TOO_LITTLE_LEFT: "with too little left (see --min-area)",
}


class CleanSummary(BaseModel):
    out: str
    marked: Marked
    complete: bool  # False while other ranks are still at work
    samples: int  # in the copy
    unmarked: int
    cropped: int
    masked: int
    dropped: dict[str, int]  # by reason
    concepts: dict[str, int]  # how many of the source's images hold each
    other_files: int  # that belong to no image, and were copied unchecked
    archives_left_out: list[str]  # that `icd annotate` did not read
    parts_made: int
    parts_kept: int  # finished by an earlier run
    seconds: float
    trainer_settings: str = ""  # how to use the masks

    def __str__(self) -> str:
        kinds = {"unmarked": self.unmarked, "cropped": self.cropped, "masked": self.masked}
        kept = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
        dropped = (f"{n:,} {_REASONS.get(reason, reason)}" for reason, n in self.dropped.items())
        found = ", ".join(f"{concept} in {count:,}" for concept, count in self.concepts.items())
        resumed = f", {self.parts_kept:,} kept from before" if self.parts_kept else ""
        lines = [
            f"{self.samples:,} samples ({kept or 'none'}) in {self.out}",
            f"  dropped: {', '.join(dropped) or 'none'}",
            f"  marks: {found or 'none'}" + "; --concept chooses" * (len(self.concepts) > 1),
            f"  parts: {self.parts_made:,} made{resumed}; {self.seconds:.1f} s",
        ]
        if self.other_files:
            lines.append(f"  {self.other_files:,} other files were copied as they are")
        if names := ", ".join(self.archives_left_out):
            lines.append(f"  not copied, since their images were not checked: {names}")
        if not self.complete:
            lines.append("  Other ranks are still at work; these are the counts so far.")
        return "\n".join([*lines, self.trainer_settings]).rstrip()
