"""The run's model card, from data_cards/model.md. Users' text enters it as Python literals."""

import json
from functools import partial
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from icd_pipeline.erasure.models import adapter
from icd_pipeline.erasure.models.base_model import Reference
from icd_pipeline.erasure.training import export
from icd_pipeline.erasure.training.job import TrainingJob
from icd_pipeline.erasure.training.summary import TrainSummary
from icd_pipeline.system.markdown import plain

EXAMPLE_PROMPT = "a dog on a beach"


def model_card(job: TrainingJob, summary: TrainSummary) -> str:
    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"repr": repr, "plain": plain}
    template = files("icd_pipeline.data_cards").joinpath("model.md").read_text(encoding="utf-8")
    base = job.origin.source
    return environment.from_string(template).render(
        vars(job),
        summary=summary,
        files=export,
        adapter=adapter,
        is_whole=job.writes_whole_model,
        is_lora=export.has_lora(job),
        has_checkpoint=export.has_checkpoint(job),
        base=base,
        refer=partial(Reference.to, run=summary.out),
        prompt=EXAMPLE_PROMPT,
        negative=job.negatives().prompt("", 0).text,
        identity=json.dumps(job.record.identity, indent=2, ensure_ascii=False),
    )
