"""How a spec points at data."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from dntest.core.config import Fraction, PixelValue, ProjectPath, Settings, as_list, invalid
from dntest.core.errors import refuse_special_file, suggest
from dntest.data.formats import manifest
from dntest.data.formats.image_folder import FileList, Location
from dntest.data.formats.registry import FORMATS, guess_format
from dntest.data.modality import MAX_INPUT_PIXELS, Kind
from dntest.data.resizing import Aspect, Exif, Interpolation, Loader
from dntest.data.texts import PAIR

ARRAY_FORMATS = [name for name, known in FORMATS.items() if known.read is None]


def _known_format(written: str) -> str:
    if written not in FORMATS:
        raise invalid(f"cannot be '{written}'. {suggest(written, FORMATS)}")
    return written


FormatName = Annotated[str, Field(json_schema_extra={"enum": [*FORMATS]}), AfterValidator(_known_format)]


def _from_dashed(written: Any) -> Any:
    return {"0-1": [0, 1], "0-255": [0, 255]}.get(written, written) if isinstance(written, str) else written


def _check_ascending(bounds: list[float]) -> list[float]:
    if bounds[0] >= bounds[1]:
        raise invalid("must be [black, white], with black the smaller.")
    return bounds


Range = Annotated[
    Annotated[list[PixelValue], Field(min_length=2, max_length=2)],
    AfterValidator(_check_ascending),
    BeforeValidator(_from_dashed, json_schema_input_type=Literal["0-1", "0-255"] | list[PixelValue]),
]


def _within_pixel_limit(size: list[int]) -> list[int]:
    if size[0] * size[1] > MAX_INPUT_PIXELS:
        raise invalid(f"{size[0]} x {size[1]} is more than the limit of {MAX_INPUT_PIXELS:,} pixels. Lower it.")
    return size


ImageSize = Annotated[
    list[Annotated[int, Field(ge=1, le=MAX_INPUT_PIXELS)]],
    Field(min_length=2, max_length=2),
    AfterValidator(_within_pixel_limit),
]


def _pair_as_text(written: Any) -> Any:
    is_pair = isinstance(written, list) and len(written) == 2 and all(isinstance(name, str) for name in written)
    return PAIR.join(written) if is_pair else written


InputColumns = Annotated[str, BeforeValidator(_pair_as_text, json_schema_input_type=str | list[str])]


class Dataset(Settings):
    """An `.npz`, `.npy` or IDX file, a folder of images or of class folders, or a CSV of files and labels.

    Boxes come as COCO JSON, a YOLO YAML or a Pascal VOC folder, and masks in a folder beside their images.
    Texts come in a CSV or in JSON Lines. The exports of CVAT, Label Studio, LabelMe and doccano are read too, and so is
    Parquet as Hugging Face stores it.
    """

    path: ProjectPath
    """Path of the file or folder, relative to the project's root."""
    format: FormatName | None = None
    """How the data is stored. `csv` is any table, also JSON Lines or Parquet. By default it is guessed."""
    inputs: InputColumns | None = None
    """The `.npz` key or CSV column that holds the inputs, if not a usual name. For pairs of texts, two columns."""
    labels: str | None = None
    """The `.npz` key or CSV column that holds the labels, if not a usual name.

    For `.npy` and IDX it is the labels' file, for a folder that of the masks, and for Label Studio a tag's name.
    """
    folder: ProjectPath | None = None
    """The folder of the images that a CSV, JSON or XML file lists. By default, the one near it which holds them."""
    split: str | None = None
    """The split to read, of a data set that has several, or of a table with a column `split`.

    By default `train` for training, and `test` or else `val`.
    """
    range: Range | None = None
    """The values of black and white in this array, if they differ from `data.range`."""

    def location(self, role: str = "test", **options: bool) -> Location:
        return Location(Path(self.path), self.inputs, self.labels, self.folder, self.split, role, **options)

    def format_as(self, role: str = "test", may_have_masks: bool = True) -> str:
        """Return the format that is stated, or else the one that is guessed for this key under `data`."""
        return self.format or guess_format(self.location(role, may_have_masks=may_have_masks))

    @property
    def array_format(self) -> str | None:
        """The format, if the data set is arrays. Its name alone tells."""
        guesses = (name for name in ARRAY_FORMATS if FORMATS[name].recognises(self.location()))
        return name if (name := self.format or next(guesses, None)) in ARRAY_FORMATS else None

    @property
    def labels_file(self) -> Path | None:
        if self.array_format not in ("npy", "idx"):
            return None
        if self.labels is not None:
            return Path(self.labels)
        path = Path(self.path)
        by_convention = re.sub(r"images(.)idx\d", r"labels\1idx1", path.name)
        return path.with_name(by_convention) if by_convention != path.name else None

    def list_images(self, needs_labels: bool = False, role: str = "test", with_masks: bool = True) -> FileList:
        """List the image files for this key under `data`. With `needs_labels`, a table must have a column for them."""
        read = FORMATS[self.format_as(role, with_masks)].read
        assert read is not None
        return read(self.location(role, needs_labels=needs_labels))

    def listed_files(self, role: str) -> list[Path] | None:
        """Return the files that a table or a format for boxes or masks names. Any other format names none."""
        if self.array_format or not Path(self.path).exists() or self.format_as(role) == "folder":
            return None
        found = self.list_images(role=role)
        return list(map(Path, found.files + found.label_files + found.skipped))

    def files(self, holding: Kind, role: str = "test", listed: list[Path] | None = None) -> list[Path]:
        """Return every file and folder that is read, including those that hold the `listed_files`."""
        path = Path(self.path)
        others = [self.labels_file] if self.labels_file else []
        if holding == "images" and (listed := listed or self.listed_files(role)) is not None:
            path = manifest.find(self.location(role)) or path
            others = _covering_paths(
                [file for file in listed if file.parts[: len(path.parts)] != path.parts], path.parent
            )
        for other in others:
            refuse_special_file(other)
        return [path, *others]


def _covering_paths(files: list[Path], csv_folder: Path) -> list[Path]:
    """Return a few paths that contain all the files, but never the project's root, which also holds the results."""
    root = Path.cwd()
    paths: set[Path] = set()
    for folder in (Path(*parts) for parts in {file.parts[:-1] for file in files}):
        relative = Path(os.path.relpath(folder, csv_folder)).parts
        path = csv_folder / relative[0] if relative and relative[0] != ".." else folder
        if root.is_relative_to(os.path.realpath(path)):
            paths.update(file for file in files if file.parent == folder)
        else:
            paths.add(path)
    return sorted(paths)


def path_as_map(written: Any) -> Any:
    return {"path": written} if isinstance(written, str) else written


DatasetSetting = Annotated[Dataset, BeforeValidator(path_as_map, json_schema_input_type=str | Dataset)]


def _has_named_group(pattern: str) -> str:
    try:
        names = re.compile(pattern).groupindex
    except re.error as error:
        raise invalid(f"is not a regular expression ({error}).") from None
    if not names:
        raise invalid("needs a named group for each column, as in '(?P<video>[^_]+)_'.")
    return pattern


ColumnNames = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=str | list[str])]


class ReadOptions(Settings):
    """What the inputs are, how stored images become pixels in 0-1, and which metadata is read.

    `size`, `resize`, `aspect`, `crop_fraction`, `loader` and `exif` are defaults, for a model that has no such key.
    """

    kind: Kind = "images"
    """The kind of input that the model takes, or `none` if only the labels are at hand.

    If the model is given by its `predictions`, the default is what the test data holds.
    """
    range: Range | None = None
    """The values that arrays use for black and white. By default 0-1 for floats, and 0-255 for integers."""
    size: ImageSize | None = None
    """Height and width to resize to. By default, image files take the model's input size and arrays keep theirs."""
    resize: Interpolation = "bilinear"
    """Interpolation for resizing."""
    aspect: Aspect = "stretch"
    """How an image of other proportions gets the model's: stretching, a centre crop, black padding, or YOLO's grey."""
    crop_fraction: Fraction = Field(default=1.0, ge=0.1)
    """With `aspect: crop`, how much of the shorter side the crop keeps. ImageNet models often use 0.875."""
    loader: Loader | None = None
    """Whose decoding and resizing to match: that of Keras' folder loader, or Pillow's as in torchvision and timm.

    By default `pillow` for a model that comes from PyTorch, and `keras` for any other.
    """
    exif: Exif | None = None
    """Whether to rotate photographs upright according to their EXIF tag.

    By default `apply` where the labels are boxes or masks, which labelling tools draw on the upright picture, unless
    they state the size of the stored one. Otherwise `ignore`, as the loaders of Keras and torchvision do.
    """
    unreadable: Literal["fail", "skip"] = "fail"
    """What to do about image files that cannot be decoded, and empty texts. Skipped ones are counted and named."""
    metadata: ColumnNames | None = None
    """The columns that the results keep, as `meta.<column>`. By default all of a CSV's, and none of an `.npz`."""
    show: ColumnNames | None = None
    """The columns whose values may appear in reports, in the names of slices and in files for Git.

    By default those that `metadata` or a slicer names, and those with a few values that many independent cases share.
    """
    group_by: str | None = Field(default=None, min_length=1)
    """The column that says which inputs are not independent, such as a patient's id. Intervals then count groups."""
    file_pattern: Annotated[str, AfterValidator(_has_named_group)] | None = None
    """A regular expression whose named groups become metadata, such as `(?P<video>[^_]+)_`.

    It is searched for in each image's file name, or in its whole path if it holds a `/`.
    """

    @model_validator(mode="after")
    def _crops(self) -> Self:
        if self.crop_fraction != 1 and self.aspect != "crop":
            raise invalid("has no effect without `aspect: crop`.", at=["crop_fraction"])
        return self


class Bounds(Settings):
    """A range of numbers, with both ends included."""

    min: float | None = None
    """The lowest value."""
    max: float | None = None
    """The highest value."""

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.min is None and self.max is None:
            raise invalid("would match every case. Give it `min` or `max`.")
        return self


Value = str | bool | int | float


def _condition(written: Any) -> Any:
    if isinstance(written, dict | Bounds):
        return Bounds.model_validate(written)
    if written == [] or not all(isinstance(one, Value) for one in as_list(written)):
        raise invalid("must be a value, a list of values, or a range such as {min: 1, max: 5}. Put a date in quotes.")
    return written


Condition = Annotated[
    Value | list[Value] | Bounds, PlainValidator(_condition, json_schema_input_type=Value | list[Value] | Bounds)
]
Where = dict[str, Condition]
"""Conditions on metadata, by column. A case must meet all of them."""
