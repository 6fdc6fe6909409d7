"""JSON files that dntest stores, each with the version of its format."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from dntest.core.errors import DntestError
from dntest.core.files import write_text


class FrozenModel(BaseModel):
    """Base class of immutable data that is stored as part of a record."""

    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True, ser_json_inf_nan="strings")


class VersionedRecord(FrozenModel):
    """Base class of the content of a stored JSON file."""

    version: Literal[1] = 1

    @classmethod
    def read(cls, path: Path, remedy: str = "Run `dntest run` again, or `dvc pull`.") -> Self:
        try:
            return cls.parse(path.read_bytes(), path, remedy)
        except FileNotFoundError:
            raise DntestError(f"{path} is missing. {remedy}") from None

    @classmethod
    def parse(cls, content: str | bytes, path: Path, remedy: str) -> Self:
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            if any(problem["loc"] == ("version",) for problem in error.errors()):
                raise DntestError(f"{path} is in a format newer than this dntest. Upgrade dntest.") from None
            raise DntestError(f"{path} is damaged. {remedy}") from None

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=2, exclude_none=True) + "\n")
