"""The networks that dntest trains for itself, in TensorFlow: a VAE, a GAN, Deep SVDD and a PixelCNN."""

from importlib import import_module
from types import ModuleType

from dntest.models.tensorflow import start_tensorflow


def load(module: str) -> ModuleType:
    """Import one of these modules. That takes seconds, so a method does it only when it builds its network."""
    start_tensorflow()
    return import_module(f"{__name__}.{module}")
