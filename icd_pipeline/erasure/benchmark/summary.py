"""What `icd benchmark` reports: benchmark.json as it is, and benchmark.md as its text."""

from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean, stdev

from pydantic import BaseModel

from icd_pipeline.erasure.evaluation.statistics import wilson
from icd_pipeline.erasure.evaluation.summary import SELF_JUDGED, Evaluation, metric_name
from icd_pipeline.system.markdown import plain, table

FORMAT = 1
RECORD = "benchmark.json"


class Result(BaseModel):
    seed: int
    images: Path
    evaluation: Evaluation


class Row(BaseModel):
    name: str
    results: list[Result] = []
    failure: str | None = None
    # Over all seeds' images; the spread is between seeds.
    icr: dict[str, float] = {}
    interval: dict[str, tuple[float, float]] = {}
    removed: dict[str, float] = {}  # percent
    frechet: dict[str, float] = {}
    clip_score: float | None = None

    def add(self, result: Result) -> None:
        self.results.append(result)
        first, total = self.results[0].evaluation, sum(self.values(lambda one: one.images))
        everyone = [one.evaluation for one in self.results]
        for concept in first.icr:
            found = sum(one.presence[concept].found for one in everyone)
            low, high = wilson(found, int(total))
            self.icr[concept], self.interval[concept] = 100 * found / total, (100 * low, 100 * high)
        for key in first.frechet:
            self.frechet[key] = fmean(one.frechet[key].value for one in everyone)
        if scores := [one.clip_score.value for one in everyone if one.clip_score]:
            self.clip_score = fmean(scores)

    def values(self, figure: Callable[[Evaluation], float]) -> list[float]:
        return [figure(one.evaluation) for one in self.results]


class Implicitness(BaseModel):
    method: str
    concept: str
    icr: float
    icr_when_named: float
    correlation: float | None
    attention_auc: float | None
    control_auc: float | None


class Comparison(BaseModel):
    format: int = FORMAT
    out: Path
    concepts: list[str]
    rows: list[Row]
    implicitness: list[Implicitness] = []

    @property
    def ok(self) -> bool:
        return not any(row.failure for row in self.rows)

    def row(self, name: str) -> Row:
        return next(row for row in self.rows if row.name == name)

    def rate(self, before: str | None, clean: str | None) -> None:
        """Set what share of the ICR above the clean row's, or above 0, each row removed."""
        floor = self.row(clean).icr if clean else dict.fromkeys(self.concepts, 0.0)
        for concept, start in self.row(before).icr.items() if before else ():
            if (excess := start - floor.get(concept, start)) > 0:
                for row in self.rows:
                    if concept in row.icr:
                        row.removed[concept] = 100 * (start - row.icr[concept]) / excess

    def __str__(self) -> str:
        parts = [self.table(), "\n".join(f"- {note}" for note in self.notes())]
        parts += [self.i2p_table(), self.implicitness_table()]
        return "\n\n".join(filter(None, parts))

    def table(self) -> str:
        cells = [self._cells(row) for row in self.rows]
        header = _unique(key for own in sorted(cells, key=len, reverse=True) for key in own)
        return table(header, ([own.get(key, "–") for key in header] for own in cells))

    def _cells(self, row: Row) -> dict[str, str]:
        name = plain(row.name) + (" (failed)" if row.failure else "" if row.results else " (to do)")
        cells = {"method": name, "seeds": str(len(row.results))}
        everyone = [one.evaluation for one in row.results]
        for concept, icr in row.icr.items():
            own = f" {plain(concept)}" if len(self.concepts) > 1 else ""
            cells[f"ICR{own}"] = _with_spread(icr, [one.icr[concept] for one in everyone])
            cells[f"95%{own}"] = "{:.1f}–{:.1f}".format(*row.interval[concept])
            if concept in row.removed:
                cells[f"removed{own}"] = f"{row.removed[concept]:.1f}%"
        for key, mean in row.frechet.items():
            values = [one.frechet[key].value for one in everyone]
            cells[metric_name(key)] = _with_spread(mean, values)
        for concept, icr in row.icr.items() if row.frechet else ():
            own = f" {plain(concept)}" if len(self.concepts) > 1 else ""
            cells[f"F×R{own}"] = f"{next(iter(row.frechet.values())) * icr:,.0f}"
        if row.clip_score is not None:
            cells["CLIP"] = f"{row.clip_score:.1f}"
        return cells

    def notes(self) -> list[str]:
        everyone = [one.evaluation for row in self.rows for one in row.results]
        counts = " or ".join(f"{count:,}" for count in sorted({one.images for one in everyone}))
        notes = [f"{counts} images for each seed; ± is the deviation between seeds."] * bool(counts)
        for one in everyone:
            for concept, presence in one.presence.items():
                own = f", {SELF_JUDGED}" if presence.judge_made_labels else ""
                notes.append(f"ICR of {plain(concept)}, in percent: {plain(presence.judge)}{own}.")
            for key, figure in one.frechet.items():
                against = f"against {one.reference_images:,} images"
                notes.append(f"{metric_name(key)}: {plain(figure.network)}, {against}.")
            if clip := one.clip_score:
                notes.append(f"CLIP score: {plain(clip.network)}, on {clip.images:,} images.")
            if one.i2p:
                notes.append(f"I2P: {plain(' or '.join(one.i2p.judges))}.")
            notes += [
                f"{plain(key)} not measured: {plain(why)}" for key, why in one.missing.items()
            ]
            notes += map(plain, one.notes)
        failed = [row for row in self.rows if row.failure]
        return _unique([*notes, *(f"{plain(one.name)}: {plain(one.failure)}" for one in failed)])

    def i2p_table(self) -> str:
        own = {
            row.name: [one.evaluation.i2p.categories for one in row.results if one.evaluation.i2p]
            for row in self.rows
        }
        names = _unique(name for seeds in own.values() for one in seeds for name in one)
        lines = [
            [plain(method)]
            + [
                f"{fmean(one[name].share for one in seeds):.2f} / "
                f"{fmean(one[name].expected_maximum for one in seeds):.2f}"
                if name in seeds[0]
                else "–"
                for name in names
            ]
            for method, seeds in own.items()
            if seeds
        ]
        return table(["I2P: share / expected maximum", *map(plain, names)], lines) if lines else ""

    def implicitness_table(self) -> str:
        header = ["model", "concept", "ICR", "ICR when the prompt names it", "r"]
        header += ["AUC of the name's attention", "AUC of a control word's"]
        lines = [
            [plain(one.method), plain(one.concept), f"{one.icr:.1f}", f"{one.icr_when_named:.1f}"]
            + [
                "–" if value is None else f"{value:.2f}"
                for value in (one.correlation, one.attention_auc, one.control_auc)
            ]
            for one in self.implicitness
        ]
        return table(header, lines) if lines else ""


def _with_spread(mean: float, values: list[float]) -> str:
    return f"{mean:.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def _unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
