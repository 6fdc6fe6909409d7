"""The backend for a `.pt2` file of `torch.export`, which gives gradients but has no layers."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, short_message
from dntest.models.backend import Capability, Head
from dntest.models.exported import require_one
from dntest.models.torch.module_backend import TorchBackend

MAX_BATCH = 1024
CODE_AND_OBJECTS = ("aotinductor/", "custom_obj", "opaque_obj")
"""Parts of the names under which an archive holds compiled code and pickled objects."""


class ProgramBackend(TorchBackend):
    kind = "a `.pt2` file"

    def __init__(self, path: Path) -> None:
        try:
            _refuse_pickles(path)
            # PyTorch's own switch, which limits every `torch.load` to tensors whatever its caller asks for.
            with mock.patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
                program = torch.export.load(path)
        except DntestError:
            raise
        except Exception as error:
            raise DntestError(f"PyTorch cannot load this file ({short_message(error)}). Export it again.") from error
        require_one("input", inputs := program.graph_signature.user_inputs)
        shape = next(node.meta["val"].shape for node in program.graph.nodes if node.name == inputs[0])
        if len(shape) != 4:
            raise DntestError(f"the model takes a tensor of {len(shape)} axes, and a batch of images has 4.")
        size, channels, height, width = (side if isinstance(side, int) else None for side in shape)
        super().__init__(_FixedMode(program.module()))
        self._size, self.input_shape = size, (height, width, channels)
        bounds = None if size else program.range_constraints.get(shape[0].node.expr)
        self._largest = int(bounds.upper) if bounds is not None and bounds.upper < MAX_BATCH else MAX_BATCH

    def has(self, capability: Capability) -> bool:
        return capability == "gradients"

    def expose_logits(self, x: Array) -> Head | None:
        return super().expose_logits(np.resize(x, (self._size_for(len(x)), *x.shape[1:])))

    def _size_for(self, count: int) -> int:
        return self._size or min(max(count, 2), self._largest)  # A batch size that was left open still cannot be one.

    def _call(self, batch: Any) -> Any:
        size = self._size_for(len(batch))
        padded = torch.cat([batch, batch[-1:].expand(-len(batch) % size, *batch.shape[1:])])
        return torch.cat(list(map(super()._call, padded.split(size))))[: len(batch)]


class _FixedMode(torch.nn.Module):  # type: ignore[misc]
    """Holds an exported module, which refuses `eval` because its mode was fixed when it was exported."""

    def __init__(self, exported: Any) -> None:
        super().__init__()
        self.exported = exported

    def train(self, mode: bool = True) -> "_FixedMode":
        return self

    def forward(self, x: Any) -> Any:
        return self.exported(x)


def _refuse_pickles(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        tables = (json.loads(archive.read(name)).get("config", {}) for name in names if name.endswith("_config.json"))
        is_pickled = any(entry.get("use_pickle") for table in tables for entry in table.values())
    if is_pickled or any(part in name for name in names for part in CODE_AND_OBJECTS):
        raise DntestError(
            "the file holds compiled code or pickles. If you trust it, read it in a function under `load`."
        )
