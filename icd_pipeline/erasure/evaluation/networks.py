"""The networks behind the quality metrics. Making one raises IcdError if it has no weights."""

import io
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache, partial
from itertools import groupby

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from icd_pipeline.detectors.common.checkpoints import read_tensors
from icd_pipeline.detectors.common.inputs import IMAGENET, Floats
from icd_pipeline.detectors.common.runtime import loading
from icd_pipeline.erasure.evaluation.settings import EvaluateSettings
from icd_pipeline.records import Pixels
from icd_pipeline.system.devices import best_device


class Network:
    name: str

    def __init__(self, settings: EvaluateSettings) -> None:
        self.device, self._bf16 = best_device().type, settings.precision == "bf16"

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch.no_grad(), torch.autocast(self.device, torch.bfloat16, enabled=self._bf16):
            yield


class Inception(Network):
    """torch-fidelity's, which matches the original FID down to its resizing."""

    name = "InceptionV3 (torch-fidelity)"

    def __init__(self, settings: EvaluateSettings) -> None:
        from torch_fidelity import feature_extractor_inceptionv3 as library

        super().__init__(settings)
        with loading("Inception's weights (evaluate.inception_weights takes a file)"):
            if settings.inception_weights:
                weights = read_tensors(settings.inception_weights)
            else:
                with redirect_stdout(sys.stderr):
                    weights = torch.hub.load_state_dict_from_url(
                        library.URL_INCEPTION_V3, check_hash=True, weights_only=True
                    )
            # The library unpickles whatever file it is given, so it gets one that we wrote.
            torch.save(weights, checked := io.BytesIO())
            checked.seek(0)
            self._model = library.FeatureExtractorInceptionV3("inception", ["2048"], checked)
        self._model.to(self.device)

    def __call__(self, images: Sequence[Pixels]) -> Floats:
        features = []
        for _, alike in groupby(images, key=np.shape):
            batch = torch.from_numpy(np.stack(list(alike))).to(self.device).permute(0, 3, 1, 2)
            with self.running():
                features += self._model(batch)
        return torch.cat(features).float().cpu().numpy()


class Squashing(Network):
    """Sees the whole image as a square: a crop would lose the corners, where marks are."""

    def __init__(self, settings: EvaluateSettings, name: str, side: int, load: Callable) -> None:
        super().__init__(settings)
        self.name, self._size = f"{name} at {side} px", (side, side)
        with loading(name):
            self._model = load(name).to(self.device).eval()

    def __call__(self, images: Sequence[Pixels]) -> Floats:
        method = Image.Resampling.BICUBIC
        squares = [np.array(Image.fromarray(image).resize(self._size, method)) for image in images]
        with self.running():
            output = self._model(torch.from_numpy(IMAGENET.batch(squares)).to(self.device))
        return getattr(output, "pooler_output", output).float().cpu().numpy()


def _dinov2(settings: EvaluateSettings) -> Squashing:
    from transformers import AutoModel

    load = partial(AutoModel.from_pretrained, dtype=torch.float32, use_safetensors=True)
    return Squashing(settings, settings.dinov2_model, settings.dinov2_side, load)


def _resnet(settings: EvaluateSettings) -> Squashing:
    """For tiny images, in which DINOv2 sees little but the blur."""
    import timm

    load = partial(timm.create_model, pretrained=True, num_classes=0)
    return Squashing(settings, settings.resnet_model, settings.resnet_side, load)


Features = Inception | Squashing
FEATURES: dict[str, Callable[[EvaluateSettings], Features]]
FEATURES = {"inception": Inception, "dinov2": _dinov2, "resnet": _resnet}


class ClipScore(Network):
    """100 × the cosine between image and caption, and at least 0."""

    def __init__(self, settings: EvaluateSettings) -> None:
        import open_clip

        super().__init__(settings)
        model = settings.clip_model or ""
        self.name = model.removeprefix("hf-hub:")
        with loading(f"the open_clip model {model}"):
            self._model, self._prepare = open_clip.create_model_from_pretrained(model)
            self._tokenize = open_clip.get_tokenizer(model)
        self._model.to(self.device).eval()
        # A benchmark scores the same captions under every method.
        self._text = lru_cache(maxsize=4096)(self._embed_texts)

    def _embed_texts(self, captions: tuple[str, ...]) -> Tensor:
        ids = self._tokenize(list(captions)).to(self.device)
        return self._model.encode_text(ids, normalize=True).float()

    def __call__(self, images: Sequence[Pixels], captions: Sequence[str]) -> list[float]:
        batch = torch.stack([self._prepare(Image.fromarray(image)) for image in images])
        with self.running():
            seen = self._model.encode_image(batch.to(self.device), normalize=True).float()
            return (100 * (seen * self._text(tuple(captions))).sum(1)).clamp(min=0).tolist()
