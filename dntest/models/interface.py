"""The one interface through which methods see a model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from dntest.arrays import Array, Inputs, Outputs, chunks
from dntest.data.images import Images
from dntest.errors import DntestError
from dntest.models.feeding import Feeder
from dntest.models.networks import Differentiable, Layered, Network, Weigh, WeighTraces
from dntest.models.outputs import Reader, class_order, recognise
from dntest.models.settings import ModelSettings

Objective = Callable[[Outputs], Outputs]
"""From a batch's outputs to the gradient, with respect to them, of whatever is being maximised."""

Able = TypeVar("Able", bound=Network)


class Gradient(NamedTuple):
    outputs: Outputs
    gradient: Inputs


class Features(NamedTuple):
    maps: Array
    """(n, height, width, channels)."""
    gradient: Array


class Traces(NamedTuple):
    outputs: Outputs
    values: Array
    """(n, channels)."""


class TraceGradient(NamedTuple):
    outputs: Outputs
    traces: Array
    gradient: Inputs


class Model:
    """Takes pixels in 0-1. A classifier gives logits, whatever it ends in. Always in inference mode."""

    def __init__(
        self, network: Network, settings: ModelSettings, form: Images, probe: Inputs, has_classes: bool
    ) -> None:
        """`probe` is a few real inputs, from which the kind of output is recognised."""
        assert settings.pixels is not None
        self.network = network
        self.feeder = Feeder(settings.pixels, form.shape, network.input_shape)
        self._form = form
        self._probe = self.feeder.feed(probe)
        self._trace_layers: dict[str | None, str] = {}
        self.head = network.expose_logits(self._probe) if has_classes else None
        raw = network.forward(self._probe)
        if not np.isfinite(raw).all():
            raise DntestError("the model gives NaN or infinity on the test data. Did its training diverge?")
        self.reader = Reader(recognise(raw, self.head, settings.outputs) if has_classes else None)
        self.width = self.reader.read(raw).shape[1]

    def match_classes(self, own: Sequence[str], wanted: Sequence[str]) -> None:
        """From now on, give logits in the order of `wanted`."""
        if list(own) != list(wanted):
            order = class_order(own, wanted)
            self.reader, self.width = Reader(self.reader.kind, order), len(order)

    def predict(self, inputs: Inputs) -> Outputs:
        outputs = np.empty((len(inputs), self.width), dtype=np.float32)
        for rows in chunks(len(inputs), self._form.batch_size):
            batch = inputs[rows[0] : rows[-1] + 1]
            outputs[rows] = self.reader.read(self.network.forward(self.feeder.feed(batch)))
        return outputs

    def gradient(self, inputs: Inputs, objective: Objective) -> Gradient:
        """One batch's outputs, and each input's gradient, from a single pass."""
        network = self._able(Differentiable, "gradients")
        if not len(inputs):
            return Gradient(self.predict(inputs), inputs)
        raw, gradient = network.backward(self.feeder.feed(inputs), self.weigh(objective))
        return Gradient(self.reader.read(raw), self.feeder.pull(gradient))

    def feature_layer(self, wanted: str | None = None) -> str:
        """The full name of a layer with a spatial output; by default, the end of the last convolution."""
        return self._able(Layered, "layers").feature_layer(self._probe, wanted)

    def features(self, inputs: Inputs, layer: str, objective: Objective) -> Features:
        """One batch's feature maps at a layer that `feature_layer` named, and their gradient."""
        network = self._able(Layered, "layers")
        return Features(*network.layer_backward(self.feeder.feed(inputs), layer, self.weigh(objective)))

    def trace_layer(self, wanted: str | None = None) -> str:
        """The full name of any layer; by default, of the one that feeds the last weights."""
        if wanted not in self._trace_layers:
            self._trace_layers[wanted] = self._able(Layered, "layers").trace_layer(self._probe, wanted)
        return self._trace_layers[wanted]

    def traces(self, inputs: Inputs, layer: str) -> Traces:
        """One batch at a layer that `trace_layer` named, with each channel averaged over its positions."""
        fed = self.feeder.feed(inputs) if len(inputs) else self._probe
        raw, values = self._able(Layered, "layers").traces(fed, layer)
        return Traces(self.reader.read(raw)[: len(inputs)], values[: len(inputs)])

    def neuron_layers(self) -> dict[str, Array]:
        """The hidden layers, after their activations, with the mean incoming weight of each channel."""
        return self._able(Layered, "layers").neuron_layers(self._probe)

    def trace_gradient(self, inputs: Inputs, layers: Sequence[str], objective: WeighTraces) -> TraceGradient:
        """`objective` maps one batch's outputs, and these layers' traces side by side, to its gradients by both."""

        def weigh(raw: Array, traces: Array) -> tuple[Array, Array]:
            by_outputs, by_traces = objective(self.reader.read(raw), traces)
            return self.reader.pull(raw, by_outputs), by_traces.astype(np.float32)

        if not len(inputs):
            return TraceGradient(
                self.predict(inputs), np.hstack([self.traces(inputs, one).values for one in layers]), inputs
            )
        raw, traces, gradient = self._able(Layered, "layers").traces_backward(self.feeder.feed(inputs), layers, weigh)
        return TraceGradient(self.reader.read(raw), traces, self.feeder.pull(gradient))

    def require_logits(self) -> None:
        if self.reader.kind != "logits" or self.network.forward(self._probe[:1]).size == 1:
            raise DntestError("needs a logit for each class, which this model does not give. Use `deepknn` or `vae`.")

    def thinned(self, inputs: Inputs, seed: int) -> Outputs:
        """One batch's outputs under one draw of the dropout masks."""
        return self.reader.read(self._able(Layered, "layers").thinned(self.feeder.feed(inputs), seed))

    def require(self, needs: Sequence[str]) -> None:
        for need, ability in (("gradients", Differentiable), ("layers", Layered)):
            if need in needs:
                self._able(ability, need)

    def weigh(self, objective: Objective) -> Weigh:
        return lambda raw: self.reader.pull(raw, objective(self.reader.read(raw)))

    def _able(self, ability: type[Able], need: str) -> Able:
        if not isinstance(self.network, ability):
            raise DntestError(
                f"needs {need}, which {self.network.kind} does not give. "
                "Test a `.keras` or `.h5` file instead, or remove this from the spec."
            )
        return self.network
