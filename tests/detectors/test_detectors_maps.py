"""Heat maps, probes and checkpoints, against independent references."""

import json
import pickle

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from torch import nn

from icd_pipeline.detectors import parse_detector
from icd_pipeline.detectors.common.inputs import reading_size
from icd_pipeline.detectors.common.regions import find_regions
from icd_pipeline.errors import IcdError
from icd_pipeline.system.devices import best_device

HEATS = arrays(
    np.float32,
    st.tuples(st.integers(1, 9), st.integers(1, 9)),
    elements=st.sampled_from([0, 0, 0, 0.125, 0.375, 0.5, 0.75, 1]),
    fill=st.nothing(),
)


def noise(side):
    return np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)


def as_input(image, mean, std):
    return torch.tensor((image / 255 - mean) / std).permute(2, 0, 1)[None].float()


def confidence(detector, image):
    return max(finding.confidence for finding in detector.detect([image], 0)[0])


@given(HEATS)
def test_regions_agree_with_scipy(heat):
    labels, _ = ndimage.label(heat >= 0.5, np.ones((3, 3)))
    expected = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        values = heat[labels == number].astype(float)
        box = columns.start, rows.start, columns.stop, rows.stop
        expected.append((box, values.size, values.max(), values.mean()))
    assert sorted(find_regions(heat, 0.5)) == sorted(expected)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPU cannot work")
@pytest.mark.skipif(not torch.version.cuda, reason="needs a build of torch for CUDA")
def test_a_gpu_that_cannot_run_anything_ends_in_advice(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    with pytest.raises(IcdError, match="CUDA_VISIBLE_DEVICES"):
        best_device.__wrapped__()


@given(st.integers(1, 65_000), st.integers(1, 65_000))
def test_a_text_network_never_sees_much_more_than_its_largest_area(width, height):
    across, down = reading_size((width, height), (512, 1024))
    assert across % 32 == down % 32 == 0
    assert 0 < across * down <= 1.1 * 1024**2


@pytest.fixture(scope="module")
def small_clip(tmp_path_factory):
    """The real classes and folder layout, with the embedding of one image as a reference."""
    import open_clip

    folder = tmp_path_factory.mktemp("clip")
    layout = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 64, "layers": 2, "width": 64, "patch_size": 16},
        "text_cfg": {"width": 16, "heads": 1, "layers": 1},
    }
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": layout}))
    torch.manual_seed(0)
    model = open_clip.CLIP(**layout).eval().requires_grad_(False)
    safetensors.torch.save_model(model, folder / "open_clip_model.safetensors")
    batch = as_input(noise(64), open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    return f"local-dir:{folder}", model.encode_image(batch, normalize=True)[0]


def probed(model, path):
    return parse_detector({"name": "clip", "model": model, "find": {"odd": {"probe": path}}})


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_probe_saved_as_q16_saves_it_scores_as_q16_does(small_clip, tmp_path, protocol):
    model, embedding = small_clip
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=16) + 0.05 * rng.normal(size=(2, 16))).astype(np.float16)
    (tmp_path / "prompts.p").write_bytes(pickle.dumps(vectors, protocol))
    cosines = torch.cosine_similarity(torch.tensor(vectors).float(), embedding[None])
    expected = (100 * cosines).softmax(0)[1].item()
    assert 0.02 < expected < 0.98
    found = confidence(probed(model, tmp_path / "prompts.p"), noise(64))
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_linear_layer_is_a_probe(small_clip, tmp_path, outputs):
    model, embedding = small_clip
    layer = nn.Linear(16, outputs)
    torch.save(layer.state_dict(), tmp_path / "probe.pt")
    expected = layer(embedding).softmax(0)[1] if outputs == 2 else layer(embedding).sigmoid()
    found = confidence(probed(model, tmp_path / "probe.pt"), noise(64))
    assert found == pytest.approx(expected.item(), abs=1e-4)


@pytest.mark.parametrize(
    ("shape", "message"), [((2, 768), "made for another model"), ((3, 16), "not a probe")]
)
def test_a_probe_of_the_wrong_shape_is_refused(small_clip, tmp_path, shape, message):
    np.save(tmp_path / "probe.npy", np.ones(shape))
    with pytest.raises(IcdError, match=message):
        confidence(probed(small_clip[0], tmp_path / "probe.npy"), noise(64))


def test_clip_without_weights_is_an_error_and_not_a_random_model(tmp_path, small_clip):
    config = small_clip[0].removeprefix("local-dir:") + "/open_clip_config.json"
    (tmp_path / "open_clip_config.json").symlink_to(config)
    with pytest.raises(IcdError, match="cannot load the open_clip model"):
        confidence(parse_detector({"name": "clip", "model": f"local-dir:{tmp_path}"}), noise(64))


def test_a_transformers_model_without_a_head_is_an_error(tmp_path):
    from transformers import ViTConfig, ViTModel

    config = ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    ViTModel(config).save_pretrained(tmp_path)
    settings = {"name": "classifier", "model": str(tmp_path), "classes": {0: "odd"}}
    with pytest.raises(IcdError, match="not a trained classifier"):
        confidence(parse_detector(settings), noise(64))


class Optimiser:
    """Something that only the checkpoint's authors can import."""

    def __init__(self):
        self.rate = 0.1


@pytest.mark.parametrize("with_optimiser", [False, True])
def test_a_checkpoint_laid_out_as_laions_loads_and_class_0_is_the_watermark(
    tmp_path, with_optimiser
):
    torch.manual_seed(0)
    model = timm.create_model("efficientnet_b3", num_classes=2)
    model.classifier = nn.Sequential(
        *(nn.Linear(1536, 625), nn.ReLU(), nn.Dropout(0.3)),
        *(nn.Linear(625, 256), nn.ReLU(), nn.Linear(256, 2)),
    )
    batch = as_input(noise(256), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    torch.optim.swa_utils.update_bn([batch], model)  # else random weights let no signal through
    model.eval().requires_grad_(False).classifier[5].weight.mul_(100)
    state = nn.DataParallel(model).state_dict() if with_optimiser else model.state_dict()
    saved = {"model_state_dict": state, "optimiser": Optimiser()} if with_optimiser else state
    torch.save(saved, tmp_path / "watermark_model_v1.pt")
    detector = parse_detector({"name": "classifier", "weights": tmp_path / "watermark_model_v1.pt"})
    expected = model(batch).softmax(1)[0, 0].item()
    assert 0.02 < abs(expected - 0.5) < 0.49
    assert detector.concepts() == ["watermark"]
    assert confidence(detector, noise(256)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "name", ["test_vit", "test_convnext", "test_efficientnet", "swin_tiny_patch4_window7_224"]
)
def test_any_layout_of_layer_gives_its_probability_and_a_box(tmp_path, name):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3).eval()
    safetensors.torch.save_model(model, tmp_path / "own.safetensors")
    data = timm.data.resolve_model_data_config(model)
    image = noise(data["input_size"][1])
    expected = model(as_input(image, data["mean"], data["std"])).softmax(1)[0, 1:].sum().item()
    weights = tmp_path / "own.safetensors"
    settings = {"model": name, "weights": weights, "classes": {1: "odd", 2: "odd"}}
    with torch.inference_mode():  # as a caller that generates images would have it
        found = confidence(parse_detector({"name": "classifier", **settings}), image)
    assert found == pytest.approx(expected, abs=1e-4)
