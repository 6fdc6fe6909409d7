"""Arguments that several subcommands take."""

from pathlib import Path
from typing import Annotated

import typer

SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="The spec, a YAML file.", show_default=False)]
SpecPaths = Annotated[list[Path], typer.Argument(metavar="SPEC...", help="One or more specs.", show_default=False)]
