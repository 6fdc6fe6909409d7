"""Small ONNX graphs, written node by node."""

import numpy as np
import pytest

from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend

onnx = pytest.importorskip("onnx", reason="the extra `onnx` is not installed")


class Graph:
    def __init__(self, *shape):
        self.shape, self.nodes, self.weights = shape, [], []

    def add(self, kind, *inputs, **attributes):
        """Add a node, and return its name. An input is a name or a constant, and the graph's own is `x`."""
        names = []
        for given in inputs:
            if not isinstance(given, str):
                self.weights.append(onnx.numpy_helper.from_array(np.asarray(given), f"w{len(self.weights)}"))
            names.append(given if isinstance(given, str) else self.weights[-1].name)
        self.nodes.append(onnx.helper.make_node(kind, names, [name := f"t{len(self.nodes)}"], name, **attributes))
        return name

    def save(self, path, *outputs, **metadata):
        """Write the graph. By default its output is the last node's."""
        helper = onnx.helper
        ends = [helper.make_tensor_value_info(name, 1, None) for name in outputs or self.nodes[-1].output]
        graph = helper.make_graph(
            self.nodes, "net", [helper.make_tensor_value_info("x", 1, self.shape)], ends, self.weights
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        onnx.save(model, path)
        return path


def opened(path):
    return open_backend(ModelSettings(path=str(path)))
