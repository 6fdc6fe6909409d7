"""How a spec describes a model."""

from collections import Counter
from collections.abc import Collection
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from unicodedata import normalize

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, PrivateAttr, model_validator

from dntest.core import user_code
from dntest.core.config import (
    MAX_MODELS,
    BatchSize,
    Fraction,
    PixelValue,
    Positive,
    ProjectPath,
    Repeats,
    Settings,
    as_list,
    invalid,
)
from dntest.core.errors import format_list
from dntest.data.config import ImageSize, ReadOptions
from dntest.data.resizing import Aspect, Exif, Interpolation, Loader
from dntest.models.backend import Capability

RESIZING_KEYS = ("size", "resize", "aspect", "crop_fraction", "loader")
"""The settings that a model's own transform replaces. With `exif`, they have defaults under `data`."""
FEEDING_KEYS = {*RESIZING_KEYS, "exif", "transform"}
MODEL_CONFIG_KEYS = {"load", "pixels", "classes", "outputs", "layout", "imports", "allow_code", *FEEDING_KEYS}
"""The settings, other than `path`, that say how to load and run a model. A promotion record keeps them."""

PerChannel = Annotated[
    Annotated[list[PixelValue], Field(min_length=1)],
    BeforeValidator(as_list, json_schema_input_type=PixelValue | list[PixelValue]),
]


class Scaling(Settings):
    """The model is fed (pixel - mean) / std, with pixels on 0-255."""

    mean: PerChannel = Field(default=[0.0])
    """The value to subtract, on the scale 0-255: one number, or one per channel."""
    std: PerChannel = Field(default=[1.0])
    """The value to divide by, on the scale 0-255: one number, or one per channel."""
    order: Literal["rgb", "bgr"] = "rgb"
    """The order of the channels that the model is fed, and of `mean` and `std`."""

    @model_validator(mode="after")
    def _on_the_right_scale(self) -> Self:
        if min(self.std) <= 0:
            raise invalid("must be positive.", at=["std"])
        if max(self.std) < 1 and max(self.mean) < 1:
            mean, std = ([round(255 * value, 3) for value in values] for values in (self.mean, self.std))
            raise invalid(f"`mean` and `std` are on the scale 0-255. Did you mean {{mean: {mean}, std: {std}}}?")
        return self

    def as_written(self) -> Any:
        """Return the shortest way to write this as a spec's `pixels`."""
        rounded = {"mean": np.round(self.mean, 3).tolist(), "std": np.round(self.std, 3).tolist()}
        names = (name for name, scaling in NAMED_SCALINGS.items() if scaling == self)
        return next(names, rounded | ({"order": "bgr"} if self.order == "bgr" else {}))

    def is_close_to(self, other: "Scaling") -> bool:
        pairs = ((self.mean, other.mean), (self.std, other.std))
        return self.order == other.order and all(np.allclose(*pair, rtol=1e-3, atol=0.1) for pair in pairs)


NAMED_SCALINGS = {"0-1": Scaling(std=[255.0]), "0-255": Scaling()}


def _scaling(written: Any) -> Scaling:
    if isinstance(written, dict | Scaling):
        return Scaling.model_validate(written)
    if isinstance(written, str) and written in NAMED_SCALINGS:
        return NAMED_SCALINGS[written]
    raise invalid(
        f"must be 0-1, 0-255 or {{mean: [...], std: [...]}}, but got {written!r}. "
        "For -1 to 1, write {mean: 127.5, std: 127.5}."
    )


def _class_name(written: Any) -> Any:
    return str(written) if type(written) is int else written


def _distinct(classes: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(normalize("NFC", name) for name in classes).items() if count > 1]:
        raise invalid(f"lists {format_list(repeated)} more than once.")
    return classes


Pixels = Annotated[Scaling, PlainValidator(_scaling, json_schema_input_type=Literal["0-1", "0-255"] | Scaling)]
ClassName = Annotated[str, BeforeValidator(_class_name, json_schema_input_type=str | int)]
Classes = Annotated[list[ClassName], Field(min_length=1), AfterValidator(_distinct)]
OutputKind = Literal["logits", "probabilities"]
Reference = Annotated[str, Field(pattern=rf"^{user_code.REFERENCE}$")]


class BoxLayout(Settings):
    """How a detector's raw output holds its boxes. What is left out comes from its metadata, or is guessed."""

    rows: Literal["final", "yolov8", "yolov5", "detr"] | None = None
    """The shape of one image's output.

    `final` is a row of box, score and class for each detection. `yolov8` is (4 + classes, anchors), and `yolov5` is
    (anchors, 5 + classes). `detr` is (queries, 4 + classes), of which none is suppressed.
    """
    boxes: Literal["corners", "centres"] | None = None
    """Whether a box is two corners, or a centre and a size. By default `corners` for `final` rows alone."""
    units: Literal["pixels", "fractions"] | None = None
    """Whether a box is in the pixels of the model's input, or in fractions of its sides."""


class ModelFile(Settings):
    """A model file, or a function that loads one."""

    path: ProjectPath | None = None
    """A `.keras`, `.h5`, `.onnx`, `.tflite` or `.pt2` file, or a model's folder. With `load`, what that is given."""
    load: Reference | None = None
    """`module:function`, which returns a Keras model, a PyTorch module, or a callable that gives scores or boxes."""
    pixels: Pixels | None = None
    """The pixel scaling that the model expects: `0-1`, `0-255`, or `{mean: [...], std: [...]}` on 0-255.

    A timm or Hugging Face folder has its own, as has a `transform` that scales.
    """
    transform: Reference | None = None
    """`module:name` of your own function from a PIL image to the model's input, such as a torchvision transform."""
    imports: list[Annotated[str, Field(pattern=rf"^{user_code.MODULE}$")]] = Field(default_factory=list)
    """Modules that define the model's custom layers and functions."""
    allow_code: bool = False
    """Whether the Python code in a Lambda layer may run."""
    device: Annotated[str, Field(pattern=r"^(cpu|mps|cuda(:\d+)?)$")] | None = None
    """Where a PyTorch model runs: `cpu`, `cuda`, `cuda:1` or `mps`.

    By default on the GPU that its loader put it on, or else with CUDA if there is one.
    """
    _code_root: Path | None = PrivateAttr(default=None)

    @property
    def code_root(self) -> Path | None:
        """Another checkout of the project, if the model's code comes from there."""
        return self._code_root

    def with_code_from(self, root: Path | None) -> Self:
        settings = self.model_copy()
        settings._code_root = root
        return settings

    @property
    def code(self) -> list[str]:
        """The user's modules and functions that the model needs."""
        return [*self.imports, *filter(None, [self.load, self.transform])]

    @property
    def name(self) -> str:
        return self.path or self.load or ""

    @property
    def may_be_a_folder(self) -> bool:
        """Whether dntest itself loads the model from a path that may be a folder, whose config can give `pixels`."""
        return self.load is None and Path(self.name).suffix.lower() not in (".keras", ".h5", ".onnx", ".tflite", ".pt2")

    def code_files(self) -> list[Path]:
        with chdir(root := self.code_root or Path()):
            return sorted({root / file for module in self.code for file in user_code.source_files(module)})


class ModelSettings(ModelFile):
    """A model file or a function that loads one, and what its outputs mean."""

    predictions: ProjectPath | None = None
    """A file or folder of the model's predictions on the test data, in place of `path`. No model is loaded."""
    classes: Classes | None = None
    """The class of each output, in order. By default the data's class names, sorted as Keras sorts them."""
    outputs: OutputKind | None = None
    """Whether the model returns logits or probabilities. By default this is detected from its last layer or values."""
    layout: BoxLayout | None = None
    """How a detector's raw output holds its boxes. By default this is read from its metadata, or guessed."""
    size: ImageSize | None = None
    """Height and width of its input. By default `data.size`, or else the size that the model's file states."""
    resize: Interpolation | None = None
    """The interpolation by which images are resized for it. By default `data.resize`."""
    aspect: Aspect | None = None
    """How an image of other proportions gets those of its input. By default `data.aspect`."""
    crop_fraction: Annotated[Fraction, Field(ge=0.1)] | None = None
    """With `aspect: crop`, how much of the shorter side the crop keeps. By default `data.crop_fraction`."""
    loader: Loader | None = None
    """Whose decoding and resizing it gets. By default `data.loader`."""
    exif: Exif | None = None
    """Whether photographs are turned upright for it by their EXIF tag. By default `data.exif`."""

    def with_defaults(self, data: ReadOptions) -> Self:
        """Add the keys that `data` states and the model does not. Writing `null` under the model keeps one out."""
        keys = {"exif", *(() if self.transform else RESIZING_KEYS)} & data.model_fields_set - self.model_fields_set
        is_fed_images = data.kind == "images" and not self.predictions
        return self.model_copy(update={key: getattr(data, key) for key in keys if is_fed_images})

    def without(self, keys: Collection[str]) -> "ModelSettings":
        kept = {key: getattr(self, key) for key in self.model_fields_set & {*ModelSettings.model_fields} - {*keys}}
        return ModelSettings.model_construct(**kept).with_code_from(self.code_root)

    @property
    def feeding(self) -> dict[str, Any]:
        """The settings that say how it is loaded, and how an image becomes its input."""
        return {key: getattr(self, key) for key in ("load", "pixels", *sorted(FEEDING_KEYS))}

    @model_validator(mode="after")
    def _resized_once(self) -> Self:
        if self.transform and (stated := [key for key in RESIZING_KEYS[1:] if getattr(self, key)]):
            raise invalid("has no effect beside `transform`, which does the resizing. Remove it.", at=stated[:1])
        return self

    @model_validator(mode="before")
    @classmethod
    def _predictions_are_its_file(cls, written: Any) -> Any:
        """Predictions are digested, versioned and promoted as a model's file is, so they are its `path` too."""
        if not isinstance(written, dict) or written.get("predictions") is None:
            return written
        if others := [
            key
            for key in ("path", "load", "pixels", "imports", "device", *sorted(FEEDING_KEYS))
            if written.get(key) not in (None, [], written["predictions"])
        ]:
            raise invalid("is for running a model, and has no meaning beside `predictions`. Remove it.", at=others[:1])
        return written | {"path": written["predictions"]}


class EncoderSettings(Settings):
    """A pretrained encoder in the format of Hugging Face. It needs dntest's extra `torch`."""

    name: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")] | None = None
    """Its name on the Hugging Face Hub, such as `facebook/dinov2-small`. It is downloaded on first use."""
    revision: str = "main"
    """The branch, tag or commit to download."""
    path: ProjectPath | None = None
    """A folder that holds it, in place of `name`. Nothing is downloaded."""
    size: int | None = Field(default=None, ge=16, le=2048)
    """The side, in pixels, to which images are resized. By default the encoder's own. Not every encoder allows it."""

    @property
    def source(self) -> str:
        return self.path or self.name or ""

    @property
    def files(self) -> list[Path]:
        return [Path(self.path)] if self.path else []

    @model_validator(mode="after")
    def _named_once(self) -> Self:
        if (self.name is None) == (self.path is None):
            raise invalid("needs either the `name` of a model on the Hugging Face Hub, or the `path` of a folder.")
        return self


def _name_as_map(written: Any) -> Any:
    return {"name": written} if isinstance(written, str) else written


EncoderSetting = Annotated[EncoderSettings, BeforeValidator(_name_as_map, json_schema_input_type=str | EncoderSettings)]


class Training(Settings):
    epochs: Repeats = 5
    """Number of training epochs."""
    batch_size: BatchSize = 64
    """Number of inputs per training batch."""
    learning_rate: Positive = 1e-3
    """Learning rate of the Adam optimiser."""


class UncertaintySource(Settings):
    needs: ClassVar[Capability | None] = None
    """The capability that the model's backend must have."""


class Ensemble(Training, UncertaintySource):
    """A Deep Ensemble: the model's architecture trained afresh several times, or the user's own files."""

    needs = "training"

    members: int = Field(default=5, ge=2, le=MAX_MODELS)
    """Number of members to train."""
    paths: Annotated[list[ProjectPath], Field(min_length=2, max_length=MAX_MODELS)] | None = None
    """Files of already trained members, which are loaded and preprocessed as the tested model is."""

    @model_validator(mode="after")
    def _trained_or_given(self) -> Self:
        if self.paths and (extra := sorted(self.model_fields_set - {"paths"})):
            raise invalid("has no effect beside `paths`, whose members are trained already.", at=extra[:1])
        return self


class Flipout(Training, UncertaintySource):
    """A Bayesian copy of the model, fine-tuned from its weights."""

    needs = "flipout"

    samples: int = Field(default=5, ge=2, le=1000)
    """Number of weight samples to draw from the posterior."""
    epochs: Repeats = 2
    """Number of fine-tuning epochs."""
    scale: Positive = 0.01
    """The weights' initial standard deviation. After a short fine-tune, it sets the uncertainty."""


class Dropout(UncertaintySource):
    """Monte Carlo dropout: the tested model, with its Dropout layers switched on."""

    needs = "dropout"

    samples: int = Field(default=30, ge=2, le=10_000)
    """Number of forward passes, each with different dropout masks."""


class Shifts(UncertaintySource):
    """Test-time augmentation: the tested model on slightly shifted inputs. It needs no training and no layers."""

    amount: Fraction = Field(default=1 / 32, gt=0)
    """Size of a shift, as a fraction of the image's side. For texts, each copy has every eighth word masked instead."""


class BaselineMember(UncertaintySource):
    """The baseline's predictions, or the tested model's own while there is no baseline."""


def looks_like_predictions(path: Path) -> bool:
    """Return whether a path has a format of predictions, and so is not a model that dntest could load by itself."""
    if path.is_dir():
        return not any((path / name).exists() for name in ("config.json", "saved_model.pb", "saved_model.pbtxt"))
    return path.suffix.lower() in (".npy", ".csv", ".tsv", ".txt", ".parquet", ".jsonl", ".ndjson", ".json")


def is_trained(source: UncertaintySource) -> bool:
    return isinstance(source, Flipout) or (isinstance(source, Ensemble) and not source.paths)
