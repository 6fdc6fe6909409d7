"""How long each step took on this machine. Neither Git nor DVC keeps the times, so no result depends on them."""

from pathlib import Path

from pydantic import Field

from dntest.core.console import format_duration
from dntest.core.errors import DntestError
from dntest.core.records import VersionedRecord
from dntest.pipeline.project import Project

NAMED_STAGES = 4
TIMINGS = ".timings.json"


class Timings(VersionedRecord):
    seconds: dict[str, float] = Field(default_factory=dict)
    """The time of each step's latest run."""
    in_this_run: list[str] = Field(default_factory=list)

    @classmethod
    def of(cls, project: Project) -> "Timings":
        try:
            return cls.read(_path(project))
        except DntestError:
            return cls()


def start_run(project: Project) -> None:
    if (timings := Timings.of(project)).in_this_run:
        Timings(seconds=timings.seconds).write(_path(project))


def record(project: Project, step: str, seconds: float) -> None:
    timings = Timings.of(project)
    earlier = [name for name in timings.in_this_run if name != step]
    Timings(seconds=timings.seconds | {step: seconds}, in_this_run=[*earlier, step]).write(_path(project))


def end_run(project: Project) -> str | None:
    """Return a sentence on where the time of the run went, once. It is None if every step was current."""
    timings = Timings.of(project)
    if not timings.in_this_run:
        return None
    Timings(seconds=timings.seconds).write(_path(project))
    names = sorted(timings.in_this_run, key=timings.seconds.__getitem__, reverse=True)
    total = sum(timings.seconds[name] for name in names)
    parts = [f"{name} {format_duration(timings.seconds[name])}" for name in names[:NAMED_STAGES]]
    if rest := names[NAMED_STAGES:]:
        parts.append(f"the rest {format_duration(sum(timings.seconds[name] for name in rest))}")
    return f"The stages took {format_duration(total)}: {', '.join(parts)}."


def _path(project: Project) -> Path:
    return project.phase_folder(TIMINGS)
