"""What `build`, `annotate` and `caption` report at the end."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from icd_pipeline.data.shards.counts import Counts, percent
from icd_pipeline.data.shards.set_aside import SET_ASIDE
from icd_pipeline.data.sources.entries import printable

IMAGE_NOTES = ("cropped", "enlarged", "converted")


class Changes(BaseModel):
    """How an annotation differs from the one before. An edited image is both gone and new."""

    new: int = 0
    gone: int = 0
    set_aside: int = 0  # reviewed images among those gone
    set_aside_names: list[str] = []  # of the first few
    restored: int = 0  # images that came back, to the reviews that were set aside

    def lines(self) -> list[str]:
        lines = [f"  images: {self.new:,} new or changed, {self.gone:,} gone or changed"]
        if self.set_aside:
            lines.append(
                f"  corrections set aside in {SET_ASIDE}, as their images have changed or gone: "
                f"{self.set_aside:,}, such as {', '.join(self.set_aside_names)}"
            )
        if self.restored:
            lines.append(
                f"  corrections that count again, as their images are back: {self.restored:,}"
            )
        return lines


class DatasetSummary(Counts):
    out: Annotated[str, BeforeValidator(printable)]
    complete: bool  # False while other ranks are still at work
    shards_made: int
    shards_kept: int  # finished by an earlier run
    processed: int  # source samples that this run went through
    seconds: float
    changes: Changes | None = None
    uncaptioned_example: str | None = None
    passed_over: list[str] = []  # files that may hold the missing captions
    unclear_example: str | None = None  # why a sample was skipped for its text's encoding
    # What a build did to the source's images.
    cropped: int = 0
    enlarged: int = 0
    converted: int = 0  # to JPEG, though `resize` is none

    def __str__(self) -> str:
        held_out = f" ({self.train:,} train, {self.test:,} test)" if self.test else ""
        kept = f", {self.shards_kept:,} kept from before" if self.shards_kept else ""
        rate = self.processed / max(self.seconds, 0.01)
        speed = f", {rate:,.0f} samples/s" if rate else ""
        skipped = ", ".join(f"{count:,} {reason}" for reason, count in self.skipped.items())
        lines = [
            f"{self.samples:,} samples{held_out} in {self.out}",
            f"  shards: {self.shards_made:,} made{kept}; {self.seconds:.1f} s{speed}",
            f"  skipped: {skipped or 'none'}",
        ]
        lines += self.changes.lines() if self.changes else []
        if self.cropped or self.enlarged:
            lines.append(
                f"  {self.cropped:,} images cropped, {self.enlarged:,} enlarged (see resize)"
            )
        if self.converted:
            lines.append(f"  {self.converted:,} images encoded again, as shards hold upright JPEGs")
        if self.uncaptioned:
            example = f", such as {self.uncaptioned_example}" if self.uncaptioned_example else ""
            lines.append(
                f"  {self.uncaptioned:,} without a caption{example} (see source.caption_column)"
            )
        if self.passed_over:
            lines.append(f"  passed over, and may hold captions: {', '.join(self.passed_over)}")
        if self.unclear_example:
            lines.append(f"  {self.unclear_example}")
        for concept, counts in self.concepts.items():
            line = f"  {concept}: {counts.samples:,} samples, {counts.share:.1%}"
            if counts.injected:
                line += f", injected into {counts.injected:,}"
            if counts.found_in_test:
                line += f", found in {counts.found_in_test:,} test samples"
            lines.append(line)
        lines += [
            f"  {score.detector} against the injected {score.concept}: precision "
            f"{percent(score.precision)}, recall {percent(score.recall)} by cell; "
            f"{percent(score.image_precision)}, {percent(score.image_recall)} by image"
            for score in self.detectors
        ]
        if not self.complete:
            lines.append("  Other ranks are still at work; the last writes the manifest and card.")
        return "\n".join(lines)
