"""The backends for PyTorch, timm and Hugging Face. Importing this package is quick; its modules import PyTorch."""

import json
import sys
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dntest.core.errors import DntestError
from dntest.data.image_transform import ImageTransform, Size
from dntest.models.backend import Backend
from dntest.models.config import EncoderSettings, ModelFile
from dntest.models.exported import import_runtime

if TYPE_CHECKING:
    from dntest.models.torch.encoder import Encoder

EXTRA = "torch", "torch timm transformers sentencepiece"
LOCAL = {"local_files_only": True, "trust_remote_code": False}
"""The options with which Hugging Face reads a folder, so that nothing is downloaded and none of its code runs."""


def prepare(packages: Collection[str]) -> None:
    """Do nothing, since PyTorch needs no setting before its import."""


def open_file(path: Path, settings: ModelFile) -> Backend | None:
    """Load a `.pt2` file, or a folder of timm or Hugging Face. Their other files are pickles, and are never read."""
    if path.suffix.lower() == ".pt2" and path.is_file():
        import_runtime("torch", *EXTRA)
        from dntest.models.torch.program_backend import ProgramBackend

        return ProgramBackend(path, settings.device)
    if not (config := _hub_config(path)):
        return None
    if not any(path.glob("*.safetensors")):
        raise DntestError("the folder has no `.safetensors` file, and its other weights are pickles. Save it again.")
    import_runtime("torch", *EXTRA)
    from dntest.models.torch import hub_folders

    return hub_folders.open_folder(path, config, settings.device)


def open_processor(folder: Path, size: Size | None, probe_size: Size, takes_grey: bool) -> ImageTransform | None:
    """Return the transform or the image processor of a timm or Hugging Face folder, or None for any other path."""
    if not (config := _hub_config(folder)):
        return None
    from dntest.models.torch import processors

    return processors.open_processor(folder, config, size, probe_size, takes_grey)


def wrap(loaded: Any, path: str | None, device: str | None = None) -> Backend | None:
    if "torch" not in sys.modules or not isinstance(loaded, sys.modules["torch"].nn.Module):
        return None
    from dntest.models.torch.module_backend import ScriptBackend, TorchBackend

    module = getattr(loaded, "_orig_mod", loaded)  # Without the wrapper of `torch.compile`, weights keep their names.
    return (ScriptBackend if isinstance(module, sys.modules["torch"].jit.ScriptModule) else TorchBackend)(
        module, device
    )


@lru_cache(maxsize=1)
def open_encoder(settings: EncoderSettings) -> "Encoder":
    import_runtime("torch", *EXTRA)
    from dntest.models.torch.encoder import Encoder

    return Encoder(settings)


def _hub_config(folder: Path) -> dict[str, Any] | None:
    """Return the `config.json` of a timm or Hugging Face folder. Keras' folders have one too, without these keys."""
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, TypeError, ValueError):
        return None
    return config if config.keys() & {"architecture", "model_type"} else None
