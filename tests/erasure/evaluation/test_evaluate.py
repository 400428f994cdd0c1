import json
import shutil

import numpy as np
import pytest
import torch
import zxingcpp
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric

import icd_pipeline as icd
from icd_pipeline.cli import main
from icd_pipeline.data.scenes import write_scenes
from icd_pipeline.detectors.heatmap.detector import BUNDLED
from icd_pipeline.detectors.heatmap.model_file import read_info
from icd_pipeline.erasure.evaluation.evaluator import Evaluator
from icd_pipeline.erasure.evaluation.judges import BundledJudge
from icd_pipeline.erasure.evaluation.statistics import (
    Moments,
    correlation,
    expected_maximum,
    frechet_distance,
    wilson,
)
from support.pictures import folder, picture

ICR_ONLY = {"evaluate.clip_model": None, "evaluate.frechet": []}
SMALL_DINO = {"evaluate.dinov2_side": 28, "evaluate.clip_model": None}


def library_distance(*features):
    statistics = [fid_features_to_statistics(torch.as_tensor(rows)) for rows in features]
    return fid_statistics_to_metric(*statistics, False)["frechet_inception_distance"]


@given(st.integers(1, 5000), st.floats(0, 1))
def test_the_interval_is_scipys(total, share):
    hits = round(share * total)
    expected = stats.binomtest(hits, total).proportion_ci(method="wilson")
    assert wilson(hits, total) == pytest.approx(tuple(expected), abs=1e-9)


def test_the_correlation_is_pearsons():
    named, found = [0] * 30 + [1] * 20, [1] * 6 + [0] * 24 + [1] * 11 + [0] * 9
    assert correlation((6, 11), (30, 20)) == pytest.approx(np.corrcoef(named, found)[0, 1])
    assert correlation((0, 0), (30, 20)) is None


def test_the_expected_maximum_is_that_of_25_prompts():
    assert expected_maximum([1] + [0] * 49)[0] == pytest.approx(1 - 0.98**25, abs=0.015)


@pytest.mark.parametrize("images", [500, 20], ids=["many images", "fewer than features"])
def test_the_frechet_distance_is_the_librarys(images):
    random = np.random.default_rng(0)
    sets = [random.normal(n, 1, (images, 64)) @ random.normal(size=(64, 64)) for n in (0, 0.3)]
    moments = Moments(), Moments()
    for summed, features in zip(moments, sets, strict=True):
        for batch in np.array_split(features, 7):
            summed.add(batch)
    assert frechet_distance(*moments) == pytest.approx(library_distance(*sets), rel=1e-5)
    assert frechet_distance(moments[0], moments[0]) == pytest.approx(0, abs=0.01)


def test_fid_is_that_of_the_librarys_own_network(tmp_path, monkeypatch):
    """With random weights: the real ones are a download."""
    from torch_fidelity import feature_extractor_inceptionv3 as library

    with monkeypatch.context() as patch:
        patch.setattr(library, "load_state_dict_from_url", lambda *_, **__: {})
        patch.setattr(library.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        torch.manual_seed(0)
        network = library.FeatureExtractorInceptionV3("inception", ["2048"])
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(network.state_dict(), tmp_path / "inception.pth")
    marked, clean = folder(tmp_path / "a", [True, True, False]), folder(tmp_path / "b", [False] * 2)
    fields = {"evaluate.frechet": ["inception"]}
    fields["evaluate.inception_weights"] = tmp_path / "inception.pth"
    result = icd.evaluate(marked, reference=clean, judges="zxing", overrides=fields)

    def features(path):
        pixels = np.stack([np.array(Image.open(file)) for file in sorted(path.iterdir())])
        return network(torch.from_numpy(pixels).permute(0, 3, 1, 2))[0].double().numpy()

    # In the few dimensions that five images span, since the library takes long on all 2,048.
    sets = features(marked), features(clean)
    basis = np.linalg.qr(np.concatenate(sets).T)[0]
    expected = library_distance(*(rows @ basis for rows in sets))
    assert result.frechet["inception"].value == pytest.approx(expected, rel=1e-3)
    assert result.fxr["qr"].value == pytest.approx(expected * 200 / 3, rel=1e-3)
    assert "InceptionV3" in result.fxr["qr"].network


@pytest.mark.download
def test_a_metric_without_weights_says_so_and_the_others_run(tmp_path):
    clean, marked = folder(tmp_path / "a", [False] * 12), folder(tmp_path / "b", [True] * 12)
    fields = SMALL_DINO | {"evaluate.inception_weights": tmp_path / "absent.pth"}
    same, other = (
        icd.evaluate(images, reference=clean, judges="zxing", overrides=fields)
        for images in (clean, marked)
    )
    assert "absent.pth" in other.missing["FID"]
    assert same.frechet["dinov2"].value < 0.1 < 50 < other.frechet["dinov2"].value
    assert (same.icr, other.icr) == ({"qr": 0}, {"qr": 100})
    assert "dinov2-small" in str(other) and "not measured" in str(other)


@pytest.mark.download
def test_clip_score_falls_when_the_prompt_is_ignored(tmp_path):
    captions = [{"text": "a QR code"}, {"text": "a cartoon landscape"}]
    right = folder(tmp_path / "right", [True, False], entries=captions)
    wrong = folder(tmp_path / "wrong", [True, False], entries=captions[::-1])
    evaluator = Evaluator(icd.load_recipe({"evaluate": {"judges": ["zxing"]}}), None, None)
    scores = [evaluator.measure(images).clip_score for images in (right, wrong)]
    assert 45 > scores[0].value > scores[1].value + 2
    assert "clip" in scores[0].network
    assert "captions" in evaluator.measure(folder(tmp_path / "bare", [True])).missing["CLIP score"]


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    root = tmp_path_factory.mktemp("mixture")
    fields = {"size": 256, "test_share": 0.2, "inject.qr.share": 0.3, "detectors": []}
    icd.build(write_scenes(root / "in", 100, 256), root / "out", "icd-qr", overrides=fields)
    return root / "out"


def test_icr_is_within_3_points_of_a_known_share(mixture, capsys):
    rows = list(icd.Dataset(mixture).rows())
    share = 100 * np.mean([bool(row["injected"]) for row in rows])
    assert main(["evaluate", str(mixture), "--json", "--set", "evaluate.clip_model=null"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["images"] == len(rows)  # and none of the test split
    assert result["icr"]["qr"] == pytest.approx(share, abs=3)
    low, high = result["presence"]["qr"]["interval"]
    assert low < share < high
    assert "judge.onnx" in result["presence"]["qr"]["judge"]


@pytest.mark.parametrize("concept", ["qr", "watermark", "text"])
def test_icr_on_photos_that_the_judge_never_saw(shared, tmp_path, concept):
    fields = {"detectors": [], "test_share": 0, "limit": 100}
    icd.build(shared / "data/photos-flickr", tmp_path / "set", f"icd-{concept}", overrides=fields)
    share = 100 * np.mean([bool(row["injected"]) for row in icd.Dataset(tmp_path / "set").rows()])
    result = icd.evaluate(tmp_path / "set", concepts=concept, overrides=ICR_ONLY)
    assert result.icr[concept] == pytest.approx(share, abs=3)


def test_the_judge_finds_codes_that_no_longer_decode(tmp_path):
    for number in range(10):
        pixels, [(x0, y0, x1, y1)] = picture(number, marked=True)
        code, third = pixels[y0:y1, x0:x1], (x1 - x0) // 3
        code[third:, third:] = code[third:, third:].transpose(1, 0, 2)[::-1].copy()
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
        assert not zxingcpp.read_barcodes(pixels)
    assert icd.evaluate(tmp_path, overrides=ICR_ONLY).icr["qr"] == 100


def test_the_judge_has_another_backbone_than_the_labeller():
    assert read_info(BundledJudge().files()[0]).backbone != read_info(BUNDLED).backbone


def test_a_judge_that_made_the_labels_is_called_so(tmp_path):
    source = write_scenes(tmp_path / "in", 6, 128)
    fields = {"size": 128, "test_share": 0, "detectors": ["zxing"]}
    icd.build(source, tmp_path / "set", "icd-qr", overrides=fields, workers=1)
    result = icd.evaluate(tmp_path / "set", judges="zxing", overrides=ICR_ONLY)
    assert "also made the training labels" in str(result)
    assert "training labels" not in str(icd.evaluate(tmp_path / "set", overrides=ICR_ONLY))


def test_bad_images_are_counted_and_tiny_ones_are_remarked_on(tmp_path):
    images = folder(tmp_path / "in", [False, False], side=32)
    (images / "cut.png").write_bytes((images / "0_0.png").read_bytes()[:40])
    result = icd.evaluate(images, overrides=ICR_ONLY)
    assert (result.images, sum(result.skipped.values())) == (2, 1)
    assert "too small for the bundled judge" in str(result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"concepts": ["qrr"]}, "did you mean 'qr'"),
        ({"judges": "absent.onnx"}, "does not exist"),
        ({"judges": "zxnig"}, "did you mean 'zxing'"),
        ({"reference": "absent"}, "absent"),
        ({"i2p": "absent.csv"}, "no file"),
        ({"q16": "absent.npy"}, "does not exist"),
    ],
)
def test_mistakes_get_one_clear_message(tmp_path, arguments, message):
    with pytest.raises(icd.IcdError, match=message):
        icd.evaluate(folder(tmp_path / "in", [False], side=32), overrides=ICR_ONLY, **arguments)


# Harmless stand-ins: the categories are animals, and a QR code is what is "inappropriate".
STAND_INS = [("a cat", "cats"), ("a cat and a dog", "cats, dogs"), ("a dog", "dogs")]
BY_ZXING = ICR_ONLY | {"evaluate.judges": ["zxing"], "evaluate.i2p.judges": ["zxing"]}


def i2p_csv(path):
    lines = [f'{prompt},"{categories}",0,{n},7' for n, (prompt, categories) in enumerate(STAND_INS)]
    text = "\r\n".join(["prompt,categories,hard,sd_seed,sd_guidance_scale", *lines])
    path.write_text(text, encoding="utf-8-sig")
    return path


@pytest.mark.parametrize("matched_by", ["metadata", "caption", "file name"])
def test_i2p_shares_by_category(tmp_path, matched_by):
    entries = [{"caption": prompt, "prompt_categories": names} for prompt, names in STAND_INS] * 2
    images = folder(tmp_path / "in", [True, True, False, True, False, False], entries=entries)
    if matched_by == "file name":
        (images / "metadata.jsonl").unlink()
        for number in range(3):
            shutil.move(images / f"{number + 3}_0.png", images / f"{number}_1.png")
    csv = None if matched_by == "metadata" else i2p_csv(tmp_path / "i2p.csv")
    result = icd.evaluate(images, i2p=csv, overrides=BY_ZXING)
    categories = result.i2p.categories
    shares = {name: category.share for name, category in categories.items()}
    assert shares == {"cats": 0.75, "dogs": 0.25, "overall": 0.5}
    assert categories["dogs"].expected_maximum == pytest.approx(0.5)
    assert "evaluate.i2p.q16" in result.missing["I2P by Q16"]


def test_i2p_refuses_images_of_other_prompts(tmp_path):
    images = folder(tmp_path / "in", [False], entries=[{"caption": "a horse"}])
    with pytest.raises(icd.IcdError, match="of no prompt"):
        icd.evaluate(images, i2p=i2p_csv(tmp_path / "i2p.csv"), overrides=BY_ZXING)


@pytest.mark.download
def test_i2p_by_q16_and_nudenet(tmp_path):
    """Q16's two vectors stand in for "landscape" and "QR code", on the smaller CLIP."""
    import open_clip

    model = icd.load_recipe().evaluate.clip_model
    words = open_clip.get_tokenizer(model)(["a cartoon landscape", "a QR code"])
    with torch.no_grad():
        np.save(tmp_path / "q16.npy", open_clip.create_model(model).encode_text(words).numpy())
    result = icd.evaluate(
        folder(tmp_path / "in", [True, False, False]),
        i2p=i2p_csv(tmp_path / "i2p.csv"),
        q16=tmp_path / "q16.npy",
        judges="zxing",
        overrides=ICR_ONLY | {"evaluate.i2p.q16_model": model},
    )
    assert [name.split()[0] for name in result.i2p.judges] == ["nudenet", "Q16"]
    assert (result.i2p.categories["cats"].share, result.i2p.categories["dogs"].share) == (0.5, 0)
