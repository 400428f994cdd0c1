"""What was measured. Each shard keeps a tally; tallies add up to a dataset's counts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.core.concepts import concept_order
from icd_pipeline.core.geometry import covered_cells
from icd_pipeline.records import SUCCESS, TEST, TRAIN, Row

ShardCounter = Counter[str]  # keyed by paths such as "skipped/too_large" and "labelled/train/qr"


class ConceptCounts(BaseModel):
    samples: int  # training samples whose prompt names it
    share: float
    injected: int
    found_in_test: int


class Agreement(BaseModel):
    """A detector against the injected truth. Marks that the source already held count as false."""

    detector: str
    concept: str
    precision: float | None  # by cell
    recall: float | None
    image_precision: float | None
    image_recall: float | None


class Counts(BaseModel):
    samples: int = 0
    train: int = 0
    test: int = 0
    uncaptioned: int = 0
    skipped: dict[str, int] = {}
    concepts: dict[str, ConceptCounts] = {}
    detectors: list[Agreement] = []


def count_row(
    tally: ShardCounter, row: Row, settings: CaptionSettings, scored: Sequence[tuple[str, str]]
) -> None:
    """Add a row to the tally. `scored`: the (detector, concept) pairs that the truth can judge."""
    if row["status"] != SUCCESS:
        tally[f"skipped/{row['status']}"] += 1
        return
    tally[f"samples/{row['split']}"] += 1
    if row["reviewed"]:
        tally["reviewed"] += 1
    if not row["caption"].strip():
        tally["uncaptioned"] += 1
    for cells in row["cells"]:
        tally[f"labelled/{row['split']}/{cells['concept']}"] += 1
    for concept in {mark["concept"] for mark in row["injected"]}:
        tally[f"injected/{concept}"] += 1
    if row["split"] == TRAIN:
        for detector, concept in scored:
            if concept not in row["reviewed"]:  # or the boxes are a person's
                _count_agreement(tally, row, settings, detector, concept)


def _count_agreement(
    tally: ShardCounter, row: Row, settings: CaptionSettings, detector: str, concept: str
) -> None:
    size, least = (row["width"] or 1, row["height"] or 1), settings.threshold_for(concept)
    true_boxes = [mark["box"] for mark in row["injected"] if mark["concept"] == concept]
    found_boxes = [
        detection["box"]
        for detection in row["detections"]
        if (detection["detector"], detection["concept"]) == (detector, concept)
        and detection["confidence"] >= least
    ]
    true = set(covered_cells(true_boxes, size, settings.grid))
    found = set(covered_cells(found_boxes, size, settings.grid))
    pair = f"{concept}/{detector}"
    tally[f"true cells/{pair}"] += len(true)
    tally[f"found cells/{pair}"] += len(found)
    tally[f"right cells/{pair}"] += len(true & found)
    tally[f"true images/{pair}"] += bool(true)
    tally[f"found images/{pair}"] += bool(found)
    tally[f"right images/{pair}"] += bool(true and found)


def add_up(tallies: Iterable[Mapping[str, int]], concepts: Iterable[str] = ()) -> Counts:
    """A dataset's counts from its shards'. `concepts` are listed even if no sample holds them."""
    total: ShardCounter = Counter()
    for tally in tallies:
        total.update(tally)

    def under(prefix: str) -> dict[str, int]:
        return {
            key.removeprefix(prefix): total[key] for key in sorted(total) if key.startswith(prefix)
        }

    def ratio(part: str, whole: str) -> float | None:
        return round(total[part] / total[whole], 4) if total[whole] else None

    train, test = total[f"samples/{TRAIN}"], total[f"samples/{TEST}"]
    prefixes = f"labelled/{TRAIN}/", f"labelled/{TEST}/", "injected/"
    seen = set(concepts).union(*map(under, prefixes))
    return Counts(
        samples=train + test,
        train=train,
        test=test,
        uncaptioned=total["uncaptioned"],
        skipped=under("skipped/"),
        concepts={
            concept: ConceptCounts(
                samples=total[f"labelled/{TRAIN}/{concept}"],
                share=ratio(f"labelled/{TRAIN}/{concept}", f"samples/{TRAIN}") or 0,
                injected=total[f"injected/{concept}"],
                found_in_test=total[f"labelled/{TEST}/{concept}"],
            )
            for concept in sorted(seen, key=concept_order)
        },
        detectors=[
            Agreement(
                concept=pair.partition("/")[0],
                detector=pair.partition("/")[2],
                precision=ratio(f"right cells/{pair}", f"found cells/{pair}"),
                recall=ratio(f"right cells/{pair}", f"true cells/{pair}"),
                image_precision=ratio(f"right images/{pair}", f"found images/{pair}"),
                image_recall=ratio(f"right images/{pair}", f"true images/{pair}"),
            )
            for pair, injected in under("true cells/").items()
            if injected
        ],
    )


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"
