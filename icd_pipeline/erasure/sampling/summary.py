"""What `icd generate` reports."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel


class GenerateSummary(BaseModel):
    out: Path
    images: int
    drawn: int  # by this call; the others were there already
    size: tuple[int, int]
    steps: int
    concepts: list[str]
    negative_prompt: str  # the first image's, in the early window
    negative_window: float
    prompts_shortened: int
    negatives_shortened: int
    cells_dropped: int
    safety_checker: Literal["on", "off", "none"]  # none: the model has none
    withheld: int
    seconds: float

    def __str__(self) -> str:
        lines = [
            f"{self.out}: {self.images} images of {self.size[0]}×{self.size[1]}, {self.drawn} of "
            f"them generated now, in {self.steps} steps each and {self.seconds:.0f} s in all"
        ]
        if self.concepts:
            lines.append(
                f"  avoided {', '.join(self.concepts)} in the first {self.negative_window:.0%} "
                f"of the steps, with negative prompts such as: {self.negative_prompt}"
            )
        if self.prompts_shortened or self.negatives_shortened or self.cells_dropped:
            lines.append(
                f"  to fit the tokenizer, {self.prompts_shortened} prompts and "
                f"{self.negatives_shortened} negative prompts were shortened, and "
                f"{self.cells_dropped} cells left out"
            )
        if self.safety_checker == "on":
            lines.append(f"  {self.withheld} images were withheld by the safety checker")
        elif self.safety_checker == "off":
            lines.append(
                "  made without the model's safety checker, whose black images would spoil "
                "training and measurement; --set generate.safety_checker=true runs it"
            )
        return "\n".join(lines)
