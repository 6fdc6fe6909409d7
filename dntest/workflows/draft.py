"""A spec that exists only in memory, and whose steps run into a temporary cache while it is being completed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dntest.core.yaml import Document
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.dvc.stages import to_yaml
from dntest.pipeline.project import Project
from dntest.pipeline.runner import run_phases
from dntest.spec.loading import spec_of


@dataclass(frozen=True)
class Draft:
    content: dict[str, Any]
    """The sections of the spec, which may be changed between runs."""
    cache: Path

    def run(self, until: str, **sections: Any) -> Artifacts:
        """Run up to a phase or a step. These sections replace the draft's own for this run alone."""
        written = self.content | sections | {"output": self.cache.as_posix()}
        document = Document.parse("draft", to_yaml(written))
        return Artifacts(run_phases(Project(Path("draft.yaml"), document, spec_of(written), is_saved=False), until))


@contextmanager
def drafting(content: dict[str, Any]) -> Iterator[Draft]:
    with TemporaryDirectory() as cache:
        yield Draft(content, Path(cache))
