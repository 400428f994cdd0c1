"""What `icd report` returns and prints."""

from pydantic import BaseModel

from icd_pipeline.data.shards.counts import percent


class ConceptSummary(BaseModel):
    samples: int  # of both splits
    in_training: int
    implicit: int  # of `samples`, those whose caption does not mention it
    uncaptioned: int  # of the implicit, those with no caption at all
    missed: int  # injected, and not detected
    prompts_shortened: int  # if it is erased alone
    domains: dict[str, int]  # the hosts that bring the most of it


class ReportSummary(BaseModel):
    path: str
    samples: int
    train: int
    skipped: dict[str, int]
    concepts: dict[str, ConceptSummary]
    prompts_shortened: int
    prompts_with_dropped_cells: int
    images: int
    images_missing: int

    def __str__(self) -> str:
        lines = [f"{self.samples:,} samples, {sum(self.skipped.values()):,} skipped"]
        for concept, counts in self.concepts.items():
            kind = "training samples" if self.train < self.samples else "samples"
            share = percent(counts.in_training / self.train if self.train else None)
            parts = [f"  {concept}: {counts.in_training:,} {kind}, {share}"]
            if in_test := counts.samples - counts.in_training:
                parts.append(f"{in_test:,} test samples")
            if captioned := counts.samples - counts.uncaptioned:
                implicit = counts.implicit - counts.uncaptioned
                parts.append(f"implicit in {implicit:,} of {captioned:,} with a caption")
            if counts.missed:
                parts.append(f"missed in {counts.missed:,} of the injected")
            lines.append("; ".join(parts))
        lines.append(f"  prompts that training will shorten: {self.prompts_shortened:,}")
        return "\n".join([*lines, f"Open {self.path}"])
