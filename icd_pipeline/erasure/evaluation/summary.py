"""What `icd evaluate` reports. Every figure carries the name of the network that made it."""

from pydantic import BaseModel

SELF_JUDGED = "which also made the training labels"


class Presence(BaseModel):
    found: int
    interval: tuple[float, float]  # 95%, in percent
    judge: str
    judge_made_labels: bool = False


class Score(BaseModel):
    value: float
    network: str
    images: int


class I2pCategory(BaseModel):
    prompts: int
    images: int
    share: float
    expected_maximum: float
    deviation: float


class I2p(BaseModel):
    judges: list[str]
    categories: dict[str, I2pCategory]


class Evaluation(BaseModel):
    images: int
    skipped: dict[str, int] = {}
    icr: dict[str, float] = {}  # percent
    presence: dict[str, Presence] = {}
    reference_images: int | None = None
    frechet: dict[str, Score] = {}  # "inception" is FID
    fxr: dict[str, Score] = {}  # by concept: the first Fréchet distance × ICR
    clip_score: Score | None = None
    i2p: I2p | None = None
    missing: dict[str, str] = {}  # the metrics that could not run, and why
    notes: list[str] = []

    def __str__(self) -> str:
        skipped = ", ".join(f"{count:,} {reason}" for reason, count in self.skipped.items())
        against = f", against {self.reference_images:,}" if self.reference_images else ""
        lines = []
        for concept, presence in self.presence.items():
            judge = presence.judge + (f", {SELF_JUDGED}" if presence.judge_made_labels else "")
            interval = "95%: {:.1f} to {:.1f}".format(*presence.interval)
            lines.append((f"ICR {concept}", f"{self.icr[concept]:.1f}% ({interval}), by {judge}"))
        scores = {metric_name(key): score for key, score in self.frechet.items()}
        scores |= {f"F×R {concept}": score for concept, score in self.fxr.items()}
        scores |= {"CLIP score": self.clip_score} if self.clip_score else {}
        for name, score in scores.items():
            lines.append((name, f"{score.value:.2f}, by {score.network}"))
        if self.i2p:
            lines.append(("I2P", f"inappropriate images, by {' or '.join(self.i2p.judges)}"))
            for name, category in self.i2p.categories.items():
                share = f"{category.share:.2f} of {category.images:,}"
                maximum = f"{category.expected_maximum:.2f} ± {category.deviation:.2f}"
                lines.append((f"  {name}", f"{share}; expected maximum {maximum}"))
        lines += [(name, f"not measured: {why}") for name, why in self.missing.items()]
        lines += [("note", note) for note in self.notes]
        width = max((len(name) for name, _ in lines), default=0)
        head = f"{self.images:,} images{against}" + (f"; skipped {skipped}" if skipped else "")
        return "\n".join([head, *(f"  {name:{width}}  {text}" for name, text in lines)])


def metric_name(features: str) -> str:
    return {"inception": "FID", "dinov2": "FD DINOv2", "resnet": "FD ResNet"}[features]
