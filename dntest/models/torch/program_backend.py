"""The backend for a `.pt2` file of `torch.export`, which gives gradients but has no layers."""

import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.export.passes import move_to_device_pass

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, short_message
from dntest.models.backend import Capability, Head
from dntest.models.exported import import_runtime, require_one
from dntest.models.torch import EXTRA
from dntest.models.torch.copying import choose_device
from dntest.models.torch.module_backend import TorchBackend

MAX_BATCH = 1024
CODE_AND_OBJECTS = ("aotinductor/", "custom_obj", "opaque_obj")
"""Parts of the names under which an archive holds compiled code and pickled objects."""
OUTPUT_MODULE = rb"transformers\.(?:modeling_outputs|models\.\w+\.modeling_\w+)"


class ProgramBackend(TorchBackend):
    kind = "a `.pt2` file"

    def __init__(self, path: Path, device: str | None) -> None:
        try:
            _refuse_pickles(path)
            _register_output_classes(path)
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
        # The graph holds devices as constants, which `to` does not reach.
        super().__init__(_FixedMode(move_to_device_pass(program, choose_device(device))), device)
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

    def __init__(self, program: Any) -> None:
        super().__init__()
        self.exported, self._by_keyword = program.module(), program.call_spec.in_spec.unflatten([None])[1]

    def train(self, mode: bool = True) -> "_FixedMode":
        return self

    def forward(self, x: Any) -> Any:
        return self.exported(**dict.fromkeys(self._by_keyword, x)) if self._by_keyword else self.exported(x)


def _register_output_classes(path: Path) -> None:
    """Import the modules of Hugging Face that define the graph's output. PyTorch cannot load it without them."""
    with zipfile.ZipFile(path) as archive:
        graphs = [archive.read(name) for name in archive.namelist() if re.search(r"(^|/)models/.*\.json$", name)]
    for module in {module for graph in graphs for module in re.findall(OUTPUT_MODULE, graph)}:
        import_runtime(module.decode(), *EXTRA)


def _refuse_pickles(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        tables = (json.loads(archive.read(name)).get("config", {}) for name in names if name.endswith("_config.json"))
        is_pickled = any(entry.get("use_pickle") for table in tables for entry in table.values())
    if is_pickled or any(part in name for name in names for part in CODE_AND_OBJECTS):
        raise DntestError(
            "the file holds compiled code or pickles. If you trust it, read it in a function under `load`."
        )
