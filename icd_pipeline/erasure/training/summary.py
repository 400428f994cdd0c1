"""What `icd train` reports."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from icd_pipeline.erasure.models.base_model import Base


class TrainSummary(BaseModel):
    out: Path
    family: str
    method: str = "paper"  # as in every run of version 0.1.0, whose summary lacks it
    trainable: str
    trained_values: int
    concepts: list[str]
    steps: int
    resumed_from: int  # equal to `steps` if the run was finished already
    batch_size: int  # of each process
    processes: int
    device: str
    precision: str
    micro_batch: int
    gradient_checkpointing: bool
    compiled: str
    offload: bool = False
    quantise: bool = False
    base: Base | None = None  # if OUT holds only what was trained

    samples_available: int
    samples_planned: int
    samples_marked: int
    steps_per_epoch: int
    repeats_per_epoch: int
    buckets: dict[str, int]

    prompts: int
    captions_shortened: int
    prompts_with_dropped_cells: int
    cells_dropped: int

    loss_start: float  # the mean of the first tenth of the steps
    loss_end: float
    images_per_second: float
    warm_up_seconds: float
    cache_seconds: float
    data_wait: float
    peak_gpu_gib: float | None
    sheet: Path | None
    # Of several processes, the first alone prints its summary.
    speaks: bool = Field(default=True, exclude=True)

    def stored(self) -> dict[str, Any]:
        """For icd.json, which is shared, and so names none of the user's folders."""
        sheet = self.sheet and self.sheet.relative_to(self.out).as_posix()
        return self.model_dump(mode="json") | {"out": ".", "sheet": sheet}

    def __str__(self) -> str:
        erasure = f"to erase {', '.join(self.concepts)} (method: {self.method})"
        goal = erasure if self.concepts else "with nothing to erase"
        lines = [
            f"{self.out}: {self.family}, trained {goal}",
            f"  trained   {self.trainable} ({self.trained_values:,} values), {self.steps} steps "
            f"of {self.batch_size * self.processes}"
            + (f", resumed after step {self.resumed_from}" if self.resumed_from else ""),
            f"  samples   {self.samples_planned:,} of {self.samples_available:,}, "
            f"{self.samples_marked:,} marked; an epoch is {self.steps_per_epoch} steps, "
            f"with {self.repeats_per_epoch} repeats to fill its batches",
            f"  prompts   {self.prompts:,}; to fit the tokenizer, {self.captions_shortened:,} "
            f"captions were shortened and {self.prompts_with_dropped_cells:,} prompts lost "
            f"{self.cells_dropped:,} cells",
            f"  loss      {self.loss_start:.4f} at the start, {self.loss_end:.4f} at the end",
            f"  speed     {self.images_per_second:.1f} images/s on {self.device} in "
            f"{self.precision}; {self.data_wait:.1%} of the time waiting for data",
            f"  card      {self.out / 'README.md'}",
        ]
        if self.base:
            lines.append(f"  base      {self.base.model.name}, of which OUT holds no copy")
        if self.sheet:
            lines.append(f"  sheet     {self.sheet}")
        return "\n".join(lines)
