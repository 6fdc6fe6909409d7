"""Resolving `method: NAME` in a spec to the class that validates the rest of the entry."""

import inspect
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Union

from pydantic import ConfigDict, Field, PlainValidator, ValidationInfo

from dntest.core import user_code
from dntest.core.config import NamedConfig, invalid
from dntest.core.errors import DntestError, suggest
from dntest.data.config import Dataset, DatasetSetting
from dntest.methods.base import ANY_KIND, Method


class Plugin(Method):
    """A class of your own, named as `module:Class`. Its settings are checked when it is imported."""

    model_config = ConfigDict(extra="allow")
    reads_inputs: ClassVar[bool] = False
    takes = ANY_KIND

    method: str = Field(pattern=rf"^{user_code.REFERENCE}$")
    outliers: DatasetSetting | None = None
    """A filter's outlier data set. It is declared here so that the gate knows the file without importing the class."""

    def datasets(self) -> Mapping[str, Dataset]:
        return {"outliers": self.outliers} if self.outliers else {}


def one_of(
    base: type[NamedConfig], known: Mapping[str, type[NamedConfig]], bare_name: bool = False, plugins: bool = True
) -> PlainValidator:
    """Return a validator that picks a class by `method`. With `bare_name`, `NAME` is short for `{method: NAME}`."""

    def choose(written: Any, info: ValidationInfo) -> NamedConfig:
        if isinstance(written, base):  # From Python, and not from a file.
            return written
        if bare_name and isinstance(written, str):
            written = {"method": written}
        if not isinstance(written, dict):
            example = written if isinstance(written, str) and written in known else next(iter(known))
            raise invalid(f"must be a map such as {{method: {example}}}.")
        name = written.get("method")
        if not isinstance(name, str):
            if typos := [key for key in written if "Did you" in suggest(str(key), ["method"])]:
                raise invalid(f"must be `method`, with a name. {suggest('', known)}", at=typos[:1])
            raise invalid(f"needs a `method`. {suggest('', known)}")
        if name in known:
            return known[name].model_validate(written)
        if not (plugins and re.fullmatch(user_code.REFERENCE, name)):
            raise invalid(f"no method is called '{name}'. {suggest(name, known)}", at=["method"])
        if not (info.context or {}).get("import_plugins"):
            return Plugin.model_validate(written)
        return _imported(name, base).model_validate(written)

    names = [Literal[tuple(known)]] if bare_name else []
    return PlainValidator(choose, json_schema_input_type=Union[*known.values(), *[Plugin] * plugins, *names])


def _imported(reference: str, base: type[NamedConfig]) -> type[NamedConfig]:
    try:
        found = user_code.resolve(reference)
    except DntestError as error:
        raise invalid(str(error), at=["method"]) from None
    if not (inspect.isclass(found) and issubclass(found, base)):
        raise invalid(f"{reference} must be a subclass of dntest.plugin.{base.__name__}.", at=["method"])
    if missing := ", ".join(sorted(found.__abstractmethods__)):
        raise invalid(f"{reference} must define {missing}.", at=["method"])
    return found
