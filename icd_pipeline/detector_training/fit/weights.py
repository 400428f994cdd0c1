"""Where a fit's network comes from, and the ONNX file that it becomes."""

import io
import warnings

import onnx
import torch

from icd_pipeline.detector_training.fit.settings import FitSettings
from icd_pipeline.detectors.common.runtime import existing, loading
from icd_pipeline.detectors.heatmap.detector import BUNDLED
from icd_pipeline.detectors.heatmap.model_file import METADATA_KEY, ModelInfo, read_info
from icd_pipeline.detectors.heatmap.network import HeatmapNetwork, read_weights


def starting_network(settings: FitSettings, concepts: list[str]) -> tuple[HeatmapNetwork, str]:
    """The network and its backbone's name. A concept that `init` knows keeps its head."""
    if settings.backbone:
        return HeatmapNetwork(settings.backbone, len(concepts), pretrained=True), settings.backbone
    path = existing(settings.init or BUNDLED, "fit.init")
    info = read_info(path)
    network = HeatmapNetwork(info.backbone, len(concepts), pretrained=False)
    with loading(path):
        weights = read_weights(path, network)
        for name in ("head.weight", "head.bias"):
            known = dict(zip(info.concepts, weights[name].chunk(len(info.concepts)), strict=True))
            fresh = zip(concepts, network.state_dict()[name].chunk(len(concepts)), strict=True)
            weights[name] = torch.cat([known.get(concept, part) for concept, part in fresh])
        network.load_state_dict(weights)
    return network, info.backbone


def known_concepts(settings: FitSettings) -> list[str]:
    """Those that the starting network can already find."""
    return [] if settings.backbone else list(read_info(settings.init or BUNDLED).concepts)


def to_onnx(network: HeatmapNetwork) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter takes a second; its successor takes twenty, and renames weights.
        torch.onnx.export(
            network.eval(),
            (torch.zeros(1, 64, 96, 3, dtype=torch.uint8),),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=17,
            do_constant_folding=False,
            input_names=["pixels"],
            output_names=["logits"],
            dynamic_axes={
                "pixels": {0: "batch", 1: "height", 2: "width"},
                "logits": {0: "batch", 2: "rows", 3: "columns"},
            },
        )
    return file.getvalue()


def with_info(model: bytes, info: ModelInfo) -> bytes:
    """The ONNX model with `info` in its metadata."""
    parsed = onnx.load_model_from_string(model)
    onnx.helper.set_model_props(parsed, {METADATA_KEY: info.model_dump_json()})
    return parsed.SerializeToString()
