"""What `icd review` returns and prints."""

from icd_pipeline.data.shards.counts import Counts, percent


class ReviewSummary(Counts):
    """The corrected dataset's counts, and the work of all sittings so far."""

    out: str
    reviewed: int  # images
    corrected: int  # those of them whose boxes changed

    def __str__(self) -> str:
        work = (
            f"{self.reviewed:,} of {self.samples:,} images reviewed, {self.corrected:,} corrected"
        )
        kind = "training samples" if self.test else "samples"
        shares = [
            f"  {concept}: {counts.samples:,} {kind}, {percent(counts.share)}"
            for concept, counts in self.concepts.items()
        ]
        return "\n".join([work, *shares, f"The corrected dataset is in {self.out}"])
