import numpy as np
import onnx
import pytest
import torch

from icd_pipeline.detector_training.fit.int8 import _even_out_channels, to_int8
from icd_pipeline.detector_training.fit.settings import FitSettings
from icd_pipeline.detector_training.fit.weights import starting_network, to_onnx
from icd_pipeline.detectors.common.runtime import open_session
from icd_pipeline.detectors.heatmap.model_file import heat_maps
from icd_pipeline.detectors.heatmap.network import read_weights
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


def test_torch_still_gets_the_floats(network, quantised, tmp_path):
    (tmp_path / "a.onnx").write_bytes(quantised)
    weights = read_weights(tmp_path / "a.onnx", network)
    torch.testing.assert_close(weights, dict(network.state_dict()), atol=0, rtol=0)
