"""The one interface through which methods see a model."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from dntest.core.arrays import Array, Inputs, Outputs, batch_slices, flatten
from dntest.core.errors import DntestError
from dntest.data.images import ImageModality
from dntest.data.modality import Modality
from dntest.models.backend import Backend, Differentiable, Layered, Weigh, WeighTraces
from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from dntest.models.outputs import Reader, class_order, detect_output_kind
from dntest.models.preprocessing import ImagePreprocessor, TextPreprocessor

Objective = Callable[[Outputs], Outputs]
"""From a batch's outputs to the gradient, with respect to them, of whatever is being maximised."""

Able = TypeVar("Able", bound=Backend)


class Gradient(NamedTuple):
    outputs: Outputs
    gradient: Inputs


class Features(NamedTuple):
    maps: Array
    """(n, height, width, channels)."""
    gradient: Array


class Activations(NamedTuple):
    outputs: Outputs
    values: Array
    """(n, channels)."""


class ActivationGradient(NamedTuple):
    outputs: Outputs
    traces: Array
    gradient: Inputs


class Model:
    """Takes pixels in 0-1, or strings. A classifier gives logits, whatever it ends in. Always in inference mode."""

    def __init__(
        self, network: Backend, settings: ModelSettings, form: Modality, probe: Inputs, has_classes: bool
    ) -> None:
        """`probe` is a few real inputs, from which the kind of output is recognised."""
        self.network = network
        self.reopen: Callable[[], Backend] = lambda: open_backend(settings)
        self._has_classes = has_classes
        self.feeder: ImagePreprocessor | TextPreprocessor = TextPreprocessor(network.input_shape)
        if isinstance(form, ImageModality):
            assert settings.pixels is not None
            self.feeder = ImagePreprocessor(settings.pixels, form.shape, network.input_shape)
        self._form = form
        self._probe = self.feeder.feed(probe)
        self._feature_layers: dict[str | None, str] = {}
        self._trace_layers: dict[str | None, str] = {}
        self.head = network.expose_logits(self._probe) if has_classes else None
        raw = network.forward(self._probe)
        if not raw.size:
            raise DntestError(f"the model gives no outputs, but shape {raw.shape}. It must score each input.")
        self._raw_width = flatten(raw).shape[1]
        if not np.isfinite(raw).all():
            raise DntestError("the model gives NaN or infinity on the test data. Did its training diverge?")
        self.reader = Reader(detect_output_kind(raw, self.head, settings.outputs) if has_classes else None)
        self.width = self.reader.read(raw).shape[1]

    @property
    def has_gradients(self) -> bool:
        return isinstance(self.network, Differentiable) and isinstance(self._form, ImageModality)

    def copy(self) -> "Model":
        """With a network of its own, which the caller may train."""
        twin = copy.copy(self)
        twin.network = self.reopen()
        if self._has_classes:
            twin.network.expose_logits(self._probe)
        return twin

    def match_classes(self, own: Sequence[str], wanted: Sequence[str]) -> None:
        """From now on, give logits in the order of `wanted`."""
        if list(own) != list(wanted):
            order = class_order(own, wanted)
            self.reader, self.width = Reader(self.reader.kind, order), len(order)

    def predict(self, inputs: Inputs) -> Outputs:
        outputs = np.empty((len(inputs), self.width), dtype=np.float32)
        for rows in batch_slices(len(inputs), self._form.batch_size):
            raw = self.network.forward(self.feeder.feed(inputs[rows]))
            if (width := flatten(raw).shape[1]) != self._raw_width:
                raise DntestError(
                    f"the model gave {self._raw_width} outputs for each of {len(self._probe)} inputs, but {width} for "
                    f"each of {len(raw)}. It must give the same outputs for every batch."
                )
            outputs[rows] = self.reader.read(raw)
        return outputs

    def gradient(self, inputs: Inputs, objective: Objective) -> Gradient:
        """One batch's outputs, and each input's gradient, from a single pass."""
        network = self._able(Differentiable, "gradients")
        if not len(inputs):
            return Gradient(self.predict(inputs), inputs)
        raw, gradient = network.backward(self.feeder.feed(inputs), self.weigh(objective))
        return Gradient(self.reader.read(raw), self.feeder.pull(gradient))

    def jacobian(self, inputs: Inputs, weights: Array) -> Array:
        """For weights on the outputs of shape (n, count, outputs), each weighted sum's gradient: (n, count, ...)."""
        network, count = self._able(Differentiable, "gradients"), weights.shape[1]
        gradients = np.empty((len(inputs), count, *inputs.shape[1:]), dtype=np.float32)
        for rows in batch_slices(len(inputs), max(2, 2 * self._form.batch_size // count)):

            def weigh(raw: Array, own: Array = weights[rows]) -> Array:
                return np.stack([self.reader.pull(raw, own[:, at]) for at in range(count)], axis=1)

            found = network.jacobian(self.feeder.feed(inputs[rows]), weigh, count)
            for at in range(count):
                gradients[rows, at] = self.feeder.pull(found[:, at])
        return gradients

    def feature_layer(self, wanted: str | None = None) -> str:
        """The full name of a layer with a spatial output; by default, the end of the last convolution."""
        if wanted not in self._feature_layers:
            self._feature_layers[wanted] = self._able(Layered, "layers").feature_layer(self._probe, wanted)
        return self._feature_layers[wanted]

    def features(self, inputs: Inputs, layer: str, objective: Objective) -> Features:
        """One batch's feature maps at a layer that `feature_layer` named, and their gradient."""
        network = self._able(Layered, "layers")
        return Features(*network.layer_backward(self.feeder.feed(inputs), layer, self.weigh(objective)))

    def trace_layer(self, wanted: str | None = None) -> str:
        """The full name of any layer; by default, of the one that feeds the last weights."""
        if wanted not in self._trace_layers:
            self._trace_layers[wanted] = self._able(Layered, "layers").trace_layer(self._probe, wanted)
        return self._trace_layers[wanted]

    def traces(self, inputs: Inputs, *layers: str, scaled: bool = False) -> Activations:
        """The channels of layers that `trace_layer` named, each averaged over its positions.

        With `scaled`, a layer's output is first stretched to 0-1, for each input.
        """
        network = self._able(Layered, "layers")
        batches = (self.feeder.feed(inputs[rows]) for rows in batch_slices(len(inputs), self._form.batch_size))
        found = [network.traces(fed, layers, scaled) for fed in (batches if len(inputs) else [self._probe])]
        raw, values = (np.concatenate(parts)[: len(inputs)] for parts in zip(*found, strict=True))
        return Activations(self.reader.read(raw), values)

    def widths(self, layers: Iterable[str] | None = None) -> dict[str, int]:
        """The number of channels of these layers, by their full names. By default, of the hidden ones."""
        if layers is None:
            return {name: len(weights) for name, weights in self.neuron_layers().items()}
        network, names = self._able(Layered, "layers"), map(self.trace_layer, layers)
        return {name: network.traces(self._probe, [name], scaled=False)[1].shape[1] for name in names}

    def neuron_layers(self) -> dict[str, Array]:
        """The hidden layers, after their activations, with the mean incoming weight of each channel."""
        return self._able(Layered, "layers").neuron_layers(self._probe)

    def trace_gradient(self, inputs: Inputs, layers: Sequence[str], objective: WeighTraces) -> ActivationGradient:
        """`objective` maps one batch's outputs, and these layers' traces side by side, to its gradients by both."""

        def weigh(raw: Array, traces: Array) -> tuple[Array, Array]:
            by_outputs, by_traces = objective(self.reader.read(raw), traces)
            return self.reader.pull(raw, by_outputs), by_traces.astype(np.float32)

        if not len(inputs):
            return ActivationGradient(*self.traces(inputs, *layers), inputs)
        raw, traces, gradient = self._able(Layered, "layers").traces_backward(self.feeder.feed(inputs), layers, weigh)
        return ActivationGradient(self.reader.read(raw), traces, self.feeder.pull(gradient))

    def require_logits(self) -> None:
        if self.reader.kind != "logits" or self.network.forward(self._probe[:1]).size == 1:
            raise DntestError("needs a logit for each class, which this model does not give. Use `deepknn` or `vae`.")

    def thinned(self, inputs: Inputs, seed: int) -> Outputs:
        """One batch's outputs under one draw of the dropout masks."""
        return self.reader.read(self._able(Layered, "layers").thinned(self.feeder.feed(inputs), seed))

    def require(self, needs: Iterable[str]) -> None:
        for need, ability in (("gradients", Differentiable), ("layers", Layered)):
            if need in needs:
                self._able(ability, need)

    def weigh(self, objective: Objective) -> Weigh:
        return lambda raw: self.reader.pull(raw, objective(self.reader.read(raw)))

    def _able(self, ability: type[Able], need: str) -> Able:
        if not isinstance(self.network, ability):
            raise DntestError(
                f"needs {need}, which {self.network.kind} does not give. "
                "Test a `.keras` or `.h5` file instead, or choose what needs less: `dntest methods` lists it."
            )
        return self.network
