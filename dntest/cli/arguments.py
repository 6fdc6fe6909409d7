"""Arguments that several subcommands take."""

import os
from pathlib import Path
from typing import Annotated

import typer

from dntest.core.console import DETAILS

SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="The spec, a YAML file.", show_default=False)]


def _show_details(asked: bool) -> None:
    if asked:
        os.environ[DETAILS] = "1"


Details = Annotated[
    bool,
    typer.Option(
        "--details", callback=_show_details, help=f"Also print each step, and the tables. Or set {DETAILS}=1."
    ),
]
SpecPaths = Annotated[
    list[Path] | None, typer.Argument(metavar="[SPEC]...", help="By default, every spec below the current folder.")
]
