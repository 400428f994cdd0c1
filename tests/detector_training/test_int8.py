import numpy as np
import onnx
import pytest
import torch

from icd_pipeline.detector_training.fit.int8 import _even_out_channels, to_int8
from icd_pipeline.detector_training.fit.rounding import input_moments, rounded
from icd_pipeline.detector_training.fit.settings import FitSettings
from icd_pipeline.detector_training.fit.weights import starting_network, to_onnx
from icd_pipeline.detectors.common.runtime import open_session
from icd_pipeline.detectors.heatmap.model_file import heat_maps
from icd_pipeline.detectors.heatmap.network import HeatmapNetwork, read_weights
from support.pictures import marked

CONCEPTS, SIZE = ["qr", "watermark", "text"], (384, 256)


@pytest.fixture(scope="module")
def images():
    return [marked(concept, SIZE)[0] for concept in CONCEPTS]


@pytest.fixture(scope="module")
def network():
    return starting_network(FitSettings(), CONCEPTS)[0]


@pytest.fixture(scope="module")
def quantised(network, images):
    return to_int8(to_onnx(network), images)


def test_evening_out_channels_changes_weights_and_no_result(network, images):
    floats = to_onnx(network)
    model = onnx.load_model_from_string(floats)
    _even_out_channels(model, images)
    assert model.SerializeToString() != floats
    sessions = map(open_session, (model.SerializeToString(), floats))
    np.testing.assert_allclose(*(heat_maps(run, images[0], SIZE) for run in sessions), atol=0.01)


def test_integers_give_nearly_the_maps_of_floats(network, quantised, images):
    sessions = open_session(quantised), open_session(to_onnx(network))
    for image in images:
        ours, theirs = (heat_maps(session, image, SIZE) for session in sessions)
        assert np.abs(ours - theirs).mean() < 0.5
        assert ours.max() == pytest.approx(theirs.max(), abs=1)
        assert np.array_equal((ours > 0)[abs(theirs) > 2], (theirs > 0)[abs(theirs) > 2])


def test_no_pair_of_products_overflows_16_bits_on_a_cpu_without_vnni(quantised):
    tensors = onnx.load_model_from_string(quantised).graph.initializer
    weights = [onnx.numpy_helper.to_array(t) for t in tensors if t.data_type == t.INT8]
    assert sum(array.size for array in weights) > 1e6
    assert 2 * 255 * max(np.abs(array.astype(int)).max() for array in weights) < 2**15


@pytest.mark.parametrize("depth", [1, 4])
def test_rounded_filters_lie_on_their_steps_and_compute_nearly_the_same(depth):
    rng = np.random.default_rng(0)
    maps = (rng.normal(size=(1, 4, 1, 1)) + rng.normal(size=(1, 4, 20, 20)) / 10).astype(np.float32)
    filters = rng.normal(size=(4, depth, 3, 3)).astype(np.float32)
    steps = np.abs(filters).max((1, 2, 3), keepdims=True) / 16
    ours, plain = (
        rounded(filters, input_moments(maps, filters), 16),
        (filters / steps).round() * steps,
    )
    np.testing.assert_allclose(ours / steps, (ours / steps).round(), atol=1e-3)
    np.testing.assert_allclose(np.abs(ours / steps).max((1, 2, 3)), 16, atol=1e-3)

    def error(weights):
        change = torch.tensor(weights - filters)
        return torch.conv2d(torch.tensor(maps), change, groups=4 // depth).norm()

    assert error(ours) < 0.7 * error(plain)


def test_a_network_with_gates_stays_in_floats(images):
    floats = to_onnx(HeatmapNetwork("mobilenetv3_small_050", 1, pretrained=False))
    assert to_int8(floats, images) == floats


def test_torch_still_gets_the_floats(network, quantised, tmp_path):
    (tmp_path / "a.onnx").write_bytes(quantised)
    weights = read_weights(tmp_path / "a.onnx", network)
    torch.testing.assert_close(weights, dict(network.state_dict()), atol=0, rtol=0)
