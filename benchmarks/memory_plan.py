"""One training step of each family at full size, on fake CUDA tensors: no GPU and no weights.

    python benchmarks/memory_plan.py CONFIGS [RUN ...]

CONFIGS holds the published models' folders, of which only configurations and tokenizers are read.
A fake tensor has a shape, a dtype and a device, so a mismatch fails as it would on a GPU. Autograd
needs a driver even for fake CUDA tensors, so the step is taken twice: on them with made-up
gradients, which gives the weights' memory, and whole on fake CPU tensors, which gives the rest.
"""

import json
import sys
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import diffusers
import torch
import transformers
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from icd_pipeline.core.geometry import crop_view
from icd_pipeline.erasure.models import placement, prompt_cache, tokens
from icd_pipeline.erasure.models.loading import all_families
from icd_pipeline.erasure.training import defaults
from icd_pipeline.erasure.training.data.batches import Batch, Truncations
from icd_pipeline.erasure.training.model import TrainableModel
from icd_pipeline.erasure.training.trainer import Trainer
from icd_pipeline.recipe import load_recipe

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import tiny_flow

GIB = 2**30
USABLE_SHARE = 0.93  # a "48 GB" card has 44.5 GiB
NO_TOKENS = {"train.method": "fill"}
TOKENS = {"train.method": "paper"}
SD3 = "stable-diffusion-3-medium-diffusers"
SD35_LARGE = {
    "num_layers": 38,
    "num_attention_heads": 38,
    "caption_projection_dim": 2432,
    "qk_norm": "rms_norm",
}
# The model's folder, changes to its denoiser, the card's gigabytes, and the recipe.
RUNS = {
    "sd15": ("stable-diffusion-v1-5", {}, 24, TOKENS | {"train.trainable": "unet"}),
    "sd21": ("stable-diffusion-2-1", {}, 24, TOKENS | {"train.trainable": "unet"}),
    "sdxl": ("stable-diffusion-xl-base-1.0", {}, 24, TOKENS | {"train.trainable": "lora"}),
    "sd3-tokens": (SD3, {}, 24, TOKENS),
    "sd35-large": (SD3, SD35_LARGE, 24, NO_TOKENS),
    "flux-48": ("FLUX.1-dev", {}, 48, NO_TOKENS),
    "flux-24": ("FLUX.1-dev", {}, 24, NO_TOKENS),
    "qwen-48": (None, {}, 48, NO_TOKENS),
}


class Peak(TorchDispatchMode):
    """The most bytes alive at once among the tensors that are made under it."""

    def __init__(self) -> None:
        super().__init__()
        self.most, self._bound, self._sizes = 0, 0, {}

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        given = self._storages((arguments, keywords))
        for key, size in self._storages(result).items():
            if key not in given and key not in self._sizes:
                self._sizes[key] = size
                self._bound += size
        if self._bound > self.most:  # only then is it worth finding out what has been freed
            self._sizes = {key: size for key, size in self._sizes.items() if not key.expired()}
            self._bound = sum(self._sizes.values())
            self.most = max(self.most, self._bound)
        return result

    def _storages(self, values) -> dict:
        storages = [leaf.untyped_storage() for leaf in tree_leaves(values) if torch.is_tensor(leaf)]
        return {StorageWeakRef(storage): storage.nbytes() for storage in storages}


def _set_data(tensor, new) -> None:
    torch.Tensor.data.__set__(tensor, new)
    tensor.fake_device = new.device


def _apply_in_place(module, function, recurse=True):
    """`Module.to` swaps tensors, which fake ones do not allow."""
    for layer in module.modules():
        for weights in layer.parameters(recurse=False):
            weights.data = function(weights.data)
        for name, values in layer._buffers.items():
            layer._buffers[name] = None if values is None else function(values)
    return module


@contextmanager
def fake_machine(device: torch.device, gigabytes: int):
    class Generator(torch.Generator):
        def __new__(cls, _=None):
            return super().__new__(cls)

        device = property(lambda _: device)

    def backward(loss):
        assert loss.requires_grad and loss.device == device

    def in_float32(norm):
        """CUDA's autocast runs these in float32, and so keeps larger activations."""

        def run(inputs, shape, weight=None, bias=None, eps=1e-5):
            if not torch.is_autocast_enabled(device.type):
                return norm(inputs, shape, weight, bias, eps)
            weight, bias = (None if each is None else each.float() for each in (weight, bias))
            return norm(inputs.float(), shape, weight, bias, eps)

        return run

    changes = [
        patch.object(FakeTensor, "data", property(torch.Tensor.data.__get__, _set_data)),
        patch.object(nn.Module, "_apply", _apply_in_place),
        patch.object(torch, "Generator", Generator),
        patch.object(placement, "capacity", lambda _: gigabytes * GIB * USABLE_SHARE),
        patch.object(prompt_cache, "_keys", lambda ids: list(range(len(ids)))),
        patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
        patch("torch.cuda.is_bf16_supported", lambda **_: True),
    ]
    if device.type == "cuda":
        changes.append(patch.object(torch.Tensor, "backward", backward))
    else:
        for name in ("layer_norm", "group_norm"):
            norm = in_float32(getattr(nn.functional, name))
            changes.append(patch.object(nn.functional, name, norm))
    with ExitStack() as stack:
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        for change in changes:
            stack.enter_context(change)
        yield


def plain_parts(folder: Path | None) -> dict:
    """The tokenizers and the scheduler, which hold real values."""
    if folder is None:
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
        return {"tokenizer": tiny_flow.qwen_tokenizer(), "scheduler": scheduler}
    return {
        name: kind.from_pretrained(folder / name)
        for name, kind in _components(folder).items()
        if name.startswith(("tokenizer", "scheduler"))
    }


def _components(folder: Path) -> dict:
    index = json.loads((folder / "model_index.json").read_text())
    libraries = {"diffusers": diffusers, "transformers": transformers}
    return {
        name: getattr(libraries[entry[0]], entry[1])
        for name, entry in index.items()
        if isinstance(entry, list) and entry[0] in libraries and name != "feature_extractor"
    }


def fake_pipeline(folder: Path | None, changes: dict, parts: dict):
    if folder is None:  # diffusers' defaults are Qwen-Image's, and its encoder is Qwen2.5-VL 7B
        rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
        sizes = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28}
        heads = {"num_attention_heads": 28, "num_key_value_heads": 4}
        return diffusers.QwenImagePipeline(
            transformer=diffusers.QwenImageTransformer2DModel(),
            vae=diffusers.AutoencoderKLQwenImage(),
            text_encoder=tiny_flow.qwen_encoder(**sizes, **heads, rope_parameters=rope),
            **parts,
        )
    parts = dict(parts)
    for name, kind in _components(folder).items():
        if name.startswith("text_encoder"):
            parts[name] = kind(kind.config_class.from_pretrained(folder / name)).float()
        elif name not in parts:
            config = kind.load_config(folder / name)
            parts[name] = kind.from_config(config | changes if name == "transformer" else config)
    kind = json.loads((folder / "model_index.json").read_text())["_class_name"]
    if kind == "StableDiffusionPipeline":
        parts |= dict.fromkeys(("safety_checker", "feature_extractor", "requires_safety_checker"))
    return getattr(diffusers, kind)(**parts)


def step(pipeline, overrides: dict, device: torch.device, savings=None):
    """One image at the native size, with gradient checkpointing; the image is encoded too."""
    family = next(kind for kind in all_families() if kind.matches_pipeline(pipeline))(pipeline)
    one_image = {"train.batch_size": 1, "train.micro_batch": 1, "train.precision": "bf16"}
    recipe = load_recipe(None, overrides | one_image | {"train.gradient_checkpointing": True})
    choices = defaults.choose(recipe.train, family, device)
    if family.large:  # as it is loaded
        for network in (family.denoiser, family.vae, *family.encoders):
            nn.Module.to(network, choices.dtype)
    savings = savings or defaults.choose_savings(recipe.train, family, choices, device)
    job = SimpleNamespace(family=family, recipe=recipe, settings=recipe.train, choices=choices)
    job.cluster = SimpleNamespace(device=device, size=1)
    job.plan, job.rank_slice = SimpleNamespace(batch_size=1, steps=10), slice(0, 1)
    job.noise_process = family.noise_process
    job.prompter = job.names = job.visibility = None  # these only make batches
    ids = range(len(tokens.location_tokens(recipe.captions.grid)) * recipe.train.location)
    model = TrainableModel(family, defaults.find_objective(recipe.train)(job))
    model.unfreeze(choices.trainable, [ids] * len(family.encoders), recipe)
    model.place(device, choices.dtype, savings, restorable=False)

    size = choices.size
    batch = Batch(
        torch.zeros(1, size[1], size[0], 3, dtype=torch.uint8),
        torch.zeros(1, len(family.encoders), max(family.prompt_lengths), dtype=torch.int64),
        torch.ones(1, 1, *family.latent_shape(size)[1:]),
        torch.tensor([family.time_ids(size, crop_view(size, size))], dtype=torch.float32),
        Truncations(),
    )
    trainer = Trainer(job, model, batch)
    peak = Peak()
    if device.type == "cuda":
        for weights in trainer.weights.values():
            weights.grad = torch.zeros_like(weights)
        trainer.step(0, batch)
    else:  # Adam's two moments are counted apart, as later steps hold them all the time
        with peak, patch.object(trainer.optimiser, "step"):
            trainer.step(0, batch)
    moments = 2 * sum(weights.nbytes for weights in trainer.weights.values())
    networks = nn.ModuleList([family.denoiser, family.vae, *family.encoders])
    resident = [*networks.parameters(), *networks.buffers()]
    weights = sum(each.nbytes for each in resident if each.device == device)
    return savings, weights, peak.most + moments


def main(configs: str, *names: str) -> None:
    warnings.simplefilter("ignore")
    print("| run | card, GB | offloaded | quantised | weights, GiB | peak, GiB |")
    print("|---|---|---|---|---|---|")
    for name in names or RUNS:
        model, changes, gigabytes, overrides = RUNS[name]
        folder = model and Path(configs, model)
        gpu, cpu, parts = torch.device("cuda:0"), torch.device("cpu"), plain_parts(folder)
        with fake_machine(gpu, gigabytes):
            savings, weights, _ = step(fake_pipeline(folder, changes, parts), overrides, gpu)
        with fake_machine(cpu, gigabytes):
            *_, working = step(fake_pipeline(folder, changes, parts), overrides, cpu, savings)
        offloaded, quantised = ("yes" if saving else "no" for saving in savings)
        figures = f"{weights / GIB:.1f} | {(weights + working) / GIB:.1f}"
        print(f"| {name} | {gigabytes} | {offloaded} | {quantised} | {figures} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
