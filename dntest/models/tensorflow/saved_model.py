"""The backend for a SavedModel folder, which gives gradients but has no layers."""

from pathlib import Path

import tensorflow as tf

from dntest.core.arrays import Array
from dntest.core.console import log
from dntest.core.errors import DntestError, short_message
from dntest.models.backend import Head
from dntest.models.tensorflow.function import HEADS, TensorFlowBackend, head_operation, in_fixed_batches


class SavedModelBackend(TensorFlowBackend):
    kind = "a SavedModel"
    loader = "keras"

    def __init__(self, folder: Path) -> None:
        if not (folder / "saved_model.pb").is_file():
            raise DntestError("the folder has no saved_model.pb, so it is not a SavedModel. Name the model's file.")
        try:
            self._loaded = tf.saved_model.load(str(folder))  # The signature does not keep its variables alive.
        except Exception as error:
            raise DntestError(f"the SavedModel cannot be loaded ({short_message(error)}). Export it again.") from error
        if "serving_default" not in self._loaded.signatures:
            raise DntestError("the SavedModel has no signature called 'serving_default'. Export it with one.")
        serve = self._serve = self._loaded.signatures["serving_default"]
        inputs = serve.structured_input_signature[1]
        self._batch_size = next((one.shape[0] for one in inputs.values() if one.shape.rank), None)
        function = in_fixed_batches(lambda x: serve(**dict.fromkeys(inputs, x)), self._batch_size)
        super().__init__(function, list(inputs.values()))

    def expose_logits(self, x: Array) -> Head | None:
        """Remove a final softmax or sigmoid. Freezing inlines the functions that hide it, and has no public API."""
        from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

        self.forward(x)
        try:
            frozen = convert_variables_to_constants_v2(self._serve, lower_control_flow=False)
            head = head_operation(frozen.outputs[0])
            logits = head and frozen.prune(frozen.inputs[0], head.inputs[0])
        except Exception as error:  # It is too large to freeze, or it holds lookup tables.
            cause = short_message(error)
            log(f"warning: a final softmax stays on the SavedModel ({cause}), so confident cases may tie.", "yellow")
            return None
        if head is None:
            return None
        self._function = in_fixed_batches(logits, self._batch_size)
        self._compiled.clear()
        return HEADS[head.type]
