"""The run's model card, from data_cards/model.md. Users' text enters it as Python literals."""

import json
import re
from importlib.resources import files
from string import Template
from textwrap import indent

from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.settings import SCRATCH, ModelSource
from icd_pipeline.erasure.training import export
from icd_pipeline.erasure.training.job import Job
from icd_pipeline.erasure.training.summary import TrainSummary
from icd_pipeline.system.markdown import plain

EXAMPLE_PROMPT = "a dog on a beach"


def _sections() -> dict[str, Template]:
    text = files("icd_pipeline.data_cards").joinpath("model.md").read_text(encoding="utf-8")
    _, *parts = re.split(r"^<!-- (\w+) -->\n", text, flags=re.MULTILINE)
    return {name: Template(body) for name, body in zip(parts[::2], parts[1::2], strict=True)}


def model_card(job: Job, summary: TrainSummary) -> str:
    family, record, base, sampler = job.family, job.record, job.source, job.sampler
    sections = _sections()
    negative = job.negatives().prompt("", 0).text
    fields = summary.model_dump() | {
        "out": repr(str(summary.out.resolve())),
        "concepts": plain(", ".join(record.concepts)) or "nothing",
        "batch": summary.batch_size * summary.processes,
        "loss": f"{summary.loss_start:.4f} → {summary.loss_end:.4f}",
        "settings": json.dumps(record.identity, indent=2, ensure_ascii=False),
        "prompt": repr(EXAMPLE_PROMPT),
        "negative": repr(negative),
        "window": sampler.window,
        "window_percent": f"{sampler.window:.0%}",
        "after_window": indent(family.snippets.after_window, " " * 8),
        "sampling": f"width={sampler.size[0]}, height={sampler.size[1]}, "
        f"num_inference_steps={sampler.steps}, guidance_scale={sampler.guidance}",
        "lora_file": export.LORA,
        "kohya_file": export.KOHYA_LORA,
        "embeddings_file": export.EMBEDDINGS,
        "negative_file": export.NEGATIVE,
    }

    def fill(name: str, when: object = True) -> str:
        return sections[name].substitute(fields) if when else ""

    form = "early" if sampler.window < 1 else "always"
    fields["draw"] = fill(f"draw_{form}" if negative else "draw_plain").strip()
    fields["use_negative"] = fill(f"use_{form}").strip()
    fields["load_base"] = _load_base(base, job.load_options, family.pipeline_class.__name__)
    loads = [
        f"for tokenizer, encoder, key in [{_encoders(family)}]:",
        "    pipe.unload_textual_inversion(tokens, tokenizer, encoder)" if job.had_tokens else "",
        "    entries = [{token: vector} for token, vector in zip(tokens, vectors[key])]",
        "    pipe.load_textual_inversion(entries, tokenizer=tokenizer, text_encoder=encoder)",
        family.snippets.after_tokens,
    ]
    fields["cells"] = record.grid.cells if record.grid else 0
    fields["token_loop"] = "\n".join(filter(None, loads))
    fields["load_tokens"] = fill("load_tokens", record.grid).strip()
    has_base, is_lora = base.model != SCRATCH, summary.trainable == "lora"
    changed_unet = summary.trainable not in ("lora", "embeddings")
    return "".join(
        [
            fill("head"),
            fill("scaled", negative and sampler.negative_scale != 1),
            fill("lora", has_base and is_lora),
            fill("embeddings", has_base and record.grid),
            fill("embeddings_are_not_all", has_base and record.grid and (is_lora or changed_unet)),
            fill("other_tools", negative and family.has_latents),
            fill("other_tools_lora", negative and family.has_latents and is_lora),
            fill("other_tools_unet", negative and family.has_latents and changed_unet),
            fill("foot"),
        ]
    )


def _encoders(family: Family) -> str:
    pairs = zip(family.encoder_suffixes, family.embedding_keys, strict=True)
    return ", ".join(
        f'(pipe.tokenizer{end}, pipe.text_encoder{end}, "{key}")' for end, key in pairs
    )


def _load_base(base: ModelSource, options: dict[str, str], pipeline: str) -> str:
    method = "from_single_file" if base.is_single_file else "from_pretrained"
    arguments = [repr(base.model), *(f"{key}={value!r}" for key, value in options.items())]
    lines = [f"pipe = diffusers.{pipeline}.{method}({', '.join(arguments)}, dtype=torch.float32)"]
    if base.lora:
        lines += [
            f"pipe.load_lora_weights({base.lora!r})  # your own, which the run started from",
            "pipe.fuse_lora()",
            "pipe.unload_lora_weights()",
        ]
    return "\n".join(lines)
