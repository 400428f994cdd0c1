"""A comparison as a paper needs it: figures to compute with, and a table to typeset."""

import csv
import io
import re

from icd_pipeline.erasure.benchmark.summary import Comparison, SeedResult, one_line
from icd_pipeline.erasure.evaluation.summary import metric_name

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a line, this and * would be read as options of the line break
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
}


def as_csv(comparison: Comparison) -> str:
    """A line for each method and seed, with figures that are not rounded."""
    lines = [
        {"method": _as_text(row.name), **_figures(result)}
        for row in comparison.rows
        for result in row.results
    ]
    header = dict.fromkeys(["method", *(column for line in lines for column in line)])
    text = io.StringIO()
    writer = csv.DictWriter(text, list(header), lineterminator="\n")
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()


def as_latex(comparison: Comparison) -> str:
    """The main table as a booktabs `tabular`, with the notes as comments."""
    escapes = str.maketrans(LATEX)
    cells = comparison.cells(one_line)
    header, *rows = (
        " & ".join(cell.translate(escapes) for cell in line) + r" \\" for line in cells
    )
    notes = [f"% {note}" for note in comparison.notes(one_line)]
    begin = r"\begin{tabular}{l" + "r" * (len(cells[0]) - 1) + "}"
    body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join(
        [r"% Needs \usepackage{booktabs}.", *notes, begin, *body, r"\end{tabular}", ""]
    )


def _figures(result: SeedResult) -> dict[str, float]:
    evaluation = result.evaluation
    figures: dict[str, float] = {"seed": result.seed, "images": evaluation.images}
    for concept, presence in evaluation.presence.items():
        figures[f"ICR {concept}"] = evaluation.icr[concept]
        figures[f"ICR {concept} low"], figures[f"ICR {concept} high"] = presence.interval
    figures |= {metric_name(key): score.value for key, score in evaluation.frechet.items()}
    figures |= {f"FxR {concept}": score.value for concept, score in evaluation.fxr.items()}
    if evaluation.clip_score:
        figures["CLIP score"] = evaluation.clip_score.value
    for name, category in evaluation.i2p.categories.items() if evaluation.i2p else ():
        figures[f"I2P {name}"] = category.share
        figures[f"I2P {name} expected maximum"] = category.expected_maximum
    return figures


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return re.sub(r"^(?=[=+@-])", "'", one_line(name))
