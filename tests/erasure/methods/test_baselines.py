import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, StableDiffusionPipelineSafe
from diffusers.models.attention_processor import AttnProcessor
from diffusers.pipelines.deprecated.stable_diffusion_safe import SafetyConfig

import icd_pipeline as icd
from icd_pipeline.core.geometry import Grid
from icd_pipeline.data.scenes import write_scenes
from icd_pipeline.erasure.benchmark.implicitness import word_map
from icd_pipeline.erasure.methods.catalogue import find_method
from icd_pipeline.erasure.methods.method import Trial
from icd_pipeline.erasure.methods.settings import Entry
from icd_pipeline.erasure.models.attention import cross_attention, mention
from icd_pipeline.erasure.models.loading import load
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.sampling.sampler import Request, Sampler
from icd_pipeline.erasure.training.geom_erasing import loss_weights, training_prompt
from icd_pipeline.erasure.training.job import TrainingJob
from icd_pipeline.erasure.training.trainer import Trainer
from support import tiny_models


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("baselines")
    recipe = {"size": 64, "inject": {"qr": {}}}
    icd.build(write_scenes(root / "in", 16, 64), root / "set", recipe, workers=1)
    return icd.Dataset(root / "set")


@pytest.fixture
def model(tmp_path_factory):
    return tiny_models.checkpoint(tmp_path_factory, "sd2")


def planned(name, dataset, model, **fields):
    method, preset = find_method(Entry(name=name))
    recipe = icd.load_recipe({"train": {"previews": 0}, "generate": {"steps": 4}})
    fields = {key.replace("__", "."): value for key, value in fields.items()}
    recipe = icd.load_recipe(recipe, preset | method.overrides(recipe, ["qr"]) | fields)
    return method, Trial(dataset, str(model), recipe, ["qr"], [])


def sampler_of(model, steps=4):
    family, _ = load(ModelSource(str(model)))
    return Sampler(
        family, Prompter(family), icd.load_recipe({"generate": {"steps": steps}}).generate
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("preset", ["weak", "medium", "strong", "max"])
def test_sld_draws_what_diffusers_pipeline_draws(dataset, model, preset):
    method, trial = planned(f"sld-{preset}", dataset, model, generate__steps=50)
    plain = sampler_of(model, steps=50)
    request = [Request("a dog", 3, 7.5)]
    [ours] = method.sampler(trial, plain.family, plain.prompter).generate(request)

    theirs = StableDiffusionPipelineSafe(
        **plain.family.pipeline.components, requires_safety_checker=False
    )
    theirs.safety_concept = "QR code"
    settings = getattr(SafetyConfig, preset.upper())
    settings = settings | {"sld_guidance_scale": 200} if preset == "weak" else settings
    [expected] = theirs("a dog", generator=torch.Generator().manual_seed(3), **settings).images
    assert np.abs(ours.astype(int) - np.array(expected)).mean() < 0.05
    assert np.abs(ours.astype(int) - plain.generate(request)[0]).mean() > 1


def test_sld_steers_alike_whether_a_model_predicts_the_noise_or_the_image(dataset, model):
    method, trial = planned("sld-strong", dataset, model, generate__steps=8)
    drawn = []
    for kind in ("epsilon", "sample"):
        plain = sampler_of(model)
        family, scheduler = plain.family, DDIMScheduler(prediction_type=kind, clip_sample=False)
        family.pipeline.scheduler = scheduler

        def image(noisy, timestep, *rest, noise=family.predict, kept=scheduler.alphas_cumprod):
            signal, spread = kept[timestep].sqrt(), (1 - kept[timestep]).sqrt()
            return (noisy - spread * noise(noisy, timestep, *rest)) / signal

        if kind == "sample":
            family.predict = image
        sampler = method.sampler(trial, family, plain.prompter)
        drawn.append(sampler.denoise([Request("a dog", 3, 7.5)])[0])
    unsteered = Sampler(family, plain.prompter, trial.recipe.generate)
    steering = (unsteered.denoise([Request("a dog", 3, 7.5)])[0] - drawn[0]).abs().mean()
    assert (drawn[1] - drawn[0]).abs().mean() < 0.02 * steering


@pytest.mark.parametrize("layers", ["x", "u"])
def test_esd_trains_its_own_layers_towards_negative_guidance(dataset, model, tmp_path, layers):
    fields = {"train__steps": 25, "train__learning_rate": 1e-3 if layers == "x" else 2e-4}
    method, trial = planned(f"esd-{layers}", dataset, model, **fields)
    method.train(trial, tmp_path / "out")
    changed = tiny_models.changed(tiny_models.weights(model), tiny_models.weights(tmp_path / "out"))
    assert changed and all(name.startswith("unet/") for name in changed)
    assert all((".attn2." in name) == (layers == "x") for name in changed)
    assert not any("time_embedding" in name or "conv_out" in name for name in changed)

    before, after = sampler_of(model), sampler_of(tmp_path / "out")
    with torch.no_grad():
        noisy, timestep = before.denoise([Request("QR code", 1, 3)], 2)
        empty, concept, erased = (
            sampler.family.predict(noisy, timestep, sampler.encode([text]), None)
            for sampler, text in ((before, ""), (before, "QR code"), (after, "QR code"))
        )
    target = empty - (concept - empty)
    assert (erased - target).square().mean() < 0.8 * (concept - target).square().mean()


def test_fmn_takes_attention_from_the_name(dataset, model, tmp_path):
    method, trial = planned("fmn", dataset, model, train__steps=8, train__learning_rate=0.01)
    method.train(trial, tmp_path / "out")
    changed = tiny_models.changed(tiny_models.weights(model), tiny_models.weights(tmp_path / "out"))
    assert changed and all(".attn2." in name for name in changed)

    def attention(path):
        sampler = sampler_of(path)
        said = mention(sampler.prompter, "a photo of", "QR code", joint=" ")
        with cross_attention(sampler.family.denoiser) as maps:
            sampler.generate([Request(said.prompt, 0, 7.5)])
        return np.mean([layer[1, ..., said.tokens].mean().item() for layer in maps])

    assert attention(tmp_path / "out") < 0.8 * attention(model)


@pytest.mark.parametrize("name", ["esd-x", "fmn"])
def test_own_losses_train_sdxl_too(dataset, tmp_path_factory, tmp_path, name):
    model = tiny_models.checkpoint(tmp_path_factory, "sdxl")
    method, trial = planned(name, dataset, model, train__steps=2, train__precision="bf16")
    method.train(trial, tmp_path / "out")
    changed = tiny_models.changed(tiny_models.weights(model), tiny_models.weights(tmp_path / "out"))
    assert any(".attn2.to_k" in name for name in changed)


@pytest.mark.parametrize(
    ("name", "has_marked", "lowest_weight", "suffix"),
    [
        ("plain", True, 1, ""),
        ("drop", False, 1, ""),
        ("mask", True, 0, ""),
        ("name-only", True, 1, ", QR code"),
        ("repeated-name", True, 1, ", QR code QR code"),
    ],
)
def test_what_each_fine_tune_is_shown(
    dataset, tmp_path_factory, tmp_path, name, has_marked, lowest_weight, suffix
):
    model = tiny_models.checkpoint(tmp_path_factory, "sd1", real_vocabulary=True)
    _, trial = planned(name, dataset, model)
    run = TrainingJob(dataset, tmp_path / "out", trial.source, trial.recipe, ["qr"])
    shown = [run.plan.cells(example) for example in run.examples]
    rows = [run.plan.samples[example.sample].row for example in run.examples]
    assert any(row["injected"] for row in rows) == has_marked
    assert min(loss_weights(cells, (8, 8), run.recipe).min() for cells in shown) == lowest_weight
    prompts = [training_prompt("a dog", cells, run.names, run.recipe, None) for cells in shown]
    longest = max((prompt.text for prompt in prompts), key=len)
    assert longest.startswith("a dog" + suffix) and "<l" not in longest
    assert suffix or longest == "a dog"


def test_attention_maps_are_those_of_diffusers(model):
    sampler, theirs = sampler_of(model, steps=1), []
    unet = sampler.family.denoiser
    unet.set_attn_processor(AttnProcessor())
    for name, layer in unet.named_modules():
        if name.endswith("attn2"):

            def noting(*arguments, scores=layer.get_attention_scores):
                theirs.append(scores(*arguments))
                return theirs[-1]

            layer.get_attention_scores = noting
    with cross_attention(unet) as ours:
        sampler.generate([Request("a dog", 0, 7.5)])
    assert len(ours) == len(theirs) == 4
    for layer, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(layer.flatten(0, 1), other)
    image = np.zeros((32, 32, 3), np.uint8)
    assert word_map(sampler, image, [], ("a dog", "cat"), Grid(4, 8), 0).shape == (4, 8)


def test_the_word_is_found_after_any_caption(model):
    prompter = sampler_of(model).prompter
    for caption in ("", "a QR code", "very " * 200):
        said = mention(prompter, caption, "QR code")
        assert (
            prompter.ids([said.prompt])[0, 0, said.tokens].tolist()
            == (prompter.tokens("QR code")[0])
        )


def test_the_negative_scale_moves_from_no_negative_prompt_to_beyond_it(model):
    plain = sampler_of(model)

    def drawn(scale, negative="QR code"):
        settings = icd.load_recipe({"generate": {"steps": 1, "negative_scale": scale}}).generate
        sampler = Sampler(plain.family, plain.prompter, settings)
        return sampler.denoise([Request("a dog", 0, 7.5, "blurry", negative)])[0]

    torch.testing.assert_close(drawn(0), drawn(1, "blurry"), atol=1e-4, rtol=0)
    torch.testing.assert_close(drawn(3) - drawn(0), 3 * (drawn(1) - drawn(0)), atol=1e-4, rtol=0)
    assert (drawn(1) - drawn(0)).abs().max() > 0.005


def test_a_run_with_muon_resumes_exactly(dataset, model, tmp_path, monkeypatch):
    fields = {"train.steps": 4, "train.checkpoint_every": 2, "train.previews": 0}
    fields |= {"train.optimiser": "muon", "train.noise_shift": 3, "train.learning_rate": 1e-3}
    icd.train(dataset.path, tmp_path / "whole", model, overrides=fields)
    step = Trainer.step

    def stopping(trainer, number, batch):
        if number == 3:
            raise KeyboardInterrupt
        return step(trainer, number, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", stopping)
        icd.train(dataset.path, tmp_path / "cut", model, overrides=fields)
    assert icd.train(dataset.path, tmp_path / "cut", model, overrides=fields).resumed_from == 2
    whole, cut = (tiny_models.weights(tmp_path / name) for name in ("whole", "cut"))
    assert not tiny_models.changed(whole, cut)
    assert "unet/mid_block.resnets.0.conv1.weight" in tiny_models.changed(
        tiny_models.weights(model), whole
    )
