"""The backend for PyTorch modules. Importing this package is quick; its modules import PyTorch."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dntest.models.backend import Backend
from dntest.models.config import ModelSettings


def prepare(packages: Collection[str]) -> None:
    """Do nothing, since PyTorch needs no setting before its import."""


def open_file(path: Path, settings: ModelSettings) -> None:
    """Return None: PyTorch's files are pickles, which only a user's own loader may read."""


def wrap(loaded: Any, path: str | None) -> Backend | None:
    if "torch" not in sys.modules or not isinstance(loaded, sys.modules["torch"].nn.Module):
        return None
    from dntest.models.torch.module_backend import TorchBackend

    return TorchBackend(loaded)
