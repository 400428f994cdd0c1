import numpy as np
import pytest
import qrcode
import torch
from PIL import Image

from icd_pipeline.core.images import encode_jpeg
from icd_pipeline.detectors import parse_detector
from icd_pipeline.detectors.batch import detect_batch
from icd_pipeline.detectors.heatmap.gpu import GpuNetwork
from icd_pipeline.detectors.heatmap.looks import findings_in
from icd_pipeline.detectors.heatmap.model_file import Calibration
from support.pictures import scene


def blobs(side, *boxes):
    logits = np.full((side, side), -9, np.float32)
    for x0, y0, x1, y1 in boxes:
        logits[y0:y1, x0:x1] = 6
    return logits


@pytest.mark.parametrize("size", [(4000, 3000), (2250, 4000)])
@pytest.mark.parametrize("through_torch", [False, True])
def test_a_small_code_in_a_large_photo_is_found(size, through_torch, monkeypatch):
    photo = scene((size[0] // 10, size[1] // 10)).resize(size)
    code = qrcode.make("https://example.com/1", border=1).get_image().convert("RGB")
    photo.paste(code.resize((100, 100), Image.Resampling.NEAREST), (1400, 2400))
    detector = parse_detector("bundled")
    if through_torch:
        network = GpuNetwork(detector.files()[0], detector._info, torch.device("cpu"))
        monkeypatch.setitem(vars(detector), "_on_gpu", network)
    [result] = detect_batch([encode_jpeg(np.array(photo), 88)], [detector], 0.5)
    boxes = [found["box"] for found in result.detections if found["concept"] == "qr"]
    np.testing.assert_allclose(boxes, [(1400, 2400, 1500, 2500)], atol=20)


def test_a_mark_out_of_its_place_must_be_plainer():
    logits = blobs(100, (10, 10, 20, 20), (85, 85, 95, 95)) - 3
    logits[50:60, 50:60] = 9
    findings = findings_in([logits], "x", Calibration(place=(0.8, 0.8, 1, 1)), (100, 100), 0.5)
    assert [found.box for found in findings] == [(50, 50, 60, 60), (85, 85, 95, 95)]


def test_the_closer_look_adds_only_what_is_small_and_new():
    whole = blobs(50, (0, 0, 10, 5))
    closer = blobs(200, (0, 0, 40, 20), (100, 100, 160, 160), (180, 190, 195, 194))
    findings = findings_in([whole, closer], "x", Calibration(), (1000, 1000), 0.5)
    assert [found.box for found in findings] == [(0, 0, 200, 100), (900, 950, 975, 970)]


def test_a_surer_closer_look_replaces_the_box_of_the_same_mark():
    whole = blobs(50, (0, 0, 5, 5), (20, 20, 40, 25)) - 3
    closer = blobs(200, (2, 2, 18, 18), (80, 80, 100, 95))
    findings = findings_in([whole, closer], "x", Calibration(), (1000, 1000), 0.5)
    boxes = [(400, 400, 800, 500), (10, 10, 90, 90), (400, 400, 500, 475)]
    assert [found.box for found in findings] == boxes


@pytest.mark.parametrize(
    ("corners", "may_be_tiled", "is_whole"),
    [
        ([(20, 20), (70, 20), (20, 70), (45, 45)], True, True),
        ([(20, 20), (70, 20), (20, 70), (45, 45)], False, False),
        ([(1, 1), (90, 1), (1, 95), (90, 95), (45, 45)], True, False),  # a mark in each corner
        ([(40, 20), (40, 40), (40, 60), (40, 80)], True, False),  # lines of one mark
    ],
)
def test_tiles_make_a_mark_as_large_as_the_image(corners, may_be_tiled, is_whole):
    logits = blobs(100, *((x, y, x + 8, y + 4) for x, y in corners))
    findings = findings_in([logits], "x", Calibration(tiled=may_be_tiled), (400, 400), 0.5)
    assert len(findings) == len(corners) + is_whole
    assert ((0, 0, 400, 400) in [found.box for found in findings]) == is_whole
