from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

from icd_pipeline.commands import options
from icd_pipeline.commands.options import Location, Names, argument, concept_flag, recipe_flag
from icd_pipeline.core.concepts import choose_concepts
from icd_pipeline.data.sources.source import SourceLike
from icd_pipeline.detector_training.score.labelled import Part, read_labelled
from icd_pipeline.detector_training.score.scorer import Scorer
from icd_pipeline.detector_training.score.summary import PLOT, SCORES, ScoreSummary, summarize
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import RecipeLike, load_recipe, with_flags
from icd_pipeline.system.output import claim
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import as_path
from icd_pipeline.system.threads import limited_threads


def score_detector(
    source: Annotated[SourceLike, argument("SOURCE", "labelled images, or a dataset")],
    out: Annotated[Location | None, argument("OUT", f"a folder for {PLOT} and {SCORES}")] = None,
    *,
    detectors: options.Detectors = None,
    threshold: options.Threshold = None,
    concepts: Annotated[Names, concept_flag("score")] = None,
    recipe: Annotated[RecipeLike | None, recipe_flag("annotate")] = None,
    overrides: options.Set = (),
    part: Annotated[str, Option(metavar="K/N", help="every Nth sample, from number K")] = "0/1",
    clean: Annotated[bool, Option("--clean", help="images with no label count as clean")] = False,
    workers: options.Workers = None,
) -> ScoreSummary:
    """Measure detectors against boxes, image labels or injected truth.

    `recipe` gives the grid, thresholds and floor. Returns a score for each detector and concept.

    Example: icd score-detector dataset/ scores/ --detector zxing --detector bundled --concept qr
    """
    settings = load_recipe(recipe or "annotate", with_flags(overrides, threshold, detectors))
    if not settings.detectors:
        raise IcdError("the recipe has no detectors; name one with --detector")
    known = [concept for detector in settings.detectors for concept in detector.concepts()]
    chosen = choose_concepts(concepts, known, "what the detectors find")
    scorer = Scorer(settings.detectors, chosen, settings.captions, settings.detection_floor)
    samples = read_labelled(source, chosen, settings.source, Part.parse(part), clean)
    folder = None if out is None else as_path(out)
    inputs = [as_path(source)] if isinstance(source, str | Path) else []
    with claim(folder, SCORES, inputs) if folder else nullcontext():
        with limited_threads(workers), progress_bar("images", iterable=samples, delay=1) as counted:
            scorer.run(counted)
        return summarize(scorer, source, chosen, folder)
