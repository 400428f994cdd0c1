"""What `build`, `annotate` and `caption` report at the end."""

from icd_pipeline.data.shards.counts import Counts, percent


class DatasetSummary(Counts):
    out: str
    complete: bool  # False while other ranks are still at work
    shards_made: int
    shards_kept: int  # finished by an earlier run
    processed: int  # source samples that this run went through
    seconds: float

    def __str__(self) -> str:
        held_out = f" ({self.train:,} train, {self.test:,} test)" if self.test else ""
        kept = f", {self.shards_kept:,} kept from before" if self.shards_kept else ""
        speed = (
            f", {self.processed / max(self.seconds, 0.01):,.0f} samples/s" if self.processed else ""
        )
        skipped = ", ".join(f"{count:,} {reason}" for reason, count in self.skipped.items())
        lines = [
            f"{self.samples:,} samples{held_out} in {self.out}",
            f"  shards: {self.shards_made:,} made{kept}; {self.seconds:.1f} s{speed}",
            f"  skipped: {skipped or 'none'}",
        ]
        if self.uncaptioned:
            lines.append(f"  {self.uncaptioned:,} without a caption (see source.caption_column)")
        for concept, one in self.concepts.items():
            injected = f", injected into {one.injected:,}" if one.injected else ""
            in_test = f", found in {one.found_in_test:,} test samples" if one.found_in_test else ""
            lines.append(
                f"  {concept}: {one.samples:,} samples, {one.share:.1%}{injected}{in_test}"
            )
        lines += [
            f"  {one.detector} against the injected {one.concept}: precision "
            f"{percent(one.precision)}, recall {percent(one.recall)} by cell; "
            f"{percent(one.image_precision)}, {percent(one.image_recall)} by image"
            for one in self.detectors
        ]
        if not self.complete:
            lines.append("  Other ranks are still at work; the last writes the manifest and card.")
        return "\n".join(lines)
