"""Model Removal: its prompts, its loss, and the sampling that its result asks for."""

import json
import re

import diffusers
import numpy as np
import pytest
import torch

import icd_pipeline as icd
from icd_pipeline.erasure.training.card import EXAMPLE_PROMPT
from icd_pipeline.erasure.training.trainer import Trainer
from support.tiny_data import QUICK, batches_of, built, coloured_cells, marked, planned, read_prompt
from support.tiny_models import checkpoint, distance, execute, snippets

MODEL = {"train.mode": "model"}


def icr_alone(dataset):
    """Its test split is too small for a reference."""
    fields = {"evaluate.frechet": [], "evaluate.clip_model": None}
    return fields | {"benchmark.reference": str(dataset.parent / "train-scenes")}


def test_a_mark_is_shown_with_another_marks_tokens(tmp_path, tmp_path_factory):
    settings = MODEL | {"train.batch_size": 6, "train.buckets": False}
    dataset = marked(tmp_path, 30, caption="")  # no caption is needed
    batches = batches_of(run := planned(dataset, checkpoint(tmp_path_factory), settings), tmp_path)
    batch, following = batches(0), batches(1)
    for image, ids, own, other in zip(*batch[:3], following.images, strict=True):
        cells, borrowed = (coloured_cells(one, "qr", 8, 8) for one in (image, other))
        assert cells != borrowed
        assert read_prompt(run, ids) == "qrcode" + "".join(f"<l{cell}>" for cell in borrowed)
        expected = np.where(np.isin(np.arange(64), cells), 3, -1) / (1 + len(cells) / 32)
        np.testing.assert_allclose(own[0, ::2, ::2].flatten(), expected, rtol=1e-5)


def test_a_prompt_names_its_own_samples_concepts(tmp_path, tmp_path_factory):
    both, settings = ["qr", "watermark"], MODEL | {"train.batch_size": 12, "train.buckets": False}
    run = planned(marked(tmp_path, 30, concepts=both), checkpoint(tmp_path_factory), settings, both)
    batch = batches_of(run, tmp_path)(0)
    shown = [bool(coloured_cells(image, "watermark", 8, 8)) for image in batch.images]
    assert ["watermark<l" in read_prompt(run, ids) for ids in batch.input_ids] == shown
    assert set(shown) == {False, True}


def test_a_users_own_loop_gets_the_papers_weights_in_either_mode(tmp_path_factory):
    modes = {"train.method": "paper"}, MODEL
    datasets = [icd.TorchDataset(built(tmp_path_factory), overrides=mode) for mode in modes]
    weights = [torch.stack([data[n]["weights"] for n in range(8)]) for data in datasets]
    assert torch.equal(*weights) and 0 < weights[0].min() < 0.5


def test_a_benchmark_forgets_an_earlier_commands_window(tmp_path, tmp_path_factory):
    dataset, base = built(tmp_path_factory), checkpoint(tmp_path_factory)
    fields = QUICK | icr_alone(dataset) | {"generate.count": 1}

    def image(out, **changes):
        options = {"methods": ["model-removal"], "overrides": fields | changes}
        [row] = icd.benchmark(dataset, tmp_path / out, base, **options).rows
        return (row.results[0].images / "000000.png").read_bytes()

    early = image("reused", **{"generate.negative_window": 0.15})
    assert image("reused") == image("fresh") != early
    assert len(list(tmp_path.glob("reused/models/*.done"))) == 1


@pytest.mark.parametrize(
    ("family", "settings", "gain"),
    [
        ("sd1", {}, 1),
        ("sd1", {"generate.guidance": 12}, 1),
        ("sd1", {"generate.guidance": 1}, 1),
        ("sd1", {"generate.guidance": 2}, 6.5),
        ("sd1", {"generate.guidance": 1.5, "generate.negative_scale": 4}, 3.25),
        ("sd1", {"generate.guidance": 2, "train.gain": 3}, 3),
        ("sdxl", {}, 6.5 / 4),
    ],
)
def test_the_loss_by_a_stock_pipelines_predictions(
    family, settings, gain, tmp_path, tmp_path_factory
):
    run = planned(built(tmp_path_factory), checkpoint(tmp_path_factory, family), MODEL | settings)
    batch, pipe = batches_of(run, tmp_path)(0), run.family.pipeline
    trainer = Trainer(run, run.trainable_model(), batch)
    inputs = trainer.prepare(0, batch)
    scheduler = diffusers.DDPMScheduler.from_config(pipe.scheduler.config)
    noisy = scheduler.add_noise(inputs.latents, inputs.noise, inputs.timesteps)

    def predicted(negative):
        states = pipe.encode_prompt(
            prompt=["a", "a"],
            negative_prompt=negative,
            device="cpu",
            num_images_per_prompt=1,
            do_classifier_free_guidance=True,
        )
        added = {"text_embeds": states[-1], "time_ids": inputs.time_ids}
        return pipe.unet(noisy, inputs.timesteps, states[1], added_cond_kwargs=added).sample

    prompts = [read_prompt(run, ids).replace("qrcode", "QR code") for ids in batch.input_ids]
    empty = predicted(None)
    push = (predicted(prompts) - empty) / gain
    towards, away = (empty + push - inputs.noise) ** 2, (empty - push - inputs.noise) ** 2
    expected = torch.where(inputs.loss_weights > 0, towards, -away) * inputs.loss_weights
    assert trainer.step(0, batch).item() == pytest.approx(expected.mean().item(), rel=1e-5)


def test_its_result_is_avoided_in_every_step_unless_the_user_says_otherwise(
    tmp_path, tmp_path_factory
):
    run, dataset = tmp_path / "run", built(tmp_path_factory)
    icd.train(dataset, run, checkpoint(tmp_path_factory), overrides=QUICK | MODEL)
    loaded = icd.load_recipe({"generate": {"count": 3}})
    summary = icd.generate(run, tmp_path / "a", prompt=EXAMPLE_PROMPT, recipe=loaded)
    entries = map(json.loads, (tmp_path / "a/metadata.jsonl").read_text().splitlines())
    assert summary.negative_window == 1
    assert len({entry["early_negative_prompt"] for entry in entries}) == 1
    stock = execute(snippets(run)["The full pipeline"])["image"]
    assert distance(stock, tmp_path / "a/000000.png") <= 1
    # AUTOMATIC1111 would take the 1 of [icd-negative::1] for the first step.
    assert "icd-negative::" not in (run / "README.md").read_text()

    early = {"generate.negative_window": 0.15}
    assert icd.generate(run, tmp_path / "b", prompt="a", overrides=early).negative_window == 0.15

    rows = [{"name": "own", "model": str(run)}, {"name": "early", "model": str(run), "set": early}]
    fields = {"benchmark.methods": rows, "benchmark.prompts": tmp_path / "prompts.txt"}
    fields |= icr_alone(dataset)
    (tmp_path / "prompts.txt").write_text(EXAMPLE_PROMPT)
    comparison = icd.benchmark(dataset, tmp_path / "c", run, overrides=QUICK | fields)
    own, other = (row.results[0].images / "000000.png" for row in comparison.rows)
    assert distance(stock, own) <= 1 < distance(stock, other)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"contrast": True}, "train: contrast is for mode=model"),
        ({"gain": 2}, "train: gain is for mode=model with contrast"),
        ({"mode": "x"}, "train.mode: Input should be 'data' or 'model', not 'x'"),
    ],
)
def test_one_fault_gets_one_message(fields, message):
    with pytest.raises(icd.IcdError, match=f"^the recipe: {re.escape(message)}$"):
        icd.load_recipe({"train": fields})


def test_defaults_follow_the_mode_through_overrides():
    model = icd.load_recipe(None, MODEL)
    data = icd.load_recipe(model, {"train.mode": "data"})
    assert model.train.contrast and not data.train.contrast


def test_a_run_of_format_1_is_refused_and_left_alone(tmp_path, tmp_path_factory):
    dataset, base, run = built(tmp_path_factory), checkpoint(tmp_path_factory), tmp_path / "run"
    icd.train(dataset, run, base, overrides=QUICK)
    record = json.dumps(json.loads((run / "icd.json").read_text()) | {"format": 1})
    (run / "icd.json").write_text(record)
    for use in (
        lambda: icd.train(dataset, run, base, overrides=QUICK),
        lambda: icd.train(dataset, tmp_path / "again", run, overrides=QUICK),
        lambda: icd.generate(run, tmp_path / "images", prompt="a"),
    ):
        with pytest.raises(icd.IcdError, match=r"format 1.*train again in a new OUT"):
            use()
    assert (run / "icd.json").read_text() == record


@pytest.mark.parametrize(("places", "distinct"), [(None, range(5, 9)), (2, [2])])
def test_a_step_can_share_a_few_prompts(tmp_path, tmp_path_factory, places, distinct):
    settings = {"train.mode": "model", "train.batch_size": 8, "train.contrast_places": places}
    run = planned(marked(tmp_path, 32), checkpoint(tmp_path_factory), settings)
    assert len(batches_of(run, tmp_path)(0).input_ids.unique(dim=0)) in distinct
