"""The backend for TFLite (LiteRT) files, which gives predictions alone."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from dntest.core.arrays import Array
from dntest.core.console import suppress_stderr
from dntest.core.errors import DntestError, short_message
from dntest.models.backend import Backend
from dntest.models.config import ModelFile
from dntest.models.exported import as_input, import_runtime, in_fixed_batches, require_one
from dntest.models.ultralytics import appended_metadata, read_export


def prepare(packages: Collection[str]) -> None:
    """Do nothing, since the runtime has no state to set up."""


def open_file(path: Path, settings: ModelFile) -> Backend | None:
    return TfliteBackend(path) if path.suffix.lower() == ".tflite" else None


def wrap(loaded: Any, path: str | None, device: str | None) -> None:
    """Return None: a loader that makes an interpreter returns a function that runs it."""


class TfliteBackend(Backend):
    """Runs a model at the batch size that it was exported with. Quantised inputs and outputs are converted."""

    kind = "a TFLite model"
    device = "cpu"

    def __init__(self, path: Path) -> None:
        runtime = import_runtime("ai_edge_litert.interpreter", "tflite", "ai-edge-litert")
        try:
            with suppress_stderr():  # It announces its delegate.
                self._interpreter = runtime.Interpreter(model_content=path.read_bytes())
                self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise DntestError(f"LiteRT cannot load this file ({short_message(error)}). Export it again.") from error
        inputs, outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        export = read_export(appended_metadata(path))
        self.published, self.layout, self.loader = export.published, export.layout, export.loader
        outputs = [tensor for tensor in outputs if not (export.has_masks and len(tensor["shape"]) == 4)]
        for kind, tensors in (("input", inputs), ("output", outputs)):
            require_one(kind, [tensor["name"] for tensor in tensors])
        self._input, self._output = inputs[0], outputs[0]
        self.input_shape = tuple(None if side < 0 else int(side) for side in self._input["shape_signature"][1:])
        self.output_step = float(self._output["quantization"][0])

    def forward(self, x: Array) -> Array:
        scale, zero = self._input["quantization"]
        x = as_input(x / np.float32(scale) + zero if scale else x, self._input["dtype"])
        try:
            (raw,) = in_fixed_batches(self._invoke, x, int(self._input["shape"][0]))
        except (ValueError, RuntimeError) as error:
            raise DntestError(f"the model failed on a batch of shape {x.shape} ({short_message(error)}).") from error
        scale, zero = self._output["quantization"]
        return np.asarray((raw.astype(np.float32) - zero) * scale if scale else raw, dtype=np.float32)

    def _invoke(self, x: Array) -> list[Array]:
        interpreter, index = self._interpreter, self._input["index"]
        if x.shape != tuple(self._input["shape"]):  # The model takes images of any size.
            interpreter.resize_tensor_input(index, x.shape, strict=True)
            interpreter.allocate_tensors()
            self._input["shape"] = x.shape
        interpreter.set_tensor(index, x)
        interpreter.invoke()
        return [interpreter.get_tensor(self._output["index"])]
