"""The example's LeNet-5 in other frameworks, with the same weights. Each skips a test if its extra is missing."""

from pathlib import Path

import pytest

LENET = """\
import torch
from torch import nn


class ChannelsLast(nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 3, 1).flatten(1)


def build():
    features = [nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(True), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(True)]
    head = [nn.Linear(400, 120), nn.ReLU(True), nn.Dropout(0.3), nn.Linear(120, 84), nn.ReLU(True), nn.Linear(84, 10)]
    return nn.Sequential(*features, nn.MaxPool2d(2), ChannelsLast(), *head, nn.Softmax(dim=1))


def load(path):
    (net := build()).load_state_dict(torch.load(path, weights_only=True))
    return net
"""


def torch_twin(lenet):
    torch = pytest.importorskip("torch", reason="the extra `torch` is not installed")
    exec(LENET, names := {})
    net = names["build"]()
    with torch.no_grad():
        for parameter, weights in zip(net.parameters(), lenet.get_weights(), strict=True):
            parameter.copy_(torch.tensor(weights.transpose(3, 2, 0, 1) if weights.ndim == 4 else weights.T))
    return net


def save_onnx(lenet, path, batch="n", channels_first=True, **options):
    """Write the example's LeNet-5 node by node, as an exporter would."""
    onnx = pytest.importorskip("onnx", reason="the extra `onnx` is not installed")
    nodes, weights = [], []

    def add(kind, *arrays, name=None, **attributes):
        constants = [onnx.numpy_helper.from_array(one, f"w{len(weights) + index}") for index, one in enumerate(arrays)]
        inputs = [nodes[-1].output[0] if nodes else "x", *(one.name for one in constants)]
        nodes.append(
            onnx.helper.make_node(kind, inputs, [f"t{len(nodes)}"], name or f"/{kind}_{len(nodes)}", **attributes)
        )
        weights.extend(constants)

    if not channels_first:
        add("Transpose", perm=[0, 3, 1, 2])
    for name, padding in (("conv1", 2), ("conv2", 0)):
        kernel, bias = lenet.get_layer(name).get_weights()
        add("Conv", kernel.transpose(3, 2, 0, 1), bias, pads=[padding] * 4)
        add("Relu", name=f"/features/{name}")
        add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    add("Transpose", perm=[0, 2, 3, 1])
    add("Flatten")
    for layer, activation in zip(lenet.layers[-3:], ("Relu", "Relu", "Softmax"), strict=True):
        add("Gemm", layer.get_weights()[0].T, layer.get_weights()[1], transB=1)
        add(activation)
    shapes = {"x": [batch, 1, 28, 28] if channels_first else [batch, 28, 28, 1], nodes[-1].output[0]: [batch, 10]}
    first, last = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, one) for name, one in shapes.items()
    )
    graph = onnx.helper.make_graph(nodes, "lenet", [first], [last], weights)
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=9), path, **options
    )
    return path


def save_tflite(lenet, path, quantised_on=None):
    pytest.importorskip("ai_edge_litert", reason="the extra `tflite` is not installed")
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(lenet)
    if quantised_on is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([image[None]] for image in quantised_on)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    Path(path).write_bytes(converter.convert())
    return path
