"""The flow-matching transformers, against stock diffusers and its training scripts' formulas."""

import json
import re
import shutil

import diffusers
import pytest
import torch
from diffusers.training_utils import compute_density_for_timestep_sampling
from safetensors.torch import load_file
from scipy.stats import ks_2samp

from icd_pipeline import IcdError, benchmark, generate, train
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.models.adapter import EMBEDDINGS, LORA
from icd_pipeline.erasure.models.loading import load
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.training import checkpoint as checkpoints
from icd_pipeline.erasure.training.card import EXAMPLE_PROMPT
from icd_pipeline.erasure.training.data.batches import make_batch
from icd_pipeline.erasure.training.data.images import ImageReader
from icd_pipeline.erasure.training.job import TrainingJob
from icd_pipeline.erasure.training.trainer import Trainer
from icd_pipeline.recipe import load_recipe
from support import tiny_flow, tiny_models
from support.tiny_data import BRIEF, PLAIN, built
from support.tiny_models import FLOW_FAMILIES, checkpoint, distance, execute, snippets

SMALL = BRIEF | tiny_flow.SIZE | {"train.learning_rate": 0.03, "train.lora_rank": 2}
TOKENS = {"train.name": True, "train.location": True, "train.reweight": True}
REAL = {"sd3": "stable-diffusion-3-medium-diffusers", "flux": "FLUX.1-dev"}
REAL["sd35"] = REAL["sd3"]
ON_BASE = "The LoRA, on the base model"


@pytest.fixture
def dataset(tmp_path_factory):
    return built(tmp_path_factory)


def drawn(model, out, **overrides):
    generate(model, out, prompt=EXAMPLE_PROMPT, overrides=overrides)
    return out / "000000.png"


def scripts_loss(pipe, family, pixels, vae_noise, noise, sigmas, prompts):
    """The loss as diffusers' DreamBooth scripts have it, from the pipeline's own parts."""
    images, config = pixels.permute(0, 3, 1, 2) / 127.5 - 1, pipe.vae.config
    posterior = pipe.vae.encode(images[:, :, None] if family == "qwen" else images).latent_dist
    latents = posterior.mean.view_as(noise) + posterior.std.view_as(noise) * vae_noise
    if family == "qwen":
        mean, deviation = torch.tensor([config.latents_mean, config.latents_std])[..., None, None]
        latents = (latents - mean) / deviation
    else:
        latents = (latents - config.shift_factor) * config.scaling_factor
    shaped = sigmas.view(-1, 1, 1, 1)
    noisy = (1 - shaped) * latents + shaped * noise
    if family.startswith("sd3"):
        states, _, pooled, _ = pipe.encode_prompt(prompts, None, None)
        predicted = pipe.transformer(noisy, states, pooled, sigmas * 1000).sample
        return (predicted * -shaped + noisy - latents).square().mean()
    count, _, height, width = noisy.shape
    packed = pipe._pack_latents(noisy, *noisy.shape)
    if family == "flux":
        states, pooled, text_ids = pipe.encode_prompt(prompts)
        ids = pipe._prepare_latent_image_ids(count, height // 2, width // 2, "cpu", torch.float32)
        output = pipe.transformer(packed, states, pooled, sigmas, ids, text_ids, torch.ones(count))
    else:
        states, mask = pipe.encode_prompt(prompts)
        shapes = [[(1, height // 2, width // 2)]] * count
        output = pipe.transformer(packed, states, mask, sigmas, shapes)
    predicted = pipe._unpack_latents(output.sample, height * 8, width * 8, 8).view_as(noise)
    return (predicted - (noise - latents)).square().mean()


def check_loss(family, base, dataset, folder):
    recipe = load_recipe(None, SMALL | PLAIN | {"train.caption_dropout": 0})
    job = TrainingJob(Dataset(dataset), folder / "unused", ModelSource(str(base)), recipe)
    batch = make_batch(job, ImageReader(job.dataset, job.plan, folder).read, 0)
    trainer = Trainer(job, job.trainable_model(), batch)
    inputs = trainer.prepare(0, batch)
    generator = torch.Generator().manual_seed(trainer._generator.initial_seed())
    vae_noise, noise = torch.randn(2, *inputs.noise.shape, generator=generator)
    prompts = [job.plan.row(example)["caption"] for example in job.plan.batch(0)]
    pipe, sigmas = diffusers.DiffusionPipeline.from_pretrained(base), inputs.timesteps / 1000
    with torch.no_grad():
        expected = scripts_loss(pipe, family, batch.images, vae_noise, noise, sigmas, prompts)
        unprompted = scripts_loss(pipe, family, batch.images, vae_noise, noise, sigmas, ["", ""])
    loss = float(trainer.step(0, batch))
    assert loss == pytest.approx(float(expected), rel=2e-6)
    assert loss != pytest.approx(float(unprompted), rel=2e-6)


def check_card(family, base, dataset, folder):
    run = folder / "run"
    window = {"generate.negative_window": 0.5} if family.startswith("sd3") else {}
    summary = train(dataset, run, base, overrides=SMALL | TOKENS | window | {"train.previews": 1})
    assert summary.trainable == "lora"
    assert not list(run.glob("*/config.json"))  # no copy of any part of the model
    ours, (snippet,) = drawn(run, folder / "images"), snippets(run).values()
    stock = execute(snippet)
    assert distance(stock["image"], ours) <= 1
    assert distance(execute(snippet.replace("pipe.load_lora_weights(", "#"))["image"], ours) > 3
    return stock["pipe"]


@pytest.mark.parametrize("family", FLOW_FAMILIES)
def test_plain_training_has_the_loss_of_diffusers(family, dataset, tmp_path, tmp_path_factory):
    check_loss(family, checkpoint(tmp_path_factory, family), dataset, tmp_path)


@pytest.mark.parametrize("family", FLOW_FAMILIES)
def test_the_card_draws_what_generate_draws(family, dataset, tmp_path, tmp_path_factory):
    pipe = check_card(family, checkpoint(tmp_path_factory, family), dataset, tmp_path)
    # ComfyUI finds a layer by "transformer." and diffusers' name, and takes alpha to be the rank.
    layers = dict(pipe.transformer.named_modules())
    for name in load_file(tmp_path / "run" / LORA):
        assert re.fullmatch(r"transformer\.(.+)\.lora_[AB]\.weight", name)[1] in layers


@pytest.mark.parametrize("family", REAL)
def test_at_the_published_configuration(family, shared, dataset, tmp_path):
    torch.manual_seed(0)
    pipe = tiny_flow.pipeline(family, shared / "data/model-configs" / REAL[family])
    pipe.save_pretrained(tmp_path / "base")
    check_loss(family, tmp_path / "base", dataset, tmp_path)
    check_card(family, tmp_path / "base", dataset, tmp_path)


@pytest.mark.parametrize(("family", "scheme"), [("sd3", "logit_normal"), ("flux", "none")])
def test_timesteps_are_drawn_as_diffusers_draws_them(family, scheme, tmp_path_factory):
    model, _ = load(ModelSource(str(checkpoint(tmp_path_factory, family))))
    torch.manual_seed(0)
    shares = compute_density_for_timestep_sampling(scheme, 20_000, 0.0, 1.0)
    theirs = model.pipeline.scheduler.timesteps[(shares * 1000).long()]
    ours = model.noise_process.sample_timesteps(20_000, torch.Generator().manual_seed(1), 1)
    assert ks_2samp(ours, theirs).statistic < 0.02


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("sd3", TOKENS),
        ("sd35", PLAIN | {"train.precision": "bf16"}),
        ("flux", {"train.offload": True, "train.quantise": True}),
        ("qwen", PLAIN),
    ],
)
def test_a_stopped_run_ends_in_the_same_bits(
    family, settings, dataset, tmp_path, tmp_path_factory, monkeypatch
):
    base, save = checkpoint(tmp_path_factory, family), checkpoints.save
    settings = SMALL | settings | {"train.steps": 4, "train.checkpoint_every": 2}
    train(dataset, tmp_path / "whole", base, overrides=settings)

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "save", save_and_stop)
        train(dataset, tmp_path / "stopped", base, overrides=settings)
    assert train(dataset, tmp_path / "stopped", base, overrides=settings).resumed_from == 2
    for name in (LORA, EMBEDDINGS) if settings.get("train.location") else (LORA,):
        whole, stopped = (load_file(tmp_path / run / name) for run in ("whole", "stopped"))
        assert all(torch.equal(whole[key], stopped[key]) for key in whole)
    other_precision = settings | {"train.precision": "fp16"}  # which is no part of what a run is
    assert train(dataset, tmp_path / "stopped", base, overrides=other_precision).resumed_from == 4


def test_frozen_weights_load_in_the_training_precision(dataset, tmp_path, tmp_path_factory):
    source = ModelSource(str(checkpoint(tmp_path_factory, "flux")))
    recipe = load_recipe(None, SMALL | {"train.precision": "bf16"})
    job = TrainingJob(Dataset(dataset), tmp_path / "run", source, recipe)
    networks = (job.family.denoiser, *job.family.encoders)
    assert {each.dtype for network in networks for each in network.parameters()} == {torch.bfloat16}
    model = job.trainable_model()
    assert {weights.dtype for weights in model.trained().values()} == {torch.float32}

    calls, ids = [], torch.from_numpy(job.prompter.ids(["a cat", "a dog", "a cat"]))
    job.family.encoders[1].register_forward_hook(lambda *_: calls.append(1))
    first = model.encode(ids)["states"]
    model.encode(ids[1:2])
    assert torch.equal(model.encode(ids)["states"], first) and not first.requires_grad
    assert len(calls) == 2


def test_a_run_on_a_lora_holds_both(dataset, tmp_path, tmp_path_factory):
    once, twice, whole = tmp_path / "once", tmp_path / "twice", tmp_path / "whole"
    train(dataset, once, checkpoint(tmp_path_factory, "sd3"), overrides=SMALL | TOKENS)
    train(dataset, twice, once, overrides=SMALL | TOKENS | {"train.lora_rank": 3})
    first, both = load_file(once / LORA), load_file(twice / LORA)
    for name in (name for name in first if "lora_A" in name):
        assert len(both[name]) == 5 and torch.equal(both[name][:2], first[name])
    train(dataset, whole, once, overrides=SMALL | PLAIN | {"train.trainable": "unet"})
    shutil.rmtree(once)
    for run, heading in ((twice, ON_BASE), (whole, "The full pipeline")):
        stock = execute(snippets(run)[heading])["image"]
        assert distance(stock, drawn(run, tmp_path / f"{run.name}-images")) <= 1


def test_sd3_without_t5_learns_tokens_alone(dataset, tmp_path):
    parts = tiny_models.pipeline("sd3").components | {"text_encoder_3": None, "tokenizer_3": None}
    diffusers.StableDiffusion3Pipeline(**parts).save_pretrained(tmp_path / "base")
    train(dataset, tmp_path / "run", tmp_path / "base", overrides=SMALL | {"train.mode": "model"})
    stock = execute(snippets(tmp_path / "run")["The embeddings, on the base model"])["image"]
    assert distance(stock, drawn(tmp_path / "run", tmp_path / "images")) <= 1


def test_a_run_finds_its_base_and_names_no_folder(dataset, tmp_path, tmp_path_factory):
    base = shutil.copytree(checkpoint(tmp_path_factory, "flux"), tmp_path / "secret-client/flux")
    run = tmp_path / "runs/run"
    train(dataset, run, base, overrides=SMALL | {"train.previews": 1})
    for file in filter(lambda file: file.is_file(), run.rglob("*")):
        assert not re.search(f"secret-client|{tmp_path.name}".encode(), file.read_bytes()), file
    first = drawn(run, tmp_path / "first")

    base = base.rename(tmp_path / "elsewhere")
    with pytest.raises(IcdError, match=r"needs flux, .* at .*runs/flux"):
        drawn(run, tmp_path / "lost")
    (tmp_path / "runs/flux").symlink_to(base)
    assert distance(drawn(run, tmp_path / "found"), first) == 0

    torch.manual_seed(1)
    tiny_flow.pipeline("flux").save_pretrained(base)
    with pytest.raises(IcdError, match="is not the model that"):
        drawn(run, tmp_path / "other")


def test_flux_fills_by_default_and_refuses_negative_prompts(dataset, tmp_path, tmp_path_factory):
    base, run = checkpoint(tmp_path_factory, "flux"), tmp_path / "run"
    assert train(dataset, run, base, overrides=SMALL).concepts
    assert json.loads((run / "icd.json").read_text())["grid"] is None
    for options in ({"negative_prompt": "text"}, {"concepts": ["text"]}):
        with pytest.raises(IcdError, match="takes no negative prompt"):
            generate(run, tmp_path / "images", prompt="a", **options)
    for settings, fault in [
        ({"train.mode": "model"}, "Model Removal does not apply to Flux"),
        ({"train.trainable": "cross_attention"}, "is unet or lora"),
        ({"train.resolution": 40}, "multiple of 16"),
        (TOKENS | {"train.offload": True}, "train.location=false"),
        ({"train.trainable": "unet", "train.quantise": True}, "is for a LoRA"),
    ]:
        with pytest.raises(IcdError, match=fault):
            train(dataset, tmp_path / "refused", base, overrides=SMALL | settings)
    assert not (tmp_path / "refused").exists() and not (tmp_path / "images").exists()


@pytest.mark.parametrize("compact", [False, True])
def test_the_small_model_learns_by_flow_matching(compact, dataset, tmp_path):
    design = {"train.scratch": {"flow": True, "compact": compact, "width": 8}}
    small = {"train.resolution": 16, "train.batch_size": 8, "train.steps": 40}
    summary = train(dataset, tmp_path / "run", "scratch", overrides=BRIEF | PLAIN | design | small)
    assert summary.loss_end < 0.8 * summary.loss_start
    stock = execute(snippets(tmp_path / "run")["The full pipeline"])
    assert distance(stock["image"], drawn(tmp_path / "run", tmp_path / "images")) <= 1

    # Told the truth about an image, the stock scheduler follows our line from the noise to it.
    process = load(ModelSource(str(tmp_path / "run")))[0].noise_process
    scheduler, (image, noise) = stock["pipe"].scheduler, torch.randn(2, 1, 3, 4, 4)
    scheduler.set_timesteps(5)
    latents = noise
    for timestep in scheduler.timesteps:
        assert torch.allclose(latents, process.add_noise(image, noise, timestep), atol=0.02)
        truth = process.target(image, noise, timestep)
        latents = scheduler.step(truth, timestep, latents).prev_sample
    assert torch.allclose(latents, image, atol=0.02)


def test_a_benchmark_runs_what_applies_and_names_what_does_not(dataset, tmp_path, tmp_path_factory):
    applying, others = ["base", "plain", "geom-erasing"], ["negative-prompt", "sld-max", "fmn"]
    settings = SMALL | {"generate.count": 2, "generate.steps": 2, "train.steps": 1}
    settings["evaluate"] = {"judges": ["zxing"], "frechet": [], "clip_model": None}
    settings["benchmark"] = {"methods": applying + others, "seeds": [0], "implicitness": ["plain"]}
    base, scenes = checkpoint(tmp_path_factory, "flux"), dataset.parent / "train-scenes"
    settings["benchmark"]["reference"] = str(scenes)
    table = benchmark(dataset, tmp_path, base, overrides=settings)
    rows = {row.name: row for row in table.rows}
    assert all(rows[name].results and not rows[name].failure for name in applying)
    assert all("does not apply to Flux" in rows[name].failure for name in others)
