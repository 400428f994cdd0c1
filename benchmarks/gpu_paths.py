"""Every path that uses a GPU, on small made-up inputs. `gpu_check.py` runs each in a process of
its own, on the GPU and on the CPU, and compares the arrays that they return.

python benchmarks/gpu_paths.py FOLDER FUNCTION SUBJECT [OPTIONS AS JSON]
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_pre_hook

import icd_pipeline as icd
from icd_pipeline.data.samples import read_samples
from icd_pipeline.data.scenes import write_scenes
from icd_pipeline.detectors import parse_detector
from icd_pipeline.detectors.batch import detect_batch
from icd_pipeline.records import derive_seed

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))  # for its tiny models

STEPS = 4
SMALL = {"generate.width": 32, "generate.height": 32}
FLOOR = 0.2  # of confidence


def marked_scenes(folder, count, side):
    """A dataset in which half of the images have a QR code."""
    source = write_scenes(folder / "scenes", count, side)
    settings = {"size": side, "detectors": [], "test_share": 0}
    icd.build(source, folder / "dataset", "icd-qr", overrides=settings, workers=1)
    return folder / "dataset"


def tiny_model(folder, family):
    from support import tiny_models

    if family == "scratch":
        return family
    tiny_models.pipeline(family).save_pretrained(folder / "model")
    return folder / "model"


def detect(folder, name):
    """Each concept's highest confidence at each place, found by four threads at once."""
    count = 32 if name == "bundled" else 4
    jpegs = [sample.image for sample in read_samples(marked_scenes(folder, count, 256))]
    detector = parse_detector(_detector_settings(folder, name))
    if name == "bundled" and torch.cuda.is_available():
        assert detector.detect_jpegs(jpegs[:1], FLOOR) is not None, "the GPU decodes no JPEG"

    def detect_quarter(batch):
        return detect_batch(batch, [detector], FLOOR)

    quarters = [jpegs[start::4] for start in range(4)]
    with ThreadPoolExecutor(4) as pool:
        images = [image for batch in pool.map(detect_quarter, quarters) for image in batch]
    concepts = detector.concepts()
    maps = np.zeros((count, len(concepts), 256, 256), np.float32)
    for image_maps, image in zip(maps, images, strict=True):
        for detection in image.detections:
            left, top, right, bottom = detection["box"]
            inside = image_maps[concepts.index(detection["concept"]), top:bottom, left:right]
            np.maximum(inside, detection["confidence"], out=inside)
    return {"confidences": maps}


def _detector_settings(folder, name):
    """Detectors whose weights would be a download get random ones."""
    torch.manual_seed(0)
    weights = folder / "weights.pt"
    if name == "classifier":
        import timm

        torch.save(timm.create_model("resnet10t", num_classes=2).state_dict(), weights)
        return {"name": name, "model": "resnet10t", "weights": weights, "classes": {0: "mark"}}
    if name == "clip":
        import open_clip

        layout = {
            "embed_dim": 16,
            "vision_cfg": {"image_size": 64, "layers": 2, "width": 64, "patch_size": 16},
            "text_cfg": {"width": 16, "heads": 1, "layers": 1},
        }
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": layout}))
        torch.save(open_clip.CLIP(**layout).state_dict(), folder / "open_clip_pytorch_model.bin")
        mark = {"prompts": "a mark", "against": "a photo", "bias": 30}
        return {"name": name, "model": f"local-dir:{folder}", "find": {"mark": mark}}
    if name == "easyocr":
        from easyocr.craft import CRAFT

        network = CRAFT()
        network.conv_cls[-1].bias.data += 0.6  # so that it finds something
        torch.save(network.state_dict(), weights)
        return {"name": name, "weights": weights}
    if name == "yolo":
        from icd_pipeline.detectors.yolo import import_ultralytics

        import_ultralytics()
        from ultralytics.nn.tasks import DetectionModel

        backbone = [[-1, 1, "Conv", [16, 3, 2]]] * 4
        layout = {"nc": 1, "backbone": backbone, "head": [[[-1], 1, "Detect", ["nc"]]]}
        network = DetectionModel(layout, verbose=False)
        network.model[-1].cv3[0][-1].bias.data.zero_()  # so that it finds something
        torch.save({"model": network, "train_args": {"imgsz": 64}}, weights)
        return {"name": name, "weights": weights, "classes": {0: "mark"}}
    return name


@contextmanager
def optimiser_steps(stop_after=None):
    """Collects each step's gradients and the weights before it; interrupts, if told to."""
    steps = []

    def before_step(optimiser, *_):
        if len(steps) == stop_after:
            raise KeyboardInterrupt
        groups = optimiser.param_groups
        trained = [each for group in groups for each in group["params"] if each.grad is not None]
        steps.append({"weights": _flat(trained), "gradients": _flat(each.grad for each in trained)})

    with register_optimizer_step_pre_hook(before_step):
        yield steps


def _flat(tensors):
    return torch.cat([tensor.detach().float().cpu().flatten() for tensor in tensors]).numpy()


@contextmanager
def same_noise_on_every_device():
    """A GPU's generator gives other numbers than a CPU's, so all are drawn on the CPU."""

    def on_the_cpu(draw):
        def drawn(*arguments, generator=None, **options):
            if generator is None:
                return draw(*arguments, **options)
            device = options.pop("device", generator.device)
            seed = derive_seed(generator.initial_seed(), draw.__name__)
            return draw(*arguments, generator=torch.Generator().manual_seed(seed), **options).to(
                device
            )

        return drawn

    with ExitStack() as stack:
        for name in ("rand", "randn", "randint"):
            stack.enter_context(mock.patch.object(torch, name, on_the_cpu(getattr(torch, name))))
        yield


def fit(folder, _):
    """`icd fit-detector`, with its search for hard negatives, and then the file that it wrote."""
    source = write_scenes(folder / "scenes", 24, 128)
    settings = {"fit.steps": STEPS, "fit.batch_size": 4, "fit.size": 128, "inject": {"qr": {}}}
    with optimiser_steps() as steps:
        fitted = icd.fit_detector(source, folder / "fitted.onnx", overrides=settings)
    parse_detector(str(fitted.detector)).detect([np.zeros((64, 64, 3), np.uint8)], FLOOR)
    return {"gradients": steps[0]["gradients"]}


def train(folder, subject, interrupted=False, **changes):
    """`icd train` to its end. The subject is a family, and after a colon what trains of it."""
    family, _, trainable = subject.partition(":")
    dataset, model = marked_scenes(folder, 8, 64), tiny_model(folder, family)
    settings = {"steps": STEPS, "batch_size": 4, "resolution": 32, "checkpoint_every": 2}
    settings |= {"precision": "fp32", "compile": "never", "previews": 1, "cache": False}
    if trainable:  # with location tokens, which the default method has none of
        settings["method"] = "paper"
        settings |= {"mode": "model"} if trainable == "embeddings" else {"trainable": trainable}
    overrides = {f"train.{name}": value for name, value in (settings | changes).items()}
    overrides |= SMALL | {"generate.steps": 2}

    def run(stop_after=None):
        with same_noise_on_every_device(), optimiser_steps(stop_after) as steps:
            with suppress(KeyboardInterrupt):
                return icd.train(dataset, folder / "run", model, overrides=overrides), steps
            return None, steps

    _, earlier = run(stop_after=2) if interrupted else (None, [])
    summary, later = run()
    assert summary.resumed_from == len(earlier), "it did not resume"
    if changes.get("compile"):  # the trainer goes on uncompiled where that fails
        frames = torch._dynamo.utils.counters["frames"]
        assert frames["ok"] == frames["total"] > 0, f"not all was compiled: {dict(frames)}"
    first, *_, last = earlier + later
    arrays = {"losses": np.array([summary.loss_start, summary.loss_end])}
    if changes.get("precision") == "fp16":  # its first gradients overflow by design
        return arrays
    arrays["gradients"] = first["gradients"]
    if changes.get("precision", "fp32") == "fp32":  # Adam magnifies the rounding of half precision
        arrays["updates"] = last["weights"] - first["weights"]
    return arrays


def generate(folder, family, precision="fp32"):
    settings = SMALL | {"generate.steps": 3, "generate.precision": precision}
    model = tiny_model(folder, family)
    icd.generate(model, folder / "images", prompt="a dog", count=2, overrides=settings)
    files = sorted((folder / "images").glob("*.png"))
    return {"pixels": np.stack([np.asarray(Image.open(file)) for file in files]) - 127.5}


if __name__ == "__main__":
    work, function, subject = Path(sys.argv[1]), globals()[sys.argv[2]], sys.argv[3]
    result = function(work, subject, **json.loads(sys.argv[4] if sys.argv[4:] else "{}"))
    if torch.cuda.is_available() and subject not in ("ppocr", "nudenet"):  # those need no torch
        assert torch.cuda.max_memory_allocated() > 2**16, "nothing ran on the GPU"
    np.savez(work / "result.npz", **result)
