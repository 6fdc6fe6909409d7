"""The base class of all spec settings, and the value types that they share."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    model_validator,
)
from pydantic_core import PydanticCustomError

from dntest.core.errors import DntestError, refuse_special_file, suggest

MAX_STEPS = 1_000_000
MAX_MAGNITUDE = 1_000_000
MAX_VALUE = 1e30
MAX_MODELS = 100
MAX_ENTRIES = 1000


def invalid(message: str, at: Sequence[str | int] = ()) -> PydanticCustomError:
    """Return a validation error with this message. `at` is the path of the fault within the validated value."""
    return PydanticCustomError("invalid", "{message}", {"at": tuple(at), "message": message})


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, written: Any) -> Any:
        if isinstance(written, dict) and cls.model_config["extra"] == "forbid":
            for key in written:
                if key not in cls.model_fields:
                    raise invalid(f"unknown key. {suggest(str(key), cls.model_fields)}", at=[key])
        return written


class NamedConfig(Settings):
    """Settings that a spec picks by name, with the key `method`."""

    method: str = ""

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core_schema)
        resolved = handler.resolve_ref_schema(schema)
        resolved["required"] = sorted({"method", *resolved.get("required", [])})
        return schema


AnyConfig = TypeVar("AnyConfig", bound=NamedConfig)


def by_name(*choices: type[AnyConfig]) -> dict[str, type[AnyConfig]]:
    """Return the classes keyed by their `method` name."""
    return {choice.model_fields["method"].default: choice for choice in choices}


def limit_product(settings: Settings, first: str, second: str, limit: int) -> None:
    """Refuse two settings whose product is too large, though each may be within its own limit."""
    if (product := getattr(settings, first) * getattr(settings, second)) > limit:
        raise invalid(f"`{first}` times `{second}` is {product:,}, and the limit is {limit:,}. Lower either.")


def as_list(written: Any) -> Any:
    return written if isinstance(written, list) else [written]


def _parse_fraction(written: Any) -> Any:
    if isinstance(written, str) and (parts := re.fullmatch(r"\s*(\d+\.?\d*)\s*/\s*([1-9]\d*)\s*", written)):
        return float(parts[1]) / float(parts[2])
    return written


def within_pixel_range(size: float) -> float:
    if size > 1:
        raise invalid(
            f"is a fraction of the pixel range, from 0 to 1, but got {size:g}. "
            f"For {size:g} levels out of 255, write {size:g}/255."
        )
    return size


def _at_most_one(fraction: float) -> float:
    if fraction > 1:
        raise invalid(f"is a fraction from 0 to 1, but got {fraction:g}. For {fraction:g}%, write {fraction / 100:g}.")
    return fraction


def _check_path(written: str) -> str:
    if "${" in written:
        raise invalid("a path cannot hold '${', which DVC would expand. Write the path out.")
    if "\0" in written:
        raise invalid("a path cannot hold a null character. In double quotation marks, write '/' and not '\\'.")
    path = str(PurePosixPath(written.strip().replace("\\", "/")))
    try:
        refuse_special_file(Path(path))
    except DntestError as error:
        raise invalid(str(error)) from None
    return path


def _check_name(written: str) -> str:
    # DVC cannot track a key with a dot, and several other characters break its stage names.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", written):
        raise invalid("a name starts with a letter, and has at most 64 letters, digits, '_' or '-'.")
    return written


# Every number that sets an amount of work or memory has a ceiling, so that a typo is refused at once.
Count = Annotated[int, Field(ge=1, le=1_000_000_000)]
"""A number of existing things to take, such as inputs or neurons. If there are fewer, all are taken."""
CaseCount = Annotated[int, Field(ge=1, le=10_000_000)]
"""A number of cases to generate. Each takes a table row in memory."""
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
"""Iterations of an attack, or batches of training."""
Repeats = Annotated[int, Field(ge=1, le=10_000)]
"""Epochs, generations, samples and the like, each of which multiplies the work."""
BatchSize = Annotated[int, Field(ge=1, le=100_000)]
LatentSize = Annotated[int, Field(ge=1, le=4096)]
Side = Annotated[int, Field(ge=8, le=4096)]
"""The length in pixels to which an image's longer side is reduced for one of dntest's own networks."""

Positive = Annotated[float, Field(gt=0, le=MAX_MAGNITUDE)]
NonNegative = Annotated[float, Field(ge=0, le=MAX_MAGNITUDE)]
PixelValue = Annotated[float, Field(ge=-MAX_VALUE, le=MAX_VALUE)]
"""A stored or preprocessed pixel value, which must fit in a float32."""
Fraction = Annotated[float, Field(ge=0, json_schema_extra={"maximum": 1}), AfterValidator(_at_most_one)]

Size = Annotated[Positive, BeforeValidator(_parse_fraction, json_schema_input_type=Positive | str)]
"""A positive number, which may be written as a fraction such as 8/255."""
PixelFraction = Annotated[
    float,
    Field(gt=0),
    BeforeValidator(_parse_fraction, json_schema_input_type=Annotated[float, Field(gt=0, le=1)] | str),
    AfterValidator(within_pixel_range),
]
"""A fraction of the pixel range, above 0 and at most 1, which may be written as 8/255."""

Name = Annotated[str, AfterValidator(_check_name)]
ProjectPath = Annotated[str, Field(min_length=1), AfterValidator(_check_path)]

Entry = TypeVar("Entry")


def empty_as_map(written: Any) -> Any:
    """Read None as an empty map, which is what YAML gives for a section whose entries are all commented out."""
    return {} if written is None else written


def _check_entries(section: dict[str, Entry]) -> dict[str, Entry]:
    if len(section) > MAX_ENTRIES:
        raise invalid(f"has {len(section):,} entries, and the limit is {MAX_ENTRIES:,}. Split the spec.")
    seen: dict[str, str] = {}
    for name in section:
        if (first := seen.setdefault(name.lower(), name)) != name:
            raise invalid(f"differs from '{first}' only in case, as file names may not. Rename it.", at=[name])
    return section


Section = Annotated[dict[Name, Entry], BeforeValidator(empty_as_map), AfterValidator(_check_entries)]
