"""The backend for ONNX files, which gives predictions and activations but no gradients."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dntest.core.arrays import Array, flatten
from dntest.core.errors import DntestError, short_message
from dntest.data.resizing import Loader
from dntest.models.axes import Axes, AxisTracker
from dntest.models.backend import Backend, Head, Pooling
from dntest.models.config import ModelFile
from dntest.models.exported import as_input, import_runtime, in_fixed_batches, require_one
from dntest.models.layers import Layer, LayerKind
from dntest.models.ultralytics import read_export

EXTRA = "onnx", "onnx onnxruntime"
HEADS: dict[str, Head] = {"Softmax": "softmax", "LogSoftmax": "softmax", "Sigmoid": "sigmoid"}
AFTER_HEADS = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear", "Log", "Exp")
"""The nodes after a head that are removed with it."""
LOADERS: dict[str, Loader] = {"pytorch": "pillow", "tf2onnx": "keras"}
"""By the tool that exported the file."""
KINDS: dict[str, LayerKind] = {
    "Conv": "convolution",
    "Dropout": "dropout",
    "Identity": "container",
    "Softmax": "attention",
}
CHANNEL_AXIS_OF_WEIGHTS = {"Conv": 0, "Gemm": -1, "MatMul": -1}


def prepare(packages: Collection[str]) -> None:
    """Do nothing, since the runtime has no state to set up."""


def open_file(path: Path, settings: ModelFile) -> Backend | None:
    """Load an `.onnx` file, or a folder that holds one, with the files of its weights."""
    if not path.is_dir():
        return OnnxBackend(path, is_alone=True) if path.suffix.lower() == ".onnx" else None
    files = [] if (path / "saved_model.pb").exists() else sorted(path.glob("*.onnx"))
    if len(files) > 1:
        raise DntestError(f"the folder holds {len(files)} ONNX files. Name one, or give it a folder of its own.")
    return OnnxBackend(files[0], is_alone=False) if files else None


def wrap(loaded: Any, path: str | None, device: str | None) -> None:
    """Return None: a loader that makes a session returns a function that runs it."""


class Step(NamedTuple):
    """A node of the graph whose result depends on the input."""

    node: Any
    axes: Axes
    """They apply if the result is a batch of images."""


class OnnxBackend(Backend):
    kind = "an ONNX model"
    device = "cpu"

    def __init__(self, path: Path, is_alone: bool) -> None:
        self._onnx, self._runtime = (import_runtime(module, *EXTRA) for module in ("onnx", "onnxruntime"))
        try:
            self._model = self._onnx.load(path, format="protobuf", load_external_data=not is_alone)
        except Exception as error:  # Protobuf's errors, and ONNX's own.
            raise DntestError(f"this is not a whole ONNX model ({short_message(error)}). Export it again.") from error
        graph = self._model.graph
        if any(tensor.external_data for tensor in graph.initializer):
            raise DntestError(
                "its weights lie in another file, which DVC would not track and no promotion would copy. "
                "Put the two in a folder of their own, and name that."
            )
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in self._weights]
        export = read_export({entry.key: entry.value for entry in self._model.metadata_props})
        for kind, values in (("input", inputs), ("output", graph.output[: 1 if export.has_masks else None])):
            require_one(kind, [value.name for value in values])
        self._input, self._output, tensor = inputs[0].name, graph.output[0].name, inputs[0].type.tensor_type
        self._dtype = self._onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        sides = [side.dim_value if side.dim_value > 0 else None for side in tensor.shape.dim]
        self._batch_size, self.input_shape = next(iter(sides), None) or export.batch_size, tuple(sides[1:])
        self._sessions: dict[tuple[str, ...], Any] = {}
        self.published, self.layout = export.published, export.layout
        self.loader = export.loader or LOADERS.get(self._model.producer_name)
        for node in graph.node:
            if node.op_type == "DequantizeLinear" and self._output in node.output and node.input[1] in self._weights:
                self.output_step = float(self._onnx.numpy_helper.to_array(self._weights[node.input[1]]).max())

    def forward(self, x: Array) -> Array:
        return np.asarray(self._run(x, [self._output])[0], dtype=np.float32)

    def expose_logits(self, x: Array) -> Head | None:
        producers = {name: node for node in self._model.graph.node for name in node.output}
        node = producers.get(self._output)
        while node is not None and node.op_type in AFTER_HEADS:
            node = producers.get(node.input[0])
        if node is None or node.op_type not in HEADS:
            return None
        self._output = node.input[0]
        return HEADS[node.op_type]

    def layers(self, x: Array) -> list[Layer]:
        size = self._batch_size or 2  # With one input, a tensor without a batch axis could pass for one with it.
        steps, batch = self._steps, as_input(x[:1].repeat(size, axis=0), self._dtype)
        values = self._session([step.node.output[0] for step in steps.values()]).run(None, {self._input: batch})
        return [
            Layer(
                name,
                KINDS.get(step.node.op_type, "other"),
                _channels_last(value, step).shape[1:],
                self._means(step.node),
            )
            for (name, step), value in zip(steps.items(), values, strict=True)
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.ndim > 1 and len(value) == size
        ]

    def activations(self, x: Array, layers: Sequence[str], pooling: Pooling) -> tuple[Array, Sequence[Array]]:
        steps = [self._steps[name] for name in layers]
        outputs, *values = self._run(x, [self._output, *(step.node.output[0] for step in steps)])
        pooled = [_pooled(_channels_last(value, step), pooling) for value, step in zip(values, steps, strict=True)]
        return outputs.astype(np.float32), pooled

    @cached_property
    def _steps(self) -> dict[str, Step]:
        """The nodes that compute something from the input, in order, by name."""
        axes, steps = {self._input: 1 if self.input_shape[:1] in ((1,), (3,)) else 3}, {}
        tracker = AxisTracker(self._input, axes[self._input])
        for node in self._model.graph.node:
            known = [axes[name] for name in node.input if name in axes]
            if not known or node.op_type == "Shape" or (node.op_type in HEADS and self._output in node.input):
                continue
            axis = known[0]
            if node.op_type == "Conv":
                tracker.convolve(node.input[0], node.output[0], axis := 1)
            elif node.op_type == "Transpose":
                tracker.transpose(node.input[0], node.output[0], order := list(_attribute(node, "perm").ints))
                axis = order.index(axis) if len(order) == 4 else axis
            elif node.op_type not in ("Reshape", "Unsqueeze", "Einsum"):
                for output in node.output:
                    tracker.keep(node.input, output)
            axes |= dict.fromkeys(node.output, axis)
            name = node.name.strip("/")
            steps[name if name and name not in steps else node.output[0]] = Step(
                node, tracker.axes(node.output[0], axis or 1)
            )
        return steps

    def _means(self, node: Any) -> Array | None:
        """Return the mean incoming weight of each channel of a node that has weights."""
        if node.op_type not in CHANNEL_AXIS_OF_WEIGHTS:
            return None
        # The weights of a quantised model pass through a node first. Their means serve only to order neurons.
        quantised = {one.output[0]: one.input[0] for one in self._model.graph.node if one.op_type == "DequantizeLinear"}
        stored = quantised.get(node.input[1], node.input[1])
        if stored not in self._weights:
            return None
        weights = self._onnx.numpy_helper.to_array(self._weights[stored])
        axis = 0 if _attribute(node, "transB").i else CHANNEL_AXIS_OF_WEIGHTS[node.op_type]
        return np.asarray(flatten(np.moveaxis(weights, axis, 0)).mean(axis=1))

    def _run(self, x: Array, tensors: list[str]) -> list[Array]:
        session, x = self._session(distinct := list(dict.fromkeys(tensors))), as_input(x, self._dtype)
        try:
            found = in_fixed_batches(lambda batch: session.run(None, {self._input: batch}), x, self._batch_size)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise DntestError(f"the model failed on a batch of shape {x.shape} ({short_message(error)}).") from error
        return [found[distinct.index(name)] for name in tensors]

    def _session(self, tensors: list[str]) -> Any:
        """Return a session that gives these tensors. Each set has its own, since an output cannot be fused away."""
        if (key := tuple(tensors)) not in self._sessions:
            del self._model.graph.output[:]
            self._model.graph.output.extend(self._onnx.ValueInfoProto(name=name) for name in tensors)
            options = self._runtime.SessionOptions()
            options.log_severity_level = 4  # Its errors are raised too.
            try:
                self._sessions[key] = self._runtime.InferenceSession(
                    self._model.SerializeToString(), options, providers=["CPUExecutionProvider"]
                )
            except Exception as error:
                raise DntestError(f"ONNX Runtime cannot load the model ({short_message(error)}).") from error
        return self._sessions[key]


def _attribute(node: Any, name: str) -> Any:
    """Return a node's attribute, or one that holds zero and empty lists."""
    return next((one for one in node.attribute if one.name == name), type(node)().attribute.add())


def _channels_last(values: Array, step: Step) -> Array:
    return values.transpose(step.axes) if values.ndim == 4 else values


def _pooled(values: Array, pooling: Pooling) -> Array:
    values = values.astype(np.float32, copy=False)
    if pooling == "none":
        return values
    means: Array = values.mean(axis=tuple(range(1, values.ndim - 1)))
    if pooling == "mean":
        return means
    low, high = (reduce(flatten(values), axis=1, keepdims=True) for reduce in (np.min, np.max))
    return np.asarray((means - low) / np.where(high > low, high - low, 1))
