"""A float network as one of 8-bit integers, which a CPU runs about twice as fast."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from icd_pipeline.detector_training.fit.rounding import input_moments, rounded
from icd_pipeline.detectors.common.runtime import open_session
from icd_pipeline.detectors.heatmap.model_file import FLOAT_PREFIX
from icd_pipeline.detectors.heatmap.network import MEAN, SPREAD
from icd_pipeline.records import Pixels

HEAD = "/head/Conv"  # stays in floats, so that confidences are not in steps
# Quantised so, the normalised image is its own bytes again.
AS_BYTES = {"scale": np.array(1 / SPREAD, np.float32), "zero_point": np.array(MEAN, np.uint8)}
MOST_GAIN = 32  # for a channel that is all but dead
TOP_LEVEL = 64  # of a weight, under onnxruntime's `reduce_range`
LONGEST_FILTER = 1024  # weights; longer ones are rounded plainly, as the cost goes by the square
JOINTS = ("Relu", "Add")
# These stay in floats, so integers between them would cost accuracy and save no time.
SMOOTH = {"Sigmoid", "HardSigmoid", "HardSwish", "Erf"}


def to_int8(model: bytes, images: Sequence[Pixels]) -> bytes:
    """The model in integers, if it suits them. `images`, in multiples of 32, set the ranges.

    The float weights stay in the file, unused by its graph, for torch: on a GPU and in later fits.
    """
    network = onnx.load_model_from_string(model)
    if any(node.op_type in SMOOTH for node in network.graph.node):
        return model
    floats = onnx.load_model_from_string(model).graph.initializer
    _even_out_channels(network, images)
    _round_filters(network, images)
    _add_fourth_colour(network)
    with TemporaryDirectory() as folder:
        logging.disable(logging.WARNING)  # it advises steps that this graph does not need
        try:
            quantize_static(
                network,
                Path(folder, "int8.onnx"),
                _Inputs(images),
                op_types_to_quantize=["Conv", "Add", "Relu", "Resize"],
                nodes_to_exclude=[HEAD],
                per_channel=True,
                # Without VNNI, pairs of products are summed in 16 bits, which full bytes overflow.
                reduce_range=True,
                activation_type=QuantType.QUInt8,
                extra_options={"TensorQuantOverrides": {_stem(network).input[0]: [AS_BYTES]}},
            )
        finally:
            logging.disable(logging.NOTSET)
        quantised = onnx.load(Path(folder, "int8.onnx"))
    _read_bytes_as_they_are(quantised)
    for tensor in floats:
        tensor.name = FLOAT_PREFIX + tensor.name
    quantised.graph.initializer.extend(floats)
    return quantised.SerializeToString()


class _Inputs(CalibrationDataReader):
    def __init__(self, images: Sequence[Pixels]) -> None:
        self._feeds = (
            {"pixels": cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)[None]} for image in images
        )

    def get_next(self) -> Any:
        return next(self._feeds, None)


def _even_out_channels(network: onnx.ModelProto, images: Sequence[Pixels]) -> None:
    """Scale weak channels up where they are written, and the weights that read them down.

    The result is the same in floats. In bytes, where all channels share one range, it is nearer.
    """
    convs = [node for node in network.graph.node if node.op_type == "Conv"]
    tensors = {tensor.name: tensor for tensor in network.graph.initializer}
    streams = _streams(network)
    peaks = _channel_peaks(network, [name for stream in streams for name in stream], images)
    for stream in streams:
        writers = [node for node in convs if node.output[0] in stream]
        readers = [tensors[node.input[1]] for node in convs if node.input[0] in stream]
        peak = np.max([peaks[name] for name in stream], axis=0)
        # A dense filter pays for even inputs with uneven weights, so the two meet halfway.
        power = 1 if all(weights.dims[1] == 1 for weights in readers) else 0.5
        gain = (peak.max() / peak.clip(peak.max() / MOST_GAIN)) ** power
        for name in (name for writer in writers for name in writer.input[1:]):
            _scale(tensors[name], gain, axis=0)
        for weights in readers:
            _scale(weights, 1 / gain, axis=0 if weights.dims[1] == 1 else 1)


def _streams(network: onnx.ModelProto) -> list[list[str]]:
    """Groups of maps that ReLUs and sums join, and that only plain convolutions write or read."""
    nodes = network.graph.node
    stream_of: dict[str, set[str]] = {}
    for node in nodes:
        joined = [name for name in node.input if node.op_type in JOINTS]
        stream = {*node.output}.union(*(stream_of.get(name, {name}) for name in joined))
        stream_of.update(dict.fromkeys(stream, stream))
    depths = {tensor.name: tensor.dims[1:2] for tensor in network.graph.initializer}
    barred = {network.graph.output[0].name}
    for node in nodes:
        groups = next((field.i for field in node.attribute if field.name == "group"), 1)
        is_plain = node.op_type == "Conv" and (groups == 1 or depths[node.input[1]] == [1])
        if not is_plain and node.op_type not in JOINTS:
            barred.update(node.input, node.output)
    streams = {tuple(sorted(stream)) for stream in stream_of.values() if not stream & barred}
    return [list(stream) for stream in sorted(streams)]


def _channel_peaks(
    network: onnx.ModelProto, names: list[str], images: Sequence[Pixels]
) -> dict[str, np.ndarray]:
    peaks = dict.fromkeys(names, np.array(1e-6))
    for maps in _inner_maps(network, names, images):
        peaks = {name: np.maximum(peaks[name], np.abs(maps[name]).max((0, 2, 3))) for name in names}
    return peaks


def _round_filters(network: onnx.ModelProto, images: Sequence[Pixels]) -> None:
    convs = [node for node in network.graph.node if node.op_type == "Conv" and node.name != HEAD]
    tensors = {tensor.name: tensor for tensor in network.graph.initializer}
    convs = [node for node in convs if np.prod(tensors[node.input[1]].dims[1:]) <= LONGEST_FILTER]
    filters = {node.name: numpy_helper.to_array(tensors[node.input[1]]) for node in convs}
    moments = dict.fromkeys(filters, np.array(0.0))
    for maps in _inner_maps(network, sorted({node.input[0] for node in convs}), images):
        for node in convs:
            moments[node.name] = moments[node.name] + input_moments(
                maps[node.input[0]], filters[node.name]
            )
    for node in convs:
        weights = rounded(filters[node.name], moments[node.name], TOP_LEVEL)
        tensors[node.input[1]].CopyFrom(numpy_helper.from_array(weights, node.input[1]))


def _inner_maps(
    network: onnx.ModelProto, names: list[str], images: Sequence[Pixels]
) -> Iterator[dict[str, np.ndarray]]:
    """For each image, the network's maps of those names."""
    probe = onnx.ModelProto()
    probe.CopyFrom(network)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(probe.SerializeToString())
    for image in images:
        yield dict(zip(names, session.run(names, {"pixels": image[None]}), strict=True))


def _scale(tensor: TensorProto, factors: np.ndarray, axis: int) -> None:
    scaled = (numpy_helper.to_array(tensor).swapaxes(axis, -1) * factors).swapaxes(axis, -1)
    tensor.CopyFrom(numpy_helper.from_array(scaled.astype(np.float32), tensor.name))


def _add_fourth_colour(network: onnx.ModelProto) -> None:
    """A blank one, with no weight: onnxruntime's fast kernels take channels in fours."""
    graph = network.graph
    name = _stem(network).input[1]
    weights = next(tensor for tensor in graph.initializer if tensor.name == name)
    wider = np.pad(numpy_helper.to_array(weights), ((0, 0), (0, 1), (0, 0), (0, 0)))
    weights.CopyFrom(numpy_helper.from_array(wider, weights.name))
    graph.input[0].type.tensor_type.shape.dim[3].dim_value = 4


def _read_bytes_as_they_are(network: onnx.ModelProto) -> None:
    """Cut out the way to floats and back to the same bytes, which takes a tenth of a pass."""
    writer_of = {name: node for node in network.graph.node for name in node.output}
    dequantise = writer_of[_stem(network).input[0]]
    transpose = writer_of[writer_of[dequantise.input[0]].input[0]]
    transpose.input[0], dequantise.input[0] = "pixels", transpose.output[0]
    del network.graph.value_info[:]  # it has the transposed image down as floats
    needed = {network.graph.output[0].name}
    for node in list(reversed(network.graph.node)):
        if needed.isdisjoint(node.output):
            network.graph.node.remove(node)
        else:
            needed.update(node.input)


def _stem(network: onnx.ModelProto) -> onnx.NodeProto:
    return next(node for node in network.graph.node if node.op_type == "Conv")
