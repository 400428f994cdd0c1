"""Loading, location tokens, and prompts that fit."""

import json
import re
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from icd_pipeline import IcdError, load_recipe
from icd_pipeline.core.captions import escape_location_tokens
from icd_pipeline.core.geometry import Grid, View
from icd_pipeline.erasure.models import families
from icd_pipeline.erasure.models.families.scratch import Scratch
from icd_pipeline.erasure.models.families.sdxl import StableDiffusionXL
from icd_pipeline.erasure.models.loading import load
from icd_pipeline.erasure.models.prompts import Naming, Prompter
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.models.tokens import add_location_tokens, sine_cosine
from support import tiny_models

NAMING = Naming(exact={"qr": "QR code", "text": "text"})
WORDS = ["a", "photograph", "!!", "naïve", "犬が", "🙂", "<l5>", "<|endoftext|>", " ", "\n", "x9y"]
CELLS = st.lists(st.integers(0, 99), min_size=1, max_size=100, unique=True)


@pytest.fixture(scope="module")
def sdxl():
    family = StableDiffusionXL(tiny_models.pipeline("sdxl", real_vocabulary=True))
    add_location_tokens(family, Grid(10, 10))
    return family


@pytest.fixture(scope="module")
def prompter(sdxl):
    return Prompter(sdxl)


@given(
    words=st.lists(st.sampled_from(WORDS), max_size=30),
    times=st.integers(1, 6),
    qr=CELLS,
    text=CELLS,
    floor=st.integers(0, 80),
)
def test_no_location_token_is_lost_in_silence(sdxl, prompter, words, times, qr, text, floor):
    caption = escape_location_tokens(" ".join(words * times))
    cells = [{"concept": "qr", "indices": qr}, {"concept": "text", "indices": text}]
    fitted = prompter.fit(caption, cells, NAMING, floor)
    kept, first, second = re.fullmatch(
        r"(?s)(?:(.*), )?QR code(\S+) text(\S+)", fitted.text
    ).groups("")
    assert caption.startswith(kept) and fitted.shortened == (kept != caption)
    named = [list(map(int, re.findall(r"\d+", one))) for one in (first, second)]
    assert named == [sorted(qr[: len(named[0])]), sorted(text[: len(named[1])])]
    assert sum(map(len, named)) + fitted.dropped_cells == len(qr) + len(text)
    for tokenizer, ours in zip(sdxl.tokenizers, prompter.ids([fitted.text])[0], strict=True):
        stock = tokenizer(fitted.text, padding="max_length", truncation=True).input_ids
        assert stock == ours.tolist()
        assert sum(token >= 49408 for token in stock) == sum(map(len, named))
    if fitted.dropped_cells:
        assert prompter.count(kept) <= floor
    if fitted.shortened:  # a cut falls between letters, and one letter can be several tokens
        assert prompter.count(kept) >= min(floor, 69) - 4
        assert prompter.count(fitted.text) >= 75 - 5


def test_new_tokens_change_no_other_word_and_not_the_pooling(sdxl, prompter):
    sentence = "watermarks, textures and a QR code<l1"
    assert prompter.tokens(sentence)[0] == tiny_models.tokenizer()(sentence).input_ids[1:-1]
    ids = torch.from_numpy(prompter.ids(["<l99> a dog", "<l99> a cat", ""])).unbind(1)
    dog, cat, nothing = sdxl.encode_text(ids, unconditional=True)["pooled"]
    assert not torch.allclose(dog, cat)  # pooled at <l99>, they would be equal
    assert not nothing.any()


def test_neighbouring_cells_start_alike():
    vectors = sine_cosine(Grid(8, 8), 30)
    distances = torch.cdist(vectors, vectors)[27]
    assert set(distances.argsort()[:5].tolist()) == {27, 26, 28, 19, 35}
    assert vectors.shape == (64, 30) and len(vectors.unique(dim=0)) == 64


def test_sdxl_is_told_the_crop_of_the_image_as_it_sees_it(sdxl):
    view = View((20, 0, 120, 100), (50, 50))
    assert sdxl.time_ids((200, 100), view) == [100, 200, 0, 10, 50, 50]
    assert sdxl.time_ids((200, 100), view._replace(flip=True)) == [100, 200, 0, 40, 50, 50]


def test_the_scratch_model_has_clips_tokens_and_passes_pixels_through():
    family = Scratch.create("scratch", load_recipe(), torch.device("cpu"))
    ids = family.tokenizers[0]("a photo of a cat!").input_ids
    assert ids == [49406, 320, 1125, 539, 320, 2368, 256, 49407]
    pixels, vae = torch.rand(1, 3, 8, 8) * 2 - 1, family.vae
    latents = vae.encode(pixels).latents
    torch.testing.assert_close(latents * vae.config.scaling_factor, pixels, atol=1e-4, rtol=0)
    torch.testing.assert_close(vae.decode(latents).sample, pixels, atol=1e-4, rtol=0)


def test_a_wrong_model_is_named(tmp_path, tmp_path_factory):
    base = tiny_models.checkpoint(tmp_path_factory)

    def altered(name, file, **fields):
        folder = shutil.copytree(base, tmp_path / name)
        (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | fields))
        return folder

    cut = shutil.copytree(base, tmp_path / "cut")
    (cut / "unet/diffusion_pytorch_model.safetensors").write_bytes(b"version https://git-lfs")
    inpainting = tiny_models.pipeline("sd1")
    inpainting.unet = type(inpainting.unet).from_config(inpainting.unet.config, in_channels=9)
    inpainting.save_pretrained(tmp_path / "inpainting")
    (tmp_path / "old.ckpt").write_bytes(b"\x80\x02")
    (tmp_path / "empty.safetensors").touch()
    save_file({"weight": torch.ones(1)}, other := tmp_path / "other.safetensors")
    save_file({"cond_stage_model.model.x": torch.ones(1)}, sd2 := tmp_path / "sd2.safetensors")
    later = shutil.copytree(base, tmp_path / "later")
    (later / "icd.json").write_text('{"format": 99}')
    cases = [
        (tmp_path / "missing", None, "there is no model"),
        ("missing", None, "there is no model"),
        (base / "unet", None, "no model_index.json"),
        (altered("flux", "model_index.json", _class_name="FluxPipeline"), None, "FluxPipeline"),
        (cut, None, "cannot load the model"),
        (tmp_path / "inpainting", None, "not a text-to-image model"),
        (tmp_path / "old.ckpt", None, "pickled"),
        (tmp_path / "empty.safetensors", None, "cannot load the model"),
        (other, None, "not a whole checkpoint"),
        (sd2, None, "--config"),
        (later, None, "upgrade"),
        (base, other, "LoRA"),
        (base, tmp_path / "missing.safetensors", "there is no LoRA"),
    ]
    for model, lora, message in cases:
        with pytest.raises(IcdError, match=message):
            load(ModelSource.of(model, lora, None))


def test_a_family_in_one_new_file_wins_over_the_one_it_refines(
    tmp_path, tmp_path_factory, monkeypatch
):
    (tmp_path / "velocity.py").write_text(
        "from icd_pipeline.erasure.models.families.stable_diffusion import StableDiffusion\n"
        "class Velocity(StableDiffusion):\n"
        "    @classmethod\n"
        "    def matches_pipeline(cls, pipeline):\n"
        "        return pipeline.scheduler.config.prediction_type == 'v_prediction'\n"
    )
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(tmp_path)])
    for shape, expected in (("sd2", "Velocity"), ("sd1", "StableDiffusion")):
        family, _ = load(ModelSource(str(tiny_models.checkpoint(tmp_path_factory, shape))))
        assert type(family).__name__ == expected
