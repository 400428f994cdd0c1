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
        rate = self.processed / max(self.seconds, 0.01)
        speed = f", {rate:,.0f} samples/s" if rate else ""
        skipped = ", ".join(f"{count:,} {reason}" for reason, count in self.skipped.items())
        lines = [
            f"{self.samples:,} samples{held_out} in {self.out}",
            f"  shards: {self.shards_made:,} made{kept}; {self.seconds:.1f} s{speed}",
            f"  skipped: {skipped or 'none'}",
        ]
        if self.uncaptioned:
            lines.append(f"  {self.uncaptioned:,} without a caption (see source.caption_column)")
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
