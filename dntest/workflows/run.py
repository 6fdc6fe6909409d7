"""`dntest.run`: a spec's verdict, from Python."""

import os
from pathlib import Path

from dntest.comparison.result import Result
from dntest.core.user_code import fresh_modules
from dntest.pipeline.enforcement import enforce
from dntest.pipeline.project import find_root
from dntest.pipeline.runner import run_spec


def run(spec: str | os.PathLike[str], *, dvc: bool = True, scheduler: str | None = None) -> Result:
    """Bring a spec's results up to date, as the command `dntest run` does, and return them.

    In a DVC project this runs the stages with DVC, unless `dvc` is false. `scheduler` is a Dask cluster's address.
    The code that the spec names is read from its files, even if an earlier version of it was imported.
    A verdict that is no pass raises nothing. A run that cannot reach a verdict raises `DntestError`.
    """
    with fresh_modules(find_root(Path(spec))), run_spec(Path(spec), dvc, scheduler) as project:
        enforce(project)
        return Result.load(project.folder)
