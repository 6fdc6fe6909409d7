"""Arguments that several subcommands take."""

from pathlib import Path
from typing import Annotated

import typer

SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="The spec, a YAML file.", show_default=False)]
SpecPaths = Annotated[
    list[Path] | None, typer.Argument(metavar="[SPEC]...", help="By default, every spec below the current folder.")
]
