"""Training a private copy of a user's Keras model, in place, so that any architecture works."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dntest.core.arrays import Array, Labels, Outputs
from dntest.core.console import track
from dntest.core.errors import DntestError
from dntest.data.suites import Suite
from dntest.models.config import Training
from dntest.models.model import Model
from dntest.models.tensorflow import keras, paired, tf
from dntest.models.tensorflow.function import signature
from dntest.models.tensorflow.keras_backend import KerasBackend

LossGradient = Callable[[Outputs, Labels], Outputs]


def keras_network(model: Model) -> KerasBackend:
    model.require(["layers"])
    assert isinstance(model.network, KerasBackend)
    return model.network


def require_copies(model: Model) -> None:
    """That can be trained without touching the model itself."""
    own = keras_network(model).model
    if not own.trainable_weights:
        raise DntestError(
            "every layer of the model is frozen, so nothing can be trained. Save it with its head trainable. "
            "An ensemble can also list trained models, under `uncertainty.ensemble.paths`."
        )
    if getattr(model.reopen(), "model", None) is own:
        raise DntestError("this trains copies of the model, so `model.load` must build a new one at each call.")


def tensor_of(weight: Any) -> Any:
    """The `tf.Variable` behind a weight of either Keras."""
    return weight if isinstance(weight, tf.Variable) else weight.value


def reinitialise(model: Model, random: np.random.Generator) -> None:
    """Forget what the trainable layers have learnt. Frozen layers, such as a pretrained base, keep it."""
    network = keras_network(model)
    trainable = {id(weight) for weight in network.model.trainable_weights}
    seen = set()
    for layer in [*network.layers.values(), network.model]:
        for weight in layer.weights:
            if id(weight) in seen:
                continue
            seen.add(id(weight))
            role = weight.name.rpartition("/")[2].partition(":")[0]
            initializer = getattr(layer, f"{role}_initializer", None)
            if layer.trainable and hasattr(initializer, "get_config"):
                weight.assign(_reseeded(initializer, random)(weight.shape, dtype=weight.dtype))
            elif id(weight) in trainable:
                # With no initializer to ask, shuffling keeps the scale and loses the knowledge.
                weight.assign(random.permutation(weight.numpy().ravel()).reshape(weight.shape))


def _reseeded(initializer: Any, random: np.random.Generator) -> Any:
    config = initializer.get_config()
    if "seed" in config:
        config["seed"] = int(random.integers(2**31))
    return type(initializer).from_config(config)


def train(
    model: Model,
    data: Suite,
    loss_gradient: LossGradient,
    settings: Training,
    random: np.random.Generator,
    description: str,
    extra_variables: Sequence[Any] = (),
    penalty: Callable[[], Any] = lambda: 0.0,
) -> None:
    network = keras_network(model)
    variables = [*map(tensor_of, network.model.trainable_weights), *extra_variables]
    optimizer = keras.optimizers.Adam(settings.learning_rate)
    optimizer.build(variables)

    def weigh(raw: Array, labels: Labels) -> Array:
        return model.weigh(lambda outputs: loss_gradient(outputs, labels) / len(labels))(raw)

    def step(fed: Any, labels: Any) -> None:
        with tf.GradientTape() as tape:
            raw = network.call(fed, training=True)
            # The task's loss is NumPy. This sum has the same gradient.
            weights = tf.stop_gradient(tf.numpy_function(weigh, [raw, labels], tf.float32))
            regularisers = sum(tf.cast(term, tf.float32) for term in network.model.losses)
            loss = tf.reduce_sum(raw * weights) + regularisers + penalty()
        gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        optimizer.apply_gradients(zip(gradients, variables, strict=True))

    shapes = [signature(model.feeder.feed(data.read(np.arange(1)))), tf.TensorSpec((None,), data.labels.dtype)]
    compiled = network.compile(step, *shapes)
    for rows in track(data.shuffled_rows(settings.batch_size, settings.epochs, random), description):
        compiled(paired(model.feeder.feed(data.read(rows))), paired(data.labels[rows]))


def seed_layers(seed: int) -> None:
    """Dropout and augmentation layers take their seeds when they are built, so call this before loading."""
    keras.utils.set_random_seed(seed % 2**31)


def save_model(model: Model, stem: Path) -> None:
    """As the user saved it, with its head, in the format of its own Keras."""
    whole = model.reopen()
    assert isinstance(whole, KerasBackend)
    whole.model.set_weights(keras_network(model).model.get_weights())
    with warnings.catch_warnings(action="ignore"):  # Keras 2 advises against the only format that it reads back.
        whole.model.save(stem.with_suffix(".keras" if isinstance(whole.model, keras.Model) else ".h5"))


def save_weights(model: Model, path: Path) -> None:
    np.savez(path, *keras_network(model).model.get_weights())


def load_weights(model: Model, path: Path) -> None:
    with np.load(path) as stored:
        keras_network(model).model.set_weights([stored[f"arr_{at}"] for at in range(len(stored))])
