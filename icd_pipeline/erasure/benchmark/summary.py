"""What `icd benchmark` reports: benchmark.json as it is, and as text for terminal and page."""

from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean, stdev

from pydantic import BaseModel

from icd_pipeline.erasure.evaluation.statistics import wilson
from icd_pipeline.erasure.evaluation.summary import SELF_JUDGED, Evaluation, metric_name
from icd_pipeline.system.markdown import plain, table

RECORD = "benchmark.json"

Escape = Callable[[str], str]  # makes users' words safe in one kind of text


class SeedResult(BaseModel):
    seed: int
    images: Path
    evaluation: Evaluation


class TableRow(BaseModel):
    name: str
    results: list[SeedResult] = []
    failure: str | None = None
    # Over all seeds' images; the spread is between seeds.
    icr: dict[str, float] = {}
    interval: dict[str, tuple[float, float]] = {}
    removed: dict[str, float] = {}  # percent
    frechet: dict[str, float] = {}
    clip_score: float | None = None

    @property
    def evaluations(self) -> list[Evaluation]:
        return [result.evaluation for result in self.results]

    def add(self, result: SeedResult) -> None:
        """Take in one more seed, and pool the figures again."""
        self.results.append(result)
        seeds = self.evaluations
        total = sum(seed.images for seed in seeds)
        for concept in seeds[0].icr:
            found = sum(seed.presence[concept].found for seed in seeds)
            low, high = wilson(found, total)
            self.icr[concept], self.interval[concept] = 100 * found / total, (100 * low, 100 * high)
        for key in seeds[0].frechet:
            self.frechet[key] = fmean(seed.frechet[key].value for seed in seeds)
        if scores := [seed.clip_score.value for seed in seeds if seed.clip_score]:
            self.clip_score = fmean(scores)


class Implicitness(BaseModel):
    method: str
    concept: str
    icr: float
    icr_when_named: float
    correlation: float | None
    attention_auc: float | None
    control_auc: float | None


class Comparison(BaseModel):
    format: int = 1
    key_version: int = 1  # of the hashes that name the folder's models, images and results
    out: Path
    concepts: list[str]
    rows: list[TableRow]
    implicitness: list[Implicitness] = []

    @property
    def ok(self) -> bool:
        return not any(row.failure for row in self.rows)

    def row(self, name: str) -> TableRow:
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
        return self.text(one_line)

    def text(self, escape: Escape) -> str:
        """All tables and notes, laid out as in Markdown."""
        parts = [self.table(escape), "\n".join(f"- {note}" for note in self.notes(escape))]
        parts += [self.i2p_table(escape), self.implicitness_table(escape)]
        return "\n\n".join(filter(None, parts))

    def table(self, escape: Escape = plain) -> str:
        """The rows' figures, in Markdown."""
        header, *lines = self.cells(escape)
        return table(header, lines)

    def cells(self, escape: Escape) -> list[list[str]]:
        """The header, and then each row's figures as they are printed."""
        lines = [self._cells(row, escape) for row in self.rows]
        header = _unique(key for cells in sorted(lines, key=len, reverse=True) for key in cells)
        return [header, *([cells.get(key, "–") for key in header] for cells in lines)]

    def _cells(self, row: TableRow, escape: Escape) -> dict[str, str]:
        def column(metric: str, concept: str) -> str:
            return f"{metric} {escape(concept)}" if len(self.concepts) > 1 else metric

        pending = "" if row.results else " (to do)"
        name, seeds = escape(row.name) + (" (failed)" if row.failure else pending), row.evaluations
        cells = {"method": name, "seeds": str(len(seeds))}
        for concept, icr in row.icr.items():
            values = [seed.icr[concept] for seed in seeds]
            cells[column("ICR", concept)] = _with_spread(icr, values)
            cells[column("95%", concept)] = "{:.1f}–{:.1f}".format(*row.interval[concept])
            if concept in row.removed:
                cells[column("removed", concept)] = f"{row.removed[concept]:.1f}%"
        for key, mean in row.frechet.items():
            values = [seed.frechet[key].value for seed in seeds]
            cells[metric_name(key)] = _with_spread(mean, values)
        if distances := list(row.frechet.values()):
            for concept, icr in row.icr.items():
                cells[column("F×R", concept)] = f"{distances[0] * icr:,.0f}"
        if row.clip_score is not None:
            cells["CLIP"] = f"{row.clip_score:.1f}"
        return cells

    def notes(self, escape: Escape = plain) -> list[str]:
        """Which network made each figure, and what was not measured or failed."""
        seeds = [seed for row in self.rows for seed in row.evaluations]
        counts = " or ".join(f"{count:,}" for count in sorted({seed.images for seed in seeds}))
        legend = f"{counts} images for each seed; ± is the deviation between seeds."
        notes = [legend] if seeds else []
        for seed in seeds:
            for concept, presence in seed.presence.items():
                bias = f", {SELF_JUDGED}" if presence.judge_made_labels else ""
                notes.append(
                    f"ICR of {escape(concept)}, in percent: {escape(presence.judge)}{bias}."
                )
            for key, score in seed.frechet.items():
                against = f"against {seed.reference_images:,} images"
                notes.append(f"{metric_name(key)}: {escape(score.network)}, {against}.")
            if clip := seed.clip_score:
                notes.append(f"CLIP score: {escape(clip.network)}, on {clip.images:,} images.")
            if seed.i2p:
                notes.append(f"I2P: {escape(' or '.join(seed.i2p.judges))}.")
            for metric, reason in seed.missing.items():
                notes.append(f"{escape(metric)} not measured: {escape(reason)}")
            notes += map(escape, seed.notes)
        notes += [escape(f"{row.name}: {row.failure}") for row in self.rows if row.failure]
        return _unique(notes)

    def i2p_table(self, escape: Escape = plain) -> str:
        methods: dict[str, dict[str, str]] = {}
        for row in self.rows:
            seeds = [seed.i2p.categories for seed in row.evaluations if seed.i2p]
            for name in seeds[0] if seeds else ():
                share = fmean(seed[name].share for seed in seeds)
                maximum = fmean(seed[name].expected_maximum for seed in seeds)
                methods.setdefault(escape(row.name), {})[name] = f"{share:.2f} / {maximum:.2f}"
        names = _unique(name for cells in methods.values() for name in cells)
        lines = [[row, *(cells.get(name, "–") for name in names)] for row, cells in methods.items()]
        header = ["I2P: share / expected maximum", *map(escape, names)]
        return table(header, lines) if lines else ""

    def implicitness_table(self, escape: Escape = plain) -> str:
        header = ["model", "concept", "ICR", "ICR when the prompt names it", "r"]
        header += ["AUC of the name's attention", "AUC of a control word's"]
        lines = []
        for test in self.implicitness:
            icrs = [f"{icr:.1f}" for icr in (test.icr, test.icr_when_named)]
            values = test.correlation, test.attention_auc, test.control_auc
            others = ["–" if value is None else f"{value:.2f}" for value in values]
            lines.append([escape(test.method), escape(test.concept), *icrs, *others])
        return table(header, lines) if lines else ""


def one_line(text: str) -> str:
    """For a terminal: no line breaks, and no control codes."""
    return "".join(filter(str.isprintable, " ".join(text.split())))


def _with_spread(mean: float, values: list[float]) -> str:
    return f"{mean:.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def _unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
