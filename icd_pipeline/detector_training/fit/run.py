"""A fit from start to end: read, train, calibrate, write, score."""

import logging
import time
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import get_args

import torch

from icd_pipeline.core.geometry import Box
from icd_pipeline.detector_training.fit.batches import WindowBatches
from icd_pipeline.detector_training.fit.calibration import calibrate
from icd_pipeline.detector_training.fit.checkpoint import Checkpoint
from icd_pipeline.detector_training.fit.cutouts import CutoutInjector
from icd_pipeline.detector_training.fit.drawn import injectors_for, other_marks
from icd_pipeline.detector_training.fit.examples import OTHER, Example, Role, read_examples
from icd_pipeline.detector_training.fit.held_out import held_out_cases, predict
from icd_pipeline.detector_training.fit.int8 import to_int8
from icd_pipeline.detector_training.fit.loop import train
from icd_pipeline.detector_training.fit.place import trust_elsewhere, usual_place
from icd_pipeline.detector_training.fit.summary import FitSummary, HeldOutScore
from icd_pipeline.detector_training.fit.weights import starting_network, to_onnx, with_info
from icd_pipeline.detectors.common.runtime import open_session
from icd_pipeline.detectors.heatmap.model_file import ModelInfo
from icd_pipeline.inject import Injector
from icd_pipeline.recipe import Recipe
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import write_text, writing

log = logging.getLogger(__name__)

FALSE_ALARMS = 0.02
INT8_BATCHES = 8  # whose windows set the ranges of the integers


def fit(recipe: Recipe, concepts: list[str], out: Path, card: Path) -> FitSummary:
    """Train a detector for the concepts; write its ONNX file to `out`, and its card."""
    started, settings, grid = time.monotonic(), recipe.fit, recipe.captions.grid
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed % 2**63)
        network, backbone = starting_network(settings, concepts)
    sources = [read_examples(source, concepts, recipe) for source in settings.sources]
    training = [[example for example in source if example.role == "train"] for source in sources]
    injectors = injectors_for(concepts, list(chain(*training)), recipe)
    if others := other_marks(concepts, recipe):
        injectors[OTHER] = others
    places = _usual_places(injectors, list(chain(*training)))
    for concept, place in places.items():
        trust_elsewhere(list(chain(*sources)), concept, place)

    batches = WindowBatches(training, injectors, settings, recipe.seed)
    checkpoint = Checkpoint(out, recipe, network, batches)
    _show_progress(train(network, batches, checkpoint), settings.steps)

    log.info("calibrating and scoring on held-out images")
    windows = [window for step in range(INT8_BATCHES) for window in batches[step][0]]
    model = to_int8(to_onnx(network), windows)
    session = open_session(model)
    calibrations = {}
    for concept, groups in held_out_cases(session, sources, "calibrate", recipe, others).items():
        false_alarms = settings.false_alarms.get(concept, FALSE_ALARMS)
        calibrations[concept] = calibrate(groups, concept, false_alarms, grid, places.get(concept))
    info = ModelInfo(
        backbone=backbone, size=settings.size, closer=settings.closer, concepts=calibrations
    )

    scores = []
    for concept, groups in held_out_cases(session, sources, "score", recipe, others).items():
        for name, cases in groups.items():
            score = predict(cases, concept, calibrations[concept], grid).score(0)
            scores.append(HeldOutScore(images_from=name, **dict(score)))
    roles = [example.role for examples in sources for example in examples]
    summary = FitSummary(
        detector=out,
        card=card,
        model=info,
        images={role: roles.count(role) for role in get_args(Role)},
        scores=scores,
        seconds=time.monotonic() - started,
    )
    write_text(card, summary.card_text(recipe))
    with writing(out) as file:  # last, as the sign that the fit is done
        file.write(with_info(model, info))
    checkpoint.path.unlink()
    return summary


def _usual_places(injectors: Mapping[str, Injector], training: list[Example]) -> dict[str, Box]:
    """Of the concepts that have so few boxes that they are learned from cut-outs."""
    scarce = [concept for concept, drawn in injectors.items() if isinstance(drawn, CutoutInjector)]
    return {concept: place for concept in scarce if (place := usual_place(training, concept))}


def _show_progress(losses: Iterator[tuple[int, float]], steps: int) -> None:
    recent = 0.0
    with progress_bar("steps", steps, desc="training") as progress:
        for done, loss in losses:
            recent = 0.95 * (recent or loss) + 0.05 * loss
            progress.set_postfix(loss=f"{recent:.4f}", refresh=False)
            progress.update(done - progress.n)
