"""What `icd report` returns and prints."""

from pydantic import BaseModel

from icd_pipeline.data.shards.counts import percent


class ConceptSummary(BaseModel):
    samples: int  # of both splits
    implicit: int
    prompts_shortened: int  # if it is erased alone
    domains: dict[str, int]  # the hosts that bring the most of it


class ReportSummary(BaseModel):
    path: str
    samples: int
    skipped: dict[str, int]
    concepts: dict[str, ConceptSummary]
    prompts_shortened: int
    prompts_with_dropped_cells: int
    images: int
    images_missing: int

    def __str__(self) -> str:
        lines = [f"{self.samples:,} samples, {sum(self.skipped.values()):,} skipped"]
        for concept, counts in self.concepts.items():
            samples = f"{counts.samples:,} samples, {percent(counts.samples / self.samples)}"
            lines.append(f"  {concept}: {samples}; implicit in {counts.implicit:,}")
        lines.append(f"  prompts that training will shorten: {self.prompts_shortened:,}")
        return "\n".join([*lines, f"Open {self.path}"])
