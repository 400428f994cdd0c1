"""What the report and the review page are both made of: scripts, styles and concepts' data."""

from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from icd_pipeline.core.captions import CORRECTED, CaptionSettings
from icd_pipeline.core.concepts import PROMPT_NAMES

COLOURS = 8  # that shared.css defines
SHARED_STYLE = "report/shared.css"
SHARED_SCRIPTS = ("report/labels.js", "report/pictures.js", "report/viewer.js")


def read_assets(*names: str) -> str:
    """The text of these files of `icd_pipeline.data`, joined."""
    folder = files("icd_pipeline.data")
    return "\n".join(folder.joinpath(name).read_text(encoding="utf-8") for name in names)


def template_environment() -> Environment:
    return Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )


def colours(concepts: Iterable[str]) -> dict[str, str]:
    """CSS classes. A built-in concept has the same one on every page."""
    keys = dict.fromkeys([*PROMPT_NAMES, *concepts])
    return {key: f"c{index % COLOURS}" for index, key in enumerate(keys)}


def labels_data(settings: CaptionSettings, concepts: list[str]) -> dict[str, Any]:
    """What labels.js needs to turn boxes into cells and prompts."""
    classes = colours(concepts)
    return {
        "grid": settings.grid._asdict(),
        "labels": settings.labels,
        "corrected": CORRECTED,
        "concepts": [
            {
                "key": key,
                "name": settings.name(key),
                "colour": classes[key],
                "stored": settings.threshold_for(key),
            }
            for key in concepts
        ],
    }
