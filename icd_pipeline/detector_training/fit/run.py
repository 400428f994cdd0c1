"""A fit from start to end: read, train, calibrate, write, score."""

import logging
import time
from pathlib import Path
from typing import get_args

import torch

from icd_pipeline.detector_training.fit.batches import WindowBatches
from icd_pipeline.detector_training.fit.calibration import calibrate
from icd_pipeline.detector_training.fit.examples import Role, read_examples
from icd_pipeline.detector_training.fit.held_out import held_out_cases, predict
from icd_pipeline.detector_training.fit.loop import train
from icd_pipeline.detector_training.fit.summary import FitSummary, HeldOutScore
from icd_pipeline.detector_training.fit.weights import starting_network, to_onnx, with_info
from icd_pipeline.detectors.common.runtime import open_session
from icd_pipeline.detectors.heatmap.model_file import ModelInfo
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import write_text, writing

log = logging.getLogger(__name__)

FALSE_ALARMS = 0.02


def fit(recipe: Recipe, concepts: list[str], out: Path, card: Path) -> FitSummary:
    """Train a detector for the concepts; write its ONNX file to `out`, and its card."""
    started, settings, grid = time.monotonic(), recipe.fit, recipe.captions.grid
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed % 2**63)
        network, backbone = starting_network(settings, concepts)
    sources = [read_examples(source, concepts, recipe) for source in settings.sources]
    training = [[example for example in source if example.role == "train"] for source in sources]
    for concept in concepts:
        is_boxed = any(len(example.boxes[concept]) for source in training for example in source)
        if not is_boxed and concept not in recipe.inject:
            raise IcdError(
                f"nothing shows what {concept!r} looks like: give --logos, a recipe that injects "
                "it, images whose metadata has `boxes`, or a dataset with corrected boxes"
            )

    losses = train(network, WindowBatches(training, recipe.inject, settings, recipe.seed))
    recent = 0.0
    progress = progress_bar("steps", settings.steps, iterable=losses, desc="training")
    for loss in progress:
        recent = 0.95 * (recent or loss) + 0.05 * loss
        progress.set_postfix(loss=f"{recent:.4f}", refresh=False)

    log.info("calibrating and scoring on held-out images")
    model = to_onnx(network)
    session = open_session(model)
    calibrations = {
        concept: calibrate(groups, concept, settings.false_alarms.get(concept, FALSE_ALARMS), grid)
        for concept, groups in held_out_cases(session, sources, "calibrate", recipe).items()
    }
    info = ModelInfo(backbone=backbone, size=settings.size, concepts=calibrations)
    with writing(out) as file:
        file.write(with_info(model, info))

    scores = []
    for concept, groups in held_out_cases(session, sources, "score", recipe).items():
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
    return summary
