"""The base of everything that a user writes in a spec, and the kinds of value that recur there."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from dntest.docstrings import describe_fields
from dntest.errors import suggest


def invalid(message: str, at: Sequence[str | int] = ()) -> PydanticCustomError:
    """A validation error in our own words. `at` points below the value that is being validated."""
    return PydanticCustomError("invalid", "{message}", {"at": tuple(at), "message": message})


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        json_schema_extra=describe_fields,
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


def as_list(written: Any) -> Any:
    return written if isinstance(written, list) else [written]


def _fraction(written: Any) -> Any:
    if isinstance(written, str) and (parts := re.fullmatch(r"\s*(\d+\.?\d*)\s*/\s*([1-9]\d*)\s*", written)):
        return float(parts[1]) / float(parts[2])
    return written


def _within_pixel_range(size: float) -> float:
    if size > 1:
        raise invalid(
            f"is a share of the pixel range, from 0 to 1, but got {size:g}. "
            f"For {size:g} levels out of 255, write {size:g}/255."
        )
    return size


def _at_most_one(share: float) -> float:
    if share > 1:
        raise invalid(f"is a share from 0 to 1, but got {share:g}. For {share:g}%, write {share / 100:g}.")
    return share


def _path(written: str) -> str:
    if "${" in written:
        raise invalid("a path cannot hold '${', which DVC would expand. Write the path out.")
    return str(PurePosixPath(written.strip().replace("\\", "/")))


def _name(written: str) -> str:
    # DVC cannot track a key with a dot, and several other characters break its stage names.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", written):
        raise invalid("a name starts with a letter, and has at most 64 letters, digits, '_' or '-'.")
    return written


Size = Annotated[float, Field(gt=0), BeforeValidator(_fraction, json_schema_input_type=float | str)]
"""A positive number, which may be written as a fraction such as 8/255."""

PixelShare = Annotated[Size, AfterValidator(_within_pixel_range)]
Share = Annotated[float, Field(ge=0), AfterValidator(_at_most_one)]
Count = Annotated[int, Field(ge=1)]
Name = Annotated[str, AfterValidator(_name)]
ProjectPath = Annotated[str, Field(min_length=1), AfterValidator(_path)]

Entry = TypeVar("Entry")


def empty_as_map(written: Any) -> Any:
    """A section whose entries are all commented out."""
    return {} if written is None else written


def _distinct_in_any_case(section: dict[str, Entry]) -> dict[str, Entry]:
    seen: dict[str, str] = {}
    for name in section:
        if (first := seen.setdefault(name.lower(), name)) != name:
            raise invalid(f"differs from '{first}' only in case, as file names may not. Rename it.", at=[name])
    return section


Section = Annotated[dict[Name, Entry], BeforeValidator(empty_as_map), AfterValidator(_distinct_in_any_case)]
