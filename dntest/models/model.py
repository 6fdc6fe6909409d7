"""The one interface through which methods see a model."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dntest.core.arrays import Array, Inputs, Outputs, batch_slices, flatten
from dntest.core.errors import DntestError
from dntest.data.images import ImageModality
from dntest.data.modality import Modality
from dntest.data.texts import PAIR
from dntest.models.backend import Backend, CallableBackend, Capability, Head, Pooling
from dntest.models.config import ModelSettings, Scaling
from dntest.models.layers import Layer, as_maps, cam_layer, embedding_layer, encoder_layer, hidden_layers
from dntest.models.outputs import ReadsOutputs, probe_outputs, sums_to_one
from dntest.models.preprocessing import ImagePreprocessor, TextPreprocessor

Objective = Callable[[Outputs], Outputs]
"""Maps a batch's outputs to the gradient, with respect to them, of the quantity to maximise."""

CAPABILITIES: dict[str, tuple[Capability, ...]] = {
    "activations": ("activations",),
    "dropout": ("dropout",),
    "flipout": ("flipout",),
    "gradients": ("gradients",),
    "layers": ("activations", "gradients"),
    "training": ("training",),
}
"""The backend capabilities that each of a method's `needs` requires."""
DROPOUT_TRIALS = 30


class Gradient(NamedTuple):
    outputs: Outputs
    gradient: Inputs


class Features(NamedTuple):
    maps: Array
    """A layer's output, of shape (n, height, width, channels)."""
    gradient: Array


class Activations(NamedTuple):
    outputs: Outputs
    values: Array
    """The mean activation of each channel, of shape (n, channels)."""


class ActivationGradient(NamedTuple):
    outputs: Outputs
    traces: Array
    gradient: Inputs


class LayerOutput(NamedTuple):
    """Names what `Model.traces` gives for one layer."""

    name: str
    scaled: bool = False


class KnownBatch(NamedTuple):
    """A batch that has been through the model already."""

    inputs: Inputs
    outputs: Outputs
    activations: Mapping[LayerOutput, Array]


def _scaling(backend: Backend, settings: ModelSettings, form: ImageModality) -> Scaling:
    if settings.transform and form.own_transform.scales:
        own, stated = Scaling.model_validate(form.own_transform.scaling), settings.pixels
        if stated and not own.is_close_to(stated):
            raise DntestError(f"{settings.transform} does the scaling, and `pixels` states another. Remove `pixels`.")
        return own
    if not (pixels := settings.pixels or backend.published.pixels):
        why = f"{settings.transform} does no scaling" if settings.transform else "it does not say how it is fed"
        raise DntestError(f"{why}, so it needs `pixels`. `dntest init` can find out.")
    return Scaling.model_validate(pixels)


class Model:
    """A model in inference mode, which takes pixels in 0-1 or strings. A classifier always returns logits."""

    def __init__(
        self, backend: Backend, settings: ModelSettings, form: Modality, probe: Inputs, task: ReadsOutputs
    ) -> None:
        """Wrap a backend. `probe` is a few real inputs, which are used to detect the kind of output and the layers."""
        self.network, self.form = backend, form
        self._known: KnownBatch | None = None
        self.classes: Sequence[str] = ()
        """The model's own classes, in the order of its raw outputs."""
        self.feeder: ImagePreprocessor | TextPreprocessor = TextPreprocessor(backend.input_shape)
        self.scaling: Scaling | None = None
        if isinstance(form, ImageModality):
            if form.transform and isinstance(backend, CallableBackend) and form.own_transform.levels.channels_first:
                backend.input_shape = form.shape[2], None, None
            self.scaling = _scaling(backend, settings, form)
            self.feeder = ImagePreprocessor(self.scaling, form.shape, backend.input_shape)
        elif not backend.takes_pairs and any(PAIR in text for text in probe):
            raise DntestError(
                f"the data holds pairs of texts, and {backend.kind} takes one text. Name a function under `load` "
                "that hands it both, or name the one column that it reads under the data's `inputs`."
            )
        self._probe = self.feeder.feed(probe)
        self.reader = task.output_format.adapter(backend, self._probe, settings)
        self._raw = probe_outputs(backend, self._probe)[:1].copy()

    @property
    def width(self) -> int:
        """The number of outputs for each input, which for a classifier is the number of classes."""
        return self.reader.read(self._raw).size

    @property
    def class_count(self) -> int | None:
        """The number of classes. A detector that gives only its detections does not show it."""
        return self.reader.class_count(self._raw)

    @property
    def head(self) -> Head | None:
        return self.reader.head

    @property
    def has_gradients(self) -> bool:
        return self.network.has("gradients") and isinstance(self.form, ImageModality)

    def meets(self, needs: Iterable[str]) -> bool:
        return all(self.network.has(one) for need in needs for one in CAPABILITIES.get(need, ()))

    def require(self, needs: Iterable[str]) -> None:
        """Raise `DntestError` unless the backend can meet these needs of a method."""
        for capability in sorted({one for need in needs for one in CAPABILITIES.get(need, ())}):
            self.network.require(capability)
            if capability == "dropout" and not self._varies_with_dropout():
                raise DntestError(
                    "the model's dropout changes none of its outputs, as when it lies in a branch that runs only in "
                    "training. Use `shifts` or `ensemble` instead."
                )

    def _varies_with_dropout(self) -> bool:
        first = self.network.sample_dropout(self._probe, 0)
        others = (self.network.sample_dropout(self._probe, seed) for seed in range(1, DROPOUT_TRIALS))
        return any(not np.array_equal(first, other, equal_nan=True) for other in others)

    @cached_property
    def gives_log_probabilities(self) -> bool:
        """Whether a classifier keeps a softmax or log-softmax that cannot be removed, which hides its logits' sum."""
        if self.reader.kind is None or self.reader.is_dense or self._raw.size == 1:
            return False
        raw = flatten(self.network.forward(self._probe))
        if self.reader.kind == "probabilities":
            return sums_to_one(raw, self.network.output_step)
        return np.allclose(np.logaddexp.reduce(raw, axis=1), 0, atol=1e-3)

    def require_logits(self) -> None:
        if self.reader.kind != "logits" or self._raw.size == 1 or self.gives_log_probabilities:
            raise DntestError("needs a logit for each class, which this model does not give. Use `deepknn` or `vae`.")

    def has_weights_of(self, other: "Model") -> bool:
        """Return whether the two networks give the same outputs on the same values, however each is usually fed."""
        with suppress(DntestError):
            takes_them = self.network.input_shape == other.network.input_shape
            return takes_them and np.array_equal(self.network.forward(x := other._probe), other.network.forward(x))
        return False

    def reopen(self) -> Backend:
        return self.network.reopen()

    def copy(self, seed: int | None = None) -> "Model":
        """Return a freshly loaded copy, which the caller may train. `seed` fixes its dropout during training."""
        clone = copy.copy(self)
        clone.network, clone._known = self.network.clone(seed), None
        if self.head:
            clone.network.expose_logits(self._probe)
        return clone

    def match_classes(self, own: Sequence[str], wanted: Sequence[str]) -> None:
        """From now on, give the logits in the order of `wanted`."""
        self.reader, self.classes = self.reader.reordered(own, wanted), own

    def predict(self, inputs: Inputs) -> Outputs:
        if known := self._recall(inputs, ()):
            return known.outputs.copy()
        batches = (self.feeder.feed(inputs[rows]) for rows in batch_slices(len(inputs), self.form.batch_size))
        pieces = [self._read(self.network.forward(x)) for x in batches] or [self.reader.read(self._raw)[:0]]
        return np.concatenate(pieces, dtype=np.float32)

    def outputs_and_activations(
        self, inputs: Inputs, layers: Sequence[LayerOutput]
    ) -> tuple[Outputs, dict[LayerOutput, Array]]:
        """Return one batch's outputs and these activations. Scaled and unscaled activations take a pass each."""
        if not layers:
            return self.predict(inputs), {}
        found: dict[LayerOutput, Array] = {}
        for scaled in sorted({layer.scaled for layer in layers}):
            own = [layer for layer in layers if layer.scaled == scaled]
            names = [layer.name for layer in own]
            raw, values = self.network.activations(self.feeder.feed(inputs), names, "scaled" if scaled else "mean")
            found |= zip(own, values, strict=True)
        return np.asarray(self._read(raw), dtype=np.float32), found

    @contextmanager
    def knowing(self, batch: KnownBatch) -> Iterator[None]:
        """Within the block, `predict` and `traces` answer for this batch without running the network."""
        self._known = batch._replace(inputs=batch.inputs.copy())  # A method may change its inputs in place.
        try:
            yield
        finally:
            self._known = None

    def _recall(self, inputs: Inputs, layers: Iterable[LayerOutput]) -> KnownBatch | None:
        known = self._known
        has_layers = known and all(layer in known.activations for layer in layers)
        return known if known and has_layers and np.array_equal(inputs, known.inputs) else None

    def _read(self, raw: Array) -> Outputs:
        if raw[0].size != self._raw.size:
            raise DntestError(
                f"the model gave {self._raw.size} outputs for each of {len(self._probe)} inputs, but {raw[0].size} "
                f"for each of {len(raw)}. It must give the same outputs for every batch."
            )
        return self.reader.read(raw)

    def thinned(self, inputs: Inputs, seed: int) -> Outputs:
        """Return one batch's outputs with Monte Carlo dropout, under the masks that `seed` draws."""
        return self.reader.read(self.network.sample_dropout(self.feeder.feed(inputs), seed))

    def weigh(self, objective: Objective) -> Callable[[Array], Array]:
        """Return a function from the backend's raw outputs to the objective's gradient with respect to them."""
        return lambda raw: self.reader.pull(raw, objective(self.reader.read(raw)))

    def gradient(self, inputs: Inputs, objective: Objective) -> Gradient:
        """Return one batch's outputs and the objective's gradient with respect to each input, from a single pass."""
        outputs, _, gradient = self.trace_gradient(inputs, (), lambda outputs, none: (objective(outputs), none))
        return Gradient(outputs, gradient)

    def jacobian(self, inputs: Inputs, weights: Array) -> Array:
        """Return the gradients of weighted sums of the outputs, as (n, count, ...) for weights (n, count, outputs)."""
        count = weights.shape[1]
        gradients = np.empty((len(inputs), count, *inputs.shape[1:]), dtype=np.float32)
        for rows in batch_slices(len(inputs), max(2, 2 * self.form.batch_size // count)):

            def cotangents(raw: Array, own: Array = weights[rows]) -> Array:
                return np.stack([self.reader.pull(raw, own[:, index]) for index in range(count)], axis=1)

            found = self.network.jacobian(self.feeder.feed(inputs[rows]), cotangents, count)
            for index in range(count):
                gradients[rows, index] = self.feeder.pull(found[:, index])
        return gradients

    def feature_layer(self, wanted: str | None = None) -> str:
        """Return the full name of a layer with a spatial output: by default, the features that are pooled."""
        return cam_layer(self._layers, self._or_encoder(wanted))

    def feature_maps(self, inputs: Inputs, layer: str) -> Array:
        """Return one batch's whole output at a layer that `feature_layer` named."""
        return as_maps(self.network.activations(self.feeder.feed(inputs), [layer], "none")[1][0], self._layers, layer)

    def features(self, inputs: Inputs, layer: str, objective: Objective) -> Features:
        """Return `feature_maps` together with the objective's gradient with respect to them."""
        x = self.feeder.feed(inputs)
        _, activations, gradient = self.network.vjp(x, lambda raw: [self.weigh(objective)(raw)], wrt=layer)
        return Features(*(as_maps(one, self._layers, layer) for one in (activations[-1], gradient)))

    def trace_layer(self, wanted: str | None = None) -> str:
        """Return the full name of a layer to take activations from: by default, the input to the last weights."""
        return embedding_layer(self._layers, self._or_encoder(wanted))

    @cached_property
    def embedding_layer(self) -> LayerOutput | None:
        """The default of `trace_layer`, or None for a model that shows no hidden layer."""
        with suppress(DntestError):
            return LayerOutput(self.trace_layer()) if self.meets(["activations"]) else None
        return None

    def _or_encoder(self, wanted: str | None) -> str | None:
        return encoder_layer(self._layers) if wanted is None and self.reader.is_dense else wanted

    def traces(self, inputs: Inputs, *layers: str, scaled: bool = False) -> Activations:
        """Return the outputs, and the activations of these layers: each channel's mean, concatenated.

        With `scaled`, each layer's output is first min-max scaled to 0-1, per input.
        """
        wanted = [LayerOutput(name, scaled) for name in layers]
        if known := self._recall(inputs, wanted):
            return Activations(known.outputs.copy(), np.hstack([known.activations[one] for one in wanted]))
        batches = (self.feeder.feed(inputs[rows]) for rows in batch_slices(len(inputs), self.form.batch_size))
        pooling: Pooling = "scaled" if scaled else "mean"
        found = [self.network.activations(x, layers, pooling) for x in (batches if len(inputs) else [self._probe])]
        raw, values = np.concatenate([one[0] for one in found]), np.block([list(one[1]) for one in found])
        return Activations(self.reader.read(raw[: len(inputs)]), values[: len(inputs)])

    def trace_gradient(
        self, inputs: Inputs, layers: Sequence[str], objective: Callable[[Outputs, Array], tuple[Outputs, Array]]
    ) -> ActivationGradient:
        """Like `gradient`, for an objective that takes the outputs and activations, and returns both gradients."""
        self.network.require("gradients")

        def concatenated(raw: Array, activations: Sequence[Array]) -> Array:
            return np.hstack([np.empty((len(raw), 0), np.float32), *activations])

        def cotangent(raw: Array, *activations: Array) -> list[Array]:
            output_gradient, activation_gradient = objective(self.reader.read(raw), concatenated(raw, activations))
            ends = np.cumsum([one.shape[1] for one in activations], dtype=np.intp)
            return [
                self.reader.pull(raw, output_gradient),
                *np.split(activation_gradient.astype(np.float32), ends, axis=1)[:-1],
            ]

        if not len(inputs):
            traces = np.empty((0, sum(self.widths(layers).values())), np.float32)
            return ActivationGradient(self.predict(inputs), traces, inputs)
        raw, activations, gradient = self.network.vjp(self.feeder.feed(inputs), cotangent, layers)
        return ActivationGradient(self.reader.read(raw), concatenated(raw, activations), self.feeder.pull(gradient))

    def widths(self, layers: Iterable[str] | None = None) -> dict[str, int]:
        """Return the number of channels of these layers, by their full names. By default, of the hidden layers."""
        names = list(self.neuron_layers() if layers is None else map(self.trace_layer, layers))
        return {name: [layer for layer in self._layers if layer.name == name][-1].shape[-1] for name in names}

    def neuron_layers(self) -> dict[str, Array]:
        """Return each hidden layer's mean incoming weight for each channel, by the name of its activation."""
        pairs = hidden_layers(self._layers)
        return {end.name: np.resize(np.asarray(start.mean_weights), end.shape[-1]) for start, end in pairs}

    @cached_property
    def _layers(self) -> list[Layer]:
        return self.network.layers(self._probe[:1])
