"""Tokens, weights and loss, against references that share no code with the trainer."""

import re

import diffusers
import numpy as np
import pytest
import torch

from icd_pipeline import train
from icd_pipeline.erasure.training.trainer import Trainer
from support.tiny_data import (
    PLAIN,
    QUICK,
    batches_of,
    built,
    coloured_cells,
    marked,
    planned,
    read_prompt,
)
from support.tiny_models import checkpoint, weights

BOTH = ("qr", "watermark")


@pytest.fixture(scope="module")
def two_concepts(tmp_path_factory):
    # Shown at 32 px, whole or exactly halved, so that any trace of colour lies inside a mark.
    sizes = [(32, 32), (48, 32), (32, 57), (64, 64), (100, 64)]
    return marked(tmp_path_factory.mktemp("two"), 30, sizes, concepts=BOTH)


@pytest.mark.parametrize(("rows", "columns"), [(8, 8), (2, 4)])
def test_tokens_and_weights_follow_the_pixels_through_crops_and_flips(
    rows, columns, two_concepts, tmp_path, tmp_path_factory
):
    settings = {"train.views": "fresh", "train.flip": True, "train.buckets": False}
    settings |= {"train.batch_size": 10, "train.steps": 24, "train.inside_weight": 0.2}
    settings |= {"captions.grid": [rows, columns], "train.caption_dropout": 0}
    run = planned(two_concepts, checkpoint(tmp_path_factory), settings, BOTH)
    batches, views = batches_of(run, tmp_path), set()
    for step in range(24):
        batch = batches(step)
        assert batch.truncations == (0, 0, 0)
        for example, image, ids, loss_weights in zip(run.plan.batch(step), *batch[:3], strict=True):
            views.add(example.view)
            cells = {one: coloured_cells(image, one, rows, columns) for one in BOTH}
            names = {"qr": "qrcode", "watermark": "watermark"}
            suffix = "".join(
                names[one] + "".join(f"<l{cell}>" for cell in cells[one])
                for one in BOTH
                if cells[one]
            )
            caption = run.plan.samples[example.sample].row["caption"].replace(" ", "")
            assert read_prompt(run, ids) == (f"{caption},{suffix}" if suffix else caption)

            # The paper's formula, with α = 5, for each pixel of the 16 × 16 latent.
            covered, total = {*cells["qr"], *cells["watermark"]}, rows * columns
            inside = total / (len(covered) + 5 * (total - len(covered)))
            expected = [
                inside * (1 if y * rows // 16 * columns + x * columns // 16 in covered else 5)
                for y, x in np.ndindex(16, 16)
            ]
            np.testing.assert_allclose(loss_weights.flatten(), expected, rtol=1e-5)
    assert len(views) > 50 and {view.flip for view in views} == {False, True}


@pytest.mark.parametrize("part", ["name", "location", "reweight"])
def test_each_part_switches_off_alone(part, two_concepts, tmp_path, tmp_path_factory):
    settings = {f"train.{part}": False, "train.batch_size": 30, "train.buckets": False}
    run = planned(two_concepts, checkpoint(tmp_path_factory), settings, ["qr"])
    batch = batches_of(run, tmp_path)(0)
    prompts = " ".join(read_prompt(run, ids) for ids in batch.input_ids)
    present = {
        "name": "qrcode" in prompts,
        "location": "<l" in prompts,
        "reweight": bool((batch.loss_weights != 1).any()),
    }
    assert present == {one: one != part for one in present}
    assert "watermark" not in prompts


def test_a_dropped_caption_keeps_its_name_and_cells(two_concepts, tmp_path, tmp_path_factory):
    settings = {"train.caption_dropout": 1, "train.mode": "model", "train.batch_size": 40}
    settings |= {"train.contrast": False, "train.buckets": False, "train.flip": True}
    run = planned(two_concepts, checkpoint(tmp_path_factory), settings, ["watermark"])
    # Model Removal shows no sample without a mark, nor a crop that has lost it.
    for ids in batches_of(run, tmp_path)(0).input_ids:
        assert re.fullmatch(r"watermark(<l\d+>)+", read_prompt(run, ids))


@pytest.mark.parametrize("family", ["sd1", "sd2", "sdxl"])
def test_with_the_parts_off_the_loss_is_plain_diffusions(family, tmp_path, tmp_path_factory):
    """The reference is the step of diffusers' text-to-image examples."""
    base = checkpoint(tmp_path_factory, family)
    run = planned(built(tmp_path_factory), base, PLAIN | {"train.caption_dropout": 0})
    batch = batches_of(run, tmp_path)(0)
    trainer = Trainer(run, run.trainable_model(), batch)
    inputs = trainer.prepare(0, batch)

    pipe = diffusers.DiffusionPipeline.from_pretrained(base)
    scheduler = diffusers.DDPMScheduler.from_pretrained(base, subfolder="scheduler")
    posterior = pipe.vae.encode(batch.images.permute(0, 3, 1, 2) / 127.5 - 1).latent_dist
    latents = inputs.latents
    standard = (latents / pipe.vae.config.scaling_factor - posterior.mean) / posterior.std
    assert abs(standard.mean()) < 0.1 and abs(standard.std() - 1) < 0.1
    assert abs(np.corrcoef(standard.detach().flatten(), inputs.noise.flatten())[0, 1]) < 0.1

    captions = [run.plan.samples[one.sample].row["caption"] for one in run.plan.batch(0)]
    if family == "sdxl":
        states, _, pooled, _ = pipe.encode_prompt(captions)
        added = {"text_embeds": pooled, "time_ids": torch.tensor([[64, 64, 0, 0, 32, 32]] * 2)}
    else:
        states, added = pipe.encode_prompt(captions, "cpu", 1, False)[0], None
    noise, timesteps = inputs.noise, inputs.timesteps
    noisy = scheduler.add_noise(latents, noise, timesteps)
    predicted = pipe.unet(noisy, timesteps, states, added_cond_kwargs=added).sample
    target = scheduler.get_velocity(latents, noise, timesteps) if family == "sd2" else noise
    plain = torch.nn.functional.mse_loss(predicted, target)

    half = inputs.loss_weights.clone()
    half[..., 8:] = 0
    left = torch.nn.functional.mse_loss(predicted[..., :8], target[..., :8]) / 2
    assert trainer.model(inputs._replace(loss_weights=half)).item() == pytest.approx(
        left.item(), 1e-5
    )
    assert trainer.step(0, batch).item() == pytest.approx(plain.item(), rel=1e-5)


def test_a_compact_model_learns_the_error_in_v_up_to_a_limit(tmp_path, tmp_path_factory):
    settings = PLAIN | {"train.scratch.compact": True, "train.precision": "fp32"}
    run = planned(built(tmp_path_factory), "scratch", settings)
    batch = batches_of(run, tmp_path)(0)
    trainer = Trainer(run, run.trainable_model(), batch)
    scheduler = diffusers.DDPMScheduler.from_config(run.family.pipeline.scheduler.config)
    inputs = trainer.prepare(0, batch)
    for level in (20, 300, 900):
        timesteps = torch.full_like(inputs.timesteps, level)
        kept = scheduler.alphas_cumprod[level]
        # A new model predicts a grey image, and so takes all of its input for noise.
        noise = scheduler.add_noise(inputs.latents, inputs.noise, timesteps) / (1 - kept).sqrt()
        implied = scheduler.get_velocity(torch.zeros_like(noise), noise, timesteps)
        error = implied - scheduler.get_velocity(inputs.latents, inputs.noise, timesteps)
        expected = 20 * inputs.latents.square() if level == 20 else error.square()
        noisy = scheduler.add_noise(inputs.latents, inputs.noise, timesteps)
        loss = trainer.model(inputs._replace(timesteps=timesteps, noisy_latents=noisy))
        assert loss.item() == pytest.approx(expected.mean().item(), rel=1e-4)


def test_cache_slices_and_checkpointing_do_not_change_the_result(
    two_concepts, tmp_path, tmp_path_factory
):
    settings = QUICK | {"train.views": 2, "train.flip": True, "train.batch_size": 5}
    settings |= {"train.steps": 14, "train.mode": "model", "train.embedding_learning_rate": 0.01}
    cached = {"train.cache": True, "train.cache_dir": str(tmp_path / "cache")}
    ways = {
        "plain": {"train.cache": False},
        "sliced": cached | {"train.micro_batch": 3, "train.gradient_checkpointing": True},
        "reusing": cached,
    }
    results, stamps = [], []
    for name, way in ways.items():
        base = checkpoint(tmp_path_factory)
        summary = train(
            two_concepts, tmp_path / name, base, overrides=settings | way, concepts=BOTH
        )
        results.append((summary.loss_end, weights(tmp_path / name)))
        stamps.append({one: one.stat().st_mtime_ns for one in tmp_path.glob("cache/*")})
    assert len(summary.buckets) > 1 and summary.concepts == list(BOTH)
    assert stamps[1] and stamps[2] == stamps[1]
    for loss, tensors in results[1:]:
        assert loss == pytest.approx(results[0][0], rel=1e-5)
        torch.testing.assert_close(tensors, results[0][1], atol=1e-4, rtol=0)

    # Another VAE must not be served these latents.
    other = diffusers.DiffusionPipeline.from_pretrained(base)
    other.vae.quant_conv.bias.data += 1
    other.save_pretrained(tmp_path / "other")
    train(
        two_concepts,
        tmp_path / "new",
        tmp_path / "other",
        overrides=settings | cached,
        concepts=BOTH,
    )
    assert len(list(tmp_path.glob("cache/*"))) == 2 * len(stamps[1])


def test_long_captions_give_way_before_cells_and_both_are_counted(tmp_path, tmp_path_factory):
    dataset = marked(tmp_path, 4, caption="<L3> " + "word " * 200)
    settings = QUICK | {"train.mode": "model", "train.contrast": False, "train.caption_dropout": 0}
    base = checkpoint(tmp_path_factory)
    roomy = train(dataset, tmp_path / "roomy", base, overrides=settings)
    assert (roomy.captions_shortened, roomy.cells_dropped) == (6, 0)

    settings |= {"captions.grid": 32, "train.caption_floor": 66}
    tight = train(dataset, tmp_path / "tight", base, overrides=settings)
    run = planned(dataset, base, settings)
    batch = batches_of(run, tmp_path)(0)
    covered = sum(len(coloured_cells(image, "qr", 32, 32)) for image in batch.images)
    named = sum(read_prompt(run, ids).split(",")[1].count("<l") for ids in batch.input_ids)
    assert tight.cells_dropped == 3 * (covered - named) > 0
    assert (batch.input_ids >= 514).sum() == named  # the caption's own <L3> is no token
