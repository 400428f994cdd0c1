import json
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from icd_pipeline.core.geometry import Grid, covered_cells
from icd_pipeline.core.images import encode_jpeg
from icd_pipeline.detectors import parse_detector
from icd_pipeline.detectors.batch import detect_batch
from icd_pipeline.detectors.heatmap import detector as heatmap
from icd_pipeline.detectors.heatmap.boxes import find_boxes
from icd_pipeline.detectors.heatmap.gpu import GpuNetwork
from icd_pipeline.detectors.heatmap.model_file import (
    METADATA_KEY,
    Calibration,
    input_size,
    read_info,
)
from icd_pipeline.errors import IcdError
from support.pictures import marked, scene


def extent(findings, concept):
    boxes = np.array([hit.box for hit in findings if hit.concept == concept])
    return [*boxes[:, :2].min(0), *boxes[:, 2:].max(0)]


@pytest.fixture(scope="module")
def bundled():
    return parse_detector("bundled")


@pytest.mark.parametrize("size", [(640, 360), (300, 450), (2400, 1500)])
@pytest.mark.parametrize("concept", ["qr", "watermark", "text"])
def test_finds_each_concept_where_it_is(bundled, concept, size):
    pixels, box = marked(concept, size)
    [findings] = bundled.detect([pixels], 0.5)
    assert extent(findings, concept) == pytest.approx(box, abs=0.03 * min(size))


def test_finds_nothing_in_a_clean_picture(bundled):
    assert bundled.detect([np.array(scene((500, 375)))], 0.5) == [[]]


@pytest.mark.parametrize("shape", [(1, 1), (1, 3000), (5000, 3), (31, 33)])
def test_takes_any_shape(bundled, shape):
    assert bundled.detect([np.full((*shape, 3), 200, np.uint8)], 0.5) == [[]]


def test_a_result_does_not_depend_on_its_batch(bundled):
    images = [marked("qr", (640, 360))[0], marked("text", (300, 450))[0]]
    assert bundled.detect(images, 0.05) == [bundled.detect([image], 0.05)[0] for image in images]


def test_only_narrows_the_concepts():
    narrow = parse_detector({"name": "bundled", "only": ["qr"]})
    assert narrow.concepts() == ["qr"]
    assert pickle.loads(pickle.dumps(narrow)).detect([marked("text", (640, 360))[0]], 0.5) == [[]]
    with pytest.raises(IcdError, match="did you mean 'watermark'"):
        parse_detector({"name": "bundled", "only": ["watermarks"]}).concepts()


def test_is_small_and_needs_no_torch_on_a_cpu(monkeypatch):
    assert heatmap.BUNDLED.stat().st_size < 15e6
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = (
        "import sys, numpy; from icd_pipeline.detectors import parse_detector;"
        "parse_detector('bundled').detect([numpy.zeros((9, 9, 3), 'uint8')], 0.5);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "not one that `icd fit-detector` wrote"),
        ({"version": 3}, "a later version"),
        ({"backbone": "hf-hub:someone/something"}, "backbone"),
    ],
)
def test_refuses_a_file_that_it_does_not_understand(tmp_path, change, message):
    model = onnx.load(heatmap.BUNDLED)
    info = json.loads(model.metadata_props[0].value)
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(info | change)} if change else {})
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(IcdError, match=message):
        parse_detector(str(tmp_path / "other.onnx")).concepts()


def test_names_a_missing_or_damaged_file(tmp_path):
    path = tmp_path / "logo.onnx"
    with pytest.raises(IcdError, match=r"logo\.onnx does not exist"):
        parse_detector(str(path)).concepts()
    path.write_bytes(heatmap.BUNDLED.read_bytes()[:9999])
    with pytest.raises(IcdError, match=r"cannot load .*logo\.onnx"):
        parse_detector(str(path)).concepts()


def test_the_gpu_path_on_the_cpu_device_agrees_with_onnxruntime(bundled, monkeypatch):
    cases = (
        ("qr", (640, 360)),
        ("text", (300, 450)),
        ("watermark", (640, 360)),
        ("qr", (2400, 1500)),
    )
    jpegs = [encode_jpeg(marked(*case)[0], 90) for case in cases]
    expected = detect_batch(jpegs, [bundled], 0.5)
    assert bundled.detect_jpegs(jpegs, 0.5) is None

    through_torch = parse_detector("bundled")
    network = GpuNetwork(heatmap.BUNDLED, read_info(heatmap.BUNDLED), torch.device("cpu"))
    monkeypatch.setitem(vars(through_torch), "_on_gpu", network)
    assert len(through_torch.detect_jpegs(jpegs, 0.5)) == len(jpegs)
    assert through_torch.detect_jpegs([jpegs[0][:200] + b"\xff\xd9"], 0.5) is None
    as_pixels = [jpeg + b"\0" for jpeg in jpegs]  # not plain JPEGs, so decoded beforehand
    for encoded in jpegs, as_pixels:
        for (concept, size), ours, theirs in zip(
            cases, detect_batch(encoded, [through_torch], 0.5), expected, strict=True
        ):
            boxes = [
                [d["box"] for d in result.detections if d["concept"] == concept]
                for result in (ours, theirs)
            ]
            assert ours.size == size
            assert boxes[0]
            np.testing.assert_allclose(*boxes, atol=size[0] / 100)


@given(st.integers(1, 60_000), st.integers(1, 60_000))
def test_no_image_costs_much_more_than_a_square(width, height):
    across, down = input_size((width, height), 512)
    assert across % 32 == down % 32 == 0
    assert 0 < across * down <= 1.3 * 512**2


def test_a_blob_is_boxed_and_its_peak_gives_its_confidence():
    logits = np.full((20, 40), -6, np.float32)
    logits[4:8, 10:30], logits[14:16, 2:6] = 6, -1
    strong, weak = find_boxes(logits, "x", Calibration(threshold=6), (400, 100), 0.01)
    assert strong == ("x", 0.5, (100, 20, 300, 40))
    assert weak.confidence < 0.05
    assert weak.box == pytest.approx((20, 70, 60, 80), abs=5)


def test_a_bent_blob_does_not_claim_the_cells_in_its_bend():
    logits = np.full((64, 64), -6, np.float32)
    logits[2:6, 2:62] = logits[2:62, 2:6] = 6
    boxes = [hit.box for hit in find_boxes(logits, "x", Calibration(), (64, 64), 0.5)]
    assert covered_cells(boxes, (64, 64), Grid(8, 8)) == [*range(8), *range(8, 64, 8)]


@given(st.integers(0, 999), st.floats(0.01, 0.9))
def test_the_floor_only_drops_boxes(seed, floor):
    logits = np.random.default_rng(seed).normal(-5, 3, (12, 12)).astype(np.float32)
    everything, kept = (find_boxes(logits, "x", Calibration(), (99, 99), low) for low in (0, floor))
    assert kept == [hit for hit in everything if hit.confidence >= floor]
